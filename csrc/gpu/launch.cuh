// Starting a kernel, and finding a thread's place in it.
#ifndef OPGRAPH_GPU_LAUNCH_CUH
#define OPGRAPH_GPU_LAUNCH_CUH

#include "nest.h"

#define DEVICE __device__ __forceinline__
// For lambdas. A call would take the address of a kernel's arguments, and copy them for each
// thread.
#define INLINED __attribute__((always_inline))
#define KERNEL __global__ void __launch_bounds__(kMaxThreads)

namespace gpu {

extern __shared__ __attribute__((aligned(16))) unsigned char shared_memory[];

template <typename Arguments>
void launch_blocks(void (*kernel)(Arguments), const Arguments &arguments, const Queue &queue,
                   int64_t block_count, unsigned threads, size_t shared_bytes) {
  static_assert(sizeof(Arguments) <= kMaxArgumentBytes);
  if (block_count > INT32_MAX)
    throw Failure("expected fewer than 2^31 blocks, found " + std::to_string(block_count));
  if (block_count == 0) return;
  const unsigned blocks = unsigned(block_count);
  const Stream stream = queue.stream;
  kernel<<<blocks, threads, shared_bytes, stream>>>(arguments);
  check(GPU(GetLastError)(), GPU_NAME "LaunchKernel");
}

// At least `count` threads, which share nothing.
template <typename Arguments>
void launch_threads(void (*kernel)(Arguments), const Arguments &arguments, const Queue &queue,
                    int64_t count) {
  launch_blocks(kernel, arguments, queue, divide_up(count, kMaxThreads), kMaxThreads, 0);
}

DEVICE int64_t thread_number() { return int64_t(blockIdx.x) * kMaxThreads + threadIdx.x; }

DEVICE int32_t quotient(int32_t number, const Divider &by) {
  return int32_t((__umulhi(uint32_t(number), by.multiplier) + uint32_t(number)) >> by.shift);
}

DEVICE int64_t quotient(int64_t number, const Divider &by) {
  return (number | by.divisor) >> 31 ? number / by.divisor : quotient(int32_t(number), by);
}

// Leaves the quotient in `number`.
template <typename Index>
DEVICE Index take_remainder(Index &number, const Divider &by) {
  const Index whole = number;
  number = quotient(whole, by);
  return whole - number * Index(by.divisor);
}

template <int OPERANDS>
struct Offsets {
  int64_t of[OPERANDS];
};

template <int OPERANDS>
DEVICE Offsets<OPERANDS> locate(const Grid<OPERANDS> &grid, int64_t number) {
  Offsets<OPERANDS> offsets = {};
#pragma unroll 1
  for (int axis = grid.rank - 1; axis >= 0; axis--) {
    const int64_t position = axis ? take_remainder(number, grid.sizes[axis]) : number;
#pragma unroll
    for (int k = 0; k < OPERANDS; k++) offsets.of[k] += position * grid.strides[axis][k];
  }
  return offsets;
}

} // namespace gpu

#endif
