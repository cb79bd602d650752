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
      INDEPENDENT for (int64_t j = head(out, in, columns); j < columns; j++) {                   \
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

/* Where float32 holds both limits exactly, it is faster to apply them first. */
#define LIMITED_FIRST(to, from, count)                                                           \
  __extension__({                                                                                \
    const bool is_signed = (__typeof__(*to))-1 < 1;                                              \
    const float span = 1 << 8 * sizeof *to, low = is_signed ? -span / 2 : 0;                     \
    int64_t done = 0;                                                                            \
    for (; done + 4 * LANES <= count; done += 4 * LANES) {                                       \
      int32v whole[4];                                                                           \
      UNROLLED(u, 4) whole[u] = limited(from + done + u * LANES, low, low + span - 1);           \
      if (sizeof *to == 1) store((char *)(to + done), pack_bytes(whole, is_signed));             \
      else                                                                                       \
        for (int k = 0; k < 4 * LANES; k++) to[done + k] = (__typeof__(*to))((int32 *)whole)[k]; \
    }                                                                                            \
    done;                                                                                        \
  })

INLINE int32v limited(const float *from, float low, float high) {
  const float32v x = (float32v)load((const char *)from);
  const float32v inside = min_or_second(max_or_second(x, splat(low)), splat(high)); /* NaN: low */
  return __builtin_convertvector(inside, int32v) & (low == 0 ? ~(bits){0} : x == x);
}

#define TO_INTEGERS(X, From, short_head, TO_INTEGER)                  \
  X(From, boolean, NO_HEAD, a != 0)                                   \
  X(From, int8, short_head, TO_INTEGER(int8, INT8_MIN, INT8_MAX))     \
  X(From, int16, short_head, TO_INTEGER(int16, INT16_MIN, INT16_MAX)) \
  X(From, uint8, short_head, TO_INTEGER(uint8, 0, UINT8_MAX))         \
  X(From, uint16, short_head, TO_INTEGER(uint16, 0, UINT16_MAX))      \
  X(From, uint32, NO_HEAD, TO_INTEGER(uint32, 0, UINT32_MAX))         \
  X(From, uint64, NO_HEAD, TO_INTEGER(uint64, 0, UINT64_MAX))

#define FROM_INTEGER(X, From, float_head) \
  TO_INTEGERS(X, From, NO_HEAD, WRAPPED)  \
  X(From, float32, float_head, a)         \
  X(From, float64, float_head, a)

#define FROM_FLOAT(X, From, short_head)                           \
  TO_INTEGERS(X, From, short_head, SATURATED)                     \
  X(From, int32, NO_HEAD, SATURATED(int32, INT32_MIN, INT32_MAX)) \
  X(From, int64, TO_INT64, SATURATED(int64, INT64_MIN, INT64_MAX))

/* From each type that arithmetic runs in to every other dtype, and from the others to theirs.
 * Bytes also go straight to float32 and int64. */
#define CONVERSIONS(X)                                        \
  FROM_INTEGER(X, int32, NO_HEAD)                             \
  FROM_INTEGER(X, int64, FROM_INT64)                          \
  FROM_INTEGER(X, uint64, NO_HEAD)                            \
  FROM_FLOAT(X, float32, LIMITED_FIRST)                       \
  FROM_FLOAT(X, float64, NO_HEAD)                             \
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
