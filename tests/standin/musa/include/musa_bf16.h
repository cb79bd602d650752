// Stand-in. In a kernel on mp_21, a conversion is a fault.
#pragma once

#include "standin/hooks.h"

struct __mt_bfloat16 {
  unsigned short standin_bits;
};

inline __mt_bfloat16 __float2bfloat16(float value) { return {standin_narrow(value, true)}; }
inline float __bfloat162float(__mt_bfloat16 value) {
  return standin_widen(value.standin_bits, true);
}
