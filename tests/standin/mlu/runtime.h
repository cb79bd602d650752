// What CNRT, CNNL and BANG C share: statuses, the thread's device and the chip.
#pragma once

#include "cnrt.h"
#include "memory.h"
#include "streams.h"

namespace standin {

// Runs `body` as one call of CNRT, and returns its status.
cnrtRet_t runtime_call(const char *name, const Work &body,
                       OnInjection on_injection = OnInjection::skip);
// The same for a free, destroy or sync.
cnrtRet_t finishing_call(const char *name, const Work &body);
// The vendor's error texts are fixed. These say what this thread's latest failure was.
std::string &recent_error();

// A violation if this thread has not set one.
int current_device();
// A violation unless `device`, which `what` belongs to, is current.
void expect_current(int device, const char *what);
// A live queue of the current device.
std::shared_ptr<Stream> own_queue(cnrtQueue_t handle);

constexpr int CORES_PER_CLUSTER = 4;

struct Chip {
  int architecture, nram_bytes, clusters, largest_union;

  std::string name() const { return text("mtp_", architecture); }
  // The MLU500 series adds bfloat16 and TF32.
  bool is_500() const { return architecture >= 500; }
};
Chip chip();

} // namespace standin
