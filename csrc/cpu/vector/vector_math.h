/* float32 functions on whole vectors. tools/fit_polynomials.py prints the coefficients. */

#define POLYNOMIAL(x, ...) \
  horner(x, (const float[]){__VA_ARGS__}, sizeof((const float[]){__VA_ARGS__}) / sizeof(float))

INLINE float32v horner(float32v x, const float *coefficients, int count) {
  float32v sum = splat(coefficients[0]);
  UNROLLED for (int i = 1; i < count; i++) sum = fma_float32(sum, x, splat(coefficients[i]));
  return sum;
}

INLINE float32v magnitude(float32v x) { return (float32v)((bits)x & INT32_MAX); }

INLINE float32v with_sign_of(float32v positive, float32v x) {
  return (float32v)((bits)positive | ((bits)x & INT32_MIN));
}

INLINE float32v zero_unless(bits mask, float32v x) { return (float32v)(mask & (bits)x); }

/* Adding 1.5 * 2^23 rounds to an integer and leaves it in the low bits. */
#define ROUNDER 12582912.0f

INLINE float32v exp_float32(float32v x) {
  /* Masked scores underflow all the time, and denormal products are slow on some processors. */
  bits underflows = x < -104.0f;
  x = min_or_second(splat(89.0f), zero_unless(~underflows, x));
  float32v rounded = fma_float32(x, splat(1.44269504f), splat(ROUNDER));
  float32v n = rounded - ROUNDER;
  /* log(2) in two parts, the first so short that its product with n is exact. */
  float32v r = fma_float32(n, splat(2.12194440e-4f), fma_float32(n, splat(-0.693359375f), x));
  float32v p = POLYNOMIAL(r, 0.00138146131f, 0.00836870983f, 0.0416683874f, 0.166665207f,
                          0.499999935f, 1.0f, 1.0f);
  /* 2^n in two halves, so that overflow and denormal results come out by themselves. */
  bits exponent = (bits)rounded - (bits)splat(ROUNDER), half = exponent >> 1;
  float32v first = (float32v)((half + 127) << 23), second = (float32v)((exponent - half + 127) << 23);
  return zero_unless(~underflows, p * first * second);
}

/* 2^x for x in [-125, 0], to 1e-7. */
INLINE float32v exp2_bounded(float32v x) {
  float32v rounded = x + ROUNDER;
  float32v p = POLYNOMIAL(x - (rounded - ROUNDER), 0.00132647271f, 0.00967151265f, 0.0555073374f,
                          0.240222421f, 0.693146978f, 1.0f);
  return (float32v)((uint32v)p + ((uint32v)rounded << 23));
}

INLINE float32v log_float32(float32v x) {
  bits denormal = x < 0x1p-126f;
  bits normal = (bits)SELECT(denormal, x * 0x1p23f, x);
  /* x = 2^e * (1 + f), with 1 + f between the roots of 1/2 and 2. */
  bits exponent = (normal - (bits)splat(0.707106781f)) >> 23;
  float32v f = (float32v)((uint32v)normal - ((uint32v)exponent << 23)) - 1.0f;
  float32v e = __builtin_convertvector(exponent - (denormal & 23), float32v);
  float32v p = POLYNOMIAL(f, -0.0763449653f, 0.12761577f, -0.131601824f, 0.14201758f, -0.166233573f,
                          0.200012269f, -0.25000821f, 0.333333317f, -0.5f);
  float32v y = fma_float32(p, f * f, e * -2.12194440e-4f) + f;
  y = fma_float32(e, splat(0.693359375f), y);
  y = SELECT(x < INFINITY, y, x);
  y = SELECT(x == 0.0f, splat(-INFINITY), y);
  return SELECT(x < 0.0f, splat(NAN), y);
}

INLINE float32v sigmoid_float32(float32v x) {
  float32v e = exp_float32(-magnitude(x));
  return SELECT(x < 0.0f, e, splat(1.0f)) / (1.0f + e);
}

INLINE float32v tanh_float32(float32v x) {
  float32v a = magnitude(x), square = a * a;
  float32v p = POLYNOMIAL(square, -0.00571704495f, 0.0206505872f, -0.0537434981f, 0.133314913f,
                          -0.333332839f);
  float32v large = 1.0f - 2.0f / (exp_float32(min_or_second(splat(20.0f), a + a)) + 1.0f);
  return with_sign_of(SELECT(a < 0.625f, fma_float32(p * square, a, a), large), x);
}

INLINE float32v erf_float32(float32v x) {
  float32v a = min_or_second(splat(4.0f), magnitude(x));
  float32v small = a * POLYNOMIAL(a * a, -0.000611129411f, 0.00501622878f, -0.0267819572f,
                                  0.1128223f, -0.376125324f, 1.12837916f);
  float32v tail = exp2_bounded(POLYNOMIAL(a, 0.000284472911f, -0.00440830813f, 0.0321390364f,
                                          -0.15009417f, -0.919082961f, -1.62699869f,
                                          -0.000256072536f));
  return with_sign_of(SELECT(a > 0.9f, 1.0f - tail, small), x);
}

/* relu(x) - |x| * P(-|x|), where P is the normal distribution function. Past 6 the second term is
 * under 1e-8; dropping it there also gives the limits at both infinities. */
INLINE float32v gelu_float32(float32v x) {
  float32v a = magnitude(x);
  a = zero_unless(a < 6.0f, a);
  float32v tail = exp2_bounded(POLYNOMIAL(a, 2.42502952e-05f, -0.000696601064f, 0.007856957f,
                                          -0.0530870242f, -0.458999732f, -1.15113083f, -1.0f));
  return fma_float32(-a, tail, max_or_second(splat(0.0f), x));
}

/* The same form: the tanh approximation's P(-a) is t / (1 + t), where t = e^(-2 u(a)). */
INLINE float32v gelu_tanh_float32(float32v x) {
  const float scale = (float)(-2 * GELU_SCALE / M_LN2);
  float32v a = magnitude(x);
  a = zero_unless(a < 9.0f, a);
  float32v t = exp2_bounded(a * POLYNOMIAL(a * a, (float)(scale * GELU_CUBIC), scale));
  return fma_float32(-a, t / (1.0f + t), max_or_second(splat(0.0f), x));
}

INLINE float32v silu_float32(float32v x) {
  return max_or_second(splat(-0x1p127f), x) * sigmoid_float32(x);
}
