/* The "copy_rows" kernel: many narrow matrices with one number of rows, as when slices meet in a
 * concat. All are copied for a block of rows at a time, so each cache line is fetched once. */
#include "cpu.h"
#include "threads.h"

enum { BLOCK_ROWS = 32 };

typedef struct {
  int64_t bytes, from_stride, to_stride;
} piece;

typedef struct {
  og_kernel base;
  int threads;
  int32_t count;
  int64_t rows;
  piece pieces[];
} rows_kernel;

typedef struct {
  const rows_kernel *kernel;
  void *const *pointers;
} rows_job;

/* Two moves of a constant size, which may overlap, cover any row of up to twice that size. */
static inline void copy_short_rows(char *to, const char *from, piece part, int64_t rows, int size) {
  for (; rows--; to += part.to_stride, from += part.from_stride) {
    memcpy(to, from, (size_t)size);
    memcpy(to + part.bytes - size, from + part.bytes - size, (size_t)size);
  }
}

static void copy_block(const void *argument, int64_t task, int thread) {
  (void)thread;
  const rows_job *job = argument;
  const rows_kernel *kernel = job->kernel;
  const int64_t first = task * BLOCK_ROWS, rows = smaller(BLOCK_ROWS, kernel->rows - first);
  for (int32_t i = 0; i < kernel->count; i++) {
    const piece part = kernel->pieces[i];
    const char *from = (const char *)job->pointers[i] + first * part.from_stride;
    char *to = (char *)job->pointers[kernel->count + i] + first * part.to_stride;
    if (part.bytes < 4 || part.bytes > 64)
      for (int64_t row = 0; row < rows; row++)
        memcpy(to + row * part.to_stride, from + row * part.from_stride, (size_t)part.bytes);
    else if (part.bytes < 16 && part.bytes >= 8) copy_short_rows(to, from, part, rows, 8);
    else if (part.bytes < 8) copy_short_rows(to, from, part, rows, 4);
    else if (part.bytes <= 32) copy_short_rows(to, from, part, rows, 16);
    else copy_short_rows(to, from, part, rows, 32);
  }
}

static og_status launch_rows(const og_kernel *kernel, void *binding, og_stream *stream,
                             int32_t step) {
  (void)stream, (void)step;
  const rows_job job = {(const rows_kernel *)kernel, binding};
  run_tasks(copy_block, &job, divide_up(job.kernel->rows, BLOCK_ROWS), job.kernel->threads);
  return OG_OK;
}

og_status setup_copy_rows(const og_device *device, const og_node *node, og_kernel **made) {
  const int32_t count = node->input_count;
  og_status status =
      og_new_kernel(sizeof(rows_kernel) + (size_t)count * sizeof(piece), launch_rows, made);
  if (status != OG_OK) return status;
  rows_kernel *kernel = (rows_kernel *)*made;
  kernel->count = count;
  kernel->rows = node->descs[0].shape[0];
  double row_cycles = 0;
  for (int32_t i = 0; i < count; i++) {
    const og_desc *from = &node->descs[i], *to = &node->descs[count + i];
    const int64_t size = og_dtype_size(from->dtype);
    kernel->pieces[i] =
        (piece){from->shape[1] * size, from->strides[0] * size, to->strides[0] * size};
    row_cycles += 4 + (double)kernel->pieces[i].bytes / 8;
  }
  kernel->threads = (int)smaller(threads_for(device, row_cycles * (double)kernel->rows),
                                 divide_up(kernel->rows, BLOCK_ROWS));
  return OG_OK;
}
