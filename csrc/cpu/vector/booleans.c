/* Logic on bools that lie in memory, a byte each. Any byte but 0 counts as true. */
#include "simd.h"

#include "copies.h"

#define DEFINE_LOGIC(name, arity, expression)                                             \
  static void name##_tile(int64_t rows, int64_t columns, const tile_view *const *views) { \
    const tile_view to = *views[0], first = *views[1], last = *views[arity];              \
    if (columns > 1 && (to.column != 1 || first.column != 1 || last.column != 1)) {       \
      run_staged(name##_tile, arity, 1, 1, false, rows, columns, views);                  \
      return;                                                                             \
    }                                                                                     \
    for (int64_t i = 0; i < rows; i++)                                                    \
      _Pragma("GCC ivdep") for (int64_t j = 0; j < columns; j++) {                        \
        __attribute__((unused)) const bool a = first.data[i * first.row + j],             \
                                           b = last.data[i * last.row + j];               \
        to.data[i * to.row + j] = expression;                                             \
      }                                                                                   \
  }

#define LOGIC_ENTRY(name, arity, expression) {#name ".boolean", name##_tile, arity, 1, 1, false},

#define LOGIC(X)               \
  X(bitwise_and, 2, (a) & (b)) \
  X(bitwise_or, 2, a | b)      \
  X(bitwise_xor, 2, a ^ b)     \
  X(bitwise_not, 1, !a)

LOGIC(DEFINE_LOGIC)

const tile_entry WITH_ISA(booleans)[] = {LOGIC(LOGIC_ENTRY){0}};
