/* The "attention" kernel. Its inputs are q, k, v and those that the attributes "mask", "bias",
 * "position", "lengths" and "block_table" give the numbers of. The other attributes are "causal",
 * "window", "scale", "fill" and "form". The last axis of every tensor of floats is dense. */
#include <math.h>

#include "attention_kernel.h"

/* Axes count from the last, as in broadcasting. */
static attention_operand describe(const og_desc *desc) {
  int64_t strides[4] = {0};
  for (int axis = 0; axis < desc->rank; axis++)
    if (desc->shape[axis] != 1)
      strides[4 - desc->rank + axis] = desc->strides[axis] * og_dtype_size(desc->dtype);
  return (attention_operand){NULL, desc->dtype, strides[0], strides[1], strides[2], strides[3]};
}

static void describe_problem(attention_kernel *kernel, const og_node *node) {
  attention_problem *problem = &kernel->problem;
  const og_desc *q = &node->descs[QUERIES], *v = &node->descs[VALUES];
  for (int role = 0; role < ROLES; role++)
    if (kernel->pointers[role] >= 0)
      problem->operands[role] = describe(&node->descs[kernel->pointers[role]]);
  kernel->batch = q->shape[0], problem->queries = q->shape[2], problem->size = q->shape[3];
  kernel->heads = v->shape[1], problem->keys = v->shape[2], problem->value_size = v->shape[3];
  if (kernel->pointers[BLOCK_TABLE] >= 0) {
    problem->blocks = v->shape[0], problem->block_size = v->shape[1], kernel->heads = v->shape[2];
    problem->keys = node->descs[kernel->pointers[BLOCK_TABLE]].shape[1] * problem->block_size;
    for (attention_operand *cache = &problem->operands[KEYS]; cache <= &problem->operands[VALUES];
         cache++) {
      const int64_t slot = cache->head;
      cache->head = cache->row, cache->row = slot;
    }
  }
  problem->group = q->shape[1] / kernel->heads;
  problem->behind = og_integer(node->attributes, "window", FAR) - 1;
  problem->ahead = og_integer(node->attributes, "causal", 0) ? 0 : problem->behind;
  problem->scale = (float)og_float(node->attributes, "scale", 1 / sqrt((double)problem->size));
  problem->fill = (float)og_float(node->attributes, "fill", -INFINITY);
  problem->form = (attention_form)og_integer(node->attributes, "form", ZERO_IF_EMPTY);
}

og_status setup_attention(const og_device *device, const og_node *node, og_kernel **made) {
  static const char *const optional[ROLES] = {[MASK] = "mask",
                                              [BIAS] = "bias",
                                              [POSITION] = "position",
                                              [LENGTHS] = "lengths",
                                              [BLOCK_TABLE] = "block_table"};
  const og_status status = og_new_kernel(sizeof(attention_kernel), launch_attention, made);
  if (status != OG_OK) return status;
  attention_kernel *kernel = (attention_kernel *)*made;
  kernel->device = device;
  for (int role = 0; role < RESULT; role++)
    kernel->pointers[role] =
        optional[role] ? (int)og_integer(node->attributes, optional[role], -1) : role;
  kernel->pointers[RESULT] = node->input_count;
  kernel->workspace = node->input_count + 1;
  describe_problem(kernel, node);

  const attention_problem *problem = &kernel->problem;
  const int64_t rows = problem->queries * problem->group;
  /* Tall tasks copy fewer keys, but threads need a good number of them. */
  const int64_t tallest =
      rows * kernel->heads >= ENOUGH_TASKS * TASK_ROWS ? TASK_ROWS : TASK_ROWS / 2;
  kernel->task_rows = divide_up(rows, divide_up(rows, tallest));
  kernel->row_tasks = divide_up(rows, kernel->task_rows);
  const int64_t tasks = kernel->batch * kernel->heads * kernel->row_tasks;
  kernel->most_parts = rows > FEW_ROWS ? 1 : larger(ENOUGH_TASKS / kernel->heads, 1);
  kernel->shares_parts = kernel->most_parts > 1 && 2 * tasks <= ENOUGH_TASKS;
  kernel->threads = threads_for(device, (double)tasks * cycles_for(kernel, problem->keys));
  const bool may_join = kernel->pointers[BLOCK_TABLE] >= 0 && kernel->pointers[MASK] < 0 &&
                        kernel->pointers[BIAS] < 0 && problem->queries == 1 &&
                        !kernel->shares_parts;
  kernel->most_joined = may_join ? larger(smaller(TASK_ROWS / 2 / rows, kernel->batch), 1) : 1;
  const int64_t most_rows = kernel->task_rows * kernel->most_joined;
  kernel->task_floats =
      larger(most_rows, kernel->task_rows * kernel->most_parts) * running_floats(problem);
  kernel->thread_floats = kernel->task_floats + scratch_floats(problem, most_rows);
  kernel->thread_floats += scratch_gap(kernel->threads, kernel->thread_floats) / sizeof(float);
  const int64_t shared_tasks = kernel->shares_parts ? tasks : 0;
  kernel->base.workspace_bytes =
      sizeof(float) *
      (uint64_t)(kernel->threads * kernel->thread_floats + shared_tasks * kernel->task_floats);
  return OG_OK;
}
