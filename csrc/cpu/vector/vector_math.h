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

/* x = sign * k * log(2) + r, where `rounded` is k + `rounder`. */
INLINE void reduce_by_log2(float32v *r, float32v *rounded, const float32v *x, float rounder,
                           float sign, int n) {
  UNROLLED(u, n) rounded[u] = fma_float32(x[u], splat(sign * 1.44269504f), splat(rounder));
  UNROLLED(u, n) r[u] = fma_float32(rounded[u] - rounder, splat(-sign * LOG2_HIGH), x[u]);
  UNROLLED(u, n) r[u] = fma_float32(rounded[u] - rounder, splat(-sign * LOG2_LOW), r[u]);
}

/* e^x = y * 2^k. */
INLINE void split_exp(float32v *y, float32v *rounded, const float32v *x, float rounder, int n) {
  float32v r[UNROLL];
  reduce_by_log2(r, rounded, x, rounder, 1, n);
  POLYNOMIAL(y, r, EXP_REMAINDER, 1, 1);
}

INLINE void exp_float32(float32v *y, const float32v *x, int n) {
  float32v bounded[UNROLL], rounded[UNROLL];
  bits largest = (bits)magnitude(x[0]); /* as integers, among which NaN is large */
  UNROLLED(u, n - 1) largest = max_int32(largest, (bits)magnitude(x[u + 1]));
  if (__builtin_expect(!any_lane(largest > (bits)splat(86.0f)), 1)) {
    split_exp(y, rounded, x, ROUNDER, n);
    UNROLLED(u, n) y[u] = (float32v)((uint32v)y[u] + ((uint32v)rounded[u] << 23));
    return;
  }
  /* Masked scores underflow all the time, and denormal products are slow on some processors. */
  UNROLLED(u, n) bounded[u] = min_or_second(splat(89.0f), zero_unless(~(x[u] < -104.0f), x[u]));
  split_exp(y, rounded, bounded, ROUNDER, n);
  /* The power of two in two halves, so that overflow and denormals come out by themselves. */
  UNROLLED(u, n) {
    uint32v both = (uint32v)rounded[u] - ((uint32v)splat(ROUNDER) - 2 * 127), half = both >> 1;
    y[u] = y[u] * (float32v)(half << 23) * (float32v)((both - half) << 23);
    y[u] = zero_unless(~(x[u] < -104.0f), y[u]);
  }
}

/* 2^f for |f| up to 1/2. */
#define EXP2_FRACTION 0.00132647271f, 0.00967151265f, 0.0555073374f, 0.240222421f, 0.693146978f, 1

/* 2^x for x in [-125, 0], to 1e-7. */
INLINE void exp2_bounded(float32v *y, const float32v *x, int n) {
  float32v rounded[UNROLL], fraction[UNROLL];
  UNROLLED(u, n) rounded[u] = x[u] + ROUNDER;
  UNROLLED(u, n) fraction[u] = x[u] - (rounded[u] - ROUNDER);
  POLYNOMIAL(y, fraction, EXP2_FRACTION);
  UNROLLED(u, n) y[u] = (float32v)((uint32v)y[u] + ((uint32v)rounded[u] << 23));
}

/* log(x * 2^-shift) for a positive normal x. */
INLINE void log_of_normal(float32v *y, const float32v *x, const bits *shift, int n) {
  float32v f[UNROLL], e[UNROLL];
  /* x = 2^e * (1 + f), with 1 + f between the roots of 1/2 and 2. */
  UNROLLED(u, n) {
    bits exponent = ((bits)x[u] - (bits)splat(0.707106781f)) >> 23;
    f[u] = (float32v)((uint32v)x[u] - ((uint32v)exponent << 23)) - 1.0f;
    e[u] = __builtin_convertvector(exponent - shift[u], float32v);
  }
  POLYNOMIAL(y, f, -0.0763449653f, 0.12761577f, -0.131601824f, 0.14201758f, -0.166233573f,
             0.200012269f, -0.25000821f, 0.333333317f, -0.5f);
  UNROLLED(u, n) y[u] = fma_float32(y[u], f[u] * f[u], e[u] * LOG2_LOW) + f[u];
  UNROLLED(u, n) y[u] = fma_float32(e[u], splat(LOG2_HIGH), y[u]);
}

INLINE void log_float32(float32v *y, const float32v *x, int n) {
  float32v normal[UNROLL];
  bits shift[UNROLL] = {0}, is_special = {0};
  /* One more in the exponent takes the positive normal numbers, and only them, to the top. */
  UNROLLED(u, n) is_special |= (bits)((uint32v)x[u] + (1 << 23)) < 2 << 23;
  if (__builtin_expect(!any_lane(is_special), 1)) {
    log_of_normal(y, x, shift, n);
    return;
  }
  UNROLLED(u, n) {
    shift[u] = (x[u] < 0x1p-126f) & 23;
    normal[u] = SELECT(x[u] < 0x1p-126f, x[u] * 0x1p23f, x[u]);
  }
  log_of_normal(y, normal, shift, n);
  UNROLLED(u, n) {
    y[u] = SELECT(x[u] < INFINITY, y[u], x[u]);
    y[u] = SELECT(x[u] <= 0.0f, SELECT(x[u] == 0.0f, splat(-INFINITY), splat(NAN)), y[u]);
  }
}

/* (e^x - 1) / 2 for x in [-20, 89]. Halving keeps the largest power of two finite. */
INLINE void half_expm1(float32v *y, const float32v *x, int n) {
  const float rounder = ROUNDER + 126;
  float32v r[UNROLL], rounded[UNROLL];
  reduce_by_log2(r, rounded, x, rounder, 1, n);
  POLYNOMIAL(y, r, EXP_REMAINDER);
  UNROLLED(u, n) y[u] = fma_float32(y[u], r[u] * r[u], r[u]);
  UNROLLED(u, n) {
    const float32v power = (float32v)((uint32v)rounded[u] << 23);
    y[u] = fma_float32(y[u], power, power - 0.5f);
  }
}

INLINE void expm1_float32(float32v *y, const float32v *x, int n) {
  float32v bounded[UNROLL];
  UNROLLED(u, n) bounded[u] = min_or_second(splat(89.0f), max_or_second(splat(-20.0f), x[u]));
  half_expm1(y, bounded, n);
  /* Halving would round a denormal. */
  UNROLLED(u, n) y[u] = SELECT(magnitude(x[u]) < 0x1p-30f, x[u], y[u] + y[u]);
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

/* With x = r - k log(2), it is s e^r / (s e^r + s 2^k). With s = 2^-32 only the quotient can leave
 * the normal range. */
INLINE void sigmoid_float32(float32v *y, const float32v *x, int n) {
  const float rounder = ROUNDER + (127 - 32), coefficients[] = {EXP_REMAINDER, 1, 1};
  float scaled[sizeof coefficients / sizeof(float)];
  UNROLLED(i, (int)(sizeof scaled / sizeof(float))) scaled[i] = coefficients[i] * 0x1p-32f;
  float32v r[UNROLL], rounded[UNROLL];
  UNROLLED(u, n) r[u] = min_or_second(splat(20.0f), max_or_second(splat(-105.0f), x[u]));
  reduce_by_log2(r, rounded, r, rounder, -1, n);
  horner(y, r, n, scaled, sizeof scaled / sizeof(float));
  UNROLLED(u, n) y[u] /= y[u] + (float32v)((uint32v)rounded[u] << 23);
}

INLINE void silu_float32(float32v *y, const float32v *x, int n) {
  sigmoid_float32(y, x, n);
  UNROLLED(u, n) y[u] *= max_or_second(splat(-0x1p127f), x[u]); /* or -inf would give NaN */
}

/* With |x| = k log(2) / 2 + r, d = r / tanh(r) and h = (2^k - 1) / 2, the addition theorem gives
 * (r + h (d + r)) / (d + h (d + r)). The result hardly depends on r once k is large, so log(2)
 * needs no second part. */
INLINE void tanh_float32(float32v *y, const float32v *x, int n) {
  const float rounder = ROUNDER + 126;
  float32v r[UNROLL], rounded[UNROLL], square[UNROLL], d[UNROLL];
  UNROLLED(u, n) r[u] = min_or_second(splat(10.0f), magnitude(x[u]));
  UNROLLED(u, n) rounded[u] = fma_float32(r[u], splat((float)(2 / M_LN2)), splat(rounder));
  UNROLLED(u, n) r[u] = fma_float32(rounded[u] - rounder, splat((float)(-M_LN2 / 2)), r[u]);
  UNROLLED(u, n) square[u] = r[u] * r[u];
  POLYNOMIAL(d, square, -1.0f / 45, 1.0f / 3, 1);
  UNROLLED(u, n) {
    const float32v h = (float32v)((uint32v)rounded[u] << 23) - 0.5f, both = d[u] + r[u];
    y[u] = with_sign_of(fma_float32(h, both, r[u]) / fma_float32(h, both, d[u]), x[u]);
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
 * 1 / p(a)^8. That power overflows before a = 32, which gives the limits at both infinities. */
INLINE void gelu_float32(float32v *y, const float32v *x, int n) {
  float32v a[UNROLL];
  UNROLLED(u, n) a[u] = min_or_second(splat(32.0f), magnitude(x[u]));
  POLYNOMIAL(y, a, 2.61458206e-06f, -1.14094762e-05f, 7.43049173e-05f, 0.000198452537f,
             0.000968495508f, 0.00944031167f, 0.0488181826f, 0.108762088f, 1.09050773f);
  UNROLLED(squaring, 3)
    UNROLLED(u, n) y[u] *= y[u];
  UNROLLED(u, n) y[u] = max_or_second(splat(0.0f), x[u]) - a[u] / y[u];
}

/* x / (1 + 2^t), where t = x q(x^2). At the lower limit t rounds to 128, whose power is infinite.
 */
INLINE void gelu_tanh_float32(float32v *y, const float32v *x, int n) {
  const double scale = -2 * GELU_SCALE / M_LN2;
  const float rounder = ROUNDER + 127;
  float32v floored[UNROLL], a[UNROLL], q[UNROLL], rounded[UNROLL], fraction[UNROLL];
  UNROLLED(u, n) floored[u] = max_or_second(splat(-10.06f), x[u]);
  UNROLLED(u, n) a[u] = min_or_second(splat(6.0f), floored[u]);
  UNROLLED(u, n)
    q[u] = fma_float32(a[u] * a[u], splat((float)(scale * GELU_CUBIC)), splat((float)scale));
  UNROLLED(u, n) rounded[u] = fma_float32(a[u], q[u], splat(rounder));
  UNROLLED(u, n) fraction[u] = fma_float32(a[u], q[u], rounder - rounded[u]);
  POLYNOMIAL(y, fraction, EXP2_FRACTION);
  UNROLLED(u, n)
    y[u] = floored[u] / fma_float32(y[u], (float32v)((uint32v)rounded[u] << 23), splat(1.0f));
}
