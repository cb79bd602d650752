/* The "attention" kernel. Its inputs are q, k, v and those that the attributes "mask", "bias",
 * "position", "lengths" and "block_table" give the numbers of. The other attributes are "causal",
 * "window", "scale", "fill" and "form". The last axis of every tensor of floats is dense. */
#include "attention.h"

#include <math.h>

#include "threads.h"

/* With few rows, the keys are cut into parts for the threads. The cut never depends on their
 * number, so neither do the result's bits. */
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
  int64_t thread_floats, part_floats;
} attention_kernel;

typedef struct {
  const attention_kernel *kernel;
  attention_problem problem;
  float *workspace;
  int64_t parts;
} attention_job;

static int64_t number_for_row(const attention_operand *operand, int64_t batch, int64_t otherwise) {
  if (!operand->data) return otherwise;
  const int64_t number = read_index(operand->data + batch * operand->column, operand->dtype);
  return larger(-FAR / 4, smaller(number, FAR / 4));
}

/* Later rows come first, since under a causal mask they are the longest. */
static attention_task whole_task(const attention_job *job, int64_t number) {
  const attention_kernel *kernel = job->kernel;
  const attention_problem *problem = &job->problem;
  const int64_t head = number / kernel->row_tasks, group = problem->group;
  attention_task task = {.batch = head / kernel->heads, .head = head % kernel->heads};
  task.first_row = (kernel->row_tasks - 1 - number % kernel->row_tasks) * kernel->task_rows;
  task.rows = smaller(kernel->task_rows, problem->queries * group - task.first_row);
  task.position =
      number_for_row(&problem->operands[POSITION], task.batch, problem->keys - problem->queries);
  task.end_key =
      smaller(problem->keys, number_for_row(&problem->operands[LENGTHS], task.batch, FAR));
  task.first_key = first_seen(problem, &task, task.first_row / group);
  task.end_key = end_of_seen(problem, &task, (task.first_row + task.rows - 1) / group);
  task.end_key = larger(task.end_key, task.first_key);
  return task;
}

static float *running_part(const attention_job *job, int64_t number) {
  const attention_kernel *kernel = job->kernel;
  return job->workspace + kernel->threads * kernel->thread_floats + number * kernel->part_floats;
}

static void run_attention_task(const void *argument, int64_t number, int thread) {
  const attention_job *job = argument;
  const attention_kernel *kernel = job->kernel;
  const struct attention_functions *functions = kernel->device->isa->attention;
  attention_task task = whole_task(job, number / job->parts);
  float *own = job->workspace + thread * kernel->thread_floats;
  float *scratch = own + kernel->part_floats;
  if (job->parts == 1) {
    functions->attend(&job->problem, &task, own, scratch);
    functions->finish(&job->problem, &task, own, 1);
    return;
  }
  const int64_t keys =
      round_up(divide_up(task.end_key - task.first_key, job->parts), WIDEST_VECTOR);
  task.first_key += number % job->parts * keys;
  task.end_key = smaller(task.end_key, task.first_key + keys);
  functions->attend(&job->problem, &task, running_part(job, number), scratch);
}

/* Reading a key costs about as much as a few rows' arithmetic on it. */
static double cycles_for(const attention_kernel *kernel, int64_t keys) {
  const attention_problem *problem = &kernel->problem;
  const double numbers = (double)(problem->size + problem->value_size + 32);
  return (double)(kernel->task_rows + 4) * (double)(keys + 16) * numbers * 2 /
         (double)kernel->device->isa->vector_bytes;
}

static og_status launch_attention(const og_kernel *base, void *binding, og_stream *stream,
                                  int32_t step) {
  (void)stream, (void)step;
  const attention_kernel *kernel = (const attention_kernel *)base;
  void *const *pointers = binding;
  attention_job job = {kernel, kernel->problem, pointers[kernel->workspace], 1};
  for (int role = 0; role < ROLES; role++)
    if (kernel->pointers[role] >= 0)
      job.problem.operands[role].data = pointers[kernel->pointers[role]];

  const int64_t row_tasks = kernel->heads * kernel->row_tasks, tasks = kernel->batch * row_tasks;
  int64_t longest = 0;
  double cycles = 0;
  for (int64_t number = 0; number < tasks; number += row_tasks) {
    const attention_task task = whole_task(&job, number);
    longest = larger(longest, task.end_key - task.first_key);
    cycles += (double)row_tasks * cycles_for(kernel, task.end_key - task.first_key);
  }
  while (2 * job.parts <= kernel->most_parts && job.parts * LEAST_PART < longest) job.parts *= 2;
  const int threads = (int)smaller(kernel->threads, threads_for(kernel->device, cycles));
  run_tasks(run_attention_task, &job, tasks * job.parts, threads);
  for (int64_t number = 0; job.parts > 1 && number < tasks; number++) {
    const attention_task task = whole_task(&job, number);
    float *running = running_part(&job, number * job.parts);
    kernel->device->isa->attention->finish(&job.problem, &task, running, job.parts);
  }
  return OG_OK;
}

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
  kernel->task_rows = divide_up(rows, divide_up(rows, TASK_ROWS));
  kernel->row_tasks = divide_up(rows, kernel->task_rows);
  const int64_t tasks = kernel->batch * kernel->heads * kernel->row_tasks;
  kernel->most_parts = rows > FEW_ROWS ? 1 : larger(ENOUGH_TASKS / tasks, 1);
  kernel->threads = threads_for(device, (double)tasks * cycles_for(kernel, problem->keys));
  kernel->part_floats = kernel->task_rows * running_floats(problem);
  kernel->thread_floats = kernel->part_floats + scratch_floats(problem, kernel->task_rows);
  const int64_t parts = kernel->most_parts > 1 ? tasks * kernel->most_parts : 0;
  kernel->base.workspace_bytes =
      sizeof(float) *
      (uint64_t)(kernel->threads * kernel->thread_floats + parts * kernel->part_floats);
  return OG_OK;
}
