/* The element-wise tile functions. A tail runs the same vector code as the body on fewer lanes,
 * so an element's bits do not depend on where it lies. */

/* y[u] = f(x[0][u], x[1][u], ...) for each u below n. */
typedef void (*bundle_function)(bits *y, bits x[MAX_ARITY][UNROLL], int n);

static bits gather_lanes(const char *from, int64_t stride, int64_t count, int size) {
  int32v narrow = {0};
  int64v wide = {0};
  for (int64_t lane = 0; lane < count; lane++, from += stride)
    if (size == 4) narrow[lane] = *(const int32 *)from;
    else wide[lane] = *(const int64 *)from;
  return size == 4 ? narrow : (bits)wide;
}

static void scatter_lanes(char *to, bits value, int64_t stride, int64_t count, int size) {
  for (int64_t lane = 0; lane < count; lane++, to += stride)
    if (size == 4) *(int32 *)to = value[lane];
    else *(int64 *)to = ((int64v)value)[lane];
}

INLINE bits load_lanes(const char *from, int64_t stride, int64_t count, int size) {
  if (stride == size)
    return count * size == VECTOR_BYTES ? load(from) : load_part(from, count * size);
  return stride == 0 ? load_repeated(from, size) : gather_lanes(from, stride, count, size);
}

INLINE void store_lanes(char *to, bits value, int64_t stride, int64_t count, int size) {
  if (stride == size && count * size == VECTOR_BYTES) store(to, value);
  else if (stride == size) store_part(to, value, count * size);
  else scatter_lanes(to, value, stride, count, size);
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

INLINE void map_tile(bundle_function function, int arity, int size, int64_t rows, int64_t columns,
                     const tile_view *const *given) {
  const int64_t lanes = VECTOR_BYTES / size;
  tile_view views[1 + MAX_ARITY];
  bool regular = given[0]->column == size;
  UNROLLED(k, arity + 1) {
    views[k] = (tile_view){given[k]->data, given[k]->row, given[k]->column};
    regular &= views[k].column == size || views[k].column == 0;
  }
  const int64_t groups = regular ? columns / (UNROLL * lanes) : 0;
  for (; rows > 0; rows--) {
    if (groups) map_groups(function, arity, size, groups, views);
    for (int64_t j = groups * UNROLL * lanes; j < columns; j += lanes) {
      int64_t count = columns - j < lanes ? columns - j : lanes;
      bits x[MAX_ARITY][UNROLL], result;
      UNROLLED(k, arity)
        x[k][0] = load_lanes(views[k + 1].data + j * views[k + 1].column, views[k + 1].column,
                             count, size);
      function(&result, x, 1);
      store_lanes(views[0].data + j * views[0].column, result, views[0].column, count, size);
    }
    UNROLLED(k, arity + 1) views[k].data += views[k].row;
  }
}

#define DEFINE_TILE_FUNCTION(name, T, arity)                                                    \
  static void name##_##T##_tile(int64_t rows, int64_t columns, const tile_view *const *views) { \
    map_tile(name##_##T##_bundle, arity, sizeof(T), rows, columns, views);                      \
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

#define ELEMENT(T, view, i, j) (*(T *)((view).data + (i) * (view).row + (j) * (view).column))

#define DEFINE_SCALAR(name, T, arity, cost, expression)                                         \
  static void name##_##T##_tile(int64_t rows, int64_t columns, const tile_view *const *views) { \
    const tile_view to = *views[0], first = *views[1], last = *views[arity];                    \
    for (int64_t i = 0; i < rows; i++)                                                          \
      for (int64_t j = 0; j < columns; j++) {                                                   \
        __attribute__((unused)) T a = ELEMENT(T, first, i, j), b = ELEMENT(T, last, i, j);      \
        ELEMENT(T, to, i, j) = (T)(expression);                                                 \
      }                                                                                         \
  }

#define ELEMENTWISE_ENTRY(name, T, arity, cost, ...) \
  {#name "." #T, name##_##T##_tile, arity, sizeof(T), cost, false},

/* A comparison gives 0 or 1 in an integer as wide as its operands; `where` takes the same. */
#define LARGER(a, b) SELECT((a > b) | (a != a), a, b)
#define SMALLER(a, b) SELECT((a < b) | (a != a), a, b)

#define FOR_ALL_TYPES(X, T, Mask)                                                       \
  X(add, T, 2, 1, a + b)                                                                \
  X(subtract, T, 2, 1, a - b)                                                           \
  X(multiply, T, 2, 1, (a) * (b))                                                       \
  X(negative, T, 1, 1, -a)                                                              \
  X(maximum, T, 2, 1, LARGER(a, b))                                                     \
  X(minimum, T, 2, 1, SMALLER(a, b))                                                    \
  X(relu, T, 1, 1, SELECT(a <= zero, zero, a))                                          \
  X(clip, T, 3, 2, SMALLER(LARGER(a, b), c))                                            \
  X(sign, T, 1, 2,                                                                      \
    SELECT(a > zero, zero + 1, SELECT(a < zero, zero - 1, SELECT(a == zero, zero, a)))) \
  X(equal, T, 2, 1, -(a == b))                                                          \
  X(not_equal, T, 2, 1, -(a != b))                                                      \
  X(less, T, 2, 1, -(a < b))                                                            \
  X(less_equal, T, 2, 1, -(a <= b))                                                     \
  X(where, T, 3, 1, SELECT((Mask##v)a != 0, b, c))

/* From `whole` up, every float is an integer. Below it, adding `whole` rounds to one. */
#define WITH_SIGN_OF(a, size) (__typeof__(a))((bits)(size) | ((bits)a & (bits)(-zero)))
#define SIZE_OF(a) (__typeof__(a))((bits)a & ~(bits)(-zero))
#define NEAREST(a, whole) SELECT(SIZE_OF(a) < whole, WITH_SIGN_OF(a, SIZE_OF(a) + whole - whole), a)
#define FLOOR(a, whole) (NEAREST(a, whole) - SELECT(NEAREST(a, whole) > a, zero + 1, zero))

#define FOR_FLOATS(X, T, Mask, whole)   \
  FOR_ALL_TYPES(X, T, Mask)             \
  X(divide, T, 2, 5, a / b)             \
  X(abs, T, 1, 1, SIZE_OF(a))           \
  X(round, T, 1, 2, NEAREST(a, whole))  \
  X(floor, T, 1, 3, FLOOR(a, whole))    \
  X(ceil, T, 1, 3, -FLOOR((-a), whole)) \
  X(sqrt, T, 1, 8, sqrt_##T(a))         \
  X(rsqrt, T, 1, 12, 1 / sqrt_##T(a))

#define FOR_INTEGERS(X, T)                 \
  FOR_ALL_TYPES(X, T, T)                   \
  X(abs, T, 1, 1, SELECT(a < zero, -a, a)) \
  X(bitwise_and, T, 2, 1, (a) & (b))       \
  X(bitwise_or, T, 2, 1, a | b)            \
  X(bitwise_xor, T, 2, 1, a ^ b)           \
  X(bitwise_not, T, 1, 1, ~a)

/* A name like multiply_add is several operations in one pass, each still rounded. */
#define VECTOR_FUNCTIONS(X)                        \
  FOR_FLOATS(X, float32, int32, 0x1p23f)           \
  FOR_FLOATS(X, float64, int64, 0x1p52)            \
  FOR_INTEGERS(X, int32)                           \
  FOR_INTEGERS(X, int64)                           \
  FOR_INTEGERS(X, uint64)                          \
  X(add, uint32, 2, 1, a + b)                      \
  X(multiply, uint32, 2, 1, (a) * (b))             \
  X(maximum, uint32, 2, 1, LARGER(a, b))           \
  X(minimum, uint32, 2, 1, SMALLER(a, b))          \
  X(logical_not, int32, 1, 1, a ^ 1)               \
  X(add_add, float32, 3, 2, (a + b) + c)           \
  X(add_multiply, float32, 3, 2, (a + b) * c)      \
  X(multiply_add, float32, 3, 2, (a) * (b) + c)    \
  X(multiply_multiply, float32, 3, 2, (a * b) * c) \
  X(multiply_multiply_add, float32, 4, 2, (a * b) * c + d)

#define MATH_FUNCTIONS(X)    \
  X(exp, float32, 1, 8)      \
  X(expm1, float32, 1, 11)   \
  X(log1p, float32, 1, 13)   \
  X(log, float32, 1, 10)     \
  X(power, float32, 2, 50)   \
  X(tanh, float32, 1, 14)    \
  X(sigmoid, float32, 1, 11) \
  X(silu, float32, 1, 12)    \
  X(erf, float32, 1, 11)     \
  X(gelu, float32, 1, 8)     \
  X(gelu_tanh, float32, 1, 9)

#define DIVIDING_FLOATS(X, T)                        \
  X(floor_divide, T, 2, 400, floored_quotient(a, b)) \
  X(mod, T, 2, 300, floored_mod(a, b))               \
  X(fmod, T, 2, 300, fmod(a, b))

#define DIVIDING_SIGNED(X, T)                                           \
  X(trunc_divide, T, 2, 60, TRUNCATED_QUOTIENT(a, b))                   \
  X(floor_divide, T, 2, 60, TRUNCATED_QUOTIENT(a, b) - ROUNDS_UP(a, b)) \
  X(fmod, T, 2, 60, TRUNCATED_REST(a, b))                               \
  X(mod, T, 2, 60, TRUNCATED_REST(a, b) + (ROUNDS_UP(a, b) ? b : 0))    \
  X(power, T, 2, 100, signed_power(a, b))

#define FROM_LIBM(X, T, suffix)         \
  X(sin, T, 1, 150, sin##suffix(a))     \
  X(cos, T, 1, 150, cos##suffix(a))     \
  X(tan, T, 1, 150, tan##suffix(a))     \
  X(asin, T, 1, 150, asin##suffix(a))   \
  X(acos, T, 1, 150, acos##suffix(a))   \
  X(atan, T, 1, 150, atan##suffix(a))   \
  X(sinh, T, 1, 150, sinh##suffix(a))   \
  X(cosh, T, 1, 150, cosh##suffix(a))   \
  X(asinh, T, 1, 150, asinh##suffix(a)) \
  X(acosh, T, 1, 150, acosh##suffix(a)) \
  X(atanh, T, 1, 150, atanh##suffix(a))

#define SHIFTING(X, T, width)                                     \
  X(left_shift, T, 2, 10, (uint64)b < width ? (uint64)a << b : 0) \
  X(right_shift, T, 2, 10, (uint64)b < width ? a >> b : a >> (width - 1) >> 1)

#define SCALAR_FUNCTIONS(X)                                   \
  FROM_LIBM(X, float32, f)                                    \
  FROM_LIBM(X, float64, )                                     \
  SHIFTING(X, int32, 32)                                      \
  SHIFTING(X, int64, 64)                                      \
  SHIFTING(X, uint64, 64)                                     \
  DIVIDING_FLOATS(X, float32)                                 \
  DIVIDING_FLOATS(X, float64)                                 \
  DIVIDING_SIGNED(X, int32)                                   \
  DIVIDING_SIGNED(X, int64)                                   \
  X(trunc_divide, uint64, 2, 60, b ? a / b : 0)               \
  X(floor_divide, uint64, 2, 60, b ? a / b : 0)               \
  X(fmod, uint64, 2, 60, b ? a % b : 0)                       \
  X(mod, uint64, 2, 60, b ? a % b : 0)                        \
  X(power, uint64, 2, 100, unsigned_power(a, b))              \
  X(power, float64, 2, 400, pow(a, b))                        \
  X(exp, float64, 1, 150, exp(a))                             \
  X(expm1, float64, 1, 150, expm1(a))                         \
  X(log1p, float64, 1, 150, log1p(a))                         \
  X(log, float64, 1, 150, log(a))                             \
  X(tanh, float64, 1, 300, tanh(a))                           \
  X(erf, float64, 1, 300, erf(a))                             \
  X(sigmoid, float64, 1, 300, logistic(a))                    \
  X(silu, float64, 1, 300, gated(a, logistic(a)))             \
  X(gelu, float64, 1, 300, gated(a, erfc(-a *M_SQRT1_2) / 2)) \
  X(gelu_tanh, float64, 1, 300, gated(a, logistic(2 * GELU_SCALE * (a + GELU_CUBIC * a * a * a))))

VECTOR_FUNCTIONS(DEFINE_VECTOR)
MATH_FUNCTIONS(DEFINE_MATH)
SCALAR_FUNCTIONS(DEFINE_SCALAR)
