/* What reductions and scans share. Each works on the rows of a tile. */
#include "../cpu.h"
#include "copies.h"

/* Strided rows are taken side by side: for a leading axis that reads memory in order. */
enum { TAKEN_TOGETHER = 1024, FEWEST_TOGETHER = 8, COLUMNS_A_PASS = 4 };

/* A few columns of `rows` rows, each dense, as the rows of a view: of `from`, or of `stage`. */
INLINE tile_view dense_columns(tile_view from, int size, int64_t rows, int64_t columns,
                               void *stage) {
  if (from.row == size) return transposed(from);
  const tile_view staged = {stage, rows * size, size};
  copy_tile(size, columns, rows, staged, transposed(from));
  return staged;
}

#define ADDED(total, x) ((total) + (x))
#define ADDED_SQUARE(total, x) ((total) + (x) * (x))
#define MULTIPLIED(total, x) ((total) * (x))
#define HIGHER(total, x) ((x) > (total) ? (x) : (total))
#define LOWER(total, x) ((x) < (total) ? (x) : (total))
#define HIGHER_OR_NAN(total, x) ((((x) > (total)) | ((x) != (x))) ? (x) : (total))
#define LOWER_OR_NAN(total, x) ((((x) < (total)) | ((x) != (x))) ? (x) : (total))

/* Independent partial results let the compiler use vectors without reordering anything. */
#define IN_LANES(Total, start, combine)                                                        \
  __extension__({                                                                              \
    Total parts[16], whole = start;                                                            \
    int64_t j = 0;                                                                             \
    if (columns >= 32) {                                                                       \
      for (int lane = 0; lane < 16; lane++) parts[lane] = start;                               \
      for (; j + 16 <= columns; j += 16)                                                       \
        for (int lane = 0; lane < 16; lane++) parts[lane] = combine(parts[lane], x[j + lane]); \
      for (int half = 8; half; half /= 2)                                                      \
        for (int lane = 0; lane < half; lane++)                                                \
          parts[lane] = combine(parts[lane], parts[lane + half]);                              \
      whole = parts[0];                                                                        \
    }                                                                                          \
    for (; j < columns; j++) whole = combine(whole, x[j]);                                     \
    whole;                                                                                     \
  })

INLINE float32v better(bool is_max, float32v a, float32v b) {
  return is_max ? max_or_second(a, b) : min_or_second(a, b);
}

INLINE float extreme_dense(const float *x, int64_t count, bool is_max) {
  if (count < LANES) {
    float result = is_max ? -INFINITY : INFINITY;
    for (int64_t j = 0; j < count; j++)
      result = is_max ? HIGHER_OR_NAN(result, x[j]) : LOWER_OR_NAN(result, x[j]);
    return result;
  }
  /* The last vector overlaps earlier ones instead of running past the end. */
  float32v best = (float32v)load((const char *)(x + count - LANES));
  bits has_nan = best != best;
  int64_t j = 0;
  for (; j + 4 * LANES <= count; j += 4 * LANES) {
    float32v values[4];
    UNROLLED(u, 4) values[u] = (float32v)load((const char *)(x + j + u * LANES));
    has_nan |= either_is_nan(values[0], values[2]) | either_is_nan(values[1], values[3]);
    UNROLLED(u, 2) values[u] = better(is_max, values[u], values[u + 2]);
    best = better(is_max, better(is_max, values[0], values[1]), best);
  }
  for (; j + LANES < count; j += LANES) {
    const float32v value = (float32v)load((const char *)(x + j));
    best = better(is_max, value, best);
    has_nan |= value != value;
  }
  UNROLLED(round, __builtin_ctz(LANES))
    best = better(is_max, best, (float32v)swap_lanes((bits)best, 1 << round));
  return any_lane(has_nan) ? NAN : best[0];
}

#define BY_MAX(...) extreme_dense(x, columns, true)
#define BY_MIN(...) extreme_dense(x, columns, false)
