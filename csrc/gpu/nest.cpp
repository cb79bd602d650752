#include "nest.h"

#include <algorithm>

namespace gpu {

Nest broadcast(const std::vector<og_desc> &descs) {
  int rank = 1;
  for (const og_desc &desc : descs) rank = std::max(rank, desc.rank);
  Nest nest(rank, Axis{1, std::vector<int64_t>(descs.size())});
  for (size_t k = 0; k < descs.size(); k++)
    for (int own = 0; own < descs[k].rank; own++) {
      if (descs[k].shape[own] == 1) continue;
      Axis &axis = nest[rank - descs[k].rank + own];
      axis.size = descs[k].shape[own];
      axis.strides[k] = descs[k].strides[own];
    }
  return nest;
}

Nest simplified(const Nest &nest) {
  Nest kept;
  for (Axis axis : nest) {
    if (axis.size == 1) continue;
    const auto continues = [&](int64_t inner, int64_t outer) { return outer == inner * axis.size; };
    if (!kept.empty() && std::equal(axis.strides.begin(), axis.strides.end(),
                                    kept.back().strides.begin(), continues))
      axis.size *= take_last(kept).size;
    kept.push_back(axis);
  }
  return kept;
}

Axis take_last(Nest &nest) {
  Axis last = nest.back();
  nest.pop_back();
  return last;
}

int64_t count_of(const Nest &nest) {
  int64_t count = 1;
  for (const Axis &axis : nest) count *= axis.size;
  return count;
}

og_desc dense(og_desc desc) {
  int64_t stride = 1;
  for (int axis = desc.rank; axis--; stride *= desc.shape[axis]) desc.strides[axis] = stride;
  return desc;
}

// The reciprocal, rounded up to 33 bits, without its leading one.
Divider::Divider(int64_t by) : divisor(std::max<int64_t>(by, 1)), multiplier(0), shift(0) {
  if (divisor > INT32_MAX) return;
  shift = log2_up(divisor);
  multiplier = uint32_t((((uint64_t(1) << shift) - divisor) << 32) / divisor + 1);
}

} // namespace gpu
