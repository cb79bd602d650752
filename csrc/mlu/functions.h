// A chain's functions, on float tiles in NRAM. The result `y` may be an argument. `s`, `t` and `u`
// are scratch tiles, of which opgraph_mlu/chains.py gives each function as many as it names.
//
// None uses the __bang_active_* tables, whose errors reach 1e-2. Of NaN they assume only what is
// documented: that arithmetic passes it on, and so does the first operand of maxequal and minequal.
#ifndef OPGRAPH_MLU_FUNCTIONS_H
#define OPGRAPH_MLU_FUNCTIONS_H

#include <bang.h>

namespace mlu {

constexpr float kLog2E = 1.44269504f;

__mlu_func__ void at_least(float *y, float *x, float bound, float *s, uint32_t n) {
  __bang_write_value(s, n, bound);
  __bang_maxequal(y, x, s, n);
}

__mlu_func__ void at_most(float *y, float *x, float bound, float *s, uint32_t n) {
  __bang_write_value(s, n, bound);
  __bang_minequal(y, x, s, n);
}

// __bang_relu promises nothing of NaN, and maxequal may keep -0.0.
__mlu_func__ void relu(float *y, float *x, float *s, uint32_t n) {
  at_least(y, x, 0.0f, s, n);
  __bang_abs(y, y, n);
}

__mlu_func__ void multiply_add(float *y, float *x, float factor, float term, uint32_t n) {
  __bang_mul_scalar(y, x, factor, n);
  __bang_add_scalar(y, y, term, n);
}

__mlu_func__ void extreme(float *y, float *a, float *b, bool is_maximum, float *s, float *t,
                          uint32_t n) {
  at_least(t, b, 0.0f, s, n);
  __bang_minequal(t, t, s, n); // 0, or NaN where b is
  __bang_sub(t, a, t, n);
  if (is_maximum) __bang_maxequal(t, t, b, n);
  else __bang_minequal(t, t, b, n);
  __bang_mul_scalar(y, t, 1.0f, n);
}

#if __BANG_ARCH__ >= 592
// No divisor may be zero. Such a one becomes 1 with its sign, and the quotient is made infinite.
__mlu_func__ void divide(float *y, float *a, float *b, float *s, float *t, uint32_t n) {
  __bang_eq_scalar(s, b, 0.0f, n);
  __bang_band_scalar((int32_t *)t, (int32_t *)b, int32_t(INT32_MIN), n);
  __bang_bor_scalar((int32_t *)t, (int32_t *)t, int32_t(0x3f800000), n);
  __bang_mul(t, t, s, n);
  __bang_add(t, t, b, n);
  __bang_div(y, a, t, n);
  __bang_mul_scalar(s, s, 1e30f, n);
  multiply_add(s, s, 1e30f, 1.0f, n);
  __bang_mul(y, y, s, n);
}
#endif

// e^x = 2^k * e^r * 2^k. Rounding x * log2(e) whole would cost up to 6 bits. And 2^k stays a normal
// number where 2^2k would not.
__mlu_func__ void exponential(float *y, float *x, float *s, float *t, uint32_t n) {
  constexpr float kRounder = 12582912.0f; // adding it leaves an integer
  constexpr float kTwoLogHigh = 1.38671875f, kTwoLogLow = -4.24388880e-4f; // 2 ln 2, in two parts
  at_least(y, x, -104.0f, s, n);
  at_most(y, y, 89.0f, s, n);
  multiply_add(s, y, kLog2E / 2, kRounder, n);
  __bang_add_scalar(s, s, -kRounder, n);
  __bang_mul_scalar(t, s, kTwoLogHigh, n);
  __bang_sub(y, y, t, n);
  __bang_mul_scalar(t, s, kTwoLogLow, n);
  __bang_sub(y, y, t, n);
  __bang_mul_scalar(y, y, kLog2E, n);
  __bang_pow2(y, y, n);
  __bang_pow2(s, s, n);
  __bang_mul(y, y, s, n);
  __bang_mul(y, y, s, n);
}

// e^min(x, 0) / (1 + e^-|x|), which keeps its relative accuracy in the tail. `x` is kept.
__mlu_func__ void logistic(float *u, float *x, float *s, float *t, uint32_t n) {
  __bang_abs(u, x, n);
  __bang_mul_scalar(u, u, -1.0f, n);
  exponential(u, u, s, t, n);
  __bang_add_scalar(t, u, 1.0f, n);
  __bang_recip(t, t, n);
  __bang_ge_scalar(s, x, 0.0f, n);
  __bang_maxequal(u, u, s, n);
  __bang_mul(u, u, t, n);
}

__mlu_func__ void sigmoid(float *y, float *x, float *s, float *t, float *u, uint32_t n) {
  logistic(u, x, s, t, n);
  __bang_mul_scalar(y, u, 1.0f, n);
}

__mlu_func__ void silu(float *y, float *x, float *s, float *t, float *u, uint32_t n) {
  logistic(u, x, s, t, n);
  at_least(y, x, -200.0f, s, n); // or -inf would give NaN
  __bang_mul(y, y, u, n);
}

// The normal distribution function at -a. Its log2 is a polynomial from tools/fit_polynomials.py.
__mlu_func__ void normal_tail(float *y, float *a, uint32_t n) {
  const float terms[] = {-0.000113511915f, -0.000304653991f, 0.00727202789f, -0.0526334278f,
                         -0.459164815f,    -1.15111039f,     -0.99999989f};
  multiply_add(y, a, -1.45146761e-06f, 2.34306817e-05f, n);
  for (float term : terms) {
    __bang_mul(y, y, a, n);
    __bang_add_scalar(y, y, term, n);
  }
  __bang_pow2(y, y, n);
}

// The tanh approximation of the same is w / (1 + w), where w = e^(-2 sqrt(2 / pi) (a + 0.044715
// a^3)).
__mlu_func__ void tanh_tail(float *y, float *a, float *s, uint32_t n) {
  constexpr float kScale = -1.59576912f * kLog2E;
  __bang_mul(y, a, a, n);
  multiply_add(y, y, kScale * 0.044715f, kScale, n);
  __bang_mul(y, y, a, n);
  __bang_pow2(y, y, n);
  __bang_add_scalar(s, y, 1.0f, n);
  __bang_recip(s, s, n);
  __bang_mul(y, y, s, n);
}

// max(x, 0) - |x| P(-|x|). Both tails are 0 at 12, which gives the limits at the infinities.
__mlu_func__ void gelu(float *y, float *x, bool is_exact, float *s, float *t, float *u,
                       uint32_t n) {
  __bang_abs(t, x, n);
  at_most(t, t, 12.0f, s, n);
  if (is_exact) normal_tail(u, t, n);
  else tanh_tail(u, t, s, n);
  __bang_mul(u, u, t, n);
  at_least(y, x, 0.0f, s, n);
  __bang_sub(y, y, u, n);
}

} // namespace mlu

#endif
