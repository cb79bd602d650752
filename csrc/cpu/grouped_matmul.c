/* The "grouped_matmul" kernel: each group of rows times its own matrix, by the "matmul" kernel.
 *
 * Operands: a [rows, depth], b [groups, depth, columns], int64 sizes [groups], the result.
 * Attributes: those of one group's matmul, and for a packed b the "matrix_bytes" of each group.
 *
 * Sizes are known only at launch, so products are set up for a ladder of heights. A group takes
 * the next height up; its spare rows belong to later groups, which then write them again. */
#include <string.h>

#include "cpu.h"

enum { A, B, SIZES, RESULT, WORKSPACE };
enum { HEIGHTS_PER_STEP = 8, MOST_RUNGS = 320 }; /* steps of an eighth reach 2^48 rows by then */

typedef struct {
  int64_t height;
  og_kernel *product;
} rung;

typedef struct {
  og_kernel base;
  int64_t rows, columns, groups;
  size_t result_size;
  int64_t a_row, result_row, result_column, matrix_bytes, size_stride; /* in bytes */
  int rungs;
  rung ladder[MOST_RUNGS];
} grouped_kernel;

/* The lowest that covers `wanted` rows, or if that needs more than `room`, the one below it. */
static const rung *choose_rung(const grouped_kernel *self, int64_t wanted, int64_t room) {
  const rung *chosen = self->ladder;
  while (chosen->height < wanted) chosen++;
  return chosen - (chosen->height > room);
}

static og_status multiply(const og_kernel *product, void *const *pointers, og_stream *stream,
                          int32_t step) {
  void *binding = NULL;
  og_status status = product->bind(product, &binding, pointers);
  if (status == OG_OK) status = product->launch(product, binding, stream, step);
  if (binding && product->unbind) product->unbind(product, binding);
  return status;
}

static og_status launch_grouped(const og_kernel *kernel, void *binding, og_stream *stream,
                                int32_t step) {
  const grouped_kernel *self = (const grouped_kernel *)kernel;
  char *const *operands = binding;
  int64_t row = 0;
  for (int64_t group = 0; group < self->groups; group++) {
    const int64_t size = *(const int64_t *)(operands[SIZES] + group * self->size_stride);
    for (const int64_t end = row + smaller(larger(size, 0), self->rows - row); row < end;) {
      const rung *chosen = choose_rung(self, end - row, self->rows - row);
      void *const pointers[] = {operands[A] + row * self->a_row,
                                operands[B] + group * self->matrix_bytes,
                                operands[RESULT] + row * self->result_row, operands[WORKSPACE]};
      const og_status status = multiply(chosen->product, pointers, stream, step);
      if (status != OG_OK) return status;
      row = smaller(end, row + chosen->height);
    }
  }
  for (; row < self->rows; row++)
    for (int64_t column = 0; column < self->columns; column++)
      memset(operands[RESULT] + row * self->result_row + column * self->result_column, 0,
             self->result_size);
  return OG_OK;
}

static void destroy_grouped(og_kernel *kernel) {
  grouped_kernel *self = (grouped_kernel *)kernel;
  for (const rung *each = self->ladder; each < self->ladder + self->rungs; each++)
    if (each->product) each->product->destroy(each->product);
  free(self);
}

static int64_t first_stride_bytes(const og_desc *desc) {
  return desc->strides[0] * og_dtype_size(desc->dtype);
}

og_status setup_grouped_matmul(const og_device *device, const og_node *node, og_kernel **kernel) {
  og_status status = og_new_kernel(sizeof(grouped_kernel), launch_grouped, kernel);
  if (status != OG_OK) return status;
  grouped_kernel *self = (grouped_kernel *)*kernel;
  const og_desc *a = &node->descs[A], *b = &node->descs[B], *result = &node->descs[RESULT];
  self->base.destroy = destroy_grouped;
  self->rows = a->shape[0];
  self->columns = result->shape[1];
  self->groups = b->shape[0];
  self->a_row = first_stride_bytes(a);
  self->result_row = first_stride_bytes(result);
  self->result_size = (size_t)og_dtype_size(result->dtype);
  self->result_column = result->strides[1] * og_dtype_size(result->dtype);
  self->matrix_bytes = og_integer(node->attributes, "matrix_bytes", first_stride_bytes(b));
  self->size_stride = first_stride_bytes(&node->descs[SIZES]);

  const og_desc matrix = {b->dtype, 2, {b->shape[1], b->shape[2]}, {b->strides[1], b->strides[2]}};
  og_desc descs[] = {*a, matrix, *result};
  const og_node product = {"matmul", node->attributes, descs, 2, 1};
  for (int64_t height = 0; height < self->rows;) {
    height = smaller(self->rows, height + larger(1, height / HEIGHTS_PER_STEP));
    rung *added = &self->ladder[self->rungs++];
    added->height = descs[0].shape[0] = descs[2].shape[0] = height;
    status = setup_matmul(device, &product, &added->product);
    if (status != OG_OK) return status;
    if (added->product->workspace_bytes > self->base.workspace_bytes)
      self->base.workspace_bytes = added->product->workspace_bytes;
  }
  return OG_OK;
}
