/* Attention, a block of keys at a time. Each row keeps a running softmax, and no more than one
 * strip's scores for one block ever exist. */
#define _DEFAULT_SOURCE
#include "simd.h"

#include "scalar_math.h"

#include "vector_math.h"

#include "half_floats.h"

#include "attend_operands.h"
#include "attend_scores.h"

#include "attend_ahead.h"

extern const struct plain_products WITH_ISA(products);

static void multiply(const product_block *block) { WITH_ISA(products).float32.multiply(block); }

static void locate_rows(const attention_problem *problem, const attention_task *task, int role,
                        const char **rows) {
  const attention_operand operand = problem->operands[role];
  const int64_t group = problem->group;
  const char *start =
      operand.data + task->batch * operand.batch + task->head * group * operand.head;
  int64_t query = task->first_row / group, head = task->first_row % group;
  int64_t row = 0;
  do {
    rows[row] = start + head * operand.head + query * operand.row;
    if (++head == group) head = 0, query++;
  } while (++row < task->rows);
}

static void list_rows(const attention_problem *problem, const attention_task *task,
                      row_table *table) {
  int64_t query = task->first_row / problem->group, head = task->first_row % problem->group;
  for (int64_t row = 0; row < task->rows; row++) {
    table->first[row] = first_seen(problem, task, query);
    table->end[row] = end_of_seen(problem, task, query);
    if (++head == problem->group) head = 0, query++;
  }
  if (problem->operands[MASK].data) locate_rows(problem, task, MASK, table->mask);
  if (problem->operands[BIAS].data) locate_rows(problem, task, BIAS, table->bias);
}

/* A weight of 0 would not stop a NaN, so values that the mask hides from every row are cleared. */
static void clear_hidden_values(const attention_problem *problem, const row_table *table,
                                int64_t rows, int64_t first, int64_t count, panel_matrix values) {
  const int64_t width = round_up(problem->value_size, LANES), step = problem->operands[MASK].column;
  bits is_odd = {0};
  for (int64_t key = 0; key < count; key++)
    for (int64_t j = 0; j < width; j += LANES)
      is_odd |= ~(magnitude(*vector_at(values, key, j)) < INFINITY);
  if (!any_lane(is_odd)) return;
  for (int64_t key = first; key < first + count; key++) {
    bool is_seen = false;
    for (int64_t row = 0; row < rows && !is_seen; row++)
      is_seen = key >= table->first[row] && key < table->end[row] && table->mask[row][key * step];
    for (int64_t j = 0; j < width && !is_seen; j += LANES)
      *vector_at(values, key - first, j) = splat(0);
  }
}

static void attend(const attention_problem *problem, const attention_task *task, float *running,
                   float *scratch) {
  const attention_operand *operands = problem->operands, *v = &operands[VALUES];
  const int64_t size = problem->size, width = round_up(size, LANES), rows = task->rows;
  const int64_t value_size = problem->value_size, stride = running_floats(problem);
  const panel_matrix queries = {scratch, width, PANEL_COLUMNS};
  const panel_matrix keys = {queries.data + rows * width, PANEL_COLUMNS, width * PANEL_COLUMNS};
  const panel_matrix values = {keys.data + width * KEY_BLOCK, PANEL_COLUMNS,
                               KEY_BLOCK * PANEL_COLUMNS};
  const bool hides_values = operands[MASK].data && problem->form == ZERO_IF_EMPTY;
  const bool copies_values = rows > STRIP_ROWS || v->dtype != OG_FLOAT32 || value_size % LANES ||
                             operands[BLOCK_TABLE].data || hides_values;
  const char *places[TASK_ROWS > KEY_BLOCK ? TASK_ROWS : KEY_BLOCK];
  row_table table;
  score_strip strip;
  rows_ahead ahead;

  list_rows(problem, task, &table);
  locate_rows(problem, task, QUERIES, places);
  copy_scaled(&operands[QUERIES], places, rows, size, problem->scale, queries);
  memset(running, 0, (size_t)(rows * stride) * sizeof *running);
  for (int64_t row = 0; row < rows; row++)
    *(float32v *)&running[row * stride + TOP] = splat(-INFINITY);

  for (int64_t block = task->first_key; block < task->end_key; block += KEY_BLOCK) {
    const int64_t count = smaller(KEY_BLOCK, task->end_key - block);
    locate_keys(problem, task, KEYS, block, count, places);
    transpose_keys(&operands[KEYS], places, count, size, keys);
    locate_keys(problem, task, VALUES, block, count, places);
    if (copies_values) copy_scaled(v, places, count, value_size, 1, values);
    if (hides_values) clear_hidden_values(problem, &table, rows, block, count, values);
    const char *first_value = copies_values ? (const char *)values.data : places[0];
    const int64_t value_row = copies_values ? PANEL_BYTES : v->row;

    list_rows_ahead(problem, task, block, block + count, &ahead);
    for (strip.row = 0; strip.row < rows; strip.row += strip.rows) {
      strip.rows = next_rows(rows - strip.row, SCORE_ROWS);
      const int64_t skipped =
          larger(table.first[strip.row] - block, 0) / PANEL_COLUMNS * PANEL_COLUMNS;
      strip.first = block + skipped;
      strip.end = smaller(table.end[strip.row + strip.rows - 1], block + count);
      if (strip.first >= strip.end) continue;
      strip.running = running + strip.row * stride;
      multiply(&(product_block){
          .rows = strip.rows,
          .columns = round_up(strip.end - strip.first, LANES),
          .depth = size,
          .a = (const char *)vector_at(queries, strip.row, 0),
          .a_row = 4 * width,
          .b = (const char *)vector_at(keys, 0, skipped),
          .b_row = PANEL_BYTES,
          .b_panel = 4 * keys.panel,
          .c = (char *)strip.scores,
          .c_row = 4 * KEY_STRIDE,
      });
      weigh_scores(problem, &table, &strip);
      product_block sums = {
          .rows = strip.rows,
          .columns = round_up(value_size, LANES),
          .depth = strip.end - strip.first,
          .a = (const char *)strip.scores,
          .a_row = 4 * KEY_STRIDE,
          .b = first_value + skipped * value_row,
          .b_row = value_row,
          .b_panel = copies_values ? 4 * values.panel : PANEL_BYTES,
          .c = (char *)(strip.running + SUMS),
          .c_row = 4 * stride,
          .addend = (const char *)(strip.running + SUMS),
          .addend_row = 4 * stride,
      };
      share_rows_ahead(&ahead, &sums);
      multiply(&sums);
    }
  }
}

static void merge_running(const attention_problem *problem, float *into, const float *other) {
  const float32v tops[2] = {*(float32v *)&into[TOP], *(const float32v *)&other[TOP]};
  const float32v top = *(float32v *)&into[TOP] = max_or_second(tops[0], tops[1]);
  float32v decay[2];
  exp_of_shifted(decay, (float32v[]){tops[0] - shift_for(top), tops[1] - shift_for(top)}, 2);
  for (int64_t j = TOTAL; j < running_floats(problem); j += LANES) {
    if (j == SUMS)
      UNROLLED(u, 2) decay[u] = kept_weight(problem->form, decay[u]);
    *(float32v *)&into[j] =
        *(float32v *)&into[j] * decay[0] + *(const float32v *)&other[j] * decay[1];
  }
}

static bool finish_attending(const attention_problem *problem, const attention_task *task,
                             float *running, int64_t parts) {
  const int64_t stride = running_floats(problem), value_size = problem->value_size;
  const attention_form form = problem->keys ? problem->form : ZERO_IF_EMPTY;
  const og_dtype dtype = problem->operands[RESULT].dtype;
  const char *results[TASK_ROWS];
  bits has_nan = {0};
  locate_rows(problem, task, RESULT, results);
  for (int64_t row = 0; row < task->rows; row++, running += stride) {
    for (int64_t part = 1; part < parts; part++)
      merge_running(problem, running, running + part * task->rows * stride);
    const float32v total = sum_in_all_lanes(*(float32v *)&running[TOTAL]);
    const bits is_kept = form == ZERO_IF_EMPTY ? total != 0 : ~(bits){0};
    float32v factor = 1 / total;
    if (form == LITERAL_WITHOUT_NAN) factor = zero_unless(total > 0, factor);
    for (int64_t j = 0; j < value_size; j += LANES) {
      const float32v result = zero_unless(is_kept, *(float32v *)&running[SUMS + j] * factor);
      write_row((char *)results[row], dtype, j, value_size, result);
      has_nan |= result != result;
    }
  }
  return !any_lane(has_nan);
}

const struct attention_functions WITH_ISA(attention) = {attend, finish_attending};
