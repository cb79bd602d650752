#define _POSIX_C_SOURCE 200809L
#include "executor.h"

#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "logging.h"
#include "signals.h"
#include "staging.h"
#include "tiling.h"

const void *og_load_table(const char *path, const char *symbol, const char **reason) {
  void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  void *entry = library ? dlsym(library, symbol) : NULL;
  *reason = entry ? "its entry point returned NULL" : dlerror();
  void *observe = entry ? dlsym(library, "opgraph_observe") : NULL;
  if (observe) ((void (*)(og_observer))observe)(log_activity);
  return entry ? ((const void *(*)(void))entry)() : NULL;
}

/* Keep a failure's text, which the calls that clean up after it could replace. */
static int note(og_execution *execution, og_status status, const char *(*last_error)(void)) {
  if (status == OG_OK || status == OG_FAULTED) return status;
  size_t used = strlen(execution->message);
  snprintf(execution->message + used, OG_MESSAGE_BYTES - used, "%s%s", used ? "; then " : "",
           last_error());
  return status;
}

static int noted(og_execution *execution, og_status status) {
  return note(execution, status, execution->backend->last_error);
}

static og_status enter(og_execution *execution, void **previous) {
  const og_backend *backend = execution->backend;
  return backend->enter ? backend->enter(execution->device, previous) : OG_OK;
}

static void leave(og_execution *execution, void *previous) {
  if (execution->backend->leave) execution->backend->leave(execution->device, previous);
}

static og_status wait_for_stream(og_execution *execution, og_stream *stream) {
  og_status status = execution->backend->synchronize(execution->device, stream);
  if (execution->is_logging && !status) log_synchronize(execution, stream);
  return status;
}

static og_status synchronize(og_execution *execution) {
  og_status status = wait_for_stream(execution, execution->stream);
  if (status || !execution->staging.stream) return status;
  return wait_for_stream(execution, execution->staging.stream);
}

/* Wait for the streams, then take the fault word and clear it. */
static int wait_for_steps(og_execution *execution) {
  static const og_fault cleared;
  const og_backend *backend = execution->backend;
  og_fault *word = execution->stream->fault;
  const og_fault *seen = execution->host_memory ? word : &cleared;
  int status = OG_OK;
  if (!execution->host_memory && *execution->may_fault) {
    seen = (og_fault *)execution->staging.host;
    status = noted(execution, backend->copy(execution->device, execution->staging.host, word,
                                            sizeof *word, OG_DEVICE_TO_HOST, execution->stream));
  }
  if (noted(execution, synchronize(execution))) {
    synchronize(execution); /* the failed wait may have left work that uses the caller's buffers */
    return OG_WAIT_FAILED;
  }
  execution->waited = execution->launched;
  if (status || seen->code == OG_NO_FAULT) return status;
  execution->fault = *seen;
  status = noted(execution, backend->copy(execution->device, word, &cleared, sizeof *word,
                                          OG_HOST_TO_DEVICE, NULL));
  return status ? status : OG_FAULTED;
}

static void drop_capture(og_execution *execution) {
  if (execution->captured)
    execution->backend->destroy_capture(execution->device, execution->captured);
  execution->captured = NULL;
}

static void *resolve(const og_execution *execution, int32_t address) {
  og_address at = execution->addresses[address];
  return (void *)(execution->slots[at.slot] + (uintptr_t)at.offset);
}

/* A step that uses none of the caller's arrays stays current for as long as the arena does. */
enum { BOUND = 1, BOUND_WITHIN_ARENA = 2 };

static void note_arena(og_execution *execution) {
  if (execution->bound_arena == execution->slots[OG_ARENA_SLOT]) return;
  execution->bound_arena = execution->slots[OG_ARENA_SLOT];
  for (int32_t index = 0; index < execution->step_count; index++)
    if (execution->is_bound[index]) execution->is_bound[index] = BOUND;
}

static bool is_current(const og_execution *execution, int32_t index) {
  const og_step *step = &execution->steps[index];
  if (execution->is_bound[index] == BOUND_WITHIN_ARENA) return true;
  bool current = execution->is_bound[index];
  for (int32_t i = step->first_address; i < step->first_address + step->address_count; i++)
    current &= resolve(execution, i) == execution->pointers[i];
  return current;
}

static og_status bind_step(og_execution *execution, int32_t index) {
  if (is_current(execution, index)) return OG_OK;
  drop_capture(execution);
  const og_step *step = &execution->steps[index];
  void **pointers = execution->pointers + step->first_address;
  uint8_t bound = BOUND_WITHIN_ARENA;
  for (int32_t i = 0; i < step->address_count; i++) {
    pointers[i] = resolve(execution, step->first_address + i);
    if (execution->addresses[step->first_address + i].slot >= OG_FIRST_ARRAY_SLOT) bound = BOUND;
  }
  og_status status = step->kernel->bind(step->kernel, &execution->bindings[index], pointers);
  execution->is_bound[index] = status == OG_OK ? bound : 0;
  return status;
}

static og_status launch_step(og_execution *execution, int32_t index) {
  const og_kernel *kernel = execution->steps[index].kernel;
  return kernel->launch(kernel, execution->bindings[index], execution->stream, index);
}

static og_status bind_and_launch(og_execution *execution, int32_t index) {
  og_status status = bind_step(execution, index);
  return status ? status : launch_step(execution, index);
}

static og_status launch_logged(og_execution *execution, int32_t index, bool is_capturing) {
  if (!is_capturing) og_log_step_begin(execution, index);
  log_enter_kernel(execution, index, is_capturing);
  og_status status = bind_and_launch(execution, index);
  log_leave_kernel(execution, !status);
  return status;
}

static inline int run_step(og_execution *execution, int32_t index, bool is_logged) {
  if (__atomic_load_n(execution->cancel, __ATOMIC_RELAXED)) return OG_CANCELLED;
  if (!execution->is_quick && signal_handler_has_raised(execution)) return OG_INTERRUPTED;
  og_status launched =
      is_logged ? launch_logged(execution, index, false) : bind_and_launch(execution, index);
  execution->launched = index + 1;
  execution->warmed_stream = execution->stream->native;
  if (launched) {
    execution->is_bound[index] = false; /* it has not run, so the next run must not capture it */
    return note(execution, launched, execution->steps[index].last_error);
  }
  int status = execution->hook || execution->waits_each_step ? wait_for_steps(execution) : OG_OK;
  if (execution->hook && !status) execution->hook(execution->hook_argument, index);
  if (is_logged) og_log_step_end(execution, index);
  return status;
}

static inline int run_steps(og_execution *execution, int32_t begin, int32_t end, bool is_logged) {
  int status = OG_OK;
  const bool is_watched = is_logged || execution->hook || execution->waits_each_step;
  for (int32_t index = begin; index < end && status == OG_OK; index++) {
    const og_tiling *tiling = execution->steps[index].tiling;
    const bool may_tile = tiling && !is_watched && index + tiling->step_count <= end;
    status = may_tile ? run_in_tiles(execution, tiling) : OG_FAILED;
    if (status == OG_OK) execution->launched = (index += tiling->step_count - 1) + 1;
    else if (status == OG_FAILED) status = run_step(execution, index, is_logged);
    if (status) execution->failed_step = index;
  }
  return status;
}

/* Flattened into two loops, of which one has nothing of the log in it. */
__attribute__((flatten)) static int run_range(og_execution *execution, int32_t begin, int32_t end) {
  return execution->is_logging ? run_steps(execution, begin, end, true)
                               : run_steps(execution, begin, end, false);
}

/* Nothing runs here, so after any failure the plain launches can start afresh. */
static void capture(og_execution *execution) {
  const og_backend *backend = execution->backend;
  og_status status = backend->begin_capture(execution->device, execution->stream);
  if (status == OG_OK) {
    for (int32_t index = 0; index < execution->step_count && status == OG_OK; index++)
      status = execution->is_logging ? launch_logged(execution, index, true)
                                     : launch_step(execution, index);
    if (backend->end_capture(execution->device, execution->stream, &execution->captured))
      status = OG_FAILED;
  }
  if (status) drop_capture(execution);
  execution->may_capture = status == OG_OK;
}

/* A capture holds addresses, so it is made only once they have stayed the same for two runs. */
static bool can_replay(og_execution *execution) {
  if (!execution->may_capture || execution->hook) return false;
  if (__atomic_load_n(execution->cancel, __ATOMIC_RELAXED)) return false;
  for (int32_t index = 0; index < execution->step_count; index++)
    if (!is_current(execution, index)) return false;
  /* Another plan's failed capture may have replaced the stream, and nothing has run on that one. */
  if (!execution->captured && execution->warmed_stream == execution->stream->native)
    capture(execution);
  return execution->captured;
}

static int queue(og_execution *execution, int32_t begin, int32_t end) {
  note_arena(execution);
  bool replays = can_replay(execution); /* first, while the stream is idle */
  int status = begin == 0 ? noted(execution, staging_upload(execution)) : OG_OK;
  if (status) return status;
  if (replays) {
    execution->launched = end;
    if (execution->is_logging) log_replay(execution);
    status = noted(execution, execution->backend->replay(execution->device, execution->captured,
                                                         execution->stream));
  } else {
    status = run_range(execution, begin, end);
  }
  if (status || end < execution->step_count) return status;
  return noted(execution, staging_download(execution));
}

/* Also after a failure: queued work must not outlive the caller's buffers. A kernel's fault often
 * shows first as a failure of some later call, so a failed wait outranks that. */
static int finish(og_execution *execution, int status) {
  int waited = status == OG_WAIT_FAILED ? status : wait_for_steps(execution);
  if (status == OG_OK || waited == OG_WAIT_FAILED) status = waited;
  if (status == OG_WAIT_FAILED) drop_capture(execution); /* it may not have survived the fault */
  if (status || !execution->staging.host || execution->launched < execution->step_count)
    return status;
  return staging_unpack(execution);
}

static void release(og_execution *execution, int status) {
  if (execution->is_logging && (status || execution->launched == execution->step_count))
    og_log_run_end(execution, !status);
  __atomic_store_n(&execution->busy, 0, __ATOMIC_RELEASE);
}

static int start(og_execution *execution, int32_t begin, int32_t end, bool waits) {
  if (*execution->is_inherited) return OG_INHERITED;
  if (__atomic_exchange_n(&execution->busy, 1, __ATOMIC_ACQUIRE)) return OG_BUSY;
  if (begin == 0 && !execution->is_quick) signals_begin_run(execution);
  execution->waited = execution->launched = begin;
  execution->failed_step = OG_NO_STEP;
  execution->message[0] = '\0';
  if (begin == 0 && execution->log.session) log_run_begin(execution);
  void *previous = NULL;
  int status = noted(execution, enter(execution, &previous));
  if (status == OG_OK) {
    status = queue(execution, begin, end);
    if (status || waits) status = finish(execution, status);
    leave(execution, previous);
  }
  if (!execution->is_quick && !status && end == execution->step_count) signals_end_run(execution);
  execution->is_queued = !status && !waits;
  if (status || waits) release(execution, status);
  return status;
}

int og_execute(og_execution *execution, int32_t begin, int32_t end) {
  return start(execution, begin, end, true);
}

int og_start(og_execution *execution, int32_t begin, int32_t end) {
  return start(execution, begin, end, false);
}

int og_wait(og_execution *execution) {
  if (!execution->is_queued) return execution->wait_result;
  if (*execution->is_inherited) return OG_INHERITED;
  void *previous = NULL;
  int status = noted(execution, enter(execution, &previous));
  /* With work in flight a failure to enter is worth a second try. */
  if (status == OG_OK || enter(execution, &previous) == OG_OK) {
    status = finish(execution, status);
    leave(execution, previous);
  }
  execution->is_queued = false;
  execution->wait_result = status;
  release(execution, status);
  return status;
}

int og_run_again(og_execution *execution) {
  return log_needs_set_up(execution) ? OG_MISMATCH
                                     : og_execute(execution, 0, execution->step_count);
}

int og_run(og_execution *execution, uintptr_t read, uintptr_t written) {
  int status = og_attach(execution, read, written);
  return status == OG_OK ? og_run_again(execution) : status;
}

void og_unbind(og_execution *execution) {
  drop_capture(execution);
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
