// Right and wrong kernels for test_standin_musa.py. All have the same parameters.
#include <musa_bf16.h>
#include <musa_fp16.h>

#include "launch.muh"

#define KERNEL(name)                                                                        \
  __global__ void name##_kernel([[maybe_unused]] const float *x, [[maybe_unused]] float *y, \
                                [[maybe_unused]] int n);                                    \
  LAUNCHER(name)                                                                            \
  __global__ void name##_kernel([[maybe_unused]] const float *x, [[maybe_unused]] float *y, \
                                [[maybe_unused]] int n)

extern __shared__ __attribute__((aligned(16))) float dynamic[];

__device__ unsigned place() { return blockIdx.x * blockDim.x + threadIdx.x; }

KERNEL(add) { y[place()] = x[place()] + n; }
KERNEL(read_at) { y[0] = x[n]; }
KERNEL(write_at) { y[n] = 0; }
KERNEL(copy_bytes) { memcpy(y, x, n); }
KERNEL(clear_bytes) { memset(y, 0, n); }
KERNEL(last_writer) { y[0] = place(); }
KERNEL(total) { atomicAdd(y, x[place()]); }
KERNEL(first_claim) { atomicCAS(reinterpret_cast<int *>(y), -1, place()); }
KERNEL(through_half) { y[place()] = __half2float(__float2half(x[place()])); }
KERNEL(through_bfloat16) { y[place()] = __bfloat162float(__float2bfloat16(x[place()])); }

KERNEL(look_up) {
  static constexpr float TABLE[] = {2, 3, 5, 7};
  y[0] = TABLE[n];
}

KERNEL(indices) {
  unsigned block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
  unsigned at =
      ((block * blockDim.z + threadIdx.z) * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
  y[at] = at;
}

struct alignas(16) Four {
  float values[4];
};
KERNEL(copy_four_from) { *reinterpret_cast<Four *>(y) = *reinterpret_cast<const Four *>(x + n); }

template <class T>
__device__ T block_sum(T value, bool with_barriers) {
  __shared__ T sums[1024], result;
  sums[threadIdx.x] = value;
  for (unsigned step = blockDim.x / 2; step; step /= 2) {
    if (with_barriers) __syncthreads();
    if (threadIdx.x < step) sums[threadIdx.x] += sums[threadIdx.x + step];
  }
  if (threadIdx.x == 0) result = sums[0];
  __syncthreads();
  return result;
}
KERNEL(sum) { y[place()] = block_sum(x[place()], n); }

KERNEL(reverse) {
  dynamic[threadIdx.x] = x[place()];
  __syncthreads();
  y[place()] = dynamic[blockDim.x - 1 - threadIdx.x];
}

KERNEL(leftovers) {
  __shared__ float fixed[4];
  float &element = n ? dynamic[0] : fixed[blockIdx.x];
  y[blockIdx.x] = element;
  element = fixed[0] = fixed[1] = fixed[2] = fixed[3] = 1;
}

KERNEL(write_shared_at) {
  __shared__ float fixed[7 << 10];
  fixed[n] = 1;
}

KERNEL(leave_early) {
  if (int(threadIdx.x) == n) return;
  __syncthreads();
}

KERNEL(two_barriers) {
  if (int(threadIdx.x) < n) {
    __syncthreads();
  } else {
    __syncthreads();
  }
}

template <class T>
__global__ void __launch_bounds__(sizeof(T) * 32) bounded_kernel(const T *, T *y, int n) {
  y[0] = n;
}
LAUNCHER(bounded)

template <int COUNT>
struct Values {
  float values[COUNT];
};

template <int COUNT>
__global__ void pick(float *y, Values<COUNT> given) {
  y[0] = given.values[COUNT - 1];
}

extern "C" void by_value(float *y, bool too_many, musaStream_t stream) {
  Values<1022> given = {};
  given.values[1021] = 7;
  pick<1022><<<1, 1, 0, stream>>>(y, given);
  given.values[1021] = 8;
  if (too_many) pick<<<1, 1, 0, stream>>>(y, Values<1023>{});
}
