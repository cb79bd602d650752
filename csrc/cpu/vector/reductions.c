/* Reductions and scans of each row of a tile. The order of operations depends only on the row's
 * length and on whether it is dense. Floats are summed in float64, so long rows lose nothing. */

#include "simd.h"

INLINE float32v load_term(const float *from, int64_t count, bool squared) {
  float32v x = (float32v)(count == LANES ? load((const char *)from)
                                         : load_part((const char *)from, 4 * count));
  return squared ? x * x : x;
}

INLINE double sum_dense(const float *x, int64_t count, bool squared) {
  float64v low = {0}, high = {0};
  int64_t j = 0;
  /* Four vectors are added pairwise first, which is exact when a row is constant. */
  for (; j + 4 * LANES <= count; j += 4 * LANES) {
    float32v terms[4];
    UNROLLED(u, 4) terms[u] = load_term(x + j + u * LANES, LANES, squared);
    float32v sum = (terms[0] + terms[1]) + (terms[2] + terms[3]);
    low += widen_low(sum);
    high += widen_high(sum);
  }
  for (; j < count; j += LANES) {
    float32v term = load_term(x + j, count - j < LANES ? count - j : LANES, squared);
    low += widen_low(term);
    high += widen_high(term);
  }
  low += high;
  double total = 0;
  UNROLLED(lane, LANES / 4) total += low[lane] + low[lane + LANES / 4];
  return total;
}

/* The largest of sign * x, times sign. */
INLINE float extreme_dense(const float *x, int64_t count, float sign) {
  float32v best[2] = {splat(-INFINITY), splat(-INFINITY)};
  bits has_nan = {0};
  float result = -INFINITY;
  if (count < LANES) {
    for (int64_t j = 0; j < count; j++)
      result = result > sign * x[j] || result != result ? result : sign * x[j];
    return sign * result;
  }
  /* The last vectors overlap earlier ones instead of running past the end. */
  for (int64_t j = 0; j < count; j += 2 * LANES)
    UNROLLED(u, 2) {
      int64_t start = j + u * LANES < count - LANES ? j + u * LANES : count - LANES;
      float32v value = sign * (float32v)load((const char *)(x + start));
      best[u] = max_or_second(value, best[u]);
      has_nan |= value != value;
    }
  best[0] = max_or_second(best[0], best[1]);
  int32 any_nan = 0;
  UNROLLED(lane, LANES) {
    result = best[0][lane] > result ? best[0][lane] : result;
    any_nan |= has_nan[lane];
  }
  return any_nan ? NAN : sign * result;
}

#define ADDED(total, x) ((total) + (x))
#define ADDED_SQUARE(total, x) ((total) + (x) * (x))
#define MULTIPLIED(total, x) ((total) * (x))
#define HIGHER(total, x) ((x) > (total) ? (x) : (total))
#define LOWER(total, x) ((x) < (total) ? (x) : (total))
#define HIGHER_OR_NAN(total, x) ((x) > (total) || isnan(x) ? (x) : (total))
#define LOWER_OR_NAN(total, x) ((x) < (total) || isnan(x) ? (x) : (total))

/* Independent partial results let the compiler use vectors without reordering anything. */
#define IN_LANES(Total, start, combine)                                                        \
  __extension__({                                                                              \
    Total parts[16], whole = start;                                                            \
    int64_t j = 0;                                                                             \
    if (columns >= 32) {                                                                       \
      for (int lane = 0; lane < 16; lane++) parts[lane] = start;                               \
      for (; j + 16 <= columns; j += 16)                                                       \
        for (int lane = 0; lane < 16; lane++) parts[lane] = combine(parts[lane], x[j + lane]); \
      for (int lane = 0; lane < 16; lane++) whole = combine(whole, parts[lane]);               \
    }                                                                                          \
    for (; j < columns; j++) whole = combine(whole, x[j]);                                     \
    whole;                                                                                     \
  })

#define BY_SUM(...) sum_dense(x, columns, false)
#define BY_SQUARES(...) sum_dense(x, columns, true)
#define BY_MAX(...) extreme_dense(x, columns, 1)
#define BY_MIN(...) extreme_dense(x, columns, -1)

#define TOTAL(total) (total)
#define AVERAGE(total) ((total) / (double)columns)

enum { REDUCED_TOGETHER = 256 };

/* Strided rows are reduced side by side: for a leading axis that reads memory in order. */
#define DEFINE_REDUCTION(name, T, Total, start, combine, dense, finish)                            \
  static void name##_##T##_tile(int64_t rows, int64_t columns, const tile_view *const *views) {    \
    const tile_view to = *views[0], from = *views[1];                                              \
    for (int64_t i = 0; i < rows && from.column == sizeof(T); i++) {                               \
      const T *x = &ELEMENT(T, from, i, 0);                                                        \
      ELEMENT(T, to, i, 0) = (T)finish(dense(Total, start, combine));                              \
    }                                                                                              \
    for (int64_t first = 0; first < rows && from.column != sizeof(T); first += REDUCED_TOGETHER) { \
      const int64_t count = rows - first < REDUCED_TOGETHER ? rows - first : REDUCED_TOGETHER;     \
      Total totals[REDUCED_TOGETHER];                                                              \
      for (int64_t i = 0; i < count; i++) totals[i] = start;                                       \
      for (int64_t j = 0; j < columns; j++) {                                                      \
        const T *x = &ELEMENT(T, from, first, j);                                                  \
        if (from.row == sizeof(T))                                                                 \
          for (int64_t i = 0; i < count; i++) totals[i] = combine(totals[i], x[i]);                \
        else                                                                                       \
          for (int64_t i = 0; i < count; i++)                                                      \
            totals[i] = combine(totals[i], ELEMENT(T, from, first + i, j));                        \
      }                                                                                            \
      for (int64_t i = 0; i < count; i++) ELEMENT(T, to, first + i, 0) = (T)finish(totals[i]);     \
    }                                                                                              \
  }

#define REDUCTION_ENTRY(name, T, ...) {#name "." #T, name##_##T##_tile, 1, sizeof(T), 2, true},

#define REDUCING_INTEGERS(X, T, low, high)      \
  X(sum, T, T, 0, ADDED, IN_LANES, TOTAL)       \
  X(prod, T, T, 1, MULTIPLIED, IN_LANES, TOTAL) \
  X(max, T, T, low, HIGHER, IN_LANES, TOTAL)    \
  X(min, T, T, high, LOWER, IN_LANES, TOTAL)

#define REDUCING_FLOATS(X, T, dense_sum, dense_max, dense_min) \
  X(sum, T, double, 0, ADDED, dense_sum, TOTAL)                \
  X(mean, T, double, 0, ADDED, dense_sum, AVERAGE)             \
  X(prod, T, double, 1, MULTIPLIED, IN_LANES, TOTAL)           \
  X(max, T, T, -INFINITY, HIGHER_OR_NAN, dense_max, TOTAL)     \
  X(min, T, T, INFINITY, LOWER_OR_NAN, dense_min, TOTAL)

#define REDUCTIONS(X)                                                   \
  REDUCING_FLOATS(X, float32, BY_SUM, BY_MAX, BY_MIN)                   \
  REDUCING_FLOATS(X, float64, IN_LANES, IN_LANES, IN_LANES)             \
  X(square_mean, float32, double, 0, ADDED_SQUARE, BY_SQUARES, AVERAGE) \
  X(max, boolean, boolean, 0, HIGHER, IN_LANES, TOTAL)                  \
  X(min, boolean, boolean, 1, LOWER, IN_LANES, TOTAL)                   \
  REDUCING_INTEGERS(X, int8, INT8_MIN, INT8_MAX)                        \
  REDUCING_INTEGERS(X, int16, INT16_MIN, INT16_MAX)                     \
  REDUCING_INTEGERS(X, int32, INT32_MIN, INT32_MAX)                     \
  REDUCING_INTEGERS(X, int64, INT64_MIN, INT64_MAX)                     \
  REDUCING_INTEGERS(X, uint8, 0, UINT8_MAX)                             \
  REDUCING_INTEGERS(X, uint16, 0, UINT16_MAX)                           \
  REDUCING_INTEGERS(X, uint32, 0, UINT32_MAX)                           \
  REDUCING_INTEGERS(X, uint64, 0, UINT64_MAX)

REDUCTIONS(DEFINE_REDUCTION)

#define DEFINE_SCAN(name, T, Total, start, combine)                                             \
  static void name##_##T##_tile(int64_t rows, int64_t columns, const tile_view *const *views) { \
    const tile_view to = *views[0], from = *views[1];                                           \
    for (int64_t i = 0; i < rows; i++) {                                                        \
      Total total = start;                                                                      \
      for (int64_t j = 0; j < columns; j++)                                                     \
        ELEMENT(T, to, i, j) = (T)(total = combine(total, ELEMENT(T, from, i, j)));             \
    }                                                                                           \
  }

#define SCAN_ENTRY(name, T, ...) {#name "." #T, name##_##T##_tile, 1, sizeof(T), 30, true},

#define SCANNING(X, T, Total) X(cumsum, T, Total, 0, ADDED) X(cumprod, T, Total, 1, MULTIPLIED)
#define SCANS(X)               \
  SCANNING(X, float32, double) \
  SCANNING(X, float64, double) \
  SCANNING(X, int32, int32)    \
  SCANNING(X, int64, int64)    \
  SCANNING(X, uint64, uint64)

SCANS(DEFINE_SCAN)

const tile_entry WITH_ISA(reductions)[] = {REDUCTIONS(REDUCTION_ENTRY) SCANS(SCAN_ENTRY){0}};
