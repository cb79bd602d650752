// The core that runs one task of a BANG C kernel: its NRAM, and its IO and compute pipelines.
#pragma once

#include "arithmetic.h"
#include "bang.h"
#include "runtime.h"

namespace standin {

struct Range {
  const void *start;
  size_t bytes;

  bool overlaps(const Range &other) const {
    auto own = uintptr_t(start), theirs = uintptr_t(other.start);
    return own < theirs + other.bytes && theirs < own + bytes;
  }
};

// A use of NRAM.
struct Access : Range {
  bool writes;

  bool conflicts(const Access &other) const { return (writes || other.writes) && overlaps(other); }
};

// Each pipeline runs in order, and only a sync orders one against the other.
struct Core {
  struct Transfer {
    Access nram;
    uint8_t *gdram;
  };

  Chip chip;
  int device;
  Place place;
  Range nram = {};
  const char *intrinsic = "";
  std::vector<Transfer> pending = {};
  std::vector<Access> computed = {}; // since the last sync
  size_t largest_store = 0;

  [[noreturn]] void fail(const std::string &message) const;
  // Checks and notes an operand of the compute pipeline.
  View vector(DType dtype, const void *start, unsigned count, bool writes);
  void copy_later(void *target, const void *source, unsigned bytes, mluMemcpyDirection_t way);
  void copy_now(void *target, const void *source, unsigned bytes, mluMemcpyDirection_t way);
  void sync();

 private:
  void check_in_nram(const Range &range) const;
  Transfer transfer(void *target, const void *source, unsigned bytes, mluMemcpyDirection_t way);
  void finish_transfers();
};

constexpr int MEMORY_CORE = 128;

// That of the running task. Outside a kernel it is a violation.
Core &core();

// The comparison instructions keep their first operand unless the second is known to win.
extern const Binary LARGER_OR_FIRST, SMALLER_OR_FIRST;

} // namespace standin
