/* Functions of one element at a time, for what has no vector form. */

#define GELU_SCALE 0.7978845608028654 /* sqrt(2 / pi) */
#define GELU_CUBIC 0.044715

/* x * gate, but 0 and not NaN where the gate closes at -inf. */
INLINE double gated(double x, double gate) { return gate == 0 ? -0.0 : x * gate; }

INLINE double floored_mod(double a, double b) {
  double rest = fmod(a, b);
  if (rest == 0) return copysign(0, b);
  return (rest < 0) != (b < 0) ? rest + b : rest;
}

/* From the exact remainder: floor(a / b) is one too high where the quotient rounds up. */
INLINE double floored_quotient(double a, double b) {
  if (b == 0) return a / b;
  double rest = fmod(a, b);
  double quotient = round((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0));
  return quotient == 0 ? copysign(0, a / b) : quotient;
}

INLINE uint64 unsigned_power(uint64 base, uint64 exponent) {
  uint64 result = 1;
  for (; exponent; exponent >>= 1, base *= base)
    if (exponent & 1) result *= base;
  return result;
}

INLINE int64 signed_power(int64 base, int64 exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  return (int64)unsigned_power((uint64)base, (uint64)exponent);
}
