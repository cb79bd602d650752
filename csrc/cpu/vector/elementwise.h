/* Arithmetic, comparisons, and the float32 functions that models use most. */
#include "tile_loops.h"

/* A comparison gives 0 or 1 in an integer as wide as its operands; `where` takes the same. */
#define LARGER(a, b) EXTREME(a, b, >, max_or_second)
#define SMALLER(a, b) EXTREME(a, b, <, min_or_second)
/* A true comparison's lane, with all its bits set, is a NaN. */
#define EXTREME(a, b, beats, or_second)                                                         \
  (__typeof__(b))_Generic(b, float32v                                                           \
                          : (bits)or_second((float32v)a, (float32v)b) | (bits)(a != a), default \
                          : (bits)SELECT((a beats b) | (a != a), a, b))

/* Limits are mostly repeated, and then their test for NaN is made once. */
#define CLIPPED(a, low, high)                                             \
  _Generic(a, float32v                                                    \
           : clipped((float32v)a, (float32v)low, (float32v)high), default \
           : SMALLER(LARGER(a, low), high))
INLINE float32v clipped(float32v x, float32v low, float32v high) {
  return (float32v)((bits)min_or_second(high, max_or_second(low, x)) | either_is_nan(low, high));
}

#define FOR_ALL_TYPES(X, T, Mask)                                                   \
  X(add, T, 2, 1, a + b)                                                            \
  X(subtract, T, 2, 1, a - b)                                                       \
  X(multiply, T, 2, 1, (a) * (b))                                                   \
  X(negative, T, 1, 1, -a)                                                          \
  X(maximum, T, 2, 1, LARGER(a, b))                                                 \
  X(minimum, T, 2, 1, SMALLER(a, b))                                                \
  X(relu, T, 1, 1, SELECT(a <= zero, zero, a))                                      \
  X(clip, T, 3, 2, CLIPPED(a, b, c))                                                \
  X(sign, T, 1, 2,                                                                  \
    ((bits)(a > zero) & (bits)(zero + 1)) | ((bits)(a < zero) & (bits)(zero - 1)) | \
        (bits)(a != a))                                                             \
  X(equal, T, 2, 1, -(a == b))                                                      \
  X(not_equal, T, 2, 1, -(a != b))                                                  \
  X(less, T, 2, 1, -(a < b))                                                        \
  X(less_equal, T, 2, 1, -(a <= b))                                                 \
  X(where, T, 3, 1, SELECT((Mask##v)a != 0, b, c))

#define SIZE_OF(a) (__typeof__(a))((bits)a & ~(bits)(-zero))

#if defined(round_float32)
#define ROUNDED(T, way, a, whole) round_##T(a, way)
#else
/* From `whole` up, every float is an integer. Below it, adding `whole` rounds to one. */
#define ROUNDED(T, way, a, whole) way(a, whole)
#define WITH_SIGN_OF(a, size) (__typeof__(a))((bits)(size) | ((bits)a & (bits)(-zero)))
#define NEAREST_INT(a, whole) \
  SELECT(SIZE_OF(a) < whole, WITH_SIGN_OF(a, SIZE_OF(a) + whole - whole), a)
#define NEG_INF(a, whole) \
  (NEAREST_INT(a, whole) - SELECT(NEAREST_INT(a, whole) > a, zero + 1, zero))
#define POS_INF(a, whole) -NEG_INF((-a), whole)
#endif

#define FOR_FLOATS(X, T, Mask, whole)                  \
  FOR_ALL_TYPES(X, T, Mask)                            \
  X(divide, T, 2, 5, a / b)                            \
  X(abs, T, 1, 1, SIZE_OF(a))                          \
  X(round, T, 1, 2, ROUNDED(T, NEAREST_INT, a, whole)) \
  X(floor, T, 1, 2, ROUNDED(T, NEG_INF, a, whole))     \
  X(ceil, T, 1, 2, ROUNDED(T, POS_INF, a, whole))      \
  X(sqrt, T, 1, 8, sqrt_##T(a))                        \
  X(rsqrt, T, 1, 12, 1 / sqrt_##T(a))

#define FOR_INTEGERS(X, T)                 \
  FOR_ALL_TYPES(X, T, T)                   \
  X(abs, T, 1, 1, SELECT(a < zero, -a, a)) \
  X(bitwise_and, T, 2, 1, (a) & (b))       \
  X(bitwise_or, T, 2, 1, a | b)            \
  X(bitwise_xor, T, 2, 1, a ^ b)           \
  X(bitwise_not, T, 1, 1, ~a)

/* A name like add_multiply is two operations, from the outside in. Each is still rounded. */
#define FLOAT32_FUNCTIONS(X)                                  \
  FOR_FLOATS(X, float32, int32, 0x1p23f)                      \
  X(scale_below, float32, 3, 2, SELECT(a < b, (a) * (c), a))  \
  X(divide_by_size_plus, float32, 2, 6, a / (b + SIZE_OF(a))) \
  X(choose_below, float32, 3, 2, SELECT(b < c, a, b))         \
  X(multiply_maximum, float32, 3, 3, LARGER(b, c) * (a))      \
  X(scale_and_add, float32, 3, 2, (a) * (b) + c)              \
  X(add_add, float32, 3, 2, a + (b + c))                      \
  X(add_multiply, float32, 3, 2, a + (b) * (c))               \
  X(multiply_add, float32, 3, 2, (a) * (b + c))               \
  X(multiply_multiply, float32, 3, 2, (a) * ((b) * (c)))

#define OTHER_VECTOR_FUNCTIONS(X)         \
  FOR_FLOATS(X, float64, int64, 0x1p52)   \
  FOR_INTEGERS(X, int32)                  \
  FOR_INTEGERS(X, int64)                  \
  FOR_INTEGERS(X, uint64)                 \
  X(add, uint32, 2, 1, a + b)             \
  X(multiply, uint32, 2, 1, (a) * (b))    \
  X(maximum, uint32, 2, 1, LARGER(a, b))  \
  X(minimum, uint32, 2, 1, SMALLER(a, b)) \
  X(logical_not, int32, 1, 1, a ^ 1)

#define MATH_FUNCTIONS(X)    \
  X(exp, float32, 1, 8)      \
  X(expm1, float32, 1, 11)   \
  X(log1p, float32, 1, 13)   \
  X(log, float32, 1, 10)     \
  X(power, float32, 2, 50)   \
  X(tanh, float32, 1, 10)    \
  X(sigmoid, float32, 1, 11) \
  X(silu, float32, 1, 12)    \
  X(erf, float32, 1, 11)     \
  X(gelu, float32, 1, 8)     \
  X(gelu_tanh, float32, 1, 9)

FLOAT32_FUNCTIONS(DEFINE_VECTOR)
MATH_FUNCTIONS(DEFINE_MATH)
