/* powf on vectors, as e^(b log|a|). That product magnifies the logarithm's error up to 100 times,
 * so both are computed in float64, and the result is all but correctly rounded. */

INLINE float64v splat_wide(double value) { return value - (float64v){0}; }

/* For a widened float32, which is never denormal. */
INLINE float64v log_wide(float64v x) {
  /* x = 2^e * m, with m between the roots of 1/2 and 2. */
  const uint64v one = (uint64v)splat_wide(1);
  const uint64v biased = ((uint64v)x + (one - (uint64v)splat_wide(M_SQRT1_2))) >> 52;
  const float64v m = (float64v)((uint64v)x + one - (biased << 52));
  const float64v e = (float64v)(biased | (uint64v)splat_wide(0x1p52)) - (0x1p52 + 1023);
  /* log(m) = 2 (s + s^3 / 3 + s^5 / 5 + ...) */
  const float64v s = (m - 1) / (m + 1);
  float64v series = splat_wide(2.0 / 13);
  UNROLLED(i, 6) series = fma_float64(series, s * s, splat_wide(2.0 / (11 - 2 * i)));
  const float64v y = fma_float64(series, s, e * M_LN2);
  return SELECT(x == 0, splat_wide(-INFINITY), SELECT(x < INFINITY, y, x));
}

/* Only as far as float32 reaches. */
INLINE float64v exp_wide(float64v x) {
  static const double series[] = {1. / 5040, 1. / 720, 1. / 120, 1. / 24, 1. / 6, 1. / 2, 1, 1};
  const double rounder = 0x1.8p52 + 1023; /* leaves a biased exponent in the low bits */
  x = SELECT(x < -110, splat_wide(-110), SELECT(x > 110, splat_wide(110), x));
  const float64v rounded = fma_float64(x, splat_wide(M_LOG2E), splat_wide(rounder));
  const float64v r = fma_float64(rounded - rounder, splat_wide(-M_LN2), x);
  float64v y = splat_wide(1. / 40320);
  UNROLLED(i, 8) y = fma_float64(y, r, splat_wide(series[i]));
  return y * (float64v)((uint64v)rounded << 52);
}

INLINE bits is_whole(float32v size) {
  return (size >= 0x1p23f) | (size + 0x1p23f - 0x1p23f == size);
}

INLINE float32v power_float32(float32v a, float32v b) {
  const float32v base = magnitude(a), exponent = magnitude(b);
  float32v y = narrow_halves(exp_wide(widen_low(b) * log_wide(widen_low(base))),
                             exp_wide(widen_high(b) * log_wide(widen_high(base))));
  const bits whole = is_whole(exponent), odd = whole & ~is_whole(exponent * 0.5f);
  y = with_sign_of(y, zero_unless(odd, a));
  y = SELECT((a < 0.0f) & (a > -INFINITY) & ~whole, splat(NAN), y);
  const bits is_one = (b == 0.0f) | (a == 1.0f) | ((a == -1.0f) & (exponent == INFINITY));
  return SELECT(is_one, splat(1.0f), y);
}
