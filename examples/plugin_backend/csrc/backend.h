/* What the files share: above all, elements widened so that each kernel is written once. */
#pragma once

#include <math.h>
#include <stdbool.h>

#include "opgraph_kit.h"

/* Integers never pass through floats, which would lose their low bits. */
typedef struct {
  bool is_real;
  union {
    double real;
    int64_t integer;
  };
} number;

static inline bool is_float(og_dtype dtype) { return dtype == OG_FLOAT32 || dtype == OG_FLOAT64; }
static inline number real(double value) { return (number){true, .real = value}; }
static inline number integer(int64_t value) { return (number){false, .integer = value}; }

/* An element of a tensor, and the distance in bytes to the next one along the last axis. */
typedef struct {
  char *address;
  og_dtype dtype;
  int64_t step;
} cell;

static inline cell along(cell start, int64_t count) {
  start.address += count * start.step;
  return start;
}

static inline number load(cell from) {
  switch (from.dtype) {
    case OG_FLOAT32: return real(*(float *)from.address);
    case OG_FLOAT64: return real(*(double *)from.address);
    case OG_INT32: return integer(*(int32_t *)from.address);
    case OG_INT64: return integer(*(int64_t *)from.address);
    default: return integer(*from.address != 0);
  }
}

/* As in opgraph's cast: integers wrap, floats truncate and saturate, and NaN becomes 0. */
static inline int64_t to_integer(number value, int64_t low, int64_t high) {
  if (!value.is_real) return value.integer;
  if (isnan(value.real)) return 0;
  return value.real <= (double)low ? low : value.real >= (double)high ? high : (int64_t)value.real;
}

static inline void store(cell to, number x) {
  switch (to.dtype) {
    case OG_FLOAT32: *(float *)to.address = x.is_real ? (float)x.real : (float)x.integer; break;
    case OG_FLOAT64: *(double *)to.address = x.is_real ? x.real : (double)x.integer; break;
    case OG_INT32: *(int32_t *)to.address = (int32_t)to_integer(x, INT32_MIN, INT32_MAX); break;
    case OG_INT64: *(int64_t *)to.address = to_integer(x, INT64_MIN, INT64_MAX); break;
    default: *to.address = x.is_real ? x.real != 0 : x.integer != 0;
  }
}

/* A function's code is its place in this list of names. */
extern const char function_names[];
number apply(int function, number a, number b);

og_status setup_primitive(const og_node *node, og_kernel **kernel);
og_status setup_gelu(const og_node *node, og_kernel **kernel);
