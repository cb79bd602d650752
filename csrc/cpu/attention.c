/* Sharing attention out among threads, by the lengths and block tables of this run. */
#include "attention_kernel.h"
#include "threads.h"

typedef struct {
  const attention_kernel *kernel;
  attention_problem problem;
  float *workspace;
  int64_t parts; /* the most of any task, if threads share them; else 1 */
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

static float *shared_running(const attention_job *job, int64_t number) {
  const attention_kernel *kernel = job->kernel;
  return job->workspace + kernel->threads * kernel->thread_floats + number * kernel->task_floats;
}

/* Whether a batch row is the next token of the row before it, as in a packed prompt. */
static bool continues_prompt(const attention_job *job, int64_t batch) {
  const attention_kernel *kernel = job->kernel;
  const attention_problem *problem = &job->problem;
  if (batch % kernel->most_joined == 0 || batch == kernel->batch) return false;
  const attention_task last = whole_task(job, (batch - 1) * kernel->heads),
                       next = whole_task(job, batch * kernel->heads);
  if (next.end_key != last.end_key + 1 ||
      last.first_key != larger(last.end_key - 1 - problem->behind, 0) ||
      next.first_key != larger(last.end_key - problem->behind, 0))
    return false;
  const attention_operand table = problem->operands[BLOCK_TABLE];
  for (int64_t block = 0; block * problem->block_size < last.end_key; block++) {
    const char *entry = table.data + batch * table.row + block * table.column;
    if (read_index(entry, table.dtype) != read_index(entry - table.row, table.dtype)) return false;
  }
  return true;
}

static int64_t count_parts(const attention_kernel *kernel, const attention_task *task) {
  int64_t parts = 1;
  while (2 * parts <= kernel->most_parts && parts * LEAST_PART < task->end_key - task->first_key)
    parts *= 2;
  return parts;
}

static void attend_part(const attention_job *job, const attention_problem *problem,
                        attention_task task, int64_t part, int64_t parts, float *running,
                        float *own) {
  const int64_t keys = round_up(divide_up(task.end_key - task.first_key, parts), WIDEST_VECTOR);
  task.first_key += part * keys;
  task.end_key = smaller(task.end_key, task.first_key + keys);
  job->kernel->device->isa->attention->attend(problem, &task,
                                              running + part * task.rows * running_floats(problem),
                                              own + job->kernel->task_floats);
}

/* Returns whether the result is free of NaN. */
static bool attend_whole(const attention_job *job, const attention_problem *problem,
                         const attention_task *task, int64_t parts, float *own) {
  for (int64_t part = 0; part < parts; part++)
    attend_part(job, problem, *task, part, parts, own, own);
  return job->kernel->device->isa->attention->finish(problem, task, own, parts);
}

/* Such tokens are the queries of one causal attention, so they share the work on each key. */
static bool attend_as_prompt(const attention_job *job, attention_task task, int64_t tokens,
                             float *own) {
  attention_problem problem = job->problem;
  attention_operand *operands = problem.operands;
  problem.ahead = 0;
  operands[QUERIES].row = operands[QUERIES].batch, operands[RESULT].row = operands[RESULT].batch;
  operands[BLOCK_TABLE].data += (tokens - 1) * operands[BLOCK_TABLE].row;
  task.rows *= tokens, task.position = task.end_key - 1, task.end_key += tokens - 1;
  return attend_whole(job, &problem, &task, 1, own);
}

static void run_attention_task(const void *argument, int64_t number, int thread) {
  const attention_job *job = argument;
  const attention_kernel *kernel = job->kernel;
  attention_task task = whole_task(job, number / job->parts);
  float *own = job->workspace + thread * kernel->thread_floats;
  if (job->parts == 1) {
    if (continues_prompt(job, task.batch)) return; /* the first token's task does them all */
    int64_t tokens = 1;
    while (continues_prompt(job, task.batch + tokens)) tokens++;
    /* A NaN may have come from a later token's value, which must not touch the earlier ones. */
    if (tokens > 1 && attend_as_prompt(job, task, tokens, own)) return;
    for (int64_t token = 0; token < tokens; token++) {
      if (token) task = whole_task(job, number + token * kernel->heads);
      attend_whole(job, &job->problem, &task, count_parts(kernel, &task), own);
    }
    return;
  }
  const int64_t part = number % job->parts, parts = count_parts(kernel, &task);
  float *running = shared_running(job, number / job->parts);
  if (part < parts) attend_part(job, &job->problem, task, part, parts, running, own);
}

og_status launch_attention(const og_kernel *base, void *binding, og_stream *stream, int32_t step) {
  (void)stream, (void)step;
  const attention_kernel *kernel = (const attention_kernel *)base;
  void *const *pointers = binding;
  attention_job job = {kernel, kernel->problem, pointers[kernel->workspace], 1};
  for (int role = 0; role < ROLES; role++)
    if (kernel->pointers[role] >= 0)
      job.problem.operands[role].data = pointers[kernel->pointers[role]];

  const int64_t row_tasks = kernel->heads * kernel->row_tasks, tasks = kernel->batch * row_tasks;
  double cycles = 0;
  for (int64_t number = 0; number < tasks; number += row_tasks) {
    const attention_task task = whole_task(&job, number);
    if (kernel->shares_parts) job.parts = larger(job.parts, count_parts(kernel, &task));
    cycles += (double)row_tasks * cycles_for(kernel, task.end_key - task.first_key);
  }
  const int threads = (int)smaller(kernel->threads, threads_for(kernel->device, cycles));
  run_tasks(run_attention_task, &job, tasks * job.parts, threads);
  for (int64_t number = 0; job.parts > 1 && number < tasks; number++) {
    const attention_task task = whole_task(&job, number);
    kernel->device->isa->attention->finish(&job.problem, &task, shared_running(&job, number),
                                           count_parts(kernel, &task));
  }
  return OG_OK;
}
