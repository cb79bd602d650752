// Device and pinned memory. A device address is mapped with no access, and its bytes live
// elsewhere. Addresses are never reused, so every use after a free is caught.
#pragma once

#include "calls.h"

namespace standin {

// All ones is NaN in every float dtype, and -1 or the largest value in the integers.
constexpr uint8_t POISON = 0xff;

constexpr size_t round_up(size_t bytes, size_t step) { return (bytes + step - 1) / step * step; }

int device_count();
size_t device_capacity();
size_t device_bytes(int device);

// Kernels that follow device pointers themselves need the bytes `in_place`, at the device address.
// The host can then reach them too, from reach_device until seal_device.
enum class Storage { elsewhere, in_place };
void seal_device();

// The address is a multiple of `alignment` and of no higher power of two. Kernels may use `padding`
// more bytes after the end, and copies may not.
void *allocate_device(int device, size_t bytes, size_t alignment, size_t padding,
                      Storage storage = Storage::elsewhere);
void free_device(void *address);
void *allocate_pinned(size_t bytes);
void free_pinned(void *address);

// Whether the address is of that kind, live or freed.
bool is_device(const void *address);
bool is_pinned(const void *address);

// Where the bytes at a device address are kept. A violation unless they, and `padding` after them,
// lie in one live allocation of `device`.
uint8_t *reach_device(int device, const void *address, size_t bytes, size_t padding = 0);
// Only the checks of reach_device. It returns the allocation's start and size.
std::pair<uintptr_t, size_t> check_device_range(int device, const void *address, size_t bytes);
// The same for host memory, whose bounds are known only if it is pinned.
uint8_t *reach_host(const void *address, size_t bytes);

struct Copy {
  void *target;
  bool target_on_device;
  const void *source;
  bool source_on_device;
  size_t bytes;

  void check(int device) const;
  void run(int device) const;
  bool is_pageable() const;
};

} // namespace standin
