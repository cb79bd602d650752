#include <cmath>

#include "planning.h"

namespace standin {
namespace {

Integers common_shape(const Integers &first, const Integers &second) {
  auto shape = broadcast(first, second);
  expect(shape.has_value(), "shapes that broadcast, found ", first, " and ", second);
  return *shape;
}

// The result has the operands' dtype unless `result` names another.
void pairwise(Plan &plan, Types types, In self, In other, Out out,
              std::function<Array(const Array &, const Array &)> function, Types result = 0) {
  Operand a = plan.input("self", self, types), b = plan.input("other", other, only(a.dtype));
  Operand y =
      plan.output("out", out, result ? result : only(a.dtype), common_shape(a.shape, b.shape));
  plan.is_elementwise = true;
  plan.kernel = [=](const Memory &memory) { memory.put(y, function(memory[a], memory[b])); };
}

// aclnnCast's documents promise 0 for NaN, and limit the values that some casts get right.
Number cast_as_documented(Number number, DType from, DType to, bool narrow_int64) {
  if (is_float(from) && !is_float(to) && to != BOOL && std::isnan(number.real)) return {};
  bool unsure = from == I32 && to == I8 && (number.bits <= -2048 || number.bits >= 1920);
  if (narrow_int64 && from == F32 && to == I64) unsure = std::fabs(number.real) >= 0x1p31;
  if (narrow_int64 && from == I64 && to == F32) unsure = number.bits != int32_t(number.bits);
  return unsure ? convert(wrapped(I64, GARBAGE), I64, to) : convert(number, from, to);
}

} // namespace

void unary(Plan &plan, Types types, std::function<Array(Array)> function, In self, Out out,
           Ranks ranks) {
  Operand x = plan.input("self", self, types, ranks);
  Operand y = plan.output("out", out, only(x.dtype), x.shape);
  plan.is_elementwise = true;
  plan.kernel = [=](const Memory &memory) { memory.put(y, function(memory[x])); };
}

void unary(Plan &plan, Types types, Unary formula, In self, Out out, Ranks ranks) {
  auto function = [formula](Array x) { return map(formula, std::move(x)); };
  unary(plan, types, function, self, out, ranks);
}

void periodic(Plan &plan, double (*function)(double), double limit, In self, Out out) {
  if (is_older_chip()) limit = 65504;
  auto limited = [=](Array x) {
    for (Number &number : x.values) {
      bool unsure = x.dtype != F64 && std::isfinite(number.real) && std::fabs(number.real) > limit;
      number.real = unsure ? GARBAGE : function(number.real);
    }
    return x;
  };
  unary(plan, REALS, limited, self, out);
}

void binary(Plan &plan, Types types, Binary formula, In self, In other, Out out) {
  pairwise(plan, types, self, other, out,
           [=](const Array &a, const Array &b) { return map(formula, a, b); });
}

void scaled(Plan &plan, Binary formula, In self, In other, Value alpha, Out out) {
  Array factor = *find<Scalar>(alpha);
  pairwise(plan, USUAL, self, other, out, [=](const Array &a, const Array &b) {
    return map(formula, a, map(MULTIPLY, b, cast(factor, b.dtype)));
  });
  DType dtype = plan.operands[0].dtype;
  expect(is_float(dtype) || !is_float(factor.dtype), "an alpha that can become ", dtype, ", found ",
         factor.dtype);
}

void comparison(Plan &plan, Types types, int outcomes, In self, In other, Out out) {
  auto function = [=](const Array &a, const Array &b) { return compare(outcomes, a, b); };
  pairwise(plan, types, self, other, out, function, only(BOOL));
}

void shifted(Plan &plan, bool left, In self, In counts, Out out) {
  pairwise(plan, INTEGERS | WIDE_UNSIGNED, self, counts, out,
           [=](const Array &a, const Array &b) { return shift(a, b, left); });
}

void gelu(Plan &plan, In self, int64_t approximate, Out out) {
  expect(approximate == 0 || approximate == 1, "0 or 1 for approximate, found ", approximate);
  unary(plan, FLOATS, approximate ? GELU_TANH : GELU_ERF, self, out);
}

void swiglu(Plan &plan, In self, int64_t dim, Out out) {
  Operand x = plan.input("x", self, FLOATS, {1});
  int64_t axis = axis_of(x, dim);
  Integers shape = x.shape;
  expect(shape[axis] % 2 == 0, "an even size along axis ", axis, ", found ", shape);
  shape[axis] /= 2;
  Operand y = plan.output("out", out, only(x.dtype), shape);
  expect(x.is_dense() && y.is_dense(), "contiguous tensors");
  expect(!is_older_chip() || shape.back() * size_of(x.dtype) % 64 == 0, "rows of 64 bytes each");
  plan.kernel = [=](const Memory &memory) {
    View half = memory.view(x);
    half.shape = shape;
    Array gate = map(SILU, load(half));
    half.data += shape[axis] * half.strides[axis] * size_of(x.dtype);
    memory.put(y, map(MULTIPLY, gate, load(half)));
  };
}

void where(Plan &plan, In condition, In self, In other, Out out) {
  Operand c = plan.input("condition", condition, only(BOOL) | only(U8));
  Operand a = plan.input("self", self, EVERY), b = plan.input("other", other, only(a.dtype));
  Operand y =
      plan.output("out", out, only(a.dtype), common_shape(c.shape, common_shape(a.shape, b.shape)));
  plan.is_elementwise = true;
  plan.kernel = [=](const Memory &memory) {
    memory.put(y, select(memory[c], memory[a], memory[b]));
  };
}

void converted(Plan &plan, In self, aclDataType dtype, Out out) {
  Operand x = plan.input("self", self, EVERY);
  Operand y = plan.output("out", out, only(dtype_of(dtype)), x.shape);
  expect(x.dtype != BOOL || x.is_dense(), "a bool input to be contiguous");
  plan.is_elementwise = true;
  plan.is_copy = x.dtype == y.dtype;
  plan.kernel = [=, narrow_int64 = is_older_chip()](const Memory &memory) {
    Array result = memory[x];
    for (Number &number : result.values) {
      number = cast_as_documented(number, x.dtype, y.dtype, narrow_int64);
    }
    result.dtype = y.dtype;
    memory.put(y, result);
  };
}

void copied(Plan &plan, Out self, In source) {
  Operand y = plan.in_place("selfRef", self, EVERY, {1});
  Operand x = plan.input("src", source, only(y.dtype), {1});
  expect(broadcast(x.shape, y.shape) == y.shape, x.shape, " to broadcast to ", y.shape);
  plan.is_elementwise = true;
  plan.kernel = [=](const Memory &memory) { copy(memory.view(y), memory.view(x)); };
}

void filled(Plan &plan, Out self, Value value) {
  Operand y = plan.in_place("selfRef", self, EVERY);
  Array scalar = *find<Scalar>(value);
  plan.is_elementwise = true;
  plan.kernel = [=](const Memory &memory) { memory.put(y, expand(scalar, y.shape)); };
}

} // namespace standin
