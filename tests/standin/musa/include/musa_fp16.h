// Stand-in. There is no arithmetic on halves, since parts of it are missing from some SDKs.
#pragma once

#include "standin/hooks.h"

struct __half {
  unsigned short standin_bits;
};
typedef __half half;

inline __half __float2half(float value) { return {standin_narrow(value, false)}; }
inline float __half2float(__half value) { return standin_widen(value.standin_bits, false); }
inline __half __ushort_as_half(unsigned short bits) { return {bits}; }
inline unsigned short __half_as_ushort(__half value) { return value.standin_bits; }
