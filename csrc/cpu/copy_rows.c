/* The "copy_rows" kernel: many narrow matrices with one number of rows, as when slices meet in a
 * concat. All are copied for a block of rows at a time, so each cache line is fetched once. */
#include "short_copy.h"
#include "threads.h"

enum { BLOCK_BYTES = 16384, FEWEST_BLOCK_ROWS = 32 };

typedef struct {
  int64_t bytes, from_stride, to_stride;
} matrix_copy;

typedef struct {
  og_kernel base;
  int threads;
  int32_t count;
  int64_t rows, block_rows;
  matrix_copy parts[];
} rows_kernel;

typedef struct {
  const rows_kernel *kernel;
  void *const *pointers;
} rows_job;

/* With one element a row, the loop itself is most of the work. */
static inline void copy_column(int64_t rows, tile_view to, tile_view from, size_t size) {
#pragma GCC unroll 4
  for (int64_t i = 0; i < rows; i++) memcpy(to.data + i * to.row, from.data + i * from.row, size);
}

static void copy_block(const void *argument, int64_t task, int thread) {
  (void)thread;
  const rows_job *job = argument;
  const rows_kernel *kernel = job->kernel;
  const int64_t first = task * kernel->block_rows;
  const int64_t rows = smaller(kernel->block_rows, kernel->rows - first);
  for (int32_t i = 0; i < kernel->count; i++) {
    const matrix_copy part = kernel->parts[i];
    char *from = (char *)job->pointers[i] + first * part.from_stride;
    char *to = (char *)job->pointers[kernel->count + i] + first * part.to_stride;
    const tile_view into = {to, part.to_stride, 1}, out_of = {from, part.from_stride, 1};
    if (part.bytes == 2) copy_column(rows, into, out_of, 2);
    else if (part.bytes == 4) copy_column(rows, into, out_of, 4);
    else copy_byte_rows(rows, part.bytes, into, out_of);
  }
}

static og_status launch_rows(const og_kernel *kernel, void *binding, og_stream *stream,
                             int32_t step) {
  (void)stream, (void)step;
  const rows_job job = {(const rows_kernel *)kernel, binding};
  run_tasks(copy_block, &job, divide_up(job.kernel->rows, job.kernel->block_rows),
            job.kernel->threads);
  return OG_OK;
}

og_status setup_copy_rows(const og_device *device, const og_node *node, og_kernel **made) {
  const int32_t count = node->input_count;
  og_status status =
      og_new_kernel(sizeof(rows_kernel) + (size_t)count * sizeof(matrix_copy), launch_rows, made);
  if (status != OG_OK) return status;
  rows_kernel *kernel = (rows_kernel *)*made;
  kernel->count = count;
  kernel->rows = node->descs[0].shape[0];
  int64_t row_bytes = 0;
  for (int32_t i = 0; i < count; i++) {
    const og_desc *from = &node->descs[i], *to = &node->descs[count + i];
    const int64_t size = og_dtype_size(from->dtype);
    kernel->parts[i] =
        (matrix_copy){from->shape[1] * size, from->strides[0] * size, to->strides[0] * size};
    row_bytes += kernel->parts[i].bytes;
  }
  kernel->block_rows = larger(FEWEST_BLOCK_ROWS, BLOCK_BYTES / larger(row_bytes, 1));
  const double row_cycles = 4 * count + (double)row_bytes / 8;
  kernel->threads = (int)smaller(threads_for(device, row_cycles * (double)kernel->rows),
                                 divide_up(kernel->rows, kernel->block_rows));
  return OG_OK;
}
