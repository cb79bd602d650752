/* What runs along each row of a tile in order: running totals, and the search for an extreme. */
#include "simd.h"

#include "reducing.h"

#define DEFINE_SCAN(name, T, Total, start, combine)                                                \
  static void name##_##T##_together(int64_t rows, int64_t columns, tile_view to, tile_view from) { \
    Total totals[TAKEN_TOGETHER];                                                                  \
    for (int64_t i = 0; i < rows; i++) totals[i] = start;                                          \
    for (int64_t j = 0; j < columns; j++) {                                                        \
      T *out = &ELEMENT(T, to, 0, j);                                                              \
      const T *x = &ELEMENT(T, from, 0, j);                                                        \
      INDEPENDENT for (int64_t i = 0; i < rows; i++) out[i] =                                      \
          (T)(totals[i] = combine(totals[i], x[i]));                                               \
    }                                                                                              \
  }                                                                                                \
  static void name##_##T##_tile(int64_t rows, int64_t columns, const tile_view *const *views) {    \
    const tile_view to = *views[0], from = *views[1];                                              \
    const bool is_across = from.row == sizeof(T) && to.row == sizeof(T) && rows > 1;               \
    for (int64_t i = 0; i < rows && is_across; i += TAKEN_TOGETHER)                                \
      name##_##T##_together(smaller(TAKEN_TOGETHER, rows - i), columns, from_element(to, i, 0),    \
                            from_element(from, i, 0));                                             \
    for (int64_t i = 0; i < rows && !is_across; i++) {                                             \
      Total total = start;                                                                         \
      for (int64_t j = 0; j < columns; j++)                                                        \
        ELEMENT(T, to, i, j) = (T)(total = combine(total, ELEMENT(T, from, i, j)));                \
    }                                                                                              \
  }

#define SCAN_ENTRY(name, T, ...) {#name "." #T, name##_##T##_tile, 1, sizeof(T), 16, true},

#define SCANNING(X, T, Total) X(cumsum, T, Total, 0, ADDED) X(cumprod, T, Total, 1, MULTIPLIED)
#define SCANS(X)               \
  SCANNING(X, float32, double) \
  SCANNING(X, float64, double) \
  SCANNING(X, int32, int32)    \
  SCANNING(X, int64, int64)    \
  SCANNING(X, uint64, uint64)

SCANS(DEFINE_SCAN)

/* NaN beats every number, and nothing beats NaN. */
#define IS_HIGHER(x, best) (!((x) <= (best)) & ((best) == (best)))
#define IS_LOWER(x, best) (!((x) >= (best)) & ((best) == (best)))

enum { SEARCHED_RUN = 512, SHORTEST_SEARCHED_ALONE = 24 };

/* A dense row is searched for the run that holds its extreme, and then that run for the place.
 * The `last` of equals is the first from the end. Rows are not empty. */
#define DEFINE_SEARCH(name, T, Place, beats, combine, dense)                                       \
  static T name##_##T##_of_run(const T *x, int64_t columns) { return dense(T, x[0], combine); }    \
  static int64_t name##_##T##_alone(const T *x, int64_t columns, bool last) {                      \
    T best = x[0];                                                                                 \
    int64_t start = 0;                                                                             \
    for (int64_t j = 0; j < columns; j += SEARCHED_RUN) {                                          \
      const T extreme = name##_##T##_of_run(x + j, smaller(SEARCHED_RUN, columns - j));            \
      if (last ? !beats(best, extreme) : beats(extreme, best)) best = extreme, start = j;          \
    }                                                                                              \
    const uint32 count = (uint32)smaller(SEARCHED_RUN, columns - start);                           \
    const uint32 flip = last ? SEARCHED_RUN - 1 : 0;                                               \
    uint32 place = UINT32_MAX;                                                                     \
    x += start;                                                                                    \
    for (uint32 j = 0; j < count; j++) {                                                           \
      const uint32 misses = -(uint32)(x[j] != best) & -(uint32)(x[j] == x[j]);                     \
      place = LOWER(place, (j ^ flip) | misses);                                                   \
    }                                                                                              \
    return start + (place ^ flip);                                                                 \
  }                                                                                                \
  static void name##_##T##_together(int64_t rows, int64_t columns, tile_view to, tile_view from,   \
                                    bool last) {                                                   \
    T best[TAKEN_TOGETHER], stage[COLUMNS_A_PASS * TAKEN_TOGETHER];                                \
    Place places[TAKEN_TOGETHER];                                                                  \
    if (last) from = (tile_view){from_element(from, 0, columns - 1).data, from.row, -from.column}; \
    for (int64_t i = 0; i < rows; i++) best[i] = ELEMENT(T, from, i, 0), places[i] = 0;            \
    for (int64_t j = 0; j < columns; j += COLUMNS_A_PASS) {                                        \
      const int64_t count = smaller(COLUMNS_A_PASS, columns - j);                                  \
      const tile_view lines =                                                                      \
          dense_columns(from_element(from, 0, j), sizeof(T), rows, count, stage);                  \
      for (int64_t k = 0; k < count; k++)                                                          \
        for (int64_t i = 0; i < rows; i++) {                                                       \
          const T x = (&ELEMENT(T, lines, k, 0))[i];                                               \
          const Place wins = -(Place)beats(x, best[i]);                                            \
          places[i] ^= (places[i] ^ (Place)(j + k)) & wins;                                        \
          best[i] = combine(best[i], x);                                                           \
        }                                                                                          \
    }                                                                                              \
    for (int64_t i = 0; i < rows; i++)                                                             \
      ELEMENT(int64, to, i, 0) = last ? columns - 1 - places[i] : places[i];                       \
  }                                                                                                \
  static void name##_##T(int64_t rows, int64_t columns, const tile_view *const *views,             \
                         bool last) {                                                              \
    const tile_view to = *views[0], from = *views[1];                                              \
    const bool is_dense = from.column == sizeof(T) &&                                              \
                          (columns >= SHORTEST_SEARCHED_ALONE || rows < FEWEST_TOGETHER);          \
    const bool is_across = !is_dense && rows >= FEWEST_TOGETHER && columns <= INT32_MAX;           \
    for (int64_t i = 0; i < rows && is_dense; i++)                                                 \
      ELEMENT(int64, to, i, 0) = name##_##T##_alone(&ELEMENT(T, from, i, 0), columns, last);       \
    for (int64_t i = 0; i < rows && is_across; i += TAKEN_TOGETHER)                                \
      name##_##T##_together(smaller(TAKEN_TOGETHER, rows - i), columns, from_element(to, i, 0),    \
                            from_element(from, i, 0), last);                                       \
    for (int64_t i = 0; i < rows && !is_dense && !is_across; i++) {                                \
      int64_t place = 0;                                                                           \
      T best = ELEMENT(T, from, i, 0);                                                             \
      for (int64_t j = 1; j < columns; j++) {                                                      \
        const T x = ELEMENT(T, from, i, j);                                                        \
        if (last ? !beats(best, x) : beats(x, best)) best = x, place = j;                          \
      }                                                                                            \
      ELEMENT(int64, to, i, 0) = place;                                                            \
    }                                                                                              \
  }                                                                                                \
  static void name##_##T##_tile(int64_t rows, int64_t columns, const tile_view *const *views) {    \
    name##_##T(rows, columns, views, false);                                                       \
  }                                                                                                \
  static void last_##name##_##T##_tile(int64_t rows, int64_t columns,                              \
                                       const tile_view *const *views) {                            \
    name##_##T(rows, columns, views, true);                                                        \
  }

#define SEARCH_ENTRIES(name, T, ...)                \
  {#name "." #T, name##_##T##_tile, 1, 8, 4, true}, \
      {"last_" #name "." #T, last_##name##_##T##_tile, 1, 8, 4, true},

#define SEARCHING(X, T, Place, higher, lower, dense_max, dense_min) \
  X(argmax, T, Place, IS_HIGHER, higher, dense_max) X(argmin, T, Place, IS_LOWER, lower, dense_min)
#define SEARCHES(X)                                                             \
  SEARCHING(X, float32, int32, HIGHER_OR_NAN, LOWER_OR_NAN, BY_MAX, BY_MIN)     \
  SEARCHING(X, float64, int64, HIGHER_OR_NAN, LOWER_OR_NAN, IN_LANES, IN_LANES) \
  SEARCHING(X, int64, int64, HIGHER, LOWER, IN_LANES, IN_LANES)

#pragma GCC diagnostic ignored "-Wtautological-compare" /* an integer is never NaN */
SEARCHES(DEFINE_SEARCH)

const tile_entry WITH_ISA(scans)[] = {SCANS(SCAN_ENTRY) SEARCHES(SEARCH_ENTRIES){0}};
