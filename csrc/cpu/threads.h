/* The process's one thread pool. */
#ifndef OPGRAPH_CPU_THREADS_H
#define OPGRAPH_CPU_THREADS_H

#include <stdint.h>

#include "read_ahead.h"

enum { MAX_THREADS = 256 };

/* `thread` is below the count given to run_tasks, and selects that thread's scratch memory. */
typedef void (*task_function)(const void *job, int64_t task, int thread);

/* Run tasks [0, count) on up to `threads` threads, the caller's among them. If the pool is in use,
 * or other callers leave it no core, the caller runs them all. */
void run_tasks(task_function function, const void *job, int64_t count, int threads);

/* The same, for a job that is bound by reading `input`. */
void run_streaming_tasks(task_function function, const void *job, int64_t count, int threads,
                         streamed_input input);

#endif
