#include <algorithm>

#include "operators.h"

namespace standin {
namespace {

Integers with_size(Integers shape, int64_t axis, int64_t size) {
  shape[axis] = size;
  return shape;
}

Operand index_list(Launch &op, Argument given) {
  Operand index = op.input(given, INDICES);
  expect(index.rank() == 1, text("a list of indices, found shape ", index.shape));
  return index;
}

// `index` must be no larger than `x`, except along `free_axis`.
void expect_covers(const Operand &x, const Operand &index, int64_t free_axis) {
  bool covers = x.rank() == index.rank();
  for (int64_t axis = 0; covers && axis < x.rank(); axis++) {
    covers = axis == free_axis || index.shape[axis] <= x.shape[axis];
  }
  expect(covers, text(x.name, x.shape, " to cover indices of shape ", index.shape));
}

} // namespace

void copied(Launch &op, Argument given, Argument target) {
  op.strided = true;
  Operand x = op.input(given, EVERY), y = op.output(target, only(x.dtype), x.shape);
  op.run([=] { copy(y.view(), x.view()); });
}

void flipped(Launch &op, const Integers &axes, Argument given, Argument target) {
  Operand x = op.input(given, EVERY), y = op.output(target, only(x.dtype), x.shape);
  Integers strides = x.strides;
  int64_t first = 0;
  for (int64_t listed : axes) {
    int64_t axis = x.axis(listed);
    expect(strides[axis] >= 0, text("distinct axes, found ", axes));
    first += strides[axis] * (x.shape[axis] - 1);
    strides[axis] *= -1;
  }
  op.run([=] {
    copy(y.view(), {{x.dtype, x.shape, strides}, x.view().data + first * size_of(x.dtype)});
  });
}

void filled(Launch &op, const void *value, Argument y) {
  op.strided = true;
  Tensor tensor = described(y.descriptor);
  if (tensor.dtype == F64) refuse(Error::invalid, "y cannot be float64");
  Number number = View{tensor, reach_host(value, size_of(tensor.dtype))}.get(0);
  op.compute(y, tensor.dtype, tensor.shape,
             [=] { return Array(tensor.dtype, tensor.shape, number); });
}

void index_selected(Launch &op, int along, Argument given, Argument indices, Argument y) {
  Operand x = op.input(given, EVERY), index = index_list(op, indices);
  int64_t axis = x.axis(along);
  op.compute(y, x.dtype, with_size(x.shape, axis, index.shape[0]),
             [=] { return gather(x.view(), axis, index.values()); });
}

void gathered(Launch &op, int along, Argument given, Argument indices, Argument y) {
  Operand x = op.input(given, EVERY), index = op.input(indices, INDICES);
  int64_t axis = x.axis(along);
  expect_covers(x, index, axis);
  op.compute(y, x.dtype, index.shape,
             [=] { return gather_elements(x.values(), axis, index.values()); });
}

void index_copied(Launch &op, int along, bool deterministic, Argument given, Argument updates,
                  Argument indices, Argument y) {
  op.in_place = true;
  expect(!deterministic, "no deterministic mode, which is not modelled");
  Operand x = op.input(given, FLOATS | INTEGERS), source = op.input(updates, only(x.dtype));
  Operand index = index_list(op, indices);
  int64_t axis = x.axis(along);
  source.expect_shape(with_size(x.shape, axis, index.shape[0]));
  op.compute(y, x.dtype, x.shape, [=] {
    Array places = index.values();
    places.shape = with_size(Integers(x.rank(), 1), axis, places.size());
    return scatter_elements(REPLACE, x.values(), axis, expand(places, source.shape),
                            source.values());
  });
}

void scatter_added(Launch &op, int along, Argument given, Argument indices, Argument updates,
                   Argument y) {
  op.in_place = true;
  Operand x = op.input(given, ARITHMETIC), source = op.input(updates, only(x.dtype));
  Operand index = op.input(indices, INDICES);
  int64_t axis = x.axis(along);
  expect_covers(x, index, axis);
  expect_covers(source, index, -1);
  op.compute(y, x.dtype, x.shape, [=] {
    return scatter_elements(ADD, x.values(), axis, index.values(), source.values());
  });
}

} // namespace standin
