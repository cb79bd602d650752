/* float64 functions on `n` vectors at once, by Taylor series. Each is within 4 ULP. */

#define WIDE_POLYNOMIAL(y, x, ...)                    \
  wide_horner(y, x, n, (const double[]){__VA_ARGS__}, \
              sizeof((const double[]){__VA_ARGS__}) / sizeof(double))

INLINE void wide_horner(float64v *y, const float64v *x, int n, const double *coefficients,
                        int count) {
  UNROLLED(u, n) y[u] = splat_wide(coefficients[0]);
  UNROLLED(i, count - 1)
    UNROLLED(u, n) y[u] = fma_float64(y[u], x[u], splat_wide(coefficients[i + 1]));
}

/* log(2) in two parts, the first so short that its product with an exponent is exact. */
#define WIDE_LOG2_HIGH 0x1.62e42feep-1
#define WIDE_LOG2_LOW 0x1.a39ef35793c76p-33

/* e^x = (1 + rest) * scale[0] * scale[1]. With the power of two in halves, overflow and denormals
 * come out by themselves. */
INLINE void split_exponential(float64v *rest, float64v scale[2][UNROLL], const float64v *x, int n) {
  float64v r[UNROLL];
  UNROLLED(u, n) {
    r[u] = SELECT(x[u] < -750, splat_wide(-750), SELECT(x[u] > 710, splat_wide(710), x[u]));
    const float64v rounded = fma_float64(r[u], splat_wide(M_LOG2E), splat_wide(WIDE_ROUNDER));
    r[u] = fma_float64(rounded - WIDE_ROUNDER, splat_wide(-WIDE_LOG2_HIGH), r[u]);
    r[u] = fma_float64(rounded - WIDE_ROUNDER, splat_wide(-WIDE_LOG2_LOW), r[u]);
    const uint64v both = (uint64v)rounded - ((uint64v)splat_wide(WIDE_ROUNDER) - 2 * 1023);
    scale[0][u] = (float64v)(both >> 1 << 52), scale[1][u] = (float64v)((both - (both >> 1)) << 52);
  }
  WIDE_POLYNOMIAL(rest, r, 1. / 6227020800, 1. / 479001600, 1. / 39916800, 1. / 3628800,
                  1. / 362880, 1. / 40320, 1. / 5040, 1. / 720, 1. / 120, 1. / 24, 1. / 6, 1. / 2);
  UNROLLED(u, n) rest[u] = fma_float64(rest[u], r[u] * r[u], r[u]);
}

INLINE void exp_float64(float64v *y, const float64v *x, int n) {
  float64v scale[2][UNROLL];
  split_exponential(y, scale, x, n);
  UNROLLED(u, n) y[u] = (1 + y[u]) * scale[0][u] * scale[1][u];
}

INLINE void expm1_float64(float64v *y, const float64v *x, int n) {
  float64v scale[2][UNROLL];
  split_exponential(y, scale, x, n);
  UNROLLED(u, n) {
    const float64v whole = scale[0][u] * scale[1][u];
    y[u] = SELECT(x[u] > 40, (1 + y[u]) * scale[0][u] * scale[1][u],
                  fma_float64(y[u], whole, whole - 1));
    y[u] = SELECT(x[u] == 0, x[u], y[u]);
  }
}

INLINE void tanh_float64(float64v *y, const float64v *x, int n) {
  float64v argument[UNROLL];
  UNROLLED(u, n) argument[u] = -2 * wide_magnitude(x[u]);
  expm1_float64(y, argument, n);
  UNROLLED(u, n) y[u] = wide_with_sign_of(wide_magnitude(y[u] / (y[u] + 2)), x[u]);
}

INLINE void sigmoid_float64(float64v *y, const float64v *x, int n) {
  float64v negative[UNROLL];
  UNROLLED(u, n) negative[u] = -wide_magnitude(x[u]);
  exp_float64(y, negative, n);
  UNROLLED(u, n) y[u] = SELECT(x[u] < 0, y[u], splat_wide(1)) / (1 + y[u]);
}

/* x * sigmoid(gate), but 0 and not NaN where the gate closes at -inf. */
INLINE void gate_by_sigmoid(float64v *y, const float64v *x, const float64v *gate, int n) {
  sigmoid_float64(y, gate, n);
  UNROLLED(u, n) y[u] = SELECT(y[u] == 0, splat_wide(-0.0), x[u] * y[u]);
}

INLINE void silu_float64(float64v *y, const float64v *x, int n) { gate_by_sigmoid(y, x, x, n); }

INLINE void gelu_tanh_float64(float64v *y, const float64v *x, int n) {
  float64v gate[UNROLL];
  UNROLLED(u, n) gate[u] = 2 * GELU_SCALE * (x[u] + GELU_CUBIC * x[u] * x[u] * x[u]);
  gate_by_sigmoid(y, x, gate, n);
}

INLINE void log_float64(float64v *y, const float64v *x, int n) {
  float64v f[UNROLL], e[UNROLL], s[UNROLL], square[UNROLL];
  UNROLLED(u, n) {
    const int64v denormal = x[u] < 0x1p-1022;
    f[u] = split_mantissa(SELECT(denormal, x[u] * 0x1p52, x[u]), &e[u]) - 1;
    e[u] -= SELECT(denormal, splat_wide(52), splat_wide(0));
    s[u] = f[u] / (f[u] + 2);
    square[u] = s[u] * s[u];
  }
  /* log(1 + f) = 2 (s + s^3 / 3 + ...), where 2 s = f - s f leaves the largest term exact. */
  WIDE_POLYNOMIAL(y, square, 2. / 21, 2. / 19, 2. / 17, 2. / 15, 2. / 13, 2. / 11, 2. / 9, 2. / 7,
                  2. / 5, 2. / 3);
  UNROLLED(u, n) {
    y[u] = fma_float64(s[u], fma_float64(y[u], square[u], -f[u]), e[u] * WIDE_LOG2_LOW) + f[u];
    y[u] = SELECT(x[u] < INFINITY, fma_float64(e[u], splat_wide(WIDE_LOG2_HIGH), y[u]), x[u]);
    y[u] = SELECT(x[u] <= 0, SELECT(x[u] == 0, splat_wide(-INFINITY), splat_wide(NAN)), y[u]);
  }
}

/* log(s) for s = 1 + x, corrected by what that sum rounded away. */
INLINE void log1p_float64(float64v *y, const float64v *x, int n) {
  float64v sum[UNROLL];
  UNROLLED(u, n) sum[u] = 1 + x[u];
  log_float64(y, sum, n);
  UNROLLED(u, n) {
    const float64v lost = (x[u] - (sum[u] - 1)) / sum[u];
    y[u] = SELECT(x[u] == 0, x[u], y[u] + SELECT(lost == lost, lost, splat_wide(0)));
  }
}
