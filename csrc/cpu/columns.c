/* The "columns" kernel (indices, weight[, scales] -> rows): columns of a weight as a product packed
 * it. All operands are dense. "width" and "group" give each packing, under the same names after
 * "scale_" for the scales; "flip" undoes the packing of int8, and "block" rows share a scale. */
#include <string.h>

#include "indices.h"
#include "threads.h"

enum { INDICES, WEIGHT, SCALES };

/* Element (k, n) is at [n / width][k / group][n % width][k % group]. */
typedef struct {
  int64_t depth, width, group;
} panels;

typedef struct {
  og_kernel base;
  panels weight, scales;
  og_dtype index_type;
  int size, flip, output, threads;
  int64_t count, limit, block;
} columns_kernel;

typedef struct {
  const columns_kernel *kernel;
  void *const *pointers;
} columns_job;

static int64_t column_start(panels from, int64_t n) {
  return n / from.width * round_up(from.depth, from.group) * from.width +
         n % from.width * from.group;
}

static int64_t row_offset(panels from, int64_t k) {
  return k / from.group * from.width * from.group + k % from.group;
}

static int64_t index_at(const columns_kernel *kernel, const char *indices, int64_t position) {
  return read_index(indices + position * og_dtype_size(kernel->index_type), kernel->index_type);
}

/* Inlined with a constant size, which turns memcpy into one instruction. */
static inline __attribute__((always_inline)) void copy_column(panels from, const char *column,
                                                              char *row, int64_t size) {
  for (int64_t k = 0; k < from.depth; column += from.width * from.group * size)
    for (int64_t j = 0; j < from.group && k < from.depth; j++, k++)
      memcpy(row + k * size, column + j * size, (size_t)size);
}

static void scale_column(const columns_kernel *kernel, const uint8_t *column,
                         const uint16_t *scales, float *row) {
  const panels from = kernel->weight;
  float scale = 0;
  for (int64_t k = 0, block = 0; k < from.depth; column += from.width * from.group)
    for (int64_t j = 0; j < from.group && k < from.depth; j++, k++) {
      if (k == block * kernel->block) {
        const uint32_t bits = (uint32_t)scales[row_offset(kernel->scales, block++)] << 16;
        memcpy(&scale, &bits, sizeof scale);
      }
      row[k] = (float)(int8_t)(column[j] ^ kernel->flip) * scale;
    }
}

static void run_column(const void *argument, int64_t task, int thread) {
  (void)thread;
  const columns_job *job = argument;
  const columns_kernel *kernel = job->kernel;
  const int64_t index = index_at(kernel, job->pointers[INDICES], task);
  const int64_t n = index < 0 ? index + kernel->limit : index, size = kernel->size;
  const panels from = kernel->weight;
  const char *column = (const char *)job->pointers[WEIGHT] + column_start(from, n) * size;
  if (kernel->output > SCALES) {
    scale_column(kernel, (const uint8_t *)column,
                 (const uint16_t *)job->pointers[SCALES] + column_start(kernel->scales, n),
                 (float *)job->pointers[kernel->output] + task * from.depth);
    return;
  }
  char *row = (char *)job->pointers[kernel->output] + task * from.depth * size;
  if (size == 2) copy_column(from, column, row, 2);
  else if (size == 4) copy_column(from, column, row, 4);
  else copy_column(from, column, row, size);
}

static og_status launch_columns(const og_kernel *base, void *binding, og_stream *stream,
                                int32_t step) {
  const columns_job job = {(const columns_kernel *)base, binding};
  const columns_kernel *kernel = job.kernel;
  for (int64_t position = 0; position < kernel->count; position++) {
    const int64_t index = index_at(kernel, job.pointers[INDICES], position);
    if (!is_outside(index, kernel->limit)) continue;
    *stream->fault = (og_fault){OG_INDEX_OUT_OF_RANGE, step, index, kernel->limit};
    return OG_FAULTED;
  }
  run_tasks(run_column, &job, kernel->count, kernel->threads);
  return OG_OK;
}

/* A matrix that is not packed is one panel. */
static panels panels_of(const og_node *node, int operand, const char *width, const char *group) {
  const int64_t *shape = node->descs[operand].shape;
  return (panels){shape[0], og_integer(node->attributes, width, shape[1]),
                  og_integer(node->attributes, group, 1)};
}

og_status setup_columns(const og_device *device, const og_node *node, og_kernel **made) {
  og_status status = og_new_kernel(sizeof(columns_kernel), launch_columns, made);
  if (status != OG_OK) return status;
  columns_kernel *kernel = (columns_kernel *)*made;
  kernel->output = node->input_count;
  kernel->weight = panels_of(node, WEIGHT, "width", "group");
  if (kernel->output > SCALES)
    kernel->scales = panels_of(node, SCALES, "scale_width", "scale_group");
  kernel->block = og_integer(node->attributes, "block", 1);
  kernel->flip = (int)og_integer(node->attributes, "flip", 0);
  kernel->index_type = node->descs[INDICES].dtype;
  kernel->count = og_element_count(&node->descs[INDICES]);
  kernel->size = og_dtype_size(node->descs[WEIGHT].dtype);
  kernel->limit = node->descs[WEIGHT].shape[1];
  kernel->threads = threads_for(device, 4.0 * (double)kernel->count * (double)kernel->weight.depth);
  return OG_OK;
}
