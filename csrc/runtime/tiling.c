#include "tiling.h"

#include "signals.h"

enum { LINE_BYTES = 64, PREFETCHED_BYTES = 1024 };

typedef struct {
  const og_execution *execution;
  const og_tiling *tiling;
  int64_t first_task;
  bool has_failed;
} tiling_job;

static bool launch_once(const og_kernel *kernel, void *const *pointers) {
  og_fault fault = {0};
  void *binding = NULL;
  const bool has_run = kernel->bind(kernel, &binding, pointers) == OG_OK &&
                       kernel->launch(kernel, binding, &(og_stream){NULL, &fault}, 0) == OG_OK;
  if (binding && kernel->unbind) kernel->unbind(kernel, binding);
  return has_run && fault.code == OG_NO_FAULT;
}

/* A tile takes too little of a caller's array for the hardware to see a stream in it. */
static void prefetch_arrays(const tiling_job *job, const og_tile_step *step, int64_t row) {
  const og_tile_address *at = job->tiling->addresses + step->first_address;
  for (int32_t k = 0; k < step->address_count; k++, at++) {
    if (at->slot < OG_FIRST_ARRAY_SLOT) continue;
    const uintptr_t start =
        job->execution->slots[at->slot] + (uintptr_t)(at->offset + row * at->row_bytes);
    const int64_t bytes = at->row_bytes * job->tiling->height;
    for (int64_t done = 0; done < bytes && done < PREFETCHED_BYTES; done += LINE_BYTES)
      __builtin_prefetch((const char *)(start + (uintptr_t)done), 0, 2);
  }
}

static void run_task(void *argument, int64_t number, int32_t thread) {
  tiling_job *job = argument;
  const og_tiling *tiling = job->tiling;
  const uintptr_t *slots = job->execution->slots;
  const uintptr_t own =
      slots[OG_ARENA_SLOT] + (uintptr_t)(tiling->workspace + thread * tiling->thread_bytes);
  const int64_t task = job->first_task + number, row = task / tiling->group_count * tiling->height;
  const bool is_last = row + tiling->height >= tiling->rows;
  const int32_t *start = tiling->starts + task % tiling->group_count;
  const og_tile_step *const end = tiling->steps + start[1];
  const bool cuts_rows = tiling->height < tiling->rows;
  for (const og_tile_step *step = tiling->steps + start[0]; step < end; step++) {
    if (cuts_rows && step + 1 < end) prefetch_arrays(job, step + 1, row);
    const og_tile_address *at = tiling->addresses + step->first_address;
    void *pointers[step->address_count];
    for (int32_t k = 0; k < step->address_count; k++, at++)
      pointers[k] = (void *)((at->slot == OG_TILE_SLOT ? own : slots[at->slot]) +
                             (uintptr_t)(at->offset + row * at->row_bytes));
    if (__atomic_load_n(job->execution->cancel, __ATOMIC_RELAXED) ||
        !launch_once(step->kernels[is_last], pointers)) {
      __atomic_store_n(&job->has_failed, true, __ATOMIC_RELAXED);
      return;
    }
  }
}

int run_in_tiles(og_execution *execution, const og_tiling *tiling) {
  tiling_job job = {execution, tiling, 0, false};
  const int64_t tiles = (tiling->rows + tiling->height - 1) / tiling->height;
  const int64_t tasks = tiles * tiling->group_count;
  for (; job.first_task < tasks && !job.has_failed; job.first_task += tiling->batch) {
    if (!execution->is_quick && signal_handler_has_raised(execution)) return OG_INTERRUPTED;
    const int64_t left = tasks - job.first_task;
    execution->backend->run_tasks(execution->device, run_task, &job,
                                  left < tiling->batch ? left : tiling->batch);
  }
  return job.has_failed ? OG_FAILED : OG_OK;
}
