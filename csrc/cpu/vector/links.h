/* The links of chains (chain.h), made from the float32 rows of the element-wise tables.
 *
 * A link ends by calling the next with the vectors as arguments, which compiles to a jump. */

enum { BUNDLE = 2 * UNROLL, BUNDLE_BYTES = BUNDLE * VECTOR_BYTES };
enum { REST_BYTES = UNROLL * VECTOR_BYTES };

/* A link that is set up for one row. */
typedef struct row_link row_link;

#define HALF_PARAMETERS bits v0, bits v1, bits v2, bits v3
#define WHOLE_PARAMETERS \
  const row_link *link, int64_t offset, HALF_PARAMETERS, bits v4, bits v5, bits v6, bits v7
/* The row has `bytes` left from `offset` on. */
#define REST_PARAMETERS                                                                       \
  const chain_link *link, int64_t offset, const tile_view *views, int64_t row, int64_t bytes, \
      HALF_PARAMETERS

struct row_link {
  link_function run;
  char *data[LINK_OPERANDS];
  int64_t row[LINK_OPERANDS];  /* the bytes from there to the next row */
  int64_t mask[LINK_OPERANDS]; /* of the offset: 0 where each bundle takes the place of the last */
};

INLINE void call_whole(const row_link *link, int64_t offset, const bits *v) {
  ((void (*)(WHOLE_PARAMETERS))link->run)(link, offset, v[0], v[1], v[2], v[3], v[4], v[5], v[6],
                                          v[7]);
}

INLINE void call_rest(const chain_link *link, int64_t offset, const tile_view *views, int64_t row,
                      int64_t bytes, const bits *v) {
  ((void (*)(REST_PARAMETERS))link->rest)(link, offset, views, row, bytes, v[0], v[1], v[2], v[3]);
}

/* The part of one operand that a link works on. */
typedef struct {
  char *row;
  int64_t offset, bytes;
  bool is_repeated;
} span;

INLINE char *row_start(const tile_view *view, int64_t row) { return view->data + row * view->row; }

INLINE span span_of(const tile_view *view, int64_t row, int64_t offset, int64_t bytes) {
  return (span){row_start(view, row), offset, bytes, !view->column};
}

/* UNROLL vectors, from the `first` on. Those beyond the end repeat the first. */
INLINE void load_vectors(bits *x, span from, int first) {
  const char *start = from.row + from.offset + first * VECTOR_BYTES;
  if (from.is_repeated)
    UNROLLED(u, UNROLL) x[u] = load_repeated(from.row, 4);
  else if (from.bytes >= REST_BYTES)
    UNROLLED(u, UNROLL) x[u] = load(start + u * VECTOR_BYTES);
  else
    UNROLLED(u, UNROLL) {
      const int64_t left = from.bytes - u * VECTOR_BYTES;
      x[u] = left >= VECTOR_BYTES ? load(start + u * VECTOR_BYTES)
             : left > 0 || u == 0 ? load_part(start + u * VECTOR_BYTES, left)
                                  : x[0];
    }
}

INLINE void take(bits *v, int vectors, span from) {
  UNROLLED(part, vectors / UNROLL) load_vectors(v + part * UNROLL, from, part * UNROLL);
}

INLINE void keep(const bits *v, int vectors, span to) {
  UNROLLED(u, vectors) {
    const int64_t left = to.bytes - u * VECTOR_BYTES;
    if (left < VECTOR_BYTES) {
      if (left > 0) store_part(to.row + to.offset + u * VECTOR_BYTES, v[u], left);
      return;
    }
    store(to.row + to.offset + u * VECTOR_BYTES, v[u]);
  }
}

/* It starts on a cache line. */
INLINE void keep_uncached(const bits *v, span to) {
  UNROLLED(u, BUNDLE) store_uncached(to.row + to.offset + u * VECTOR_BYTES, v[u]);
}

INLINE void apply(bundle_function function, int arity, bits *v, int vectors, const span *operands) {
  UNROLLED(part, vectors / UNROLL) {
    bits x[MAX_ARITY][UNROLL];
    UNROLLED(u, UNROLL) x[0][u] = v[part * UNROLL + u];
    UNROLLED(k, arity - 1) load_vectors(x[k + 1], operands[k], part * UNROLL);
    function(v + part * UNROLL, x, UNROLL);
  }
}

/* `work` changes the `vectors` in `v`, with the `operands`. */
#define DEFINE_WHOLE(name, repeated, is_last, work)                                                \
  __attribute__((unused)) static void name##_whole##repeated(WHOLE_PARAMETERS) {                   \
    enum { vectors = BUNDLE };                                                                     \
    const span operands[] = {{link->data[0], offset & link->mask[0], BUNDLE_BYTES, repeated & 1},  \
                             {link->data[1], offset & link->mask[1], BUNDLE_BYTES, repeated & 2}}; \
    bits v[] = {v0, v1, v2, v3, v4, v5, v6, v7};                                                   \
    work;                                                                                          \
    if (!is_last) call_whole(link + 1, offset, v);                                                 \
  }

#define DEFINE_LINK(name, is_last, work)                                               \
  DEFINE_WHOLE(name, 0, is_last, work)                                                 \
  DEFINE_WHOLE(name, 1, is_last, work)                                                 \
  DEFINE_WHOLE(name, 2, is_last, work)                                                 \
  DEFINE_WHOLE(name, 3, is_last, work)                                                 \
  __attribute__((unused)) static void name##_rest(REST_PARAMETERS) {                   \
    enum { vectors = UNROLL };                                                         \
    const span operands[] = {span_of(&views[link->registers[0]], row, offset, bytes),  \
                             span_of(&views[link->registers[1]], row, offset, bytes)}; \
    bits v[] = {v0, v1, v2, v3};                                                       \
    work;                                                                              \
    if (!is_last) call_rest(link + 1, offset, views, row, bytes, v);                   \
  }

DEFINE_LINK(take, false, take(v, vectors, operands[0]))
DEFINE_LINK(keep, false, keep(v, vectors, operands[0]))
DEFINE_LINK(keep_last, true, keep(v, vectors, operands[0]))
DEFINE_WHOLE(keep_last_uncached, 0, true, keep_uncached(v, operands[0]))

/* A costly function of several arguments would gain too little for its many copies. */
#define HAS_LINK(arity, cost) (arity == 1 || (arity <= 1 + LINK_OPERANDS && cost < 10))

#define DEFINE_FUNCTION_LINK(name, T, arity, cost, ...) \
  DEFINE_LINK(T##_##name, false,                        \
              if (HAS_LINK(arity, cost)) apply(name##_##T##_bundle, arity, v, vectors, operands))

FLOAT32_FUNCTIONS(DEFINE_FUNCTION_LINK)
MATH_FUNCTIONS(DEFINE_FUNCTION_LINK)

/* Only the functions that some entry selects are compiled. */
#define WHOLE(name, repeated)                       \
  (link_function)((repeated) == 3   ? name##_whole3 \
                  : (repeated) == 2 ? name##_whole2 \
                  : (repeated) == 1 ? name##_whole1 \
                                    : name##_whole0)
#define IF(exists, function) ((exists) ? (link_function)function : NULL)
#define ENTRY(text, name, exists, may_repeat)                                             \
  {                                                                                       \
    text,                                                                                 \
        {IF(exists, name##_whole0), IF(exists, WHOLE(name, 1 & (may_repeat))),            \
         IF(exists, WHOLE(name, 2 & (may_repeat))), IF(exists, WHOLE(name, may_repeat))}, \
        IF(exists, name##_rest)                                                           \
  }
#define LINK_ENTRY(name, T, arity, cost, ...) \
  ENTRY(#name "." #T, T##_##name, HAS_LINK(arity, cost), (1 << (arity - 1)) - 1),
