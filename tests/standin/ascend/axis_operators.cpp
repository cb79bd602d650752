// Reductions, scans, sorting and indexing.
#include <algorithm>

#include "planning.h"

namespace standin {
namespace {

// An empty list means every axis.
Integers axes_of(const Operand &x, List list) {
  Integers given = *find<IntArray>(list), axes;
  for (int64_t dim : given.empty() ? offsets({x.rank()}, {1}) : given) {
    int64_t axis = axis_of(x, dim);
    expect(!std::count(axes.begin(), axes.end(), axis), "distinct axes, found ", given);
    axes.push_back(axis);
  }
  return axes;
}

// The input is cast to the result's dtype first.
void reduction(Plan &plan, const Operand &x, const Integers &axes, bool keep, Types result, Out out,
               std::function<Array(const Array &)> function) {
  Operand y = plan.output("out", out, result, reduced_shape(x.shape, axes, keep));
  plan.kernel = [=](const Memory &memory) { memory.put(y, function(cast(memory[x], y.dtype))); };
}

// `skipped` is an axis along which the index may be the longer.
void expect_index_within(const Operand &index, const Operand &x, int64_t skipped) {
  expect(index.rank() == x.rank(), "an index of rank ", x.rank(), ", found ", index.rank());
  for (int64_t axis = 0; axis < x.rank(); axis++) {
    expect(axis == skipped || index.shape[axis] <= x.shape[axis], "an index within the shape ",
           x.shape, " of ", x.name, ", found ", index.shape);
  }
}

} // namespace

int64_t axis_of(const Operand &x, int64_t axis) {
  expect(axis >= -x.rank() && axis < x.rank(), "an axis of rank ", x.rank(), ", found ", axis);
  return axis < 0 ? axis + x.rank() : axis;
}

int64_t int32_of(Value value) {
  Array scalar = *find<Scalar>(value);
  expect(scalar.dtype == I32, "an int32 scalar, found ", scalar.dtype);
  return scalar[0].bits;
}

void flipped(Plan &plan, In self, List list, Out out) {
  Operand x = plan.input("self", self, USUAL, {1});
  Operand y = plan.output("out", out, only(x.dtype), x.shape);
  expect(y.is_dense(), "a contiguous out");
  Integers axes = find<IntArray>(list)->empty() ? Integers{} : axes_of(x, list);
  plan.is_copy = axes.empty();
  plan.kernel = [=](const Memory &memory) {
    View backwards = memory.view(x);
    for (int64_t axis : axes) {
      backwards.data += (x.shape[axis] - 1) * x.strides[axis] * size_of(x.dtype);
      backwards.strides[axis] *= -1;
    }
    copy(memory.view(y), backwards);
  };
}

void summed(Plan &plan, In self, List list, bool keep, aclDataType dtype, Out out) {
  Operand x = plan.input("self", self, USUAL);
  Integers axes = axes_of(x, list);
  reduction(plan, x, axes, keep, USUAL & only(dtype_of(dtype)), out,
            [=](const Array &array) { return reduce(ADD, array, axes); });
}

void averaged(Plan &plan, In self, List list, bool keep, aclDataType dtype, Out out) {
  Operand x = plan.input("self", self, NUMBERS);
  Integers axes = axes_of(x, list);
  reduction(plan, x, axes, keep, REALS & only(dtype_of(dtype)), out,
            [=](const Array &array) { return mean(array, axes); });
}

void multiplied(Plan &plan, In self, int64_t dim, bool keep, aclDataType dtype, Out out) {
  Operand x = plan.input("self", self, USUAL);
  Integers axes = {axis_of(x, dim)};
  reduction(plan, x, axes, keep, USUAL & only(dtype_of(dtype)), out, [=](const Array &array) {
    return reduce(MULTIPLY, array, axes, convert({1.0}, F64, array.dtype));
  });
}

void extreme(Plan &plan, Binary formula, In self, List list, bool keep, Out out) {
  Operand x = plan.input("self", self, USUAL);
  Integers axes = axes_of(x, list);
  for (int64_t axis : axes) expect(x.shape[axis], "elements along axis ", axis);
  reduction(plan, x, axes, keep, only(x.dtype), out,
            [=](const Array &array) { return reduce(formula, array, axes); });
}

void scanned(Plan &plan, Types types, Binary formula, In self, int64_t dim, aclDataType dtype,
             Out out) {
  Operand x = plan.input("self", self, types);
  int64_t axis = axis_of(x, dim);
  reduction(plan, x, {}, true, types & only(dtype_of(dtype)), out,
            [=](const Array &array) { return scan(formula, array, axis); });
}

void sorted(Plan &plan, In self, bool stable, int64_t dim, bool descending, Out values,
            Out indices) {
  Operand x = plan.input("self", self, USUAL & ~only(F64), {1});
  int64_t axis = axis_of(x, dim);
  expect(x.dtype != BF16 || x.shape[axis] != 1, "more than one bfloat16 to sort");
  Operand y = plan.output("valuesOut", values, only(x.dtype), x.shape);
  Operand places = plan.output("indicesOut", indices, only(I64), x.shape);
  plan.kernel = [=](const Memory &memory) {
    Array order = argsort(memory[x], axis, descending, stable);
    memory.put(y, gather_elements(memory[x], axis, order));
    memory.put(places, order);
  };
}

void gathered(Plan &plan, In self, int64_t dim, In index, Out out) {
  Operand x = plan.input("self", self, USUAL, {1}), at = plan.input("index", index, INDICES, {1});
  int64_t axis = axis_of(x, dim);
  Integers shape = x.shape;
  shape.insert(shape.erase(shape.begin() + axis), at.shape.begin(), at.shape.end());
  Operand y = plan.output("out", out, only(x.dtype), shape);
  plan.kernel = [=](const Memory &memory) {
    memory.put(y, gather(memory.view(x), axis, memory[at]));
  };
}

// Of the indexing operators, only this one is documented to count negative indices from the end.
void gathered_elements(Plan &plan, In self, int64_t dim, In index, Out out) {
  Operand x = plan.input("self", self, EVERY), at = plan.input("index", index, INDICES);
  int64_t axis = axis_of(x, dim);
  expect_index_within(at, x, axis);
  Operand y = plan.output("out", out, only(x.dtype), at.shape);
  plan.kernel = [=](const Memory &memory) {
    Array indices = memory[at];
    for (Number &number : indices.values) number.bits += number.bits < 0 ? x.shape[axis] : 0;
    memory.put(y, gather_elements(memory[x], axis, indices));
  };
}

void index_copied(Plan &plan, Out self, int64_t dim, In index, In source) {
  Operand y = plan.in_place("selfRef", self, USUAL);
  Operand at = plan.input("index", index, INDICES, {0, 1});
  Operand x = plan.input("source", source, only(y.dtype));
  int64_t axis = axis_of(y, dim);
  Integers shape = y.shape, along(y.rank(), 1);
  shape[axis] = along[axis] = count(at.shape);
  expect(x.shape == shape, "the shape ", shape, " for source, found ", x.shape);
  plan.kernel = [=](const Memory &memory) {
    Array indices = memory[at];
    indices.shape = along;
    memory.put(y, scatter_elements(REPLACE, memory[y], axis, expand(indices, shape), memory[x]));
  };
}

void scattered(Plan &plan, Out self, int64_t dim, In index, In source, int64_t combine) {
  Operand y = plan.in_place("selfRef", self, USUAL), at = plan.input("index", index, INDICES);
  Operand x = plan.input("src", source, only(y.dtype));
  int64_t axis = axis_of(y, dim);
  expect_index_within(at, y, axis);
  expect_index_within(at, x, -1);
  expect(combine >= 0 && combine <= 2, "0, 1 or 2 for reduce, found ", combine);
  Binary formula = combine == 0 ? REPLACE : combine == 1 ? ADD : MULTIPLY;
  plan.kernel = [=](const Memory &memory) {
    memory.put(y, scatter_elements(formula, memory[y], axis, memory[at], memory[x]));
  };
}

} // namespace standin
