/* Functions that work on elements as they lie in memory, and so save the passes that widen their
 * arguments and narrow their results. Any byte but 0 counts as true. */
#include "simd.h"

#include "copies.h"

/* The first argument, `a`, is a First; `b` and `c` are of type T. */
#define DEFINE_STORED(name, T, Result, First, arity, expression)                                 \
  INLINE void name##_##T##_row(Result *y, const First *first, const T *second, const T *last,    \
                               int64_t columns, int step) {                                      \
    const T repeated = *second;                                                                  \
    INDEPENDENT for (int64_t j = 0; j < columns; j++) {                                          \
      __attribute__((unused)) const T a = first[j], b = step ? second[j] : repeated,             \
                                      c = arity == 3 ? last[j] : 0;                              \
      y[j] = (Result)(expression);                                                               \
    }                                                                                            \
  }                                                                                              \
  static void name##_##T##_tile(int64_t rows, int64_t columns, const tile_view *const *views) {  \
    const tile_view to = *views[0], first = *views[1], second = *views[arity > 1 ? 2 : 1],       \
                    last = *views[arity];                                                        \
    const bool repeats = arity == 2 && second.column == 0;                                       \
    const bool is_dense = to.column == sizeof(Result) && first.column == sizeof(First) &&        \
                          (repeats || (second.column == sizeof(T) && last.column == sizeof(T))); \
    if (columns > 1 && !is_dense) {                                                              \
      const int sizes[] = {sizeof(Result), sizeof(First), sizeof(T), sizeof(T)};                 \
      run_staged(name##_##T##_tile, arity, sizes, false, rows, columns, views);                  \
      return;                                                                                    \
    }                                                                                            \
    for (int64_t i = 0; i < rows && columns; i++) {                                              \
      Result *y = &ELEMENT(Result, to, i, 0);                                                    \
      const First *a = &ELEMENT(First, first, i, 0);                                             \
      const T *b = &ELEMENT(T, second, i, 0), *c = &ELEMENT(T, last, i, 0);                      \
      if (repeats) name##_##T##_row(y, a, b, c, columns, 0);                                     \
      else name##_##T##_row(y, a, b, c, columns, 1);                                             \
    }                                                                                            \
  }

#define STORED_ENTRY(name, T, Result, First, arity, expression) \
  {"stored_" #name "." #T, name##_##T##_tile, arity, sizeof(Result), 1, false},

INLINE int16 size_of_half(float16 x) { return (int16)(x & 0x7fff); }

/* An integer that compares as the float16 does, unless that is NaN. */
INLINE int16 rank_of_half(float16 x) {
  const int16 sign = (int16)x >> 15;
  return (int16)((size_of_half(x) ^ sign) - sign);
}

INLINE float16 sign_of_half(float16 x) {
  const float16 one = (x & 0x8000) | 0x3c00, number = size_of_half(x) ? one : 0;
  return size_of_half(x) > 0x7c00 ? x : number;
}

/* All that depends only on `b` is done once where that is repeated. */
INLINE bool halves_are_equal(float16 a, float16 b) {
  const float16 compared = size_of_half(b) ? 0xffff : 0x7fff;
  return ((float16)((a ^ b) & compared) == 0) & (size_of_half(b) <= 0x7c00);
}

#define AS_HALVES(a, relation, b)                                             \
  ((rank_of_half(a) relation rank_of_half(b)) & (size_of_half(a) <= 0x7c00) & \
   (size_of_half(b) <= 0x7c00))
#define AS_THEY_ARE(a, relation, b) (a relation b)

#define ARE_EQUAL(a, b) (a == b)

#define COMPARING(X, T, are_equal, compare)        \
  X(equal, T, boolean, T, 2, are_equal(a, b))      \
  X(not_equal, T, boolean, T, 2, !are_equal(a, b)) \
  X(less, T, boolean, T, 2, compare(a, <, b))      \
  X(less_equal, T, boolean, T, 2, compare(a, <=, b))

#define STORED_FUNCTIONS(X)                                         \
  X(bitwise_and, boolean, boolean, boolean, 2, (a != 0) & (b != 0)) \
  X(bitwise_or, boolean, boolean, boolean, 2, (a | b) != 0)         \
  X(bitwise_xor, boolean, boolean, boolean, 2, !a ^ !b)             \
  X(bitwise_not, boolean, boolean, boolean, 1, !a)                  \
  X(abs, float16, float16, float16, 1, size_of_half(a))             \
  X(negative, float16, float16, float16, 1, a ^ 0x8000)             \
  X(sign, float16, float16, float16, 1, sign_of_half(a))            \
  X(where, float16, float16, boolean, 3, a ? b : c)                 \
  X(where, float32, float32, boolean, 3, a ? b : c)                 \
  X(where, int64, int64, boolean, 3, a ? b : c)                     \
  COMPARING(X, float16, halves_are_equal, AS_HALVES)                \
  COMPARING(X, float32, ARE_EQUAL, AS_THEY_ARE)                     \
  COMPARING(X, int64, ARE_EQUAL, AS_THEY_ARE)

STORED_FUNCTIONS(DEFINE_STORED)

const tile_entry WITH_ISA(stored)[] = {STORED_FUNCTIONS(STORED_ENTRY){0}};
