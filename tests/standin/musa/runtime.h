// What the runtime's calls and muBLAS's share: statuses, devices, the chip and streams.
#pragma once

#include "memory.h"
#include "musa_runtime_api.h"
#include "streams.h"

namespace standin {

// Runs `body` as one vendor call that needs a device.
std::optional<Failure> device_call(const char *name, const Work &body, OnInjection on_injection);
// The same for a call of the runtime, whose failure is also kept for musaGetLastError.
musaError_t runtime_call(const char *name, const Work &body,
                         OnInjection on_injection = OnInjection::skip);
// A violation with that status.
[[noreturn]] void reject(musaError_t status, const std::string &message);

struct Chip {
  int capability; // 22 for mp_22
  int warp_size;
  size_t shared_bytes;

  std::string architecture() const { return text("mp_", capability); }
  bool has_bfloat16() const { return capability > 21; }
};
constexpr unsigned MAX_THREADS = 1024;

Chip chip();
int current_device();
// A live and usable stream of this thread's device.
std::shared_ptr<Stream> own_stream(musaStream_t handle);
// The NULL stream of this thread's device. Only musaMemcpy puts work on it.
Stream &default_stream();

} // namespace standin
