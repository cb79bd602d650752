/* Conversions between dtypes. Compiled once per instruction set, like kernels.c. */

#include "simd.h"

#include "copies.h"
#include "half_floats.h"

/* Each converts the leading elements of a dense row, and returns how many. */
#define NO_HEAD(to, from, count) 0

#if defined(load_float16)
/* The last vector overlaps the one before, since single elements convert far more slowly. */
INLINE int64_t widen_head(float *to, const float16 *from, int64_t count) {
  if (count < LANES) return 0;
  const int64_t last = count - LANES;
  const bits end = (bits)load_float16(from + last);
  _Pragma("GCC unroll 4") for (int64_t j = 0; j < last; j += LANES)
      store((char *)(to + j), (bits)load_float16(from + j));
  store((char *)(to + last), end);
  return count;
}

INLINE int64_t narrow_head(float16 *to, const float *from, int64_t count) {
  if (count < LANES) return 0;
  const int64_t last = count - LANES;
  const float32v end = (float32v)load((const char *)(from + last));
  _Pragma("GCC unroll 4") for (int64_t j = 0; j < last; j += LANES)
      store_float16(to + j, (float32v)load((const char *)(from + j)));
  store_float16(to + last, end);
  return count;
}
#else
#define widen_head NO_HEAD
#define narrow_head NO_HEAD
#endif

/* Only AVX-512 converts vectors between floats and int64, but most numbers fit in int32. */
enum { CHECKED_RUN = 64 };
#define THROUGH_INT32(to, from, count, misfit)                                      \
  __extension__({                                                                   \
    int64_t done = 0;                                                               \
    for (; VECTOR_BYTES < 64 && done + CHECKED_RUN <= count; done += CHECKED_RUN) { \
      uint64 misfits = 0;                                                           \
      for (int k = 0; k < CHECKED_RUN; k++) misfits |= misfit(from[done + k]);      \
      if (misfits) break;                                                           \
      for (int k = 0; k < CHECKED_RUN; k++) to[done + k] = (int32)from[done + k];   \
    }                                                                               \
    done;                                                                           \
  })
#define INTEGER_MISFIT(a) ((uint64)(a - INT32_MIN) >> 32)
#define FLOAT_MISFIT(a) (uint32) !(a > -0x1p31f && a < 0x1p31f)
#define FROM_INT64(to, from, count) THROUGH_INT32(to, from, count, INTEGER_MISFIT)
#define TO_INT64(to, from, count) THROUGH_INT32(to, from, count, FLOAT_MISFIT)

#define DEFINE_CONVERSION(From, To, head, expression)                                            \
  static void From##_to_##To##_tile(int64_t rows, int64_t columns,                               \
                                    const tile_view *const *views) {                             \
    const tile_view to = *views[0], from = *views[1];                                            \
    if (columns > 1 && (to.column != sizeof(To) || from.column != sizeof(From))) {               \
      run_staged(From##_to_##To##_tile, 1, (const int[]){sizeof(To), sizeof(From)}, false, rows, \
                 columns, views);                                                                \
      return;                                                                                    \
    }                                                                                            \
    for (int64_t i = 0; i < rows; i++) {                                                         \
      To *restrict out = &ELEMENT(To, to, i, 0);                                                 \
      const From *restrict in = &ELEMENT(From, from, i, 0);                                      \
      _Pragma("GCC ivdep") for (int64_t j = head(out, in, columns); j < columns; j++) {          \
        const From a = in[j];                                                                    \
        out[j] = (To)(expression);                                                               \
      }                                                                                          \
    }                                                                                            \
  }

#define CONVERSION_ENTRY(From, To, head, expression) \
  {#From "_to_" #To, From##_to_##To##_tile, 1, sizeof(To), 2, false},

#define WRAPPED(To, low, high) a
#define SATURATED(To, low, high) \
  (a != a ? 0 : a <= (__typeof__(a))low ? low : a >= (__typeof__(a))high ? high : (To)a)
/* Where the floats hold both limits exactly, it is faster to limit them first. */
#define LIMITED(To, low, high)                                                        \
  (int32) __extension__({                                                             \
    const __typeof__(a) number = a == a ? a : 0, above = number > low ? number : low; \
    above < high ? above : high;                                                      \
  })

#define TO_INTEGERS(X, From, TO_NARROW, TO_WIDE)                  \
  X(From, boolean, NO_HEAD, a != 0)                               \
  X(From, int8, NO_HEAD, TO_NARROW(int8, INT8_MIN, INT8_MAX))     \
  X(From, int16, NO_HEAD, TO_NARROW(int16, INT16_MIN, INT16_MAX)) \
  X(From, uint8, NO_HEAD, TO_NARROW(uint8, 0, UINT8_MAX))         \
  X(From, uint16, NO_HEAD, TO_NARROW(uint16, 0, UINT16_MAX))      \
  X(From, uint32, NO_HEAD, TO_WIDE(uint32, 0, UINT32_MAX))        \
  X(From, uint64, NO_HEAD, TO_WIDE(uint64, 0, UINT64_MAX))

#define FROM_INTEGER(X, From, float_head) \
  TO_INTEGERS(X, From, WRAPPED, WRAPPED)  \
  X(From, float32, float_head, a)         \
  X(From, float64, float_head, a)

#define FROM_FLOAT(X, From)                                       \
  TO_INTEGERS(X, From, LIMITED, SATURATED)                        \
  X(From, int32, NO_HEAD, SATURATED(int32, INT32_MIN, INT32_MAX)) \
  X(From, int64, TO_INT64, SATURATED(int64, INT64_MIN, INT64_MAX))

/* From each type that arithmetic runs in to every other dtype, and from the others to theirs.
 * Bytes also go straight to float32 and int64. */
#define CONVERSIONS(X)                                        \
  FROM_INTEGER(X, int32, NO_HEAD)                             \
  FROM_INTEGER(X, int64, FROM_INT64)                          \
  FROM_INTEGER(X, uint64, NO_HEAD)                            \
  FROM_FLOAT(X, float32)                                      \
  FROM_FLOAT(X, float64)                                      \
  X(int32, int64, NO_HEAD, a)                                 \
  X(int64, int32, NO_HEAD, a)                                 \
  X(uint64, int32, NO_HEAD, a)                                \
  X(uint64, int64, NO_HEAD, a)                                \
  X(float32, float64, NO_HEAD, a)                             \
  X(float64, float32, NO_HEAD, a)                             \
  X(boolean, int64, NO_HEAD, a != 0)                          \
  X(boolean, float32, NO_HEAD, a != 0)                        \
  X(int8, int64, NO_HEAD, a)                                  \
  X(int8, float32, NO_HEAD, a)                                \
  X(uint8, int64, NO_HEAD, a)                                 \
  X(uint8, float32, NO_HEAD, a)                               \
  X(boolean, int32, NO_HEAD, a != 0)                          \
  X(int8, int32, NO_HEAD, a)                                  \
  X(int16, int32, NO_HEAD, a)                                 \
  X(uint8, int32, NO_HEAD, a)                                 \
  X(uint16, int32, NO_HEAD, a)                                \
  X(uint32, int64, NO_HEAD, a)                                \
  X(float16, float32, widen_head, from_float16(a))            \
  X(float32, float16, narrow_head, to_float16(a))             \
  X(float64, float16, NO_HEAD, to_float16(to_odd_float(a)))   \
  X(float64, bfloat16, NO_HEAD, to_bfloat16(to_odd_float(a))) \
  X(bfloat16, float32, NO_HEAD, float_of((uint32)a << 16))    \
  X(float32, bfloat16, NO_HEAD, to_bfloat16(a))

CONVERSIONS(DEFINE_CONVERSION)

const tile_entry WITH_ISA(conversions)[] = {CONVERSIONS(CONVERSION_ENTRY){0}};
