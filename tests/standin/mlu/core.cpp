#include "core.h"

#include <algorithm>
#include <cstring>

namespace standin {

const Binary LARGER_OR_FIRST = {[](double a, double b) { return b > a ? b : a; }};
const Binary SMALLER_OR_FIRST = {[](double a, double b) { return b < a ? b : a; }};

void Core::fail(const std::string &message) const {
  violate(Error::kernel_fault, text(intrinsic, " in task ", place.task, ": ", message));
}

void Core::check_in_nram(const Range &range) const {
  if (place.core == MEMORY_CORE) fail("a memory core has no NRAM; return if __is_mpu()");
  if (!range.bytes) fail("expected a count above 0");
  size_t offset = uintptr_t(range.start) - uintptr_t(nram.start);
  if (offset >= nram.bytes) fail(text("expected an address in NRAM, found ", range.start));
  if (range.bytes > nram.bytes - offset) {
    fail(text(range.bytes, " bytes at offset ", offset, " overrun ", nram.bytes, " of NRAM"));
  }
}

View Core::vector(DType dtype, const void *start, unsigned count, bool writes) {
  Access access{{start, count * size_of(dtype)}, writes};
  check_in_nram(access);
  bool coarse = chip.architecture < 300;
  size_t alignment = coarse ? 64 : size_of(dtype);
  if (uintptr_t(start) % alignment) fail(text("expected an address aligned to ", alignment));
  if (coarse && access.bytes % 128) {
    fail(text("expected a multiple of 128 bytes, found ", access.bytes));
  }
  for (const Transfer &copy : pending) {
    if (copy.nram.conflicts(access)) fail("an asynchronous copy of this NRAM is pending");
  }
  computed.push_back(access);
  return {{dtype, {count}, {1}}, static_cast<uint8_t *>(const_cast<void *>(start))};
}

Core::Transfer Core::transfer(void *target, const void *source, unsigned bytes,
                              mluMemcpyDirection_t way) {
  bool loads = way == GDRAM2NRAM;
  Access access{{loads ? target : source, bytes}, loads};
  check_in_nram(access);
  if (!loads) largest_store = std::max(largest_store, access.bytes);
  return {access, reach_device(device, loads ? source : target, bytes)};
}

void Core::copy_later(void *target, const void *source, unsigned bytes, mluMemcpyDirection_t way) {
  Transfer copy = transfer(target, source, bytes, way);
  for (const Access &access : computed) {
    if (access.conflicts(copy.nram)) fail("compute has used this NRAM since the last sync");
  }
  pending.push_back(copy);
}

// It waits for the compute that it depends on, and for no other.
void Core::copy_now(void *target, const void *source, unsigned bytes, mluMemcpyDirection_t way) {
  Transfer copy = transfer(target, source, bytes, way);
  auto is_needed = [&](const Access &access) { return access.conflicts(copy.nram); };
  computed.erase(computed.begin(),
                 std::find_if(computed.rbegin(), computed.rend(), is_needed).base());
  pending.push_back(copy);
  finish_transfers();
}

void Core::sync() {
  finish_transfers();
  computed.clear();
}

void Core::finish_transfers() {
  for (const auto &[access, gdram] : pending) {
    void *local = const_cast<void *>(access.start);
    memcpy(access.writes ? local : gdram, access.writes ? gdram : local, access.bytes);
  }
  pending.clear();
}

} // namespace standin
