/* One 16-bit float at a time, to and from float32. */

INLINE uint32 bits_of(float value) {
  uint32 word;
  memcpy(&word, &value, sizeof word);
  return word;
}

INLINE float float_of(uint32 word) {
  float value;
  memcpy(&value, &word, sizeof value);
  return value;
}

/* The float16 pair gives the same bits as the x86 instructions, NaNs included. */
INLINE float from_float16(float16 half) {
  uint32 sign = (uint32)(half & 0x8000) << 16, rest = half & 0x7fff;
  uint32 normal = (rest << 13) + ((127 - 15) << 23);
  uint32 special = rest << 13 | (rest > 0x7c00 ? 0x7fc00000 : 0x7f800000);
  uint32 denormal = bits_of((float)(int32)rest * 0x1p-24f);
  return float_of(sign | (rest < 0x400 ? denormal : rest < 0x7c00 ? normal : special));
}

INLINE float16 to_float16(float value) {
  uint32 word = bits_of(value), rest = word & INT32_MAX;
  /* Floats near 0.5 are 2^-24 apart, like float16 denormals, so the addition does the rounding. */
  uint32 denormal = bits_of(float_of(rest) + 0.5f) - bits_of(0.5f);
  uint32 normal = (rest - ((127 - 15) << 23) + 0xfff + (rest >> 13 & 1)) >> 13;
  uint32 special = rest > 0x7f800000 ? 0x7e00 | (rest >> 13 & 0x3ff) : 0x7c00;
  uint32 half = rest < bits_of(0x1p-14f) ? denormal : rest < bits_of(0x1p16f) ? normal : special;
  return (float16)((word >> 16 & 0x8000) | half);
}

INLINE bfloat16 to_bfloat16(float value) {
  uint32 word = bits_of(value);
  return (bfloat16)((value != value ? word | 0x400000 : word + 0x7fff + (word >> 16 & 1)) >> 16);
}

/* Rounding to odd first makes a second rounding, to 16 bits, come out as a single one would. */
INLINE float to_odd_float(double value) {
  float nearest = (float)value;
  if (nearest == value || value != value) return nearest;
  return float_of((bits_of(nearest) - (fabs(nearest) > fabs(value))) | 1);
}
