// The element-wise functions of functions.def, with the meanings of their ops' references.
#ifndef OPGRAPH_GPU_FUNCTIONS_CUH
#define OPGRAPH_GPU_FUNCTIONS_CUH

#include <math.h>

#include "elements.cuh"

namespace gpu {

// mcc finds the standard library's overloads ambiguous, so each precision is called by its name.
namespace math {
#define BOTH_PRECISIONS(name)                                         \
  template <typename T, typename... Others>                           \
  DEVICE T name(T first, Others... others) {                          \
    if constexpr (sizeof(T) == 4) return ::name##f(first, others...); \
    else return ::name(first, others...);                             \
  }
// clang-format off
BOTH_PRECISIONS(floor) BOTH_PRECISIONS(ceil) BOTH_PRECISIONS(rint) BOTH_PRECISIONS(fabs)
BOTH_PRECISIONS(fma) BOTH_PRECISIONS(fmod) BOTH_PRECISIONS(sqrt) BOTH_PRECISIONS(pow)
BOTH_PRECISIONS(exp) BOTH_PRECISIONS(expm1) BOTH_PRECISIONS(log) BOTH_PRECISIONS(log1p)
BOTH_PRECISIONS(sin) BOTH_PRECISIONS(cos) BOTH_PRECISIONS(tan) BOTH_PRECISIONS(erf)
BOTH_PRECISIONS(asin) BOTH_PRECISIONS(acos) BOTH_PRECISIONS(atan)
BOTH_PRECISIONS(sinh) BOTH_PRECISIONS(cosh) BOTH_PRECISIONS(tanh)
BOTH_PRECISIONS(asinh) BOTH_PRECISIONS(acosh) BOTH_PRECISIONS(atanh)
// clang-format on
#undef BOTH_PRECISIONS
} // namespace math

constexpr double kRootHalf = 0.70710678118654752;
constexpr double kGeluScale = 1.5957691216057308; // 2 sqrt(2 / pi)
constexpr double kGeluCubic = 0.044715;

template <typename T>
constexpr bool is_float = std::is_floating_point_v<T>;

// Signed overflow is undefined, so integers do their arithmetic unsigned.
template <typename T>
DEVICE auto wrapping(T a) {
  if constexpr (is_float<T>) return a;
  else return std::make_unsigned_t<T>(a);
}

template <typename T>
DEVICE bool is_negative([[maybe_unused]] T a) {
  if constexpr (std::is_signed_v<T>) return a < 0;
  else return false;
}

template <typename T>
DEVICE bool is_nan([[maybe_unused]] T a) {
  if constexpr (is_float<T>) return a != a;
  else return false;
}

template <typename T>
DEVICE bool is_shift(T count) {
  return wrapping(count) < 8 * sizeof(T);
}

template <typename T>
DEVICE T larger(T a, T b) {
  return a > b || is_nan(a) ? a : b;
}

template <typename T>
DEVICE T smaller(T a, T b) {
  return a < b || is_nan(a) ? a : b;
}

template <typename T>
DEVICE T negated(T a) {
  return T(-wrapping(a));
}

template <typename T>
DEVICE T magnitude(T a) {
  if constexpr (is_float<T>) return math::fabs(a);
  else return is_negative(a) ? negated(a) : a;
}

// Dividing by 0, or the lowest integer by -1, is undefined.
template <typename T>
DEVICE T truncated_quotient(T a, T b) {
  return b == 0 ? 0 : is_negative(b) && b == T(-1) ? negated(a) : a / b;
}

template <typename T>
DEVICE T truncated_remainder(T a, T b) {
  if constexpr (is_float<T>) return math::fmod(a, b);
  else return b == 0 ? 0 : T(wrapping(a) - wrapping(truncated_quotient(a, b)) * wrapping(b));
}

template <typename T>
DEVICE bool has_other_sign(T remainder, T b) {
  return remainder != 0 && is_negative(remainder) != is_negative(b);
}

template <typename T>
DEVICE T floored_remainder(T a, T b) {
  const T remainder = truncated_remainder(a, b);
  return has_other_sign(remainder, b) ? remainder + b : remainder;
}

// Floats start from the exact remainder: floor(a / b) is one too high where the quotient rounds up.
// They use doubles, as a float's quotient of 2^22 or more could miss its integer.
template <typename T>
DEVICE T floored_quotient(T a, T b) {
  const T remainder = truncated_remainder(a, b), excess = has_other_sign(remainder, b);
  if constexpr (!is_float<T>) return truncated_quotient(a, b) - excess;
  else return b == 0 ? a / b : T(math::rint((double(a) - remainder) / b) - excess);
}

template <typename T>
DEVICE T raised(T base, T exponent) {
  if constexpr (is_float<T>) return math::pow(base, exponent);
  else {
    auto result = wrapping(T(!is_negative(exponent) || magnitude(base) == 1));
    auto factor = wrapping(base);
    for (auto bits = wrapping(exponent); bits; bits >>= 1, factor *= factor)
      if (bits & 1) result *= factor;
    return T(result);
  }
}

template <typename T>
DEVICE T logistic(T a) {
  const T small = math::exp(-math::fabs(a));
  return (a < 0 ? small : T(1)) / (1 + small);
}

// a * gate, but 0 and not NaN where the gate closes at -inf.
template <typename T>
DEVICE T gated(T a, T gate) {
  return gate == 0 ? T(-0.0) : a * gate;
}

template <typename Word, typename T>
DEVICE Word saturated(T a, int dtype) {
  using Signed = std::make_signed_t<Word>;
  const Word lowest = lowest_integer<Word>(dtype), highest = highest_integer<Word>(dtype);
  if (is_nan(a)) return 0;
  if (a <= T(Signed(lowest))) return lowest;
  if (a >= T(highest)) return highest;
  return a < 0 ? Word(Signed(a)) : Word(a);
}

// A float that rounds to 16 bits as `a` itself would: an inexact one gets an odd last bit.
template <typename T>
DEVICE float rounded_to_odd(T a) {
  if constexpr (is_float<T>) {
    const float nearest = float(a);
    if (nearest == a || is_nan(a)) return nearest;
    return __uint_as_float((__float_as_uint(nearest) - (magnitude(nearest) > magnitude(a))) | 1);
  } else {
    auto kept = wrapping(magnitude(a));
    float scale = is_negative(a) ? -1.0f : 1.0f;
    for (; kept >> 24; scale *= 2) kept = kept >> 1 | (kept & 1);
    return float(uint32_t(kept)) * scale;
  }
}

enum Cost { LIGHT, HEAVY };

template <Function>
struct Definition;

#define FUNCTION(name, for_classes, its_cost, ...)                         \
  template <>                                                              \
  struct Definition<Function::name##_> {                                   \
    static constexpr int classes = for_classes;                            \
    static constexpr Cost cost = its_cost;                                 \
    template <typename Word, typename T>                                   \
    static DEVICE auto of(T a, [[maybe_unused]] T b, [[maybe_unused]] T c, \
                          [[maybe_unused]] int dtype) {                    \
      return __VA_ARGS__;                                                  \
    }                                                                      \
  };
#include "functions.def"

// A function of words. Narrow words hold no doubles.
template <typename Word, Function FUNCTION, int CLASS>
struct Applied {
  using T = Number<Word, CLASS>;
  static constexpr bool exists =
      (Definition<FUNCTION>::classes >> CLASS & 1) &&
      (sizeof(Word) == 8 || (CLASS != DOUBLE && FUNCTION != Function::to_double_));
  // Unrolled, the functions of doubles would set every program's register count.
  static constexpr bool loops = Definition<FUNCTION>::cost == HEAVY || CLASS == DOUBLE;

  DEVICE Word operator()(Word a, Word b, Word c = 0, int dtype = 0) const {
    return as_word<Word>(Definition<FUNCTION>::template of<Word>(as_number<T>(a), as_number<T>(b),
                                                                 as_number<T>(c), dtype));
  }
};

// Cases of a switch over opcodes, which pass an Applied to `body`.
#define CLASS_CASE(name, CLASS)                                 \
  case int(Function::name) * CLASSES + CLASS:                   \
    if constexpr (Applied<Word, Function::name, CLASS>::exists) \
      body(Applied<Word, Function::name, CLASS>());             \
    break;
#define FUNCTION_CASES(name) \
  CLASS_CASE(name, FLOAT)    \
  CLASS_CASE(name, DOUBLE) CLASS_CASE(name, SIGNED) CLASS_CASE(name, UNSIGNED)

template <typename Word, typename Body>
DEVICE void with_function(int opcode, Body body) {
  switch (opcode) {
#define FUNCTION(name, ...) FUNCTION_CASES(name##_)
#include "functions.def"
  }
}

template <typename Word, typename Body>
DEVICE void with_combiner(int opcode, Body body) {
  switch (opcode) {
    FUNCTION_CASES(add_)
    FUNCTION_CASES(multiply_)
    FUNCTION_CASES(maximum_)
    FUNCTION_CASES(minimum_)
  }
}

// What a combiner gives for no elements of `dtype`.
template <typename Word>
DEVICE Word identity_of(int opcode, int dtype) {
  const Function function = Function(opcode / CLASSES);
  const int kind = opcode % CLASSES;
  const bool is_maximum = function == Function::maximum_;
  if (function == Function::add_) return 0;
  if (kind == SIGNED || kind == UNSIGNED) {
    if (function == Function::multiply_) return 1;
    return is_maximum ? lowest_integer<Word>(dtype) : highest_integer<Word>(dtype);
  }
  const float value = function == Function::multiply_ ? 1 : is_maximum ? -INFINITY : INFINITY;
  return sizeof(Word) == 8 && kind == DOUBLE ? as_word<Word>(double(value)) : as_word<Word>(value);
}

} // namespace gpu

#endif
