/* Conversions between dtypes. Converting a dtype to itself is the strided copy. */

#include "simd.h"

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

#define DEFINE_CONVERSION(From, To, head, expression)                                              \
  INLINE To From##_to_##To(From a) { return (To)(expression); }                                    \
  static void From##_to_##To##_tile(int64_t rows, int64_t columns,                                 \
                                    const tile_view *const *views) {                               \
    const tile_view to = *views[0], from = *views[1];                                              \
    for (int64_t i = 0; i < rows && columns; i++) {                                                \
      To *restrict out = &ELEMENT(To, to, i, 0);                                                   \
      const From *restrict in = &ELEMENT(From, from, i, 0);                                        \
      if (to.column == sizeof(To) && from.column == sizeof(From)) {                                \
        for (int64_t j = head(out, in, columns); j < columns; j++) out[j] = From##_to_##To(in[j]); \
      } else if (to.column == sizeof(To) && from.column == 0) {                                    \
        const To value = From##_to_##To(*in);                                                      \
        for (int64_t j = 0; j < columns; j++) out[j] = value;                                      \
      } else {                                                                                     \
        for (int64_t j = 0; j < columns; j++)                                                      \
          ELEMENT(To, to, i, j) = From##_to_##To(ELEMENT(From, from, i, j));                       \
      }                                                                                            \
    }                                                                                              \
  }

#define CONVERSION_ENTRY(From, To, head, expression) \
  {#From "_to_" #To, From##_to_##To##_tile, 1, sizeof(To), 2, false},

#define WRAPPED(To, low, high) a
#define SATURATED(To, low, high) \
  (a != a ? 0 : a <= (double)low ? low : a >= (double)high ? high : (To)a)

#define FROM_ARITHMETIC_TYPE(X, From, TO_INTEGER)                  \
  X(From, boolean, NO_HEAD, a != 0)                                \
  X(From, int8, NO_HEAD, TO_INTEGER(int8, INT8_MIN, INT8_MAX))     \
  X(From, int16, NO_HEAD, TO_INTEGER(int16, INT16_MIN, INT16_MAX)) \
  X(From, int32, NO_HEAD, TO_INTEGER(int32, INT32_MIN, INT32_MAX)) \
  X(From, int64, NO_HEAD, TO_INTEGER(int64, INT64_MIN, INT64_MAX)) \
  X(From, uint8, NO_HEAD, TO_INTEGER(uint8, 0, UINT8_MAX))         \
  X(From, uint16, NO_HEAD, TO_INTEGER(uint16, 0, UINT16_MAX))      \
  X(From, uint32, NO_HEAD, TO_INTEGER(uint32, 0, UINT32_MAX))      \
  X(From, uint64, NO_HEAD, TO_INTEGER(uint64, 0, UINT64_MAX))      \
  X(From, float32, NO_HEAD, a)                                     \
  X(From, float64, NO_HEAD, a)

/* From each type that arithmetic runs in to every dtype, and from the other dtypes to theirs. */
#define CONVERSIONS(X)                                        \
  FROM_ARITHMETIC_TYPE(X, int32, WRAPPED)                     \
  FROM_ARITHMETIC_TYPE(X, int64, WRAPPED)                     \
  FROM_ARITHMETIC_TYPE(X, uint64, WRAPPED)                    \
  FROM_ARITHMETIC_TYPE(X, float32, SATURATED)                 \
  FROM_ARITHMETIC_TYPE(X, float64, SATURATED)                 \
  X(boolean, int32, NO_HEAD, a != 0)                          \
  X(int8, int32, NO_HEAD, a)                                  \
  X(int16, int32, NO_HEAD, a)                                 \
  X(uint8, int32, NO_HEAD, a)                                 \
  X(uint16, int32, NO_HEAD, a)                                \
  X(uint32, int64, NO_HEAD, a)                                \
  X(uint8, uint8, NO_HEAD, a)                                 \
  X(uint16, uint16, NO_HEAD, a)                               \
  X(float16, float32, widen_head, from_float16(a))            \
  X(float32, float16, narrow_head, to_float16(a))             \
  X(float64, float16, NO_HEAD, to_float16(to_odd_float(a)))   \
  X(float64, bfloat16, NO_HEAD, to_bfloat16(to_odd_float(a))) \
  X(bfloat16, float32, NO_HEAD, float_of((uint32)a << 16))    \
  X(float32, bfloat16, NO_HEAD, to_bfloat16(a))

CONVERSIONS(DEFINE_CONVERSION)

const tile_entry WITH_ISA(conversions)[] = {CONVERSIONS(CONVERSION_ENTRY){0}};
