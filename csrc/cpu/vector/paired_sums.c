/* An operation and a sum of its result in one pass, as in norms. The views are the sum, the
 * operation's result and its arguments. Rows are long and dense, but the last may be repeated. */
#include "simd.h"

#include "dense_sums.h"

typedef struct {
  char *result;
  const char *first, *second; /* NULL if it is `repeated` */
  float32v repeated;
} paired_row;

INLINE float32v keep_term(const paired_row *row, int64_t j, int64_t count, float32v term) {
  if (count == LANES) {
    store(row->result + 4 * j, (bits)term);
    return term;
  }
  store_part(row->result + 4 * j, (bits)term, 4 * count);
  bits lanes;
  UNROLLED(lane, LANES) lanes[lane] = lane;
  return (float32v)((bits)term & (lanes < (int32)count));
}

INLINE void sum_pairs(term_source source, bool squared, bool averaged, int64_t rows,
                      int64_t columns, const tile_view *const *views) {
  for (int64_t i = 0; i < rows; i++) {
    char *at[4];
    UNROLLED(k, 4) at[k] = views[k]->data + i * views[k]->row;
    const paired_row repeated = {at[1], at[2], NULL, (float32v)load_repeated(at[3], 4)};
    const paired_row dense = {at[1], at[2], at[3], {0}};
    if (!at[3]) __builtin_unreachable();
    const double total = views[3]->column ? sum_terms(source, &dense, columns, squared)
                                          : sum_terms(source, &repeated, columns, squared);
    *(float *)at[0] = (float)(averaged ? total / (double)columns : total);
  }
}

#define PAIRS(X)                          \
  X(add, +, mean, false, true)            \
  X(add, +, square_mean, true, true)      \
  X(subtract, -, square_mean, true, true) \
  X(multiply, *, sum, false, false)

#define DEFINE_PAIR(name, operator, reduction, squared, averaged)                                \
  INLINE float32v name##_##reduction##_term(const void *given, int64_t j, int64_t count) {       \
    const paired_row *row = given;                                                               \
    const float32v a = load_floats(row->first + 4 * j, count);                                   \
    const float32v b = row->second ? load_floats(row->second + 4 * j, count) : row->repeated;    \
    return keep_term(row, j, count, a operator b);                                               \
  }                                                                                              \
  static void name##_##reduction(int64_t rows, int64_t columns, const tile_view *const *views) { \
    sum_pairs(name##_##reduction##_term, squared, averaged, rows, columns, views);               \
  }
#define PAIR_ENTRY(name, operator, reduction, ...) \
  {#name ".float32 " #reduction ".float32", name##_##reduction, 3, 4, 2, true},

PAIRS(DEFINE_PAIR)

const tile_entry WITH_ISA(paired_sums)[] = {PAIRS(PAIR_ENTRY){0}};
