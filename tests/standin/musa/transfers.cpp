// Allocations, copies and fills. A free waits for nothing, since no source says that MUSA's does.
#include <cstring>

#include "runtime.h"

using namespace standin;

namespace {

constexpr size_t ALIGNMENT = 256;

musaError_t allocating(const char *name, void **address, size_t bytes,
                       const std::function<void *()> &allocate) {
  return runtime_call(name, [&] {
    check_may_block();
    required(address);
    if (!bytes) violate(Error::invalid, "expected a size above 0");
    *address = allocate();
  });
}

musaError_t freeing(const char *name, void *address, void (*release)(void *)) {
  auto body = [&] {
    check_may_block();
    if (address) release(address);
  };
  return runtime_call(name, body, OnInjection::finish);
}

// A pageable source is read at once, and reaches the device in the stream's order.
void enqueue_copy(Stream &stream, void *target, const void *source, size_t bytes,
                  musaMemcpyKind kind) {
  Copy copy{target, kind != musaMemcpyDeviceToHost, source, kind != musaMemcpyHostToDevice, bytes};
  copy.check(current_device());
  std::shared_ptr<std::string> staged;
  if (copy.is_pageable()) {
    stream.forbid_capture(Error::capturing, "a copy of pageable memory");
    if (kind == musaMemcpyHostToDevice) {
      staged = std::make_shared<std::string>(static_cast<const char *>(source), bytes);
      copy.source = staged->data();
    }
  }
  stream.enqueue([copy, staged, device = stream.device] { copy.run(device); });
}

} // namespace

musaError_t musaMalloc(void **address, size_t bytes) {
  return allocating(__func__, address, bytes, [&] {
    return allocate_device(current_device(), bytes, ALIGNMENT, 0, Storage::in_place);
  });
}

musaError_t musaMallocHost(void **address, size_t bytes) {
  return allocating(__func__, address, bytes, [&] { return allocate_pinned(bytes); });
}

musaError_t musaFree(void *address) { return freeing(__func__, address, free_device); }
musaError_t musaFreeHost(void *address) { return freeing(__func__, address, free_pinned); }

musaError_t musaMemGetInfo(size_t *available, size_t *total) {
  return runtime_call(__func__, [&] {
    size_t capacity = required(total) = device_capacity();
    required(available) = capacity - std::min(capacity, device_bytes(current_device()));
  });
}

// As in CUDA, a copy within the device or from pageable memory may return before it has finished.
musaError_t musaMemcpy(void *target, const void *source, size_t bytes, musaMemcpyKind kind) {
  return runtime_call(__func__, [&] {
    check_may_block();
    enqueue_copy(default_stream(), target, source, bytes, kind);
    if (kind == musaMemcpyDeviceToHost || is_pinned(source)) default_stream().synchronize();
  });
}

// That a pageable target is filled on return is unconfirmed, so it needs a sync like any other.
musaError_t musaMemcpyAsync(void *target, const void *source, size_t bytes, musaMemcpyKind kind,
                            musaStream_t stream) {
  return runtime_call(__func__,
                      [&] { enqueue_copy(*own_stream(stream), target, source, bytes, kind); });
}

musaError_t musaMemsetAsync(void *target, int byte, size_t bytes, musaStream_t handle) {
  return runtime_call(__func__, [&] {
    int device = current_device();
    check_device_range(device, target, bytes);
    own_stream(handle)->enqueue([=] { memset(reach_device(device, target, bytes), byte, bytes); });
  });
}
