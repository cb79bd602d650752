// For C++ backends on an operator library: tensors described without addresses, and copies between
// any two layouts as calls that such a library takes. Nothing here is part of the ABI.
#ifndef OPGRAPH_VIEWS_H
#define OPGRAPH_VIEWS_H

#include <algorithm>
#include <vector>

#include "opgraph_kit.h"

namespace og {

using Integers = std::vector<int64_t>;

constexpr size_t kMaxLibraryRank = 8;

struct View {
  int pointer;    // which of the binding's pointers it looks into
  int64_t offset; // in bytes, from that pointer
  og_dtype dtype;
  Integers shape, strides;

  int64_t item_size() const { return og_dtype_size(dtype); }
  bool is_dense() const { return strides == dense_strides(shape); }

  int64_t count() const {
    int64_t count = 1;
    for (int64_t size : shape) count *= size;
    return count;
  }

  // Of a dense view only.
  View reshaped(const Integers &sizes) const {
    return {pointer, offset, dtype, sizes, dense_strides(sizes)};
  }

  View as_rows() const { return reshaped({count() / shape.back(), shape.back()}); }

  // A vector, repeated so that it runs along `axis` of `sizes`.
  View spread(const Integers &sizes, size_t axis) const {
    View result{pointer, offset, dtype, sizes, Integers(sizes.size())};
    result.strides.at(axis) = 1;
    return result;
  }

  static Integers dense_strides(const Integers &shape) {
    Integers strides(shape.size(), 1);
    for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
    return strides;
  }
};

// Libraries want at least one axis, and judge contiguity by the strides even of axes of size 1.
inline View view_of(const og_node &node, int operand) {
  const og_desc &desc = node.descs[operand];
  View view{operand, 0, desc.dtype, Integers(desc.shape, desc.shape + desc.rank),
            Integers(desc.strides, desc.strides + desc.rank)};
  if (!desc.rank) return view.reshaped({1});
  Integers dense = View::dense_strides(view.shape);
  for (size_t axis = 0; axis < dense.size(); axis++)
    if (view.shape[axis] == 1) view.strides[axis] = dense[axis];
  return view;
}

// Data is moved as signed integers: every op takes those, and no NaN is altered.
inline og_dtype signed_dtype(og_dtype dtype) {
  int size = og_dtype_size(dtype);
  return size == 1 ? OG_INT8 : size == 2 ? OG_INT16 : size == 4 ? OG_INT32 : OG_INT64;
}

// A copy as equal pieces of at most 8 axes, with no negative stride. From a wider dtype it copies
// the low bytes of each element, which is how integers wrap.
class SplitCopy {
 public:
  View from, to;    // of the first piece
  Integers flipped; // the axes along which each piece is to be reversed

  SplitCopy(const View &source, const View &target, bool may_flip) : from(source), to(target) {
    for (int64_t &stride : from.strides) stride *= from.item_size() / to.item_size();
    from.dtype = to.dtype = signed_dtype(to.dtype);
    std::vector<Axis> axes = collapse();
    take_loops(axes, may_flip);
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
  }

  // Calls visit(source, target).
  template <typename Visit>
  void for_each_piece(Visit visit) const {
    int64_t repeats = 1;
    for (Axis loop : loops_) repeats *= loop.size;
    for (int64_t repeat = 0; repeat < repeats; repeat++) {
      View source = from, target = to;
      int64_t rest = repeat;
      for (Axis loop : loops_) {
        source.offset += rest % loop.size * loop.from * to.item_size();
        target.offset += rest % loop.size * loop.to * to.item_size();
        rest /= loop.size;
      }
      visit(source, target);
    }
  }

 private:
  struct Axis {
    int64_t size, from, to; // the last two are strides
  };

  static void reverse(View &view, int64_t size, int64_t &stride) {
    view.offset += (size - 1) * stride * view.item_size();
    stride = -stride;
  }

  // As few axes as possible, along which the destination runs forward and in order.
  std::vector<Axis> collapse() {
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

  // Take out the axes that one call cannot cover. Each position along them is a piece.
  void take_loops(std::vector<Axis> &axes, bool may_flip) {
    auto kept = std::stable_partition(axes.begin(), axes.end(),
                                      [=](Axis axis) { return may_flip || axis.from >= 0; });
    loops_.assign(kept, axes.end());
    axes.erase(kept, axes.end());
    while (axes.size() > kMaxLibraryRank) {
      auto shortest = std::min_element(axes.begin(), axes.end(),
                                       [](Axis a, Axis b) { return a.size < b.size; });
      loops_.push_back(*shortest);
      axes.erase(shortest);
    }
    if (axes.empty()) axes.push_back({1, 1, 1});
  }

  std::vector<Axis> loops_;
};

} // namespace og

#endif
