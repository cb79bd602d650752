/* Threads that wait between two steps fetch the start of the weights that they will read next.
 * Runs repeat, so those are the weights that came next the last time. A wrong guess is harmless:
 * nothing is read through these pointers, which may be stale. */
#ifndef OPGRAPH_CPU_READ_AHEAD_H
#define OPGRAPH_CPU_READ_AHEAD_H

#include "cpu.h"

/* Memory that a job reads once, in order, in an equal part for each task. */
typedef struct {
  const char *data;
  int64_t task_bytes, tasks;
} streamed_input;

typedef struct {
  const char *next, *end;
} read_ahead;

/* Notes `now`, and returns what followed it before. Only the pool's current user may call it. */
streamed_input predict_after(streamed_input now);

/* The start of what one of `threads` will read. */
read_ahead share_of(streamed_input input, int thread, int threads);

/* Fetches a little, so as to look for work again soon. Returns whether there was any left. */
static inline bool fetch_some(read_ahead *ahead) {
  if (ahead->next == ahead->end) return false;
  for (int line = 0; line < 8 && ahead->next != ahead->end; line++, ahead->next += CACHE_LINE)
    __builtin_prefetch(ahead->next, 0, 2);
  return true;
}

#endif
