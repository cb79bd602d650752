// Allocations and copies.
#include <cstring>

#include "runtime.h"

using namespace standin;

namespace {

void check_allocation(void **address, size_t bytes) {
  current_device();
  required(address);
  if (!bytes) violate(Error::null_argument, "an allocation of 0 bytes");
}

void check_room(size_t room, size_t bytes) {
  if (bytes > room) violate(Error::invalid, text(bytes, " bytes do not fit a target of ", room));
}

Copy checked_copy(void *target, size_t room, const void *source, size_t bytes,
                  aclrtMemcpyKind kind) {
  check_room(room, bytes);
  bool within = kind == ACL_MEMCPY_DEVICE_TO_DEVICE;
  Copy copy{target, within || kind == ACL_MEMCPY_HOST_TO_DEVICE, source,
            within || kind == ACL_MEMCPY_DEVICE_TO_HOST, bytes};
  copy.check(current_device());
  return copy;
}

} // namespace

aclError aclrtMalloc(void **address, size_t bytes, aclrtMemMallocPolicy) {
  return runtime_call(__func__, [&] {
    check_allocation(address, bytes);
    *address = allocate_device(current_device(), bytes, 64, padding_after(bytes));
  });
}

aclError aclrtFree(void *address) {
  auto body = [&] {
    current_device();
    free_device(address);
  };
  return runtime_call(__func__, body, OnInjection::finish);
}

aclError aclrtMallocHost(void **address, size_t bytes) {
  return runtime_call(__func__, [&] {
    check_allocation(address, bytes);
    *address = allocate_pinned(bytes);
  });
}

aclError aclrtFreeHost(void *address) {
  auto body = [&] {
    current_device();
    free_pinned(address);
  };
  return runtime_call(__func__, body, OnInjection::finish);
}

aclError aclrtGetMemInfo(aclrtMemAttr, size_t *available, size_t *total) {
  return runtime_call(__func__, [&] {
    required(total) = device_capacity();
    required(available) = *total - std::min(*total, device_bytes(current_device()));
  });
}

aclError aclrtMemcpy(void *target, size_t room, const void *source, size_t bytes,
                     aclrtMemcpyKind kind) {
  return runtime_call(__func__, [&] {
    check_may_block();
    checked_copy(target, room, source, bytes, kind).run(current_device());
  });
}

aclError aclrtMemcpyAsync(void *target, size_t room, const void *source, size_t bytes,
                          aclrtMemcpyKind kind, aclrtStream handle) {
  return runtime_call(__func__, [&] {
    auto stream = own_stream(handle);
    if (kind == ACL_MEMCPY_HOST_TO_HOST) violate(Error::unsupported, "a copy within the host");
    Copy copy = checked_copy(target, room, source, bytes, kind);
    // With pageable memory the call returns only after the copy.
    bool blocks = copy.is_pageable();
    if (blocks) stream->forbid_capture(Error::blocked_by_capture, "a copy of pageable memory");
    stream->enqueue([copy, device = stream->device] { copy.run(device); });
    if (blocks) stream->advance(stream->end());
  });
}

aclError aclrtMemset(void *target, size_t room, int32_t value, size_t bytes) {
  return runtime_call(__func__, [&] {
    check_may_block();
    check_room(room, bytes);
    memset(reach_device(current_device(), target, bytes), value, bytes);
  });
}
