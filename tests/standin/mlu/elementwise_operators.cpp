#include <cmath>

#include "operators.h"

namespace standin {
namespace {

constexpr double UNPROMISED = 12345;

double within(bool domain, double x, double result) {
  return domain || std::isnan(x) ? result : UNPROMISED;
}

double of_angle(double x, double result) {
  return std::fabs(x) <= 1e3 ? result : std::nearbyint(result * 1024) / 1024;
}

double hyperbolic(double x, double result) {
  return within(std::fabs(x) <= 88.72283 || std::fabs(x) >= 89.41599, x, result);
}

Integers broadcast_shape(const Integers &shape, const Operand &other) {
  auto both = broadcast(shape, other.shape);
  expect(both.has_value(), text(other.name, other.shape, " to broadcast with ", shape));
  return *both;
}

void pairwise(Launch &op, Types types, Argument first, Argument second, Argument y, bool logical,
              std::function<Array(const Array &, const Array &)> function) {
  op.in_place = true;
  Operand a = op.input(first, types), b = op.input(second, only(a.dtype));
  op.compute(y, logical ? BOOL : a.dtype, broadcast_shape(a.shape, b),
             [=] { return function(a.values(), b.values()); });
}

} // namespace

const Unary LIMITED_LOG = {[](double x) { return within(x > 0, x, std::log(x)); }};
const Unary LIMITED_LOG1P = {[](double x) {
  return within((x >= -0.99999f && x <= 0) || (x >= 1e-20f && x <= 6e10f), x, std::log1p(x));
}};
const Unary LIMITED_SINE = {[](double x) { return of_angle(x, std::sin(x)); }};
const Unary LIMITED_COSINE = {[](double x) { return of_angle(x, std::cos(x)); }};
const Binary LIMITED_POWER = {[](double x, double y) {
  bool excluded = std::fabs(y) > 0x1p24 || (std::isinf(x) && y == 0) || (x == 1 && std::isnan(y));
  return excluded ? UNPROMISED : std::pow(x, y);
}};

void unary(Launch &op, Types types, Unary formula, Argument given, Argument y) {
  op.in_place = true;
  Operand x = op.input(given, types);
  op.compute(y, x.dtype, x.shape, [=] { return map(formula, x.values()); });
}

void binary(Launch &op, Types types, Binary formula, Argument a, Argument b, Argument y) {
  pairwise(op, types, a, b, y, false,
           [=](const Array &left, const Array &right) { return map(formula, left, right); });
}

void trigonometric(Launch &op, Trigon trigon, Argument x, Argument y) {
  constexpr double SQUARABLE = 18446742974197923840.0;
  std::initializer_list<Unary> formulas = {
      {std::tan},
      {std::asin},
      {std::acos},
      {std::atan},
      {[](double v) { return hyperbolic(v, std::sinh(v)); }},
      {[](double v) { return hyperbolic(v, std::cosh(v)); }},
      {[](double v) { return within(std::fabs(v) <= SQUARABLE, v, std::asinh(v)); }},
      {[](double v) { return within(v <= SQUARABLE, v, std::acosh(v)); }},
      {std::atanh},
  };
  op.prefer(trigon.preference);
  unary(op, FLOATS, pick(formulas, trigon.mode), x, y);
}

#if CNNL_MAJOR >= 2
void set_attribute(Activation &activation, cnnlActivationDescAttribute_t attribute,
                   const void *value, size_t bytes) {
  if (attribute == CNNL_ACTIVATION_APPROXIMATE) {
    activation.approximate = value_of<bool>(value, bytes);
  } else {
    *pick({&activation.mode, &activation.preference, &activation.nan}, attribute) =
        value_of<int>(value, bytes);
  }
}
#endif

void activated(Launch &op, Activation activation, Argument x, Argument y) {
  Unary relu = activation.nan ? RELU : Unary{[](double v) { return std::fmax(v, 0); }};
  Unary gelu = activation.approximate ? GELU_TANH : GELU_ERF;
  if (activation.mode != CNNL_ACTIVATION_RELU) op.prefer(activation.preference);
  unary(op, FLOATS, pick({SIGMOID, relu, Unary{std::tanh}, gelu, SILU}, activation.mode), x, y);
}

void converted(Launch &op, Argument given, cnnlCastDataType_t pair, Argument y) {
  DType from = dtype_of(cnnlDataType_t(pair / 100)), to = dtype_of(cnnlDataType_t(pair % 100));
  Operand x = op.input(given, only(from));
  op.compute(y, to, x.shape, [=] { return x.values(); });
}

void combined(Launch &op, OpTensor how, const void *alpha1, Argument a, const void *alpha2,
              Argument b, const void *beta, Argument y) {
  binary(op, ARITHMETIC, pick({ADD, SUBTRACT, MULTIPLY}, how.mode), a, b, y);
  DType dtype = described(y.descriptor).dtype;
  expect(is_float(how.compute) == is_float(dtype), text("a compute type that suits ", dtype));
  expect_scalar("alpha1", alpha1, dtype, 1);
  expect_scalar("alpha2", alpha2, dtype, 1);
  expect_scalar("beta", beta, dtype, 0);
}

void compared(Launch &op, cnnlLogicOp_t mode, Argument a, Argument b, Argument y) {
  int outcomes = pick<int>({EQUAL, ~EQUAL, GREATER, GREATER | EQUAL, LESS, LESS | EQUAL}, mode);
  pairwise(op, ARITHMETIC, a, b, y, true,
           [=](const Array &left, const Array &right) { return compare(outcomes, left, right); });
}

void selected(Launch &op, Argument mask, Argument first, Argument second, Argument y) {
  op.in_place = true;
  Operand condition = op.input(mask, only(BOOL) | only(U8));
  Operand a = op.input(first, (FLOATS | INTEGERS) & ~only(U8)), b = op.input(second, only(a.dtype));
  op.compute(y, a.dtype, broadcast_shape(broadcast_shape(condition.shape, a), b),
             [=] { return select(condition.values(), a.values(), b.values()); });
}

} // namespace standin
