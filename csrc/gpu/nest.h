// Loops over several operands at once, as the host plans them and as a kernel receives them.
#ifndef OPGRAPH_GPU_NEST_H
#define OPGRAPH_GPU_NEST_H

#include <vector>

#include "kernel.h"

namespace gpu {

struct Axis {
  int64_t size;
  std::vector<int64_t> strides; // one an operand
};

// The outermost axis is first.
using Nest = std::vector<Axis>;

// At least one axis. An operand has the stride 0 where its size is 1.
Nest broadcast(const std::vector<og_desc> &descs);
// The same elements in the same order, with no axis of size 1 and as few others as can be.
Nest simplified(const Nest &nest);
Axis take_last(Nest &nest);
int64_t count_of(const Nest &nest);
og_desc dense(og_desc desc);

// Numbers below 2^31 are divided by a multiplication: some chips only emulate division.
struct Divider {
  Divider() = default;
  explicit Divider(int64_t by);

  int64_t divisor;
  uint32_t multiplier, shift;
};

template <int OPERANDS>
struct Grid {
  Grid() = default;
  explicit Grid(const Nest &whole) : rank(0), count(count_of(whole)) {
    const Nest nest = count ? simplified(whole) : Nest();
    if (nest.size() > OG_MAX_RANK)
      throw Failure("expected at most " + std::to_string(OG_MAX_RANK) + " axes, found " +
                    std::to_string(nest.size()));
    for (const Axis &axis : nest) {
      for (int k = 0; k < OPERANDS; k++) strides[rank][k] = axis.strides[k];
      sizes[rank++] = Divider(axis.size);
    }
  }

  int rank;
  int64_t count;
  Divider sizes[OG_MAX_RANK];
  int64_t strides[OG_MAX_RANK][OPERANDS];
};

} // namespace gpu

#endif
