#include "memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <map>
#include <set>

#include "control.h"

namespace standin {
namespace {

constexpr size_t ADDRESS_SPACE = size_t{1} << 40;
// Memory in place is opened a window at a time, since the cost is by the page.
constexpr size_t WINDOW = 128 << 10;

struct Allocation {
  int device;
  size_t bytes;
  std::vector<uint8_t> contents;   // with the padding; empty for pinned memory
  std::vector<bool> poisoned = {}; // in place of `contents`: whether each window has been opened
};

uint8_t *map_pages(void *address, size_t bytes, int protection) {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address ? MAP_FIXED : 0);
  void *pages = mmap(address, bytes, protection, flags, -1, 0);
  if (pages == MAP_FAILED) refuse(Error::out_of_memory, "the host cannot map more pages");
  return static_cast<uint8_t *>(pages);
}

struct Space {
  const char *name;
  uint8_t *base = map_pages(nullptr, ADDRESS_SPACE, PROT_NONE);
  size_t used = 0;
  std::map<const void *, Allocation> live = {};

  bool holds(const void *address) const {
    return address >= base && address < base + ADDRESS_SPACE;
  }

  // Whole pages, and one more that nothing may touch.
  uint8_t *take(size_t bytes) {
    size_t size = round_up(bytes, getpagesize()) + getpagesize();
    if (bytes > ADDRESS_SPACE || size > ADDRESS_SPACE - used) {
      refuse(Error::out_of_memory, text("out of ", name, " addresses"));
    }
    used += size;
    return base + used - size;
  }

  size_t release(const void *address) {
    auto found = live.find(address);
    if (found == live.end()) {
      violate(Error::invalid, text(address, " is not the start of a live ", name, " allocation"));
    }
    size_t bytes = found->second.bytes;
    live.erase(found);
    return bytes;
  }

  std::pair<Allocation &, size_t> locate(const void *address, size_t bytes) {
    if (!holds(address)) violate(Error::invalid, text(address, " is not ", name, " memory"));
    auto found = live.upper_bound(address);
    if (found != live.begin()) {
      auto &[start, allocation] = *--found;
      size_t offset = uintptr_t(address) - uintptr_t(start);
      if (offset <= allocation.bytes) {
        if (bytes <= allocation.bytes - offset) return {allocation, offset};
        violate(Error::invalid, text(bytes, " bytes at offset ", offset, " overrun a ", name,
                                     " allocation of ", allocation.bytes));
      }
    }
    violate(Error::invalid, text(address, " is ", name, " memory that is freed or unallocated"));
  }

  size_t total(int device) const {
    size_t bytes = 0;
    for (const auto &[address, allocation] : live) {
      if (device < 0 || allocation.device == device) bytes += allocation.bytes;
    }
    return bytes;
  }
};

struct Spaces {
  Space device{"device"}, pinned{"pinned"};
  std::set<std::pair<uint8_t *, size_t>> open;
};

uint8_t *page_of(const void *address) {
  return reinterpret_cast<uint8_t *>(uintptr_t(address) & -uintptr_t(getpagesize()));
}

void open_windows(Allocation &allocation, uint8_t *start, size_t offset, size_t bytes) {
  size_t lead = start - page_of(start), size = lead + allocation.bytes;
  for (size_t at = (lead + offset) / WINDOW * WINDOW; at < lead + offset + bytes; at += WINDOW) {
    uint8_t *window = page_of(start) + at;
    size_t length = std::min(WINDOW, size - at);
    if (!forever<Spaces>().open.emplace(window, length).second) continue;
    mprotect(window, length, PROT_READ | PROT_WRITE);
    if (!allocation.poisoned[at / WINDOW]) memset(window, POISON, length);
    allocation.poisoned[at / WINDOW] = true;
  }
}

void check_range(int device, bool on_device, const void *address, size_t bytes) {
  if (on_device) {
    check_device_range(device, address, bytes);
  } else {
    reach_host(address, bytes);
  }
}

uint8_t *reach(int device, bool on_device, const void *address, size_t bytes) {
  return on_device ? reach_device(device, address, bytes) : reach_host(address, bytes);
}

} // namespace

int device_count() { return number_setting("device_count", 2); }
size_t device_capacity() { return number_setting("capacity", int64_t{4} << 30); }
size_t device_bytes(int device) { return forever<Spaces>().device.total(device); }
bool is_device(const void *address) { return forever<Spaces>().device.holds(address); }
bool is_pinned(const void *address) { return forever<Spaces>().pinned.holds(address); }

void *allocate_device(int device, size_t bytes, size_t alignment, size_t padding, Storage storage) {
  size_t used = device_bytes(device), capacity = device_capacity();
  if (bytes > capacity || used > capacity - bytes) {
    refuse(Error::out_of_memory, text("out of memory: asked for ", bytes, " bytes with ", used,
                                      " of ", capacity, " in use on device ", device));
  }
  Space &space = forever<Spaces>().device;
  uint8_t *address = space.take(alignment + bytes + padding) + alignment;
  Allocation &allocation = space.live[address] = {device, bytes, {}};
  if (storage == Storage::in_place) {
    allocation.poisoned.resize((alignment + bytes) / WINDOW + 1);
  } else {
    allocation.contents.assign(bytes + padding, POISON);
  }
  return address;
}

void free_device(void *address) {
  Space &space = forever<Spaces>().device;
  bool in_place = space.live.count(address) && !space.live[address].poisoned.empty();
  uint8_t *end = static_cast<uint8_t *>(address) + space.release(address);
  if (in_place) map_pages(page_of(address), end - page_of(address), PROT_NONE);
}

void seal_device() {
  for (auto [window, length] : forever<Spaces>().open) mprotect(window, length, PROT_NONE);
  forever<Spaces>().open.clear();
}

void *allocate_pinned(size_t bytes) {
  Space &space = forever<Spaces>().pinned;
  uint8_t *address = map_pages(space.take(bytes), bytes, PROT_READ | PROT_WRITE);
  space.live[address] = {0, bytes, {}};
  return memset(address, POISON, bytes);
}

void free_pinned(void *address) {
  map_pages(address, forever<Spaces>().pinned.release(address), PROT_NONE);
}

std::pair<uintptr_t, size_t> check_device_range(int device, const void *address, size_t bytes) {
  auto [allocation, offset] = forever<Spaces>().device.locate(address, bytes);
  if (allocation.device != device) {
    violate(Error::invalid, text("expected memory of device ", device, ", found that of device ",
                                 allocation.device));
  }
  return {uintptr_t(address) - offset, allocation.bytes};
}

uint8_t *reach_device(int device, const void *address, size_t bytes, size_t padding) {
  auto start = reinterpret_cast<uint8_t *>(check_device_range(device, address, bytes).first);
  Allocation &allocation = forever<Spaces>().device.live[start];
  size_t offset = static_cast<const uint8_t *>(address) - start;
  if (!allocation.poisoned.empty()) {
    open_windows(allocation, start, offset, bytes);
    return start + offset;
  }
  if (offset + bytes + padding > allocation.contents.size()) {
    violate(Error::invalid, text("no room for ", padding, " bytes of padding after ", address));
  }
  return allocation.contents.data() + offset;
}

uint8_t *reach_host(const void *address, size_t bytes) {
  if (!address) violate(Error::null_argument, "expected host memory, found NULL");
  if (is_device(address)) violate(Error::invalid, "expected host memory, found device memory");
  if (is_pinned(address)) forever<Spaces>().pinned.locate(address, bytes);
  return static_cast<uint8_t *>(const_cast<void *>(address));
}

void Copy::check(int device) const {
  check_range(device, target_on_device, target, bytes);
  check_range(device, source_on_device, source, bytes);
  auto to = uintptr_t(target), from = uintptr_t(source);
  if (to != from && to < from + bytes && from < to + bytes) {
    violate(Error::invalid, "the source and the target of a copy overlap");
  }
}

void Copy::run(int device) const {
  check(device);
  memmove(reach(device, target_on_device, target, bytes),
          reach(device, source_on_device, source, bytes), bytes);
}

bool Copy::is_pageable() const {
  return !(target_on_device || is_pinned(target)) || !(source_on_device || is_pinned(source));
}

} // namespace standin

using namespace standin;

int64_t standin_device_bytes(int device) {
  size_t bytes;
  locked([&] { bytes = device_bytes(device); });
  return bytes;
}

int64_t standin_pinned_bytes() {
  size_t bytes;
  locked([&] { bytes = forever<Spaces>().pinned.total(-1); });
  return bytes;
}
