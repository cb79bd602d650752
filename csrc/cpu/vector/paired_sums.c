/* Operations and a sum of their result in one pass, as in norms and softmax. The views are the sum,
 * that result, two arguments, and two things to prefetch. Rows are long and dense, but the second
 * argument's may be repeated; in a function of arity 2 they must be. */
#define _DEFAULT_SOURCE
#include "simd.h"

#include "scalar_math.h"

#include "../cpu.h"
#include "copies.h"
#include "dense_sums.h"
#include "vector_math.h"

enum { STAGED_TERMS = 1024 };

typedef struct {
  char *result;
  const char *first, *second; /* NULL if it is `repeated` */
  float32v repeated;
  const char *ahead[2];
  bits ones; /* minus their number in each lane */
} paired_row;

INLINE paired_row row_of(const tile_view *const *views, int64_t i, bool may_be_dense) {
  char *at[6];
  UNROLLED(k, 6) at[k] = views[k]->data + i * views[k]->row;
  return (paired_row){at[1],
                      at[2],
                      may_be_dense && views[3]->column ? at[3] : NULL,
                      (float32v)load_repeated(at[3], 4),
                      {at[4], at[5]},
                      {0}};
}

INLINE void combine(char operator, float32v * x, int n, const paired_row *row, int64_t j,
                    int64_t count) {
  UNROLLED(u, n) {
    const int64_t at = 4 * (j + u * LANES);
    const float32v a = load_floats(row->first + at, count);
    const float32v b = row->second ? load_floats(row->second + at, count) : row->repeated;
    x[u] = operator== '+' ? a + b : operator== '-' ? a - b : a * b;
  }
}

/* Lanes beyond the end become zero. */
INLINE void keep(float32v *x, int n, const paired_row *row, int64_t j, int64_t count) {
  if (count == LANES) {
    UNROLLED(u, n) store(row->result + 4 * (j + u * LANES), (bits)x[u]);
    return;
  }
  store_part(row->result + 4 * j, (bits)x[0], 4 * count);
  bits lanes = {0};
  UNROLLED(lane, LANES) lanes[lane] = lane;
  x[0] = zero_unless(lanes < (int32)count, x[0]);
}

#define PAIRS(X)                            \
  X(add, '+', mean, false, true)            \
  X(add, '+', square_mean, true, true)      \
  X(subtract, '-', square_mean, true, true) \
  X(multiply, '*', sum, false, false)

#define DEFINE_PAIR(name, operator, reduction, squared, averaged)                                \
  INLINE void name##_##reduction##_terms(float32v *terms, int n, void *row, int64_t j,           \
                                         int64_t count) {                                        \
    combine(operator, terms, n, row, j, count);                                                  \
    keep(terms, n, row, j, count);                                                               \
  }                                                                                              \
  static void name##_##reduction(int64_t rows, int64_t columns, const tile_view *const *views) { \
    for (int64_t i = 0; i < rows; i++) {                                                         \
      paired_row row = row_of(views, i, true);                                                   \
      const term_source source = name##_##reduction##_terms;                                     \
      /* The two are compiled apart, each without the test. */                                   \
      const double total = row.second ? sum_terms(source, &row, columns, squared)                \
                                      : sum_terms(source, &row, columns, squared);               \
      ELEMENT(float, *views[0], i, 0) = (float)(averaged ? total / (double)columns : total);     \
    }                                                                                            \
  }
#define PAIR_ENTRY(name, operator, reduction, ...) \
  {#name ".float32 " #reduction ".float32", name##_##reduction, 3, 4, 2, true},

PAIRS(DEFINE_PAIR)

/* This takes long enough for the next tile to arrive meanwhile. */
INLINE void exp_and_prefetch(float32v *y, const float32v *x, int n, const paired_row *row,
                             int64_t j) {
  UNROLLED(k, 2)
    UNROLLED(line, n * VECTOR_BYTES / CACHE_LINE)
      __builtin_prefetch(row->ahead[k] + 4 * j + line * CACHE_LINE);
  exp_float32(y, x, n);
}

INLINE void softmax_terms(float32v *terms, int n, void *row, int64_t j, int64_t count) {
  float32v x[UNROLL];
  combine('-', x, n, row, j, count);
  exp_and_prefetch(terms, x, n, row, j);
  keep(terms, n, row, j, count);
}

static void subtract_exp_sum(int64_t rows, int64_t columns, const tile_view *const *views) {
  for (int64_t i = 0; i < rows; i++) {
    paired_row row = row_of(views, i, false);
    ELEMENT(float, *views[0], i, 0) = (float)sum_terms(softmax_terms, &row, columns, false);
  }
}

/* Terms of 1 are counted apart, or small ones would be rounded away. */
INLINE void log_softmax_terms(float32v *terms, int n, void *given, int64_t j, int64_t count) {
  paired_row *row = given;
  float32v x[UNROLL];
  combine('-', x, n, row, j, count);
  if (row->result) keep(x, n, row, j, count);
  exp_and_prefetch(terms, x, n, row, j);
  UNROLLED(u, n) {
    const bits is_one = (bits)terms[u] == (bits)splat(1.0f);
    row->ones += is_one;
    terms[u] = zero_unless(~is_one, terms[u]);
  }
}

/* Adds the terms of 1 to `ones`, and returns the sum of the others. */
__attribute__((noinline)) static double sum_apart(const paired_row *given, int64_t columns,
                                                  int64_t *ones) {
  paired_row row = *given;
  row.second = NULL;
  const double rest = sum_terms(log_softmax_terms, &row, columns, false);
  *ones += columns - round_up(columns, LANES); /* the lanes beyond the end gave 1 too */
  UNROLLED(lane, LANES) *ones -= row.ones[lane];
  return rest;
}

static void subtract_exp_sum_less_one(int64_t rows, int64_t columns,
                                      const tile_view *const *views) {
  for (int64_t i = 0; i < rows; i++) {
    const paired_row row = row_of(views, i, false);
    int64_t ones = -1;
    const double rest = sum_apart(&row, columns, &ones);
    ELEMENT(float, *views[0], i, 0) = (float)(rest + (double)ones);
  }
}

/* sum(e^x) - 1. A strided row goes through a dense copy, a part at a time. */
static void exp_sum_less_one(int64_t rows, int64_t columns, const tile_view *const *views) {
  float stage[STAGED_TERMS];
  const bool is_dense = views[1]->column == 4;
  for (int64_t i = 0; i < rows; i++) {
    int64_t ones = -1;
    double rest = 0;
    for (int64_t j = 0, count; j < columns; j += count) {
      const tile_view from = from_element(*views[1], i, j), staged = {(char *)stage, 0, 4};
      count = is_dense ? columns : smaller(STAGED_TERMS, columns - j);
      if (!is_dense) copy_tile(4, 1, count, staged, from);
      const char *x = is_dense ? from.data : staged.data;
      rest += sum_apart(&(paired_row){.first = x, .ahead = {x, x}}, count, &ones);
    }
    ELEMENT(float, *views[0], i, 0) = (float)(rest + (double)ones);
  }
}

const tile_entry WITH_ISA(paired_sums)[] = {
    {"subtract.float32 exp.float32 sum.float32", subtract_exp_sum, 2, 4, 12, true},
    {"subtract.float32 exp_sum_less_one.float32", subtract_exp_sum_less_one, 2, 4, 12, true},
    {"exp_sum_less_one.float32", exp_sum_less_one, 1, 4, 12, true},
    PAIRS(PAIR_ENTRY){0}};
