// The kernel language, which mcc includes in every source. warpSize and the shuffles are left out,
// since the sources on MUSA disagree about how many lanes they have.
#pragma once

#include <math.h>
#include <string.h>

#include "musa_runtime.h"
#include "standin/hooks.h"
#include "standin/instrumentation.h"

#define __global__
#define __host__
#define __device__
#define __forceinline__ inline
#define __noinline__
// mcc.py rewrites these two, and __shared__.
#define __launch_bounds__(threads, ...) __standin_bounds_begin threads __standin_bounds_end
#define __syncthreads() standin_barrier(__LINE__)

static constexpr const uint3 &threadIdx = standin_machine.thread, &blockIdx = standin_machine.block;
static constexpr const dim3 &blockDim = standin_machine.block_size,
                            &gridDim = standin_machine.grid_size;

// GPU threads take turns only at barriers, so a plain update is atomic.
#define STANDIN_ATOMIC(T, name, updated, ...) \
  inline T name(T *address, __VA_ARGS__) {    \
    T old = *address;                         \
    *address = updated;                       \
    return old;                               \
  }
#define STANDIN_INTEGER_ATOMICS(T)                                 \
  STANDIN_ATOMIC(T, atomicAdd, 0ull + old + value, T value)        \
  STANDIN_ATOMIC(T, atomicMax, old > value ? old : value, T value) \
  STANDIN_ATOMIC(T, atomicMin, old < value ? old : value, T value) \
  STANDIN_ATOMIC(T, atomicCAS, old == expected ? value : old, T expected, T value)
STANDIN_INTEGER_ATOMICS(int)
STANDIN_INTEGER_ATOMICS(unsigned)
STANDIN_INTEGER_ATOMICS(unsigned long long)
STANDIN_ATOMIC(float, atomicAdd, old + value, float value)

inline unsigned __umulhi(unsigned a, unsigned b) { return uint64_t{a} * b >> 32; }
inline unsigned __float_as_uint(float value) { return __builtin_bit_cast(unsigned, value); }
inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline long long __double_as_longlong(double value) { return __builtin_bit_cast(long long, value); }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }

// The fast forms lose what CUDA's are documented to lose. glibc has a claim on the name __expf.
inline float __fdividef(float a, float b) { return a * (fabsf(b) > 0x1p126f ? 0 / b : 1 / b); }
inline float standin_expf(float x) { return exp2f(x * float(M_LOG2E)); }
#define __expf standin_expf
