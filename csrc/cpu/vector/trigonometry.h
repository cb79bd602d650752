/* Circular and hyperbolic float32 functions. They are computed in float64, which costs less than
 * guarding each formula against rounding, and leaves the results within 1 ULP.
 * tools/fit_polynomials.py prints the coefficients. */

/* pi in two parts, the first so short that its product with a count of half turns is exact. */
#define PI_HIGH 0x1.921fb54p+1
#define PI_LOW 0x1.10b4611a62633p-29
#define LARGEST_REDUCED_ANGLE 0x1p22f

/* sin(x + phase * pi) */
INLINE void shifted_sine(float64v *y, const float64v *x, int n, double phase) {
  float64v rounded[HALVES], r[HALVES], square[HALVES];
  UNROLLED(u, n) {
    rounded[u] = fma_float64(x[u], splat_wide(M_1_PI), splat_wide(phase)) + WIDE_ROUNDER;
    const float64v half_turns = rounded[u] - WIDE_ROUNDER - phase;
    r[u] = fma_float64(half_turns, splat_wide(-PI_HIGH), x[u]);
    r[u] = fma_float64(half_turns, splat_wide(-PI_LOW), r[u]);
    square[u] = r[u] * r[u];
  }
  WIDE_POLYNOMIAL(y, square, 2.60190306525e-06, -0.000198074187262, 0.00833302513895,
                  -0.16666656684, 0.999999994686);
  UNROLLED(u, n) y[u] *= r[u];
  UNROLLED(u, n) y[u] = (float64v)((uint64v)y[u] ^ (uint64v)rounded[u] << 63);
}

INLINE void sin_wide(float64v *y, const float64v *x, int n) { shifted_sine(y, x, n, 0); }
INLINE void cos_wide(float64v *y, const float64v *x, int n) { shifted_sine(y, x, n, 0.5); }

INLINE void tan_wide(float64v *y, const float64v *x, int n) {
  float64v cosine[HALVES];
  sin_wide(y, x, n);
  cos_wide(cosine, x, n);
  UNROLLED(u, n) y[u] /= cosine[u];
}

/* Beyond 1/2, where it turns steep, from the half angle of the arccosine. */
INLINE void asin_wide(float64v *y, const float64v *x, int n) {
  float64v root[HALVES], square[HALVES];
  UNROLLED(u, n) {
    const float64v a = wide_magnitude(x[u]);
    square[u] = SELECT(a > 0.5, 0.5 - 0.5 * a, a * a);
    root[u] = sqrt_float64(square[u]);
  }
  WIDE_POLYNOMIAL(y, square, 0.0426356393154, 0.0238581711348, 0.0455501849698, 0.0749443476258,
                  0.166667901096, 0.999999995584);
  UNROLLED(u, n) y[u] *= root[u];
  UNROLLED(u, n)
    y[u] = wide_with_sign_of(SELECT(wide_magnitude(x[u]) > 0.5, M_PI_2 - 2 * y[u], y[u]), x[u]);
}

INLINE void acos_wide(float64v *y, const float64v *x, int n) {
  float64v a[HALVES];
  UNROLLED(u, n) a[u] = wide_magnitude(x[u]);
  WIDE_POLYNOMIAL(y, a, 0.000714598724488, -0.00409540794897, 0.0112258059037, -0.0208958051963,
                  0.0326506060547, -0.0506139903255, 0.0890327204145, -0.214601285743,
                  1.57079632364);
  UNROLLED(u, n) y[u] *= sqrt_float64(1 - a[u]);
  UNROLLED(u, n) y[u] = SELECT(x[u] < 0, M_PI - y[u], y[u]);
}

INLINE void atan_wide(float64v *y, const float64v *x, int n) {
  float64v t[HALVES], square[HALVES];
  UNROLLED(u, n) {
    const float64v a = wide_magnitude(x[u]);
    t[u] = SELECT(a > 1, 1 / a, a);
    square[u] = t[u] * t[u];
  }
  WIDE_POLYNOMIAL(y, square, -0.00175392916716, 0.0107269396988, -0.0308045891263, 0.057552094157,
                  -0.0837731500171, 0.109420305163, -0.142619330774, 0.199982660388,
                  -0.333332836416, 0.999999997631);
  UNROLLED(u, n) y[u] *= t[u];
  UNROLLED(u, n)
    y[u] = wide_with_sign_of(SELECT(wide_magnitude(x[u]) > 1, M_PI_2 - y[u], y[u]), x[u]);
}

/* An odd function that starts as x does, from its value at |x|, whose formula cancels near 0. */
INLINE float64v as_odd(float64v positive, float64v x) {
  return SELECT(wide_magnitude(x) < 0x1p-14, x, wide_with_sign_of(positive, x));
}

INLINE void sinh_wide(float64v *y, const float64v *x, int n) {
  UNROLLED(u, n) y[u] = wide_magnitude(x[u]);
  exp_wide(y, n);
  UNROLLED(u, n) y[u] = as_odd(0.5 * y[u] - 0.5 / y[u], x[u]);
}

INLINE void cosh_wide(float64v *y, const float64v *x, int n) {
  UNROLLED(u, n) y[u] = x[u];
  exp_wide(y, n);
  UNROLLED(u, n) y[u] = 0.5 * y[u] + 0.5 / y[u];
}

INLINE void asinh_wide(float64v *y, const float64v *x, int n) {
  float64v sum[HALVES];
  UNROLLED(u, n) sum[u] = wide_magnitude(x[u]) + sqrt_float64(x[u] * x[u] + 1);
  log_wide(y, sum, n);
  UNROLLED(u, n) y[u] = as_odd(y[u], x[u]);
}

INLINE void acosh_wide(float64v *y, const float64v *x, int n) {
  float64v sum[HALVES];
  UNROLLED(u, n) sum[u] = SELECT(x[u] < 1, splat_wide(NAN), x[u] + sqrt_float64(x[u] * x[u] - 1));
  log_wide(y, sum, n);
}

INLINE void atanh_wide(float64v *y, const float64v *x, int n) {
  float64v ratio[HALVES];
  UNROLLED(u, n) {
    const float64v a = wide_magnitude(x[u]);
    ratio[u] = SELECT(a > 1, splat_wide(NAN), (1 + a) / (1 - a));
  }
  log_wide(y, ratio, n);
  UNROLLED(u, n) y[u] = as_odd(0.5 * y[u], x[u]);
}

/* `y`, but by the C library in the lanes whose angle is too large to reduce here. */
static float32v with_large_angles(float32v y, float32v x, double (*function)(double)) {
  for (int lane = 0; lane < LANES; lane++)
    if (fabsf(x[lane]) > LARGEST_REDUCED_ANGLE) y[lane] = (float)function(x[lane]);
  return y;
}

#define DEFINE_THROUGH_FLOAT64(name, is_periodic)                             \
  INLINE void name##_float32(float32v *y, const float32v *x, int n) {         \
    float64v wide[HALVES], results[HALVES];                                   \
    UNROLLED(u, n) wide[u] = widen_low(x[u]), wide[n + u] = widen_high(x[u]); \
    name##_wide(results, wide, 2 * n);                                        \
    bits is_large = {0};                                                      \
    UNROLLED(u, n) y[u] = narrow_halves(results[u], results[n + u]);          \
    UNROLLED(u, n) is_large |= magnitude(x[u]) > LARGEST_REDUCED_ANGLE;       \
    if (is_periodic && __builtin_expect(any_lane(is_large), 0))               \
      UNROLLED(u, n) y[u] = with_large_angles(y[u], x[u], name);              \
  }

DEFINE_THROUGH_FLOAT64(sin, true)
DEFINE_THROUGH_FLOAT64(cos, true)
DEFINE_THROUGH_FLOAT64(tan, true)
DEFINE_THROUGH_FLOAT64(asin, false)
DEFINE_THROUGH_FLOAT64(acos, false)
DEFINE_THROUGH_FLOAT64(atan, false)
DEFINE_THROUGH_FLOAT64(sinh, false)
DEFINE_THROUGH_FLOAT64(cosh, false)
DEFINE_THROUGH_FLOAT64(asinh, false)
DEFINE_THROUGH_FLOAT64(acosh, false)
DEFINE_THROUGH_FLOAT64(atanh, false)
