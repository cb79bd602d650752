/* The rarer element-wise functions. Compiled once per instruction set, like kernels.c. */
#define _DEFAULT_SOURCE
#include "simd.h"

#include "scalar_math.h"

#include "vector_math.h"
#include "power.h"

#include "division.h"
#include "float64_math.h"
#include "trigonometry.h"

#include "tile_loops.h"

// clang-format off
#define TRIGONOMETRY(X)    \
  X(sin, float32, 1, 16)   \
  X(cos, float32, 1, 16)   \
  X(tan, float32, 1, 32)   \
  X(asin, float32, 1, 24)  \
  X(acos, float32, 1, 24)  \
  X(atan, float32, 1, 24)  \
  X(sinh, float32, 1, 24)  \
  X(cosh, float32, 1, 24)  \
  X(asinh, float32, 1, 40) \
  X(acosh, float32, 1, 40) \
  X(atanh, float32, 1, 40)
// clang-format on

#define FLOAT64_CURVES(X)    \
  X(exp, float64, 1, 30)     \
  X(expm1, float64, 1, 30)   \
  X(log, float64, 1, 30)     \
  X(log1p, float64, 1, 30)   \
  X(tanh, float64, 1, 30)    \
  X(sigmoid, float64, 1, 30) \
  X(silu, float64, 1, 30)    \
  X(gelu_tanh, float64, 1, 30)

#define DIVIDING(X, T)                                           \
  X(floor_divide, T, 2, 24, divided_##T(a, b, FLOORED_QUOTIENT)) \
  X(mod, T, 2, 24, divided_##T(a, b, FLOORED_REST))              \
  X(fmod, T, 2, 24, divided_##T(a, b, TRUNCATED_REST))

#define SHIFTING(X, T, Unsigned, width)                                               \
  X(left_shift, T, 2, 2,                                                              \
    SELECT((Unsigned##v)b < width, (Unsigned##v)a << ((Unsigned##v)b % width), zero)) \
  X(right_shift, T, 2, 2,                                                             \
    SELECT((Unsigned##v)b < width, a >> (b & (width - 1)), a >> (width - 1) >> 1))

#define DIVISIONS_AND_SHIFTS(X)                                          \
  DIVIDING(X, float32)                                                   \
  DIVIDING(X, int32)                                                     \
  DIVIDING(X, int64)                                                     \
  X(trunc_divide, int32, 2, 24, divided_int32(a, b, TRUNCATED_QUOTIENT)) \
  X(trunc_divide, int64, 2, 24, divided_int64(a, b, TRUNCATED_QUOTIENT)) \
  SHIFTING(X, int32, uint32, 32)                                         \
  SHIFTING(X, int64, uint64, 64)                                         \
  SHIFTING(X, uint64, uint64, 64)

#define SCALAR_FUNCTIONS(X)                                \
  X(sin, float64, 1, 150, sin(a))                          \
  X(cos, float64, 1, 150, cos(a))                          \
  X(tan, float64, 1, 150, tan(a))                          \
  X(asin, float64, 1, 150, asin(a))                        \
  X(acos, float64, 1, 150, acos(a))                        \
  X(atan, float64, 1, 150, atan(a))                        \
  X(sinh, float64, 1, 150, sinh(a))                        \
  X(cosh, float64, 1, 150, cosh(a))                        \
  X(asinh, float64, 1, 150, asinh(a))                      \
  X(acosh, float64, 1, 150, acosh(a))                      \
  X(atanh, float64, 1, 150, atanh(a))                      \
  X(floor_divide, float64, 2, 400, floored_quotient(a, b)) \
  X(mod, float64, 2, 300, floored_mod(a, b))               \
  X(fmod, float64, 2, 300, fmod(a, b))                     \
  X(power, int32, 2, 100, signed_power(a, b))              \
  X(power, int64, 2, 100, signed_power(a, b))              \
  X(trunc_divide, uint64, 2, 60, b ? a / b : 0)            \
  X(floor_divide, uint64, 2, 60, b ? a / b : 0)            \
  X(fmod, uint64, 2, 60, b ? a % b : 0)                    \
  X(mod, uint64, 2, 60, b ? a % b : 0)                     \
  X(power, uint64, 2, 100, unsigned_power(a, b))           \
  X(power, float64, 2, 400, pow(a, b))                     \
  X(erf, float64, 1, 300, erf(a))                          \
  X(gelu, float64, 1, 300, gated(a, erfc(-a *M_SQRT1_2) / 2))

TRIGONOMETRY(DEFINE_MATH)
FLOAT64_CURVES(DEFINE_MATH)
DIVISIONS_AND_SHIFTS(DEFINE_VECTOR)
SCALAR_FUNCTIONS(DEFINE_SCALAR)

// clang-format off
const tile_entry WITH_ISA(curves)[] = {
    TRIGONOMETRY(ELEMENTWISE_ENTRY)
    FLOAT64_CURVES(ELEMENTWISE_ENTRY)
    DIVISIONS_AND_SHIFTS(ELEMENTWISE_ENTRY)
    SCALAR_FUNCTIONS(ELEMENTWISE_ENTRY)
    {0},
};
// clang-format on
