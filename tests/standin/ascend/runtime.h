// What the runtime's calls and aclnn's share: statuses, contexts and the chip.
#pragma once

#include "acl/acl.h"
#include "aclnn/opdev/op_errno.h"
#include "memory.h"
#include "streams.h"

namespace standin {

// Each runs `body` as one vendor call, and returns its status.
int runtime_call(const char *name, const Work &body, OnInjection on_injection = OnInjection::skip);
int aclnn_call(const char *name, const Work &body, OnInjection on_injection = OnInjection::skip);

struct Context {
  static constexpr const char *kind = "context";
  int device;
  int users; // of a device's default context; 0 for one that was created explicitly
};

// The device of this thread's context. Without one it is a violation.
int current_device();
// A live stream of this thread's context.
std::shared_ptr<Stream> own_stream(aclrtStream handle);

// Whether the chip is a 910A, 310P or 310B, which have no bfloat16 and no float32 matrix unit.
bool is_older_chip();
// The bytes after a block of device memory that belong to it.
size_t padding_after(size_t bytes);

} // namespace standin
