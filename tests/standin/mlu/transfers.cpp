// Allocations, copies and fills.
#include <cstring>

#include "runtime.h"

using namespace standin;

namespace {

// No alignment is documented. This is the least that the chips' vector units could work with.
constexpr size_t ALLOCATION_ALIGNMENT = 64;

int allocating_device(void **address, size_t bytes) {
  required(address);
  check_may_block();
  if (!bytes) violate(Error::invalid, "cannot allocate 0 bytes");
  return current_device();
}

Copy directed_copy(void *target, const void *source, size_t bytes, cnrtMemTransDir_t direction) {
  if (unsigned(direction) > cnrtMemcpyDevToHost) {
    violate(Error::invalid, text("expected a direction from 0 to 2, found ", direction));
  }
  Copy copy{target, direction != cnrtMemcpyDevToHost, source, direction != cnrtMemcpyHostToDev,
            bytes};
  copy.check(current_device());
  return copy;
}

} // namespace

cnrtRet_t cnrtMalloc(void **address, size_t bytes) {
  return runtime_call(__func__, [&] {
    int device = allocating_device(address, bytes);
    *address = allocate_device(device, bytes, ALLOCATION_ALIGNMENT, 0);
  });
}

cnrtRet_t cnrtFree(void *address) {
  return finishing_call(__func__, [&] {
    reach_device(current_device(), address, 0);
    free_device(address);
    check_may_block();
  });
}

cnrtRet_t cnrtHostMalloc(void **address, size_t bytes) {
  return runtime_call(__func__, [&] {
    allocating_device(address, bytes);
    *address = allocate_pinned(bytes);
  });
}

cnrtRet_t cnrtFreeHost(void *address) {
  return finishing_call(__func__, [&] {
    current_device();
    free_pinned(address);
    check_may_block();
  });
}

cnrtRet_t cnrtMemGetInfo(size_t *available, size_t *total) {
  return runtime_call(__func__, [&] {
    size_t capacity = required(total) = device_capacity();
    required(available) = capacity - std::min(capacity, device_bytes(current_device()));
  });
}

// The blocking calls wait for no queue.
cnrtRet_t cnrtMemcpy(void *target, void *source, size_t bytes, cnrtMemTransDir_t direction) {
  return runtime_call(__func__, [&] {
    check_may_block();
    directed_copy(target, source, bytes, direction).run(current_device());
  });
}

cnrtRet_t cnrtMemset(void *target, int value, size_t bytes) {
  return runtime_call(__func__, [&] {
    check_may_block();
    memset(reach_device(current_device(), target, bytes), value, bytes);
  });
}

// Nothing promises that pageable memory is staged, so it too is touched only when the copy runs.
cnrtRet_t cnrtMemcpyAsync(void *target, void *source, size_t bytes, cnrtQueue_t handle,
                          cnrtMemTransDir_t direction) {
  return runtime_call(__func__, [&] {
    auto queue = own_queue(handle);
    Copy copy = directed_copy(target, source, bytes, direction);
    queue->enqueue([copy, device = queue->device] { copy.run(device); });
  });
}
