// What the scheduler of GPU threads and the guards on their memory share.
#pragma once

#include "launch.h"
#include "runtime.h"
#include "standin/hooks.h"

namespace standin {

struct Launch {
  void (*run)(const void *);
  std::vector<std::max_align_t> arguments;
  dim3 grid, block;
  size_t dynamic_bytes;
  int device;
  Chip chip;
};

// launches.cpp

void check_shared_bytes(const Launch &launch, size_t bytes);

// threads.cpp

void run_grid(const Launch &launch);
// The launch whose GPU thread is the caller, or NULL for host code.
const Launch *running_launch();
// Runs `check` for a GPU thread. Its failure ends the kernel, with `status`.
void check_in_kernel(musaError_t status, const Work &check);

// accesses.cpp

// Forgets what the last kernel was allowed to reach.
void begin_accesses(const Launch &launch);
void poison_shared_memory();

} // namespace standin
