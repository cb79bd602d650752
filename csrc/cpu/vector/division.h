/* Whole quotients and remainders. No instruction set divides vectors of integers, but float64 gives
 * the exact answers for operands that are not too large. The other lanes go one at a time. */

typedef enum { TRUNCATED_QUOTIENT, FLOORED_QUOTIENT, TRUNCATED_REST, FLOORED_REST } division;

INLINE bool is_floored(division kind) { return kind == FLOORED_QUOTIENT || kind == FLOORED_REST; }
INLINE bool is_rest(division kind) { return kind == TRUNCATED_REST || kind == FLOORED_REST; }

/* Exact if the quotient is at most 2^51, and its nearest integer times `b` fits in 53 bits. */
INLINE float64v divided_wide(float64v a, float64v b, division kind) {
  const float64v ratio = a / b, nearest = ratio + WIDE_ROUNDER - WIDE_ROUNDER;
  const float64v rest = a - nearest * b, zero = {0};
  const int64v overshoots = (rest != 0) & ((rest < 0) ^ ((is_floored(kind) ? b : a) < 0));
  const float64v step = is_floored(kind) ? zero + 1 : wide_with_sign_of(zero + 1, ratio);
  const float64v excess = SELECT(overshoots, step, zero);
  return is_rest(kind) ? rest + excess * b : nearest - excess;
}

static float32v divided_one_by_one(float32v a, float32v b, division kind) {
  double (*const function)(double, double) = kind == TRUNCATED_REST ? fmod
                                             : kind == FLOORED_REST ? floored_mod
                                                                    : floored_quotient;
  for (int lane = 0; lane < LANES; lane++) a[lane] = (float)function(a[lane], b[lane]);
  return a;
}

INLINE float32v divided_float32(float32v a, float32v b, division kind) {
  const bits fits = (magnitude(a) * 0x1p-27f < magnitude(b)) & (magnitude(b) < INFINITY);
  if (any_lane(~fits)) return divided_one_by_one(a, b, kind);
  const float32v y = narrow_halves(divided_wide(widen_low(a), widen_low(b), kind),
                                   divided_wide(widen_high(a), widen_high(b), kind));
  /* This only decides the sign of a zero. */
  const bits sign = kind == TRUNCATED_REST ? (bits)a
                    : kind == FLOORED_REST ? (bits)b
                                           : (bits)a ^ (bits)b;
  return with_sign_of(magnitude(y), (float32v)sign);
}

/* Dividing by 0, or the lowest integer by -1, would trap. */
static int64v divided_large(int64v a, int64v b, division kind) {
  for (int lane = 0; lane < LANES / 2; lane++) {
    const int64 top = a[lane], bottom = b[lane];
    const bool is_safe = bottom != 0 && bottom != -1;
    const int64 quotient = is_safe ? top / bottom : top * bottom, rest = is_safe ? top % bottom : 0;
    const bool overshoots = is_floored(kind) && rest != 0 && (top < 0) != (bottom < 0);
    a[lane] = is_rest(kind) ? rest + overshoots * bottom : quotient - overshoots;
  }
  return a;
}

INLINE int64v divided_small(int64v a, int64v b, division kind) {
  const int64v rounder = (int64v)splat_wide(WIDE_ROUNDER);
  const float64v y = divided_wide((float64v)(a + rounder) - WIDE_ROUNDER,
                                  (float64v)(b + rounder) - WIDE_ROUNDER, kind);
  return ((int64v)(y + WIDE_ROUNDER) - rounder) & (b != 0);
}

INLINE int64v divided_int64(int64v a, int64v b, division kind) {
  const int64 limit = INT64_C(1) << 50;
  const int64v is_large = (((a + limit) | (b + limit)) & -2 * limit) != 0;
  return any_lane((bits)is_large) ? divided_large(a, b, kind) : divided_small(a, b, kind);
}

/* Each half of a wide lane in turn. */
INLINE int32v divided_int32(int32v a, int32v b, division kind) {
  const int64v low = divided_small((int64v)a << 32 >> 32, (int64v)b << 32 >> 32, kind);
  const int64v high = divided_small((int64v)a >> 32, (int64v)b >> 32, kind);
  return (int32v)((low & UINT32_MAX) | high << 32);
}
