/* The rarer element-wise functions. Compiled once per instruction set, like kernels.c. */
#define _DEFAULT_SOURCE
#include "simd.h"

#include "scalar_math.h"

#include "vector_math.h"

#include "tile_loops.h"

#define DIVIDING_FLOATS(X, T)                        \
  X(floor_divide, T, 2, 400, floored_quotient(a, b)) \
  X(mod, T, 2, 300, floored_mod(a, b))               \
  X(fmod, T, 2, 300, fmod(a, b))

#define DIVIDING_SIGNED(X, T)                                           \
  X(trunc_divide, T, 2, 60, TRUNCATED_QUOTIENT(a, b))                   \
  X(floor_divide, T, 2, 60, TRUNCATED_QUOTIENT(a, b) - ROUNDS_UP(a, b)) \
  X(fmod, T, 2, 60, TRUNCATED_REST(a, b))                               \
  X(mod, T, 2, 60, TRUNCATED_REST(a, b) + (ROUNDS_UP(a, b) ? b : 0))    \
  X(power, T, 2, 100, signed_power(a, b))

#define FROM_LIBM(X, T, suffix)         \
  X(sin, T, 1, 150, sin##suffix(a))     \
  X(cos, T, 1, 150, cos##suffix(a))     \
  X(tan, T, 1, 150, tan##suffix(a))     \
  X(asin, T, 1, 150, asin##suffix(a))   \
  X(acos, T, 1, 150, acos##suffix(a))   \
  X(atan, T, 1, 150, atan##suffix(a))   \
  X(sinh, T, 1, 150, sinh##suffix(a))   \
  X(cosh, T, 1, 150, cosh##suffix(a))   \
  X(asinh, T, 1, 150, asinh##suffix(a)) \
  X(acosh, T, 1, 150, acosh##suffix(a)) \
  X(atanh, T, 1, 150, atanh##suffix(a))

#define SHIFTING(X, T, width)                                     \
  X(left_shift, T, 2, 10, (uint64)b < width ? (uint64)a << b : 0) \
  X(right_shift, T, 2, 10, (uint64)b < width ? a >> b : a >> (width - 1) >> 1)

#define SCALAR_FUNCTIONS(X)                                   \
  FROM_LIBM(X, float32, f)                                    \
  FROM_LIBM(X, float64, )                                     \
  SHIFTING(X, int32, 32)                                      \
  SHIFTING(X, int64, 64)                                      \
  SHIFTING(X, uint64, 64)                                     \
  DIVIDING_FLOATS(X, float32)                                 \
  DIVIDING_FLOATS(X, float64)                                 \
  DIVIDING_SIGNED(X, int32)                                   \
  DIVIDING_SIGNED(X, int64)                                   \
  X(trunc_divide, uint64, 2, 60, b ? a / b : 0)               \
  X(floor_divide, uint64, 2, 60, b ? a / b : 0)               \
  X(fmod, uint64, 2, 60, b ? a % b : 0)                       \
  X(mod, uint64, 2, 60, b ? a % b : 0)                        \
  X(power, uint64, 2, 100, unsigned_power(a, b))              \
  X(power, float64, 2, 400, pow(a, b))                        \
  X(exp, float64, 1, 150, exp(a))                             \
  X(expm1, float64, 1, 150, expm1(a))                         \
  X(log1p, float64, 1, 150, log1p(a))                         \
  X(log, float64, 1, 150, log(a))                             \
  X(tanh, float64, 1, 300, tanh(a))                           \
  X(erf, float64, 1, 300, erf(a))                             \
  X(sigmoid, float64, 1, 300, logistic(a))                    \
  X(silu, float64, 1, 300, gated(a, logistic(a)))             \
  X(gelu, float64, 1, 300, gated(a, erfc(-a *M_SQRT1_2) / 2)) \
  X(gelu_tanh, float64, 1, 300, gated(a, logistic(2 * GELU_SCALE * (a + GELU_CUBIC * a * a * a))))

SCALAR_FUNCTIONS(DEFINE_SCALAR)

const tile_entry WITH_ISA(curves)[] = {SCALAR_FUNCTIONS(ELEMENTWISE_ENTRY){0}};
