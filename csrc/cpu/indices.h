/* Reading and checking indices of any integer dtype. */
#ifndef OPGRAPH_INDICES_H
#define OPGRAPH_INDICES_H

#include "cpu.h"

static inline int64_t read_index(const char *from, og_dtype type) {
  if (type == OG_INT64) return *(const int64_t *)from;
  switch (type) {
    case OG_INT8: return *(const int8_t *)from;
    case OG_INT16: return *(const int16_t *)from;
    case OG_INT32: return *(const int32_t *)from;
    case OG_UINT8: return *(const uint8_t *)from;
    case OG_UINT16: return *(const uint16_t *)from;
    case OG_UINT32: return *(const uint32_t *)from;
    default: return *(const uint64_t *)from > INT64_MAX ? INT64_MAX : *(const int64_t *)from;
  }
}

static inline bool is_outside(int64_t index, int64_t limit) {
  return index < -limit || index >= limit;
}

#endif
