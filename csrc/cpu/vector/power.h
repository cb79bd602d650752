/* powf on vectors, as e^(b log|a|). That product magnifies the logarithm's error up to 100 times,
 * so both are computed in float64, and the result is all but correctly rounded.
 * As in vector_math.h, each stage is applied to all `n` vectors before the next starts. */

enum { HALVES = 2 * UNROLL };

INLINE float64v splat_wide(double value) { return value - (float64v){0}; }

/* Adding it rounds to an integer and leaves that in the low bits. */
#define WIDE_ROUNDER 0x1.8p52

INLINE float64v wide_magnitude(float64v x) { return (float64v)((int64v)x & INT64_MAX); }

INLINE float64v wide_with_sign_of(float64v positive, float64v x) {
  return (float64v)((int64v)positive | ((int64v)x & INT64_MIN));
}

/* The m of x = m * 2^exponent that lies between the roots of 1/2 and 2. x is not denormal. */
INLINE float64v split_mantissa(float64v x, float64v *exponent) {
  const uint64v one = (uint64v)splat_wide(1);
  const uint64v biased = ((uint64v)x + (one - (uint64v)splat_wide(M_SQRT1_2))) >> 52;
  *exponent = (float64v)(biased | (uint64v)splat_wide(0x1p52)) - (0x1p52 + 1023);
  return (float64v)((uint64v)x + one - (biased << 52));
}

/* For widened float32 values. */
INLINE void log_wide(float64v *y, const float64v *x, int n) {
  float64v s[HALVES], whole[HALVES];
  UNROLLED(u, n) {
    float64v e;
    const float64v m = split_mantissa(x[u], &e);
    s[u] = (m - 1) / (m + 1);
    whole[u] = SELECT(x[u] == 0, splat_wide(-INFINITY), SELECT(x[u] < INFINITY, e * M_LN2, x[u]));
    y[u] = splat_wide(2.0 / 13);
  }
  /* log(m) = 2 (s + s^3 / 3 + s^5 / 5 + ...) */
  UNROLLED(i, 6)
    UNROLLED(u, n) y[u] = fma_float64(y[u], s[u] * s[u], splat_wide(2.0 / (11 - 2 * i)));
  UNROLLED(u, n) y[u] = fma_float64(y[u], s[u], whole[u]);
}

/* In place, and only as far as float32 reaches. */
INLINE void exp_wide(float64v *y, int n) {
  static const double series[] = {1. / 5040, 1. / 720, 1. / 120, 1. / 24, 1. / 6, 1. / 2, 1, 1};
  const double rounder = WIDE_ROUNDER + 1023; /* leaves a biased exponent in the low bits */
  float64v rounded[HALVES], r[HALVES];
  UNROLLED(u, n)
    r[u] = SELECT(y[u] < -110, splat_wide(-110), SELECT(y[u] > 110, splat_wide(110), y[u]));
  UNROLLED(u, n) rounded[u] = fma_float64(r[u], splat_wide(M_LOG2E), splat_wide(rounder));
  UNROLLED(u, n) r[u] = fma_float64(rounded[u] - rounder, splat_wide(-M_LN2), r[u]);
  UNROLLED(u, n) y[u] = splat_wide(1. / 40320);
  UNROLLED(i, 8)
    UNROLLED(u, n) y[u] = fma_float64(y[u], r[u], splat_wide(series[i]));
  UNROLLED(u, n) y[u] *= (float64v)((uint64v)rounded[u] << 52);
}

INLINE bits is_whole(float32v size) {
  return (size >= 0x1p23f) | (size + 0x1p23f - 0x1p23f == size);
}

/* a^b from |a|^b, with C's rules for signs and limits. */
INLINE float32v finish_power(float32v y, float32v a, float32v b) {
  const float32v size = magnitude(b);
  const bits whole = is_whole(size), odd = whole & ~is_whole(size * 0.5f);
  y = with_sign_of(y, zero_unless(odd, a));
  y = SELECT((a < 0.0f) & (a > -INFINITY) & ~whole, splat(NAN), y);
  return SELECT((b == 0.0f) | (a == 1.0f) | ((a == -1.0f) & (size == INFINITY)), splat(1.0f), y);
}

INLINE void power_float32(float32v *y, const float32v *x, int n) {
  const float32v *a = x, *b = x + UNROLL;
  /* Cubes are common. They take one formula whatever their neighbours are. */
  float32v cubes[UNROLL];
  bits has_others = {0};
  UNROLLED(u, n) {
    const float64v low = widen_low(a[u]), high = widen_high(a[u]);
    cubes[u] = narrow_halves(low * low * low, high * high * high);
    has_others |= b[u] != 3.0f;
  }
  if (!any_lane(has_others)) {
    UNROLLED(u, n) y[u] = cubes[u];
    return;
  }
  float64v bases[HALVES], wide[HALVES];
  UNROLLED(u, n) bases[u] = widen_low(magnitude(a[u])), bases[n + u] = widen_high(magnitude(a[u]));
  log_wide(wide, bases, 2 * n);
  UNROLLED(u, n) wide[u] *= widen_low(b[u]), wide[n + u] *= widen_high(b[u]);
  exp_wide(wide, 2 * n);
  UNROLLED(u, n) y[u] = finish_power(narrow_halves(wide[u], wide[n + u]), a[u], b[u]);
  UNROLLED(u, n) y[u] = SELECT(b[u] == 3.0f, cubes[u], y[u]);
}
