/* The loops of element-wise tile functions. A tail runs the same vector code as the body on fewer
 * lanes, so an element's bits do not depend on where it lies. */
#include "copies.h"

/* y[u] = f(x[0][u], x[1][u], ...) for each u below n. */
typedef void (*bundle_function)(bits *y, bits x[MAX_ARITY][UNROLL], int n);

INLINE bits load_lanes(const char *from, int64_t stride, int64_t count, int size) {
  if (stride == 0) return load_repeated(from, size);
  return count * size == VECTOR_BYTES ? load(from) : load_part(from, count * size);
}

/* `groups` times UNROLL vectors, whose arguments are each dense or one repeated element. */
INLINE void map_groups(bundle_function function, int arity, int size, int64_t groups,
                       const tile_view *views) {
  bits repeated[MAX_ARITY][UNROLL];
  const char *from[MAX_ARITY];
  int64_t step[MAX_ARITY];
  UNROLLED(k, arity) {
    from[k] = views[k + 1].data;
    step[k] = UNROLL * VECTOR_BYTES;
    if (views[k + 1].column == 0) {
      UNROLLED(u, UNROLL) repeated[k][u] = load_repeated(from[k], size);
      from[k] = (const char *)repeated[k];
      step[k] = 0;
    }
  }
  for (char *to = views[0].data; groups > 0; groups--, to += UNROLL * VECTOR_BYTES) {
    bits x[MAX_ARITY][UNROLL], results[UNROLL];
    UNROLLED(k, arity)
      UNROLLED(u, UNROLL) x[k][u] = load(from[k] + u * VECTOR_BYTES);
    function(results, x, UNROLL);
    UNROLLED(u, UNROLL) store(to + u * VECTOR_BYTES, results[u]);
    UNROLLED(k, arity) from[k] += step[k];
  }
}

INLINE void map_tile(tile_function self, bundle_function function, int arity, int size,
                     int64_t rows, int64_t columns, const tile_view *const *given) {
  const int64_t lanes = VECTOR_BYTES / size;
  tile_view views[1 + MAX_ARITY];
  bool regular = given[0]->column == size;
  UNROLLED(k, arity + 1) {
    views[k] = (tile_view){given[k]->data, given[k]->row, given[k]->column};
    regular &= views[k].column == size || views[k].column == 0;
  }
  if (!regular && columns > 1) {
    run_staged(self, arity, (const int[]){size, size, size, size, size}, true, rows, columns,
               given);
    return;
  }
  const int64_t groups = columns / (UNROLL * lanes);
  for (; rows > 0; rows--) {
    if (groups) map_groups(function, arity, size, groups, views);
    for (int64_t j = groups * UNROLL * lanes; j < columns; j += lanes) {
      int64_t count = columns - j < lanes ? columns - j : lanes;
      bits x[MAX_ARITY][UNROLL], result;
      UNROLLED(k, arity)
        x[k][0] = load_lanes(views[k + 1].data + j * views[k + 1].column, views[k + 1].column,
                             count, size);
      function(&result, x, 1);
      if (count == lanes) store(views[0].data + j * size, result);
      else store_part(views[0].data + j * size, result, count * size);
    }
    UNROLLED(k, arity + 1) views[k].data += views[k].row;
  }
}

#define DEFINE_TILE_FUNCTION(name, T, arity)                                                  \
  __attribute__((unused)) static void name##_##T##_tile(int64_t rows, int64_t columns,        \
                                                        const tile_view *const *views) {      \
    map_tile(name##_##T##_tile, name##_##T##_bundle, arity, sizeof(T), rows, columns, views); \
  }

#define DEFINE_VECTOR(name, T, arity, cost, expression)                                  \
  INLINE void name##_##T##_bundle(bits *y, bits x[MAX_ARITY][UNROLL], int n) {           \
    UNROLLED(u, n) {                                                                     \
      __attribute__((unused)) T##v a = (T##v)x[0][u], b = (T##v)x[1 % arity][u],         \
                                   c = (T##v)x[2 % arity][u], d = (T##v)x[3 % arity][u], \
                                   zero = {0};                                           \
      y[u] = (bits)(expression);                                                         \
    }                                                                                    \
  }                                                                                      \
  DEFINE_TILE_FUNCTION(name, T, arity)

/* A function's operands lie UNROLL vectors apart. */
#define DEFINE_MATH(name, T, arity, cost)                                      \
  INLINE void name##_##T##_bundle(bits *y, bits x[MAX_ARITY][UNROLL], int n) { \
    T##v in[arity * UNROLL], out[UNROLL];                                      \
    UNROLLED(k, arity)                                                         \
      UNROLLED(u, n) in[k * UNROLL + u] = (T##v)x[k][u];                       \
    name##_##T(out, in, n);                                                    \
    UNROLLED(u, n) y[u] = (bits)out[u];                                        \
  }                                                                            \
  DEFINE_TILE_FUNCTION(name, T, arity)

#define DEFINE_SCALAR(name, T, arity, cost, expression)                                    \
  __attribute__((unused)) static void name##_##T##_tile(int64_t rows, int64_t columns,     \
                                                        const tile_view *const *views) {   \
    const tile_view to = *views[0], first = *views[1], last = *views[arity];               \
    for (int64_t i = 0; i < rows; i++)                                                     \
      for (int64_t j = 0; j < columns; j++) {                                              \
        __attribute__((unused)) T a = ELEMENT(T, first, i, j), b = ELEMENT(T, last, i, j); \
        ELEMENT(T, to, i, j) = (T)(expression);                                            \
      }                                                                                    \
  }

#define ELEMENTWISE_ENTRY(name, T, arity, cost, ...) \
  {#name "." #T, name##_##T##_tile, arity, sizeof(T), cost, false},
