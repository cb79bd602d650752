/* From a strip of attention's scores to its weights, within each row's running softmax. */
#include "../products.h"

enum { SCORE_ROWS = 4 * STRIP_ROWS };

/* For each row of a task: the keys that its position lets it see, and where its operands lie. */
typedef struct {
  int64_t first[TASK_ROWS], end[TASK_ROWS];
  const char *mask[TASK_ROWS], *bias[TASK_ROWS];
} row_table;

/* Some rows, and the keys [first, end) of which any of them sees some. */
typedef struct {
  int64_t row, rows, first, end;
  float *running;
  _Alignas(CACHE_LINE) float scores[SCORE_ROWS][KEY_STRIDE];
} score_strip;

/* Masks one row's scores, up to a whole vector. Returns the largest in each lane. */
INLINE float32v mask_scores(const attention_problem *problem, attention_operand mask,
                            attention_operand bias, const row_table *table, int64_t row,
                            int64_t first, int64_t end, float *scores) {
  static const int32 lanes[WIDEST_VECTOR] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  mask.dtype = OG_BOOL;
  const char *mask_row = mask.data ? table->mask[row] : NULL;
  const char *bias_row = bias.data ? table->bias[row] : NULL;
  const int64_t low = larger(table->first[row], first), high = smaller(table->end[row], end);
  const float32v fill = splat(problem->fill);
  const bits biases_fill = problem->form == ZERO_IF_EMPTY ? (bits){0} : ~(bits){0};
  float32v top = splat(-INFINITY);
  int64_t key = first;
  /* Most keys are far from the edges of what the row sees, and need no tests. */
  if (!mask.data && (!bias.data || bias.column == 4) && low == first)
    for (; key + UNROLL * LANES <= high; key += UNROLL * LANES, scores += UNROLL * LANES) {
      float32v x[UNROLL];
      UNROLLED(u, UNROLL) {
        x[u] = ((float32v *)scores)[u];
        if (bias.data)
          ((float32v *)scores)[u] = x[u] += (float32v)load(bias_row + 4 * (key + u * LANES));
      }
      UNROLLED(u, UNROLL) top = max_or_second(x[u], top);
    }
  for (; key < end; key += LANES, scores += LANES) {
    float32v x = *(float32v *)scores;
    const bits is_kept = mask.data ? (bits)read_row(&mask, mask_row, key, end) != 0 : ~(bits){0};
    if (mask.data) x = SELECT(is_kept, x, fill);
    if (bias.data) x += zero_unless(is_kept | biases_fill, read_row(&bias, bias_row, key, end));
    if (key < low || key + LANES > high) {
      const bits lane = load((const char *)lanes);
      const bits is_seen =
          (lane >= (int32)smaller(low - key, LANES)) & (lane < (int32)larger(high - key, 0));
      x = SELECT(is_seen, x, splat(-INFINITY));
    }
    *(float32v *)scores = x;
    top = max_or_second(x, top);
  }
  return top;
}

INLINE void mask_strip(const attention_problem *problem, attention_operand mask,
                       attention_operand bias, const row_table *table, score_strip *strip,
                       float32v *tops) {
  const int64_t row = strip->row, rows = strip->rows, first = strip->first, end = strip->end;
  for (int64_t i = 0; i < rows; i++)
    tops[i] = largest_in_all_lanes(
        mask_scores(problem, mask, bias, table, row + i, first, end, strip->scores[i]));
}

/* The usual operands are spelled as constants, which takes their tests out of the loops. */
static void mask_and_find_tops(const attention_problem *problem, const row_table *table,
                               score_strip *strip, float32v *tops) {
  const attention_operand mask = problem->operands[MASK], bias = problem->operands[BIAS],
                          none = {0};
  const attention_operand dense_bias = {.data = bias.data, .dtype = OG_FLOAT32, .column = 4};
  if (!mask.data && !bias.data) mask_strip(problem, none, none, table, strip, tops);
  else if (!mask.data && bias.column == 4)
    mask_strip(problem, none, dense_bias, table, strip, tops);
  else mask_strip(problem, mask, bias, table, strip, tops);
}

/* e^x for x <= 0 or NaN, with half the instructions of exp_float32. Below 2^-127 it gives 0. */
INLINE void exp_of_shifted(float32v *y, const float32v *x, int n) {
  const float biased = ROUNDER + 127;
  float32v r[UNROLL], exponent[UNROLL];
  UNROLLED(u, n) r[u] = max_or_second(splat(-88.0f), x[u]);
  UNROLLED(u, n) exponent[u] = fma_float32(r[u], splat(1.44269504f), splat(biased));
  UNROLLED(u, n) r[u] = fma_float32(exponent[u] - biased, splat(-(float)M_LN2), r[u]);
  POLYNOMIAL(y, r, EXP_REMAINDER, 1, 1);
  UNROLLED(u, n) y[u] *= (float32v)((uint32v)exponent[u] << 23);
}

/* What to subtract from scores. While all are -inf their weights must be 0, and not NaN. */
INLINE float32v shift_for(float32v top) { return zero_unless(top > -INFINITY, top); }

/* Without NaN weights, the sums still show which values were not finite, as 0 @ v would. */
INLINE float32v kept_weight(attention_form form, float32v weight) {
  return form == LITERAL_WITHOUT_NAN ? zero_unless(weight == weight, weight) : weight;
}

INLINE void weigh_vectors(attention_form form, float32v *scores, int n, float32v shift,
                          float32v *total) {
  float32v x[UNROLL], y[UNROLL];
  UNROLLED(u, n) x[u] = scores[u] - shift;
  exp_of_shifted(y, x, n);
  UNROLLED(u, n) *total += y[u], scores[u] = kept_weight(form, y[u]);
}

/* Turns the scores into weights, and rescales the running sums to the new top scores. */
INLINE void weigh_strip(attention_form form, int64_t stride, const float32v *tops,
                        score_strip *strip) {
  const int64_t vectors = divide_up(strip->end - strip->first, LANES), rows = strip->rows;
  float32v shifts[SCORE_ROWS], decays[SCORE_ROWS];
  for (int64_t row = 0; row < rows; row++) {
    float32v *top = (float32v *)&strip->running[row * stride + TOP];
    const float32v old = *top;
    shifts[row] = shift_for(*top = max_or_second(tops[row], old));
    exp_of_shifted(&decays[row], (float32v[]){old - shifts[row]}, 1);
  }
  for (int64_t row = 0; row < rows; row++) {
    float32v total = {0}, *scores = (float32v *)strip->scores[row];
    int64_t done = 0;
    for (; done + UNROLL <= vectors; done += UNROLL)
      weigh_vectors(form, scores + done, UNROLL, shifts[row], &total);
    for (; done < vectors; done++) weigh_vectors(form, scores + done, 1, shifts[row], &total);
    float *running = strip->running + row * stride;
    *(float32v *)&running[TOTAL] = *(float32v *)&running[TOTAL] * decays[row] + total;
    const float32v decay = kept_weight(form, decays[row]);
    for (int64_t j = SUMS; j < stride; j += WIDEST_VECTOR)
      UNROLLED(v, WIDEST_VECTOR / LANES) *(float32v *)&running[j + v * LANES] *= decay;
  }
}

static void weigh_scores(const attention_problem *problem, const row_table *table,
                         score_strip *strip) {
  float32v tops[SCORE_ROWS];
  mask_and_find_tops(problem, table, strip, tops);
  if (problem->form == LITERAL_WITHOUT_NAN)
    weigh_strip(LITERAL_WITHOUT_NAN, running_floats(problem), tops, strip);
  else weigh_strip(LITERAL_SOFTMAX, running_floats(problem), tops, strip);
}
