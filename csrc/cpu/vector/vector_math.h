/* float32 functions on `n` vectors at once. tools/fit_polynomials.py prints the coefficients.
 *
 * Each stage is applied to all the vectors before the next starts. One vector's chain of dependent
 * operations is longer than a processor can look ahead, so this is about twice as fast. */

enum { UNROLL = 4 };

#define POLYNOMIAL(y, x, ...)                   \
  horner(y, x, n, (const float[]){__VA_ARGS__}, \
         sizeof((const float[]){__VA_ARGS__}) / sizeof(float))

INLINE void horner(float32v *y, const float32v *x, int n, const float *coefficients, int count) {
  UNROLLED(u, n) y[u] = splat(coefficients[0]);
  UNROLLED(i, count - 1)
    UNROLLED(u, n) y[u] = fma_float32(y[u], x[u], splat(coefficients[i + 1]));
}

INLINE float32v magnitude(float32v x) { return (float32v)((bits)x & INT32_MAX); }

INLINE float32v with_sign_of(float32v positive, float32v x) {
  return (float32v)((bits)positive | ((bits)x & INT32_MIN));
}

INLINE float32v zero_unless(bits mask, float32v x) { return (float32v)(mask & (bits)x); }

/* Adding 1.5 * 2^23 rounds to an integer and leaves it in the low bits. */
#define ROUNDER 12582912.0f

/* log(2) in two parts, the first so short that its product with an exponent is exact. */
#define LOG2_HIGH 0.693359375f
#define LOG2_LOW -2.12194440e-4f

/* (e^r - 1 - r) / r^2 for |r| up to log(2) / 2. */
#define EXP_REMAINDER 0.00138146131f, 0.00836870983f, 0.0416683874f, 0.166665207f, 0.499999935f

INLINE void exp_float32(float32v *y, const float32v *x, int n) {
  float32v r[UNROLL], rounded[UNROLL];
  /* Masked scores underflow all the time, and denormal products are slow on some processors. */
  UNROLLED(u, n) r[u] = min_or_second(splat(89.0f), zero_unless(~(x[u] < -104.0f), x[u]));
  UNROLLED(u, n) rounded[u] = fma_float32(r[u], splat(1.44269504f), splat(ROUNDER));
  UNROLLED(u, n) r[u] = fma_float32(rounded[u] - ROUNDER, splat(-LOG2_HIGH), r[u]);
  UNROLLED(u, n) r[u] = fma_float32(rounded[u] - ROUNDER, splat(-LOG2_LOW), r[u]);
  POLYNOMIAL(y, r, EXP_REMAINDER, 1, 1);
  /* The power of two in two halves, so that overflow and denormals come out by themselves. */
  UNROLLED(u, n) {
    uint32v both = (uint32v)rounded[u] - ((uint32v)splat(ROUNDER) - 2 * 127), half = both >> 1;
    y[u] = y[u] * (float32v)(half << 23) * (float32v)((both - half) << 23);
    y[u] = zero_unless(~(x[u] < -104.0f), y[u]);
  }
}

/* 2^x for x in [-125, 0], to 1e-7. */
INLINE void exp2_bounded(float32v *y, const float32v *x, int n) {
  float32v rounded[UNROLL], fraction[UNROLL];
  UNROLLED(u, n) rounded[u] = x[u] + ROUNDER;
  UNROLLED(u, n) fraction[u] = x[u] - (rounded[u] - ROUNDER);
  POLYNOMIAL(y, fraction, 0.00132647271f, 0.00967151265f, 0.0555073374f, 0.240222421f, 0.693146978f,
             1);
  UNROLLED(u, n) y[u] = (float32v)((uint32v)y[u] + ((uint32v)rounded[u] << 23));
}

INLINE void log_float32(float32v *y, const float32v *x, int n) {
  float32v f[UNROLL], e[UNROLL];
  /* x = 2^e * (1 + f), with 1 + f between the roots of 1/2 and 2. */
  UNROLLED(u, n) {
    bits denormal = x[u] < 0x1p-126f;
    bits normal = (bits)SELECT(denormal, x[u] * 0x1p23f, x[u]);
    bits exponent = (normal - (bits)splat(0.707106781f)) >> 23;
    f[u] = (float32v)((uint32v)normal - ((uint32v)exponent << 23)) - 1.0f;
    e[u] = __builtin_convertvector(exponent - (denormal & 23), float32v);
  }
  POLYNOMIAL(y, f, -0.0763449653f, 0.12761577f, -0.131601824f, 0.14201758f, -0.166233573f,
             0.200012269f, -0.25000821f, 0.333333317f, -0.5f);
  UNROLLED(u, n) y[u] = fma_float32(y[u], f[u] * f[u], e[u] * LOG2_LOW) + f[u];
  UNROLLED(u, n) {
    y[u] = SELECT(x[u] < INFINITY, fma_float32(e[u], splat(LOG2_HIGH), y[u]), x[u]);
    y[u] = SELECT(x[u] <= 0.0f, SELECT(x[u] == 0.0f, splat(-INFINITY), splat(NAN)), y[u]);
  }
}

INLINE void expm1_float32(float32v *y, const float32v *x, int n) {
  float32v small[UNROLL];
  exp_float32(y, x, n);
  POLYNOMIAL(small, x, EXP_REMAINDER, 1);
  UNROLLED(u, n) y[u] = SELECT(magnitude(x[u]) < 0.346f, small[u] * x[u], y[u] - 1.0f);
}

/* log(s) for s = 1 + x, corrected by what that sum rounded away. */
INLINE void log1p_float32(float32v *y, const float32v *x, int n) {
  float32v sum[UNROLL];
  UNROLLED(u, n) sum[u] = 1.0f + x[u];
  log_float32(y, sum, n);
  UNROLLED(u, n) {
    float32v lost = (x[u] - (sum[u] - 1.0f)) / sum[u];
    y[u] = SELECT(x[u] == 0.0f, x[u], y[u] + zero_unless(lost == lost, lost));
  }
}

INLINE void sigmoid_float32(float32v *y, const float32v *x, int n) {
  float32v negative[UNROLL];
  UNROLLED(u, n) negative[u] = (float32v)((bits)x[u] | INT32_MIN);
  exp_float32(y, negative, n);
  UNROLLED(u, n) y[u] = SELECT(x[u] < 0.0f, y[u], splat(1.0f)) / (1.0f + y[u]);
}

INLINE void silu_float32(float32v *y, const float32v *x, int n) {
  sigmoid_float32(y, x, n);
  UNROLLED(u, n) y[u] *= max_or_second(splat(-0x1p127f), x[u]); /* or -inf would give NaN */
}

INLINE void tanh_float32(float32v *y, const float32v *x, int n) {
  float32v argument[UNROLL], small[UNROLL];
  UNROLLED(u, n) argument[u] = min_or_second(splat(20.0f), magnitude(x[u] + x[u]));
  exp_float32(y, argument, n);
  UNROLLED(u, n) y[u] = 1.0f - 2.0f / (y[u] + 1.0f);
  UNROLLED(u, n) argument[u] = x[u] * x[u];
  POLYNOMIAL(small, argument, -0.00571704495f, 0.0206505872f, -0.0537434981f, 0.133314913f,
             -0.333332839f);
  UNROLLED(u, n) {
    float32v a = magnitude(x[u]);
    y[u] = with_sign_of(SELECT(a < 0.625f, fma_float32(small[u] * argument[u], a, a), y[u]), x[u]);
  }
}

INLINE void erf_float32(float32v *y, const float32v *x, int n) {
  float32v a[UNROLL], t[UNROLL], small[UNROLL];
  UNROLLED(u, n) a[u] = min_or_second(splat(4.0f), magnitude(x[u]));
  POLYNOMIAL(t, a, 0.000284472911f, -0.00440830813f, 0.0321390364f, -0.15009417f, -0.919082961f,
             -1.62699869f, -0.000256072536f);
  exp2_bounded(y, t, n);
  UNROLLED(u, n) t[u] = a[u] * a[u];
  POLYNOMIAL(small, t, -0.000611129411f, 0.00501622878f, -0.0267819572f, 0.1128223f, -0.376125324f,
             1.12837916f);
  UNROLLED(u, n) y[u] = with_sign_of(SELECT(a[u] > 0.9f, 1.0f - y[u], a[u] * small[u]), x[u]);
}

/* relu(x) - a * P(-a), where a = |x| and P is the normal distribution function. P(-a) is taken as
 * 1 / (2 p(a)^16). That power overflows before a = 32, which gives the limits at both infinities.
 */
INLINE void gelu_float32(float32v *y, const float32v *x, int n) {
  float32v a[UNROLL];
  UNROLLED(u, n) a[u] = min_or_second(splat(32.0f), magnitude(x[u]));
  POLYNOMIAL(y, a, 5.07933533e-07f, 8.91379257e-07f, 6.38705367e-05f, 1.43415475e-05f,
             0.0032957893f, 0.0211348524f, 0.0498680136f);
  /* The first squarings work on p - 1: rounding p itself would be magnified 16 times. */
  UNROLLED(u, n) y[u] *= a[u];
  UNROLLED(u, n) y[u] *= y[u] + 2.0f;
  UNROLLED(u, n) y[u] = fma_float32(y[u], y[u] + 2.0f, splat(1.0f));
  UNROLLED(u, n) y[u] *= y[u];
  UNROLLED(u, n) y[u] = max_or_second(splat(0.0f), x[u]) - a[u] / (y[u] * (y[u] + y[u]));
}

/* The same form: the tanh approximation's P(-a) is t / (1 + t), where t = e^(-2 u(a)). */
INLINE void gelu_tanh_float32(float32v *y, const float32v *x, int n) {
  const double scale = -2 * GELU_SCALE / M_LN2;
  float32v a[UNROLL], t[UNROLL];
  UNROLLED(u, n) a[u] = zero_unless(magnitude(x[u]) < 9.0f, magnitude(x[u]));
  UNROLLED(u, n)
    t[u] = a[u] * fma_float32(a[u] * a[u], splat((float)(scale * GELU_CUBIC)), splat((float)scale));
  exp2_bounded(y, t, n);
  UNROLLED(u, n) y[u] = fma_float32(-a[u], y[u] / (1.0f + y[u]), max_or_second(splat(0.0f), x[u]));
}
