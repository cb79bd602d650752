/* The plan executor. Python owns and fills every array here; the executor allocates nothing. */
#ifndef OPGRAPH_EXECUTOR_H
#define OPGRAPH_EXECUTOR_H

#include "opgraph.h"
#include "run_log.h"

/* Results beyond those of og_status. */
enum {
  OG_CANCELLED = 100,
  OG_BUSY = 101,
  OG_MISMATCH = 102,
  OG_WAIT_FAILED = 103,  /* any of the steps [waited, launched) may be the cause */
  OG_CHECK_FAILED = 104, /* the fault's `step` is the number of an index check */
  OG_INTERRUPTED = 105,  /* a signal handler has raised */
  OG_INHERITED = 106     /* the device was opened before a fork */
};

/* Slot 0 is address 0, for weights. After the arena come the caller's arrays, then the checks. */
enum { OG_ABSOLUTE_SLOT = 0, OG_ARENA_SLOT = 1, OG_FIRST_ARRAY_SLOT = 2 };

enum { OG_NO_STEP = -1, OG_RESIDENT = -1, OG_MESSAGE_BYTES = 4096 };

typedef struct {
  int64_t slot;
  int64_t offset;
} og_address;

/* An address that moves with a tile's first row. OG_TILE_SLOT is the thread's own workspace. */
enum { OG_TILE_SLOT = -1 };

typedef struct {
  int64_t slot;
  int64_t offset;
  int64_t row_bytes;
} og_tile_address;

typedef struct {
  const og_kernel *kernels[2]; /* for a whole tile, and for the last */
  int32_t first_address;
  int32_t address_count;
} og_tile_step;

/* Another way to run some consecutive steps, for when nothing watches each of them. A task is
 * one tile of rows of one group. */
typedef struct {
  const og_tile_step *steps;
  const og_tile_address *addresses;
  const int32_t *starts; /* of each group of independent steps, and then the end */
  int32_t step_count, group_count;
  int64_t rows, height;
  int64_t batch; /* tasks between two looks for a signal */
  int64_t workspace,
      thread_bytes; /* where the threads' shares start in the arena, and their size */
} og_tiling;

typedef struct {
  const og_kernel *kernel; /* NULL for a step that Python runs */
  const char *(*last_error)(void);
  int32_t first_address;
  int32_t address_count;
  const og_tiling *tiling; /* that starts with this step, or NULL */
} og_step;

/* What a caller's array must be for a plan to use it where it lies. */
typedef struct {
  int32_t numpy_type;
  int32_t rank;
  int64_t bytes;
  int64_t shape[OG_MAX_RANK];
} og_array_spec;

/* The bytes of one of the caller's arrays. */
typedef struct {
  uintptr_t start, end;
  uint8_t is_resident, is_written;
} og_span;

/* The lowest or highest index that a node used: an int64 at `offset` of the staging buffers. */
typedef struct {
  int64_t offset;
  int64_t size;
  int32_t is_highest;
} og_index_check;

/* Two buffers with one layout: a fault word, then feeds, states, outputs and checks. So one copy
 * takes [upload_begin, upload_end) to the device, and one brings [download_begin, end) back. */
typedef struct {
  char *host; /* NULL if nothing needs copying */
  char *device;
  const int64_t *offsets; /* per array, or OG_RESIDENT; NULL if kernels use the host's memory */
  int64_t upload_begin, upload_end, download_begin, end;
  const og_index_check *checks;
  int32_t check_count;
  og_stream *stream;         /* NULL to copy on the compute stream */
  void *uploaded, *computed; /* the events that order the two streams */
} og_staging;

/* One caller's state for one plan. */
typedef struct {
  const og_backend *backend;
  og_device *device;
  og_stream *stream;
  const int32_t *may_fault; /* whether any plan on the stream could have written its fault word */
  int32_t host_memory;

  const og_step *steps;
  int32_t step_count;
  const og_address *addresses;
  const og_array_spec *arrays; /* those that are read, then those that are written */
  int32_t read_count;
  int32_t written_count;
  og_span *spans; /* per array; scratch for finding overlaps */

  uintptr_t *slots;
  uintptr_t *on_host; /* per array; the slots themselves if kernels use the host's memory */
  void **pointers;    /* per address, as last bound */
  void **bindings;    /* per step */
  uint8_t *is_bound;
  uintptr_t bound_arena;
  og_staging staging;

  int32_t may_capture; /* cleared once a capture has failed */
  void *captured;
  void *warmed_stream; /* the native stream of the last plain launch */

  int32_t waits_each_step;
  void (*hook)(void *argument, int32_t step); /* if set, called when each step has finished */
  void *hook_argument;
  int32_t *cancel; /* polled before each step; any thread may set it */
  const int32_t *is_inherited;
  int32_t is_quick; /* too quick to need polling for signals */
  double begun_at, polled_at;
  int32_t busy;
  int32_t is_queued; /* between og_start and og_wait */
  int32_t wait_result;

  int32_t is_logging; /* from the start of a run to its end, if there is a log */
  og_run_log log;

  int32_t waited, launched; /* the steps before these have finished, and are queued */
  int32_t failed_step;
  og_fault fault;
  char message[OG_MESSAGE_BYTES];
} og_execution;

/* What `symbol` of the library at `path` returns, or NULL and the reason. It is never unloaded. */
const void *og_load_table(const char *path, const char *symbol, const char **reason);

/* Run steps [begin, end) and wait for them. The first range of a plan takes the feeds to the
 * device, and the last brings the results back. */
int og_execute(og_execution *execution, int32_t begin, int32_t end);

/* og_execute in two halves. Only a start that succeeds leaves work queued, and needs the wait.
 * Waiting again gives the same result. */
int og_start(og_execution *execution, int32_t begin, int32_t end);
int og_wait(og_execution *execution);

/* Takes id(numpy.ndarray) and id(Tensor._array), once, before any og_attach. */
void og_set_array_types(uintptr_t array, uintptr_t tensor_slot);

/* Point at numpy arrays or host Tensors, given the id() of a list or tuple of each group. Gives
 * OG_MISMATCH unless all are dense arrays as specified and no written one overlaps another. The
 * slot of a resident tensor is already set, and its item is ignored. */
int og_attach(og_execution *execution, uintptr_t read, uintptr_t written);

/* og_execute of every step, or OG_MISMATCH if Python has first to set up `log`. */
int og_run_again(og_execution *execution);

/* og_attach, then og_run_again. */
int og_run(og_execution *execution, uintptr_t read, uintptr_t written);

void og_unbind(og_execution *execution);

/* For the steps that Python runs and the runs that it ends. Without a log they do nothing. */
void og_log_step_begin(og_execution *execution, int32_t step);
void og_log_step_end(og_execution *execution, int32_t step);
void og_log_run_end(og_execution *execution, int has_succeeded);

/* A hook whose argument is an array with a double per step: it stores the time in seconds. */
void og_stamp_time(void *argument, int32_t step);
double og_seconds(void);

#endif
