/* Reductions of each row of a tile. The order of operations depends only on the row's
 * length and on whether it is dense. Floats are summed in float64, so long rows lose nothing. */

#include "simd.h"

#include "dense_sums.h"
#include "reducing.h"

INLINE void load_terms(float32v *terms, int n, void *row, int64_t j, int64_t count) {
  UNROLLED(u, n) terms[u] = load_floats((const char *)row + 4 * (j + u * LANES), count);
}

INLINE float64v load_widened(const float *from) {
  float64v wide = {0};
  UNROLLED(lane, LANES / 2) wide[lane] = from[lane];
  return wide;
}

/* One pass of a sum across rows, for those that fill vectors. Returns how many those are. Half
 * vectors are widened as they are loaded, which compilers do not find by themselves. */
INLINE int64_t add_widened(double *totals, tile_view columns, int64_t rows) {
  int64_t i = 0;
  for (; i + LANES / 2 <= rows; i += LANES / 2) {
    float64v total = (float64v)load((const char *)(totals + i));
    UNROLLED(k, COLUMNS_A_PASS) total += load_widened(&ELEMENT(float, columns, k, 0) + i);
    store((char *)(totals + i), (bits)total);
  }
  return i;
}

/* Stops at the first run that has one. */
INLINE boolean has_true(const boolean *x, int64_t count) {
  int64_t j = 0;
  for (; j + VECTOR_BYTES <= count; j += VECTOR_BYTES)
    if (any_lane(load((const char *)x + j) != 0)) return 1;
  boolean found = 0;
  for (; j < count; j++) found |= x[j];
  return found != 0;
}

/* The compiler may reorder integer arithmetic, and so uses vectors by itself. */
#define IN_ANY_ORDER(Total, start, combine)                             \
  __extension__({                                                       \
    Total whole = start;                                                \
    for (int64_t j = 0; j < columns; j++) whole = combine(whole, x[j]); \
    whole;                                                              \
  })
#define BY_SUM(...) sum_terms(load_terms, (void *)x, columns, false)
#define BY_SQUARES(...) sum_terms(load_terms, (void *)x, columns, true)
#define BY_ANY(...) has_true(x, columns)
#define BY_ALL(...) !memchr(x, 0, (size_t)columns)

#define TOTAL(total) (total)
#define AVERAGE(total) ((total) / (double)columns)

enum { SHORTEST_ROW_ALONE = 8 };

#define DEFINE_REDUCTION(name, T, ...) DEFINE_REDUCTION_TO(T, name, T, __VA_ARGS__)
#define DEFINE_REDUCTION_TO(Result, name, T, Total, start, combine, dense, finish)                \
  __attribute__((noinline)) static void name##_##T##_together(int64_t rows, int64_t columns,      \
                                                              tile_view to, tile_view from) {     \
    const bool is_wide_sum = sizeof(Total) > sizeof(T) && combine(2, 3) == 2 + 3;                 \
    Total totals[TAKEN_TOGETHER];                                                                 \
    _Alignas(CACHE_LINE) T stage[COLUMNS_A_PASS * TAKEN_TOGETHER];                                \
    for (int64_t i = 0; i < rows; i++) totals[i] = start;                                         \
    for (int64_t j = 0; j < columns; j += COLUMNS_A_PASS) {                                       \
      const int64_t count = smaller(COLUMNS_A_PASS, columns - j);                                 \
      const tile_view x = dense_columns(from_element(from, 0, j), sizeof(T), rows, count, stage); \
      if (sizeof(T) >= 4 && count == COLUMNS_A_PASS)                                              \
        for (int64_t i = is_wide_sum ? add_widened((double *)totals, x, rows) : 0; i < rows; i++) \
          UNROLLED(k, COLUMNS_A_PASS) totals[i] = combine(totals[i], (&ELEMENT(T, x, k, 0))[i]);  \
      else                                                                                        \
        for (int64_t k = 0; k < count; k++)                                                       \
          for (int64_t i = 0; i < rows; i++)                                                      \
            totals[i] = combine(totals[i], (&ELEMENT(T, x, k, 0))[i]);                            \
    }                                                                                             \
    for (int64_t i = 0; i < rows; i++) ((Result *)stage)[i] = (Result)finish(totals[i]);          \
    copy_tile(sizeof(Result), rows, 1, to, (tile_view){(char *)stage, sizeof(Result), 0});        \
  }                                                                                               \
  static void name##_##T##_tile(int64_t rows, int64_t columns, const tile_view *const *views) {   \
    const tile_view to = *views[0], from = *views[1];                                             \
    const bool is_dense = from.column == sizeof(T) && columns >= SHORTEST_ROW_ALONE;              \
    for (int64_t i = 0; i < rows && is_dense; i++) {                                              \
      const T *x = &ELEMENT(T, from, i, 0);                                                       \
      ELEMENT(Result, to, i, 0) = (Result)finish(dense(Total, start, combine));                   \
    }                                                                                             \
    for (int64_t i = 0; i < rows && !is_dense && rows < FEWEST_TOGETHER; i++) {                   \
      Total total = start;                                                                        \
      for (int64_t j = 0; j < columns; j++) {                                                     \
        __asm__("" : "+r"(j)); /* vectors of strided loads would only slow the build */           \
        total = combine(total, ELEMENT(T, from, i, j));                                           \
      }                                                                                           \
      ELEMENT(Result, to, i, 0) = (Result)finish(total);                                          \
    }                                                                                             \
    for (int64_t i = 0; i < rows && !is_dense && rows >= FEWEST_TOGETHER; i += TAKEN_TOGETHER)    \
      name##_##T##_together(smaller(TAKEN_TOGETHER, rows - i), columns, from_element(to, i, 0),   \
                            from_element(from, i, 0));                                            \
  }

#define REDUCTION_ENTRY(name, T, ...) {#name "." #T, name##_##T##_tile, 1, sizeof(T), 2, true},

#define REDUCING_INTEGERS(X, T, Unsigned, low, high, dense) \
  X(sum, T, T, 0, ADDED, dense, TOTAL)                      \
  X(prod, T, T, 1, MULTIPLIED, dense, TOTAL)                \
  X(max, T, T, low, HIGHER, dense, TOTAL)                   \
  X(min, T, T, high, LOWER, dense, TOTAL)                   \
  X(max, Unsigned, Unsigned, 0, HIGHER, dense, TOTAL)       \
  X(min, Unsigned, Unsigned, (Unsigned)-1, LOWER, dense, TOTAL)

/* Sums and products wrap alike with and without a sign. */
#define UNSIGNED_ENTRIES(T)                            \
  {"sum.u" #T, sum_##T##_tile, 1, sizeof(T), 2, true}, \
      {"prod.u" #T, prod_##T##_tile, 1, sizeof(T), 2, true},

#define REDUCING_FLOATS(X, T, dense_sum, dense_max, dense_min) \
  X(sum, T, double, 0, ADDED, dense_sum, TOTAL)                \
  X(mean, T, double, 0, ADDED, dense_sum, AVERAGE)             \
  X(prod, T, double, 1, MULTIPLIED, IN_LANES, TOTAL)           \
  X(max, T, T, -INFINITY, HIGHER_OR_NAN, dense_max, TOTAL)     \
  X(min, T, T, INFINITY, LOWER_OR_NAN, dense_min, TOTAL)

#define REDUCTIONS(X)                                                     \
  REDUCING_FLOATS(X, float32, BY_SUM, BY_MAX, BY_MIN)                     \
  REDUCING_FLOATS(X, float64, IN_LANES, IN_LANES, IN_LANES)               \
  X(square_mean, float32, double, 0, ADDED_SQUARE, BY_SQUARES, AVERAGE)   \
  X(max, boolean, boolean, 0, HIGHER, BY_ANY, TOTAL)                      \
  X(min, boolean, boolean, 1, LOWER, BY_ALL, TOTAL)                       \
  REDUCING_INTEGERS(X, int8, uint8, INT8_MIN, INT8_MAX, IN_ANY_ORDER)     \
  REDUCING_INTEGERS(X, int16, uint16, INT16_MIN, INT16_MAX, IN_ANY_ORDER) \
  REDUCING_INTEGERS(X, int32, uint32, INT32_MIN, INT32_MAX, IN_ANY_ORDER) \
  REDUCING_INTEGERS(X, int64, uint64, INT64_MIN, INT64_MAX, IN_LANES)

REDUCTIONS(DEFINE_REDUCTION)
DEFINE_REDUCTION_TO(float64, wide_sum, float32, double, 0, ADDED, IN_LANES, TOTAL)

// clang-format off
const tile_entry WITH_ISA(reductions)[] = {
    REDUCTIONS(REDUCTION_ENTRY)
    {"sum.float32_to_float64", wide_sum_float32_tile, 1, sizeof(float64), 2, true},
    UNSIGNED_ENTRIES(int8) UNSIGNED_ENTRIES(int16) UNSIGNED_ENTRIES(int32) UNSIGNED_ENTRIES(int64)
    {0},
};
// clang-format on
