#define _POSIX_C_SOURCE 200809L
#include "executor.h"

#include <dlfcn.h>
#include <stdbool.h>
#include <time.h>

const void *og_load_table(const char *path, const char *symbol, const char **reason) {
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  void *entry = library ? dlsym(library, symbol) : NULL;
  *reason = entry ? "its entry point returned NULL" : dlerror();
  return entry ? ((const void *(*)(void))entry)() : NULL;
}

static og_status bind_step(og_execution *execution, int32_t index) {
  const og_step *step = &execution->steps[index];
  const og_address *addresses = execution->addresses + step->first_address;
  void **pointers = execution->pointers + step->first_address;
  bool current = execution->is_bound[index];
  for (int32_t i = 0; i < step->address_count; i++) {
    void *pointer = (void *)(execution->slots[addresses[i].slot] + (uintptr_t)addresses[i].offset);
    current &= pointer == pointers[i];
    pointers[i] = pointer;
  }
  if (current) return OG_OK;
  og_status status = step->kernel->bind(step->kernel, &execution->bindings[index], pointers);
  execution->is_bound[index] = status == OG_OK;
  return status;
}

/* Wait for the stream, then take its fault word and clear it. */
static og_status finish(og_execution *execution) {
  static const og_fault cleared;
  const og_backend *backend = execution->backend;
  og_fault *word = execution->stream->fault;
  og_status status = backend->synchronize(execution->device, execution->stream);
  if (status != OG_OK || (execution->host_memory && word->code == OG_NO_FAULT)) return status;
  status = backend->copy(execution->device, &execution->fault, word, sizeof *word,
                         OG_DEVICE_TO_HOST, NULL);
  if (status != OG_OK || execution->fault.code == OG_NO_FAULT) return status;
  execution->failed_step = execution->fault.step;
  status = backend->copy(execution->device, word, &cleared, sizeof *word, OG_HOST_TO_DEVICE, NULL);
  return status == OG_OK ? OG_FAULTED : status;
}

static int run_step(og_execution *execution, int32_t index) {
  const og_kernel *kernel = execution->steps[index].kernel;
  if (__atomic_load_n(execution->cancel, __ATOMIC_RELAXED)) return OG_CANCELLED;
  og_status status = bind_step(execution, index);
  if (status == OG_OK)
    status = kernel->launch(kernel, execution->bindings[index], execution->stream, index);
  if (status == OG_OK && execution->hook) {
    status = finish(execution);
    execution->hook(execution->hook_argument, index);
  }
  return status;
}

int og_execute(og_execution *execution, int32_t begin, int32_t end) {
  if (__atomic_exchange_n(&execution->busy, 1, __ATOMIC_ACQUIRE)) return OG_BUSY;
  int status = OG_OK;
  for (int32_t index = begin; index < end && status == OG_OK; index++) {
    execution->failed_step = index;
    status = run_step(execution, index);
  }
  /* Also after a failure: queued work must not outlive the caller's buffers. */
  og_status finished = finish(execution);
  __atomic_store_n(&execution->busy, 0, __ATOMIC_RELEASE);
  return status == OG_OK ? (int)finished : status;
}

int og_run(og_execution *execution, uintptr_t read, uintptr_t written) {
  int status = og_attach(execution, read, written);
  return status == OG_OK ? og_execute(execution, 0, execution->step_count) : status;
}

void og_unbind(og_execution *execution) {
  for (int32_t index = 0; index < execution->step_count; index++) {
    const og_kernel *kernel = execution->steps[index].kernel;
    if (execution->bindings[index] && kernel->unbind)
      kernel->unbind(kernel, execution->bindings[index]);
    execution->bindings[index] = NULL;
    execution->is_bound[index] = false;
  }
}

double og_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

void og_stamp_time(void *argument, int32_t step) { ((double *)argument)[step] = og_seconds(); }
