// Copies between any two layouts, from calls that take 8 axes and no negative stride.
#include <algorithm>

#include "recipe.h"

namespace ascend {
namespace {

struct Axis {
  int64_t size, from, to; // the last two are strides
};

void reverse(View &view, int64_t size, int64_t &stride) {
  view.offset += (size - 1) * stride * view.item_size();
  stride = -stride;
}

// As few axes as possible, along which the destination runs forward and in order.
std::vector<Axis> collapse(View &from, View &to) {
  std::vector<Axis> axes, merged;
  for (size_t i = 0; i < to.shape.size(); i++) {
    Axis axis{to.shape[i], from.strides[i], to.strides[i]};
    if (axis.to < 0) {
      reverse(from, axis.size, axis.from);
      reverse(to, axis.size, axis.to);
    }
    if (axis.size > 1) axes.push_back(axis);
  }
  std::sort(axes.begin(), axes.end(), [](Axis a, Axis b) { return a.to > b.to; });
  for (Axis axis : axes) {
    if (!merged.empty() && merged.back().from == axis.size * axis.from &&
        merged.back().to == axis.size * axis.to) {
      axis.size *= merged.back().size;
      merged.pop_back();
    }
    merged.push_back(axis);
  }
  return merged;
}

// Take out the axes that one call cannot cover. Each position along them gets a call of its own.
std::vector<Axis> take_loops(std::vector<Axis> &axes, bool may_flip) {
  auto kept = std::stable_partition(axes.begin(), axes.end(),
                                    [=](Axis axis) { return may_flip || axis.from >= 0; });
  std::vector<Axis> loops(kept, axes.end());
  axes.erase(kept, axes.end());
  while (axes.size() > kMaxRank) {
    auto shortest =
        std::min_element(axes.begin(), axes.end(), [](Axis a, Axis b) { return a.size < b.size; });
    loops.push_back(*shortest);
    axes.erase(shortest);
  }
  if (axes.empty()) axes.push_back({1, 1, 1});
  return loops;
}

} // namespace

// From a wider dtype it copies the low bytes of each element, which is how integers wrap.
void Recipe::add_copy(View from, View to, bool may_flip) {
  for (int64_t &stride : from.strides) stride *= from.item_size() / to.item_size();
  from.dtype = to.dtype = signed_dtype(to.dtype);
  std::vector<Axis> axes = collapse(from, to), loops = take_loops(axes, may_flip);

  Integers flipped;
  from.shape = from.strides = to.strides = {};
  for (Axis axis : axes) {
    if (axis.from < 0) {
      flipped.push_back(from.shape.size());
      reverse(from, axis.size, axis.from);
    }
    from.shape.push_back(axis.size);
    from.strides.push_back(axis.from);
    to.strides.push_back(axis.to);
  }
  to.shape = from.shape;

  // aclnnFlip writes only dense tensors.
  bool is_staged = !flipped.empty() && !to.is_dense();
  View stage = is_staged ? scratch(to.dtype, to.shape) : View{};
  int64_t repeats = 1;
  for (Axis loop : loops) repeats *= loop.size;
  for (int64_t repeat = 0; repeat < repeats; repeat++) {
    View source = from, target = to;
    int64_t rest = repeat;
    for (Axis loop : loops) {
      source.offset += rest % loop.size * loop.from * to.item_size();
      target.offset += rest % loop.size * loop.to * to.item_size();
      rest /= loop.size;
    }
    if (!flipped.empty())
      calls.push_back({find("Flip"), {source}, {is_staged ? stage : target}, {{"axes", flipped}}});
    if (flipped.empty() || is_staged)
      calls.push_back({find("InplaceCopy"), {target, is_staged ? stage : source}, {}});
    if (repeat == 0) distinct_calls = calls.size();
  }
}

} // namespace ascend
