#include "arithmetic.h"

namespace standin {
namespace {

int64_t checked(Number index, int64_t size) {
  if (index.bits < 0 || index.bits >= size) {
    refuse(Error::kernel_fault, text("index ", index.bits, " is outside [0, ", size, ")"));
  }
  return index.bits;
}

// The place in a dense array of `shape` that each of `indices` picks.
Integers picked(const Integers &shape, int64_t axis, const Array &indices) {
  Integers strides = dense_strides(shape);
  int64_t step = strides[axis];
  strides[axis] = 0;
  Integers places = offsets(indices.shape, strides);
  for (int64_t i = 0; i < indices.size(); i++) places[i] += checked(indices[i], shape[axis]) * step;
  return places;
}

} // namespace

// It takes a view, so that a large table is not loaded for a few of its rows.
Array gather(const View &x, int64_t axis, const Array &indices) {
  auto part = [&](int64_t first, int64_t end) {
    return offsets({x.shape.begin() + first, x.shape.begin() + end},
                   {x.strides.begin() + first, x.strides.begin() + end});
  };
  Integers shape = x.shape, inner = part(axis + 1, x.rank());
  shape[axis] = indices.size();
  Array result(x.dtype, shape);
  int64_t next = 0;
  for (int64_t outer : part(0, axis)) {
    for (Number index : indices.values) {
      int64_t start = outer + checked(index, x.shape[axis]) * x.strides[axis];
      for (int64_t offset : inner) result[next++] = x.get(start + offset);
    }
  }
  return result;
}

Array gather_elements(const Array &x, int64_t axis, const Array &indices) {
  Array result(x.dtype, indices.shape);
  int64_t next = 0;
  for (int64_t place : picked(x.shape, axis, indices)) result[next++] = x[place];
  return result;
}

Array scatter_elements(Binary formula, Array x, int64_t axis, const Array &indices,
                       const Array &updates) {
  Integers to = picked(x.shape, axis, indices);
  Integers from = offsets(indices.shape, dense_strides(updates.shape));
  for (size_t i = to.size(); i-- > 0;) x[to[i]] = formula(x.dtype, x[to[i]], updates[from[i]]);
  return x;
}

} // namespace standin
