/* A head's rows are short and far apart, so the hardware does not prefetch them. The register tiles
 * of the product with the values do it, each for one cache line of many rows. */

enum { MOST_RUNS_AHEAD = 160, TERMS_PER_PREFETCH = PREFETCH_SPACING / WHOLE_TILE_PREFETCHES };

typedef struct {
  prefetch_run runs[MOST_RUNS_AHEAD];
  int64_t count, taken;
  int64_t rows_per_run;
} rows_ahead;

static void list_head_rows(rows_ahead *ahead, const attention_operand *operand, int64_t batch,
                           int64_t head, int64_t first, int64_t rows, int64_t size) {
  const char *start =
      operand->data + batch * operand->batch + head * operand->head + first * operand->row;
  const int64_t bytes = (int64_t)((uintptr_t)start % CACHE_LINE) + size * operand->column;
  for (int64_t row = 0; row < rows; row += ahead->rows_per_run)
    for (int64_t at = 0; at < bytes && ahead->count < MOST_RUNS_AHEAD; at += CACHE_LINE)
      ahead->runs[ahead->count++] =
          (prefetch_run){start + row * operand->row + at, operand->row / TERMS_PER_PREFETCH};
}

/* What follows the block of keys [first, end): the next block, or else the task's results and the
 * start of the next task, which has other rows or the next head. A wrong guess is harmless. */
static void list_rows_ahead(const attention_problem *problem, const attention_task *task,
                            int64_t first, int64_t end, rows_ahead *ahead) {
  const attention_operand *operands = problem->operands;
  ahead->count = ahead->taken = 0;
  ahead->rows_per_run = divide_up(end - first, TERMS_PER_PREFETCH);
  if (operands[BLOCK_TABLE].data || task->rows < SCORE_ROWS) return;
  const bool is_last = end == task->end_key;
  const int64_t batch = task->batch, head = task->head + (is_last && task->first_row == 0);
  if (is_last && problem->group == 1) {
    list_head_rows(ahead, &operands[RESULT], batch, task->head, task->first_row, task->rows,
                   problem->value_size);
    list_head_rows(ahead, &operands[QUERIES], batch, head, larger(task->first_row - task->rows, 0),
                   task->rows, problem->size);
  }
  const int64_t key = is_last ? task->first_key : end;
  const int64_t keys = smaller(KEY_BLOCK, task->end_key - key);
  list_head_rows(ahead, &operands[KEYS], batch, head, key, keys, problem->size);
  list_head_rows(ahead, &operands[VALUES], batch, head, key, keys, problem->value_size);
}

static void share_rows_ahead(rows_ahead *ahead, product_block *block) {
  const int64_t tiles =
      divide_up(block->rows, STRIP_ROWS) * divide_up(block->columns, PANEL_COLUMNS);
  block->upcoming = ahead->runs + ahead->taken;
  ahead->taken = smaller(ahead->taken + tiles, ahead->count);
  block->upcoming_end = ahead->runs + ahead->taken;
}
