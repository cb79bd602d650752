// What compiled kernels ask of the stand-in's library. No part of the real SDK.
#pragma once

#include <stdint.h>

#include "driver_types.h"

namespace standin {

struct Kernel;

struct Range {
  uintptr_t start;
  size_t bytes;
};

constexpr size_t CACHED_PAGES = 256, CACHE_PAGE_BYTES = 4096;

// One kernel runs at a time, under the library's lock.
struct Machine {
  uint3 thread, block;
  dim3 block_size, grid_size;
  unsigned threads;
  Range stacks;                // of all GPU threads
  Range allowed[CACHED_PAGES]; // what the kernel was last found to be free to use, by page
};

} // namespace standin

#pragma GCC visibility push(default)
extern standin::Machine standin_machine;
extern char standin_dynamic_shared[];
void standin_launch(standin::Kernel kernel, dim3 grid, dim3 block, size_t shared_bytes = 0,
                    musaStream_t stream = nullptr);
void standin_barrier(int line);
void standin_share(void *variable, size_t bytes);
void standin_access(uintptr_t address, size_t bytes);
extern "C" void *standin_memcpy(void *target, const void *source, size_t bytes);
extern "C" void *standin_memset(void *target, int byte, size_t bytes);
void standin_misaligned(uintptr_t address, size_t alignment, const char *file, int line);
void standin_beyond_launch_bounds(unsigned limit);
uint16_t standin_narrow(float value, bool brain);
float standin_widen(uint16_t bits, bool brain);
#pragma GCC visibility pop
