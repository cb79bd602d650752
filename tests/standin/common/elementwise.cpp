#include <cmath>

#include "arithmetic.h"

namespace standin {
namespace {

// Only the low 64 bits matter, and they cannot overflow here.
Whole times(Whole a, Whole b) { return uint64_t(a) * uint64_t(b); }

Whole integer_power(Whole base, Whole exponent) {
  if (exponent < 0) return GARBAGE;
  Whole result = 1;
  for (; exponent; exponent /= 2, base = times(base, base)) {
    if (exponent % 2) result = times(result, base);
  }
  return result;
}

template <class T>
T with_sign_of_divisor(T remainder, T divisor) {
  return remainder != 0 && (remainder < 0) != (divisor < 0) ? remainder + divisor : remainder;
}

// A Unary or Binary whose two members are the same expression.
template <class Formula, class Generic>
constexpr Formula both(Generic formula) {
  return {formula, formula};
}

template <class Function>
Array zip(DType dtype, const Array &a, const Array &b, Function function) {
  Array result(dtype, *broadcast(a.shape, b.shape));
  Array left = expand(a, result.shape), right = expand(b, result.shape);
  for (int64_t i = 0; i < result.size(); i++) result[i] = function(left[i], right[i]);
  return result;
}

} // namespace

const Unary NEGATIVE = both<Unary>([](auto x) { return -x; });
const Unary ABSOLUTE = {std::fabs, [](Whole x) { return x < 0 ? -x : x; }};
const Unary SIGN = both<Unary>([](auto x) { return x > 0 ? 1 : x < 0 ? -1 : x; });
const Unary RELU = both<Unary>([](auto x) { return x < 0 ? 0 : x; });
const Unary RSQRT = {[](double x) { return 1 / std::sqrt(x); }};
const Unary SIGMOID = {[](double x) { return 1 / (1 + std::exp(-x)); }};
// As the plain formulas do, these three give NaN at minus infinity.
const Unary SILU = {[](double x) { return x * SIGMOID.real(x); }};
const Unary GELU_ERF = {[](double x) { return x / 2 * std::erfc(-x * M_SQRT1_2); }};
const Unary GELU_TANH = {
    [](double x) { return x * SIGMOID.real(2 * std::sqrt(M_2_PI) * (x + 0.044715 * x * x * x)); }};

const Binary ADD = both<Binary>([](auto a, auto b) { return a + b; });
const Binary SUBTRACT = both<Binary>([](auto a, auto b) { return a - b; });
const Binary MULTIPLY = {[](double a, double b) { return a * b; }, times};
const Binary DIVIDE = {[](double a, double b) { return a / b; }};
const Binary FLOOR_DIVIDE = {
    [](double a, double b) { return std::floor(a / b); },
    [](Whole a, Whole b) { return b ? (a - MODULO.integer(a, b)) / b : GARBAGE; }};
const Binary MODULO = {
    [](double a, double b) { return with_sign_of_divisor(std::fmod(a, b), b); },
    [](Whole a, Whole b) { return b ? with_sign_of_divisor(a % b, b) : GARBAGE; }};
const Binary FMOD = {std::fmod, [](Whole a, Whole b) { return b ? a % b : GARBAGE; }};
const Binary POWER = {std::pow, integer_power};
const Binary MAXIMUM = both<Binary>([](auto a, auto b) { return a > b || a != a ? a : b; });
const Binary MINIMUM = both<Binary>([](auto a, auto b) { return a < b || a != a ? a : b; });
const Binary BIT_AND = {nullptr, [](Whole a, Whole b) { return a & b; }};
const Binary BIT_OR = {nullptr, [](Whole a, Whole b) { return a | b; }};
const Binary BIT_XOR = {nullptr, [](Whole a, Whole b) { return a ^ b; }};
const Binary REPLACE = both<Binary>([](auto, auto b) { return b; });

Number Binary::operator()(DType dtype, Number a, Number b) const {
  if (is_float(dtype)) return {real(a.real, b.real)};
  return wrapped(dtype, integer(whole(dtype, a), whole(dtype, b)));
}

Outcome order(DType dtype, Number a, Number b) {
  auto outcome = [](auto x, auto y) {
    return x < y ? LESS : x > y ? GREATER : x == y ? EQUAL : UNORDERED;
  };
  return is_float(dtype) ? outcome(a.real, b.real) : outcome(whole(dtype, a), whole(dtype, b));
}

Array map(Unary formula, Array x) {
  for (Number &number : x.values) {
    number = is_float(x.dtype) ? Number{formula.real(number.real)}
                               : wrapped(x.dtype, formula.integer(whole(x.dtype, number)));
  }
  return x;
}

Array map(Binary formula, const Array &a, const Array &b) {
  return zip(a.dtype, a, b, [&](Number x, Number y) { return formula(a.dtype, x, y); });
}

Array invert(Array x) {
  for (Number &number : x.values) {
    number = wrapped(x.dtype, x.dtype == BOOL ? !number.bits : ~number.bits);
  }
  return x;
}

Array shift(const Array &x, const Array &counts, bool left) {
  return zip(x.dtype, x, counts, [&](Number number, Number by) {
    if (uint64_t(by.bits) >= 8 * size_of(x.dtype)) return wrapped(x.dtype, GARBAGE);
    Whole value = whole(x.dtype, number);
    return wrapped(x.dtype, left ? Whole(uint64_t(value) << by.bits) : value >> by.bits);
  });
}

Array compare(int outcomes, const Array &a, const Array &b) {
  return zip(BOOL, a, b,
             [&](Number x, Number y) { return wrapped(BOOL, order(a.dtype, x, y) & outcomes); });
}

Array select(const Array &condition, const Array &a, const Array &b) {
  Integers shape = *broadcast(condition.shape, *broadcast(a.shape, b.shape));
  Array chosen = expand(condition, shape), result = expand(a, shape), other = expand(b, shape);
  for (int64_t i = 0; i < result.size(); i++) {
    if (!chosen[i].bits) result[i] = other[i];
  }
  return result;
}

} // namespace standin
