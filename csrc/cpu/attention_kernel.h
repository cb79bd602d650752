/* An attention kernel, as attention_setup.c makes it and attention.c launches it. */
#ifndef OPGRAPH_CPU_ATTENTION_KERNEL_H
#define OPGRAPH_CPU_ATTENTION_KERNEL_H

#include "attention.h"

/* With few rows, the keys are cut into parts for the threads. The cut never depends on their
 * number or on the rest of the batch, so neither do the result's bits. */
enum { FEW_ROWS = 16, ENOUGH_TASKS = 32, LEAST_PART = KEY_BLOCK };

/* Beyond any tensor, and far from overflow. */
static const int64_t FAR = (int64_t)1 << 52;

typedef struct {
  og_kernel base;
  const og_device *device;
  attention_problem problem;
  int pointers[ROLES]; /* the number of each operand's, or -1 */
  int workspace;
  int threads;
  int64_t batch, heads, task_rows, row_tasks, most_parts;
  bool shares_parts;   /* or each task runs its own, as there are enough tasks */
  int64_t most_joined; /* batch rows of one query each, which one task may take together */
  int64_t thread_floats, task_floats; /* the second holds one task's running softmaxes */
} attention_kernel;

/* Reading a key costs about as much as a few rows' arithmetic on it. */
static inline double cycles_for(const attention_kernel *kernel, int64_t keys) {
  const attention_problem *problem = &kernel->problem;
  const double numbers = (double)(problem->size + problem->value_size + 32);
  return (double)(kernel->task_rows + 4) * (double)(keys + 16) * numbers * 2 /
         (double)kernel->device->isa->vector_bytes;
}

og_status launch_attention(const og_kernel *base, void *binding, og_stream *stream, int32_t step);

#endif
