/* What attention.c, which shares the work out, and vector/attend.c, which does it, agree on. */
#ifndef OPGRAPH_CPU_ATTENTION_H
#define OPGRAPH_CPU_ATTENTION_H

#include "cpu.h"
#include "indices.h"

enum {
  TASK_ROWS = 258, /* that share each block of keys once it is transposed */
  KEY_BLOCK = 128,
  WIDEST_VECTOR = 16, /* in floats */
  WIDEST_PANEL = 64,
  KEY_STRIDE = KEY_BLOCK + WIDEST_VECTOR, /* a power of two would crowd a few cache sets */
};

/* An operand's strides, in bytes, are 0 where it is broadcast. `data` is NULL if it is absent. */
typedef struct {
  char *data;
  og_dtype dtype;
  int64_t batch, head, row, column;
} attention_operand;

enum { QUERIES, KEYS, VALUES, MASK, BIAS, POSITION, LENGTHS, BLOCK_TABLE, RESULT, ROLES };

/* What becomes of a row whose softmax is not defined, as in opgraph.ops.Attention.literal. */
typedef enum { ZERO_IF_EMPTY, LITERAL_SOFTMAX, LITERAL_WITHOUT_NAN } attention_form;

typedef struct {
  attention_operand operands[ROLES];
  int64_t group; /* query heads to each key head */
  int64_t queries, keys, size, value_size;
  int64_t blocks, block_size; /* of a paged cache, whose `batch` stride is that of its blocks */
  int64_t behind, ahead;      /* how far from its own position a query sees */
  float scale, fill;
  attention_form form;
} attention_problem;

/* Some rows of one key head of one batch row. Row r is query r / group, of head r % group. */
typedef struct {
  int64_t batch, head, first_row, rows;
  int64_t position; /* of query 0 among the keys */
  int64_t first_key, end_key;
} attention_task;

static inline int64_t first_seen(const attention_problem *problem, const attention_task *task,
                                 int64_t query) {
  return larger(task->first_key, task->position + query - problem->behind);
}

static inline int64_t end_of_seen(const attention_problem *problem, const attention_task *task,
                                  int64_t query) {
  return smaller(task->end_key, task->position + query + problem->ahead + 1);
}

/* A row's running softmax, in floats: a vector for the top score, one whose lanes add up to the
 * total weight, and the weighted sums of the values. */
enum { TOP = 0, TOTAL = WIDEST_VECTOR, SUMS = 2 * WIDEST_VECTOR };

static inline int64_t running_floats(const attention_problem *problem) {
  return SUMS + round_up(problem->value_size, WIDEST_VECTOR);
}

/* Room for the rows' queries, a transposed block of keys, and a block of values. */
static inline int64_t scratch_floats(const attention_problem *problem, int64_t rows) {
  return round_up(problem->size, WIDEST_VECTOR) * (rows + KEY_BLOCK) +
         round_up(problem->value_size, WIDEST_PANEL) * KEY_BLOCK;
}

struct attention_functions {
  /* Start the rows' running softmaxes, and take the task's keys into them. */
  void (*attend)(const attention_problem *problem, const attention_task *task, float *running,
                 float *scratch);
  /* Merge `parts` such sets of rows, which lie one after another, and write the result.
   * Returns whether it is free of NaN. */
  bool (*finish)(const attention_problem *problem, const attention_task *task, float *running,
                 int64_t parts);
};

#endif
