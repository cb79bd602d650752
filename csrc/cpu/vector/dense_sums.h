/* The sum of a dense row of float32 terms, in an order that depends only on its length. */

/* `n` vectors of terms from the one at `j` on. A lone one may have only `count`, and then zeros. */
typedef void (*term_source)(float32v *terms, int n, void *row, int64_t j, int64_t count);

INLINE float32v load_floats(const char *from, int64_t count) {
  return (float32v)(count == LANES ? load(from) : load_part(from, 4 * count));
}

INLINE double sum_terms(term_source source, void *row, int64_t count, bool squared) {
  float64v low = {0}, high = {0};
  int64_t j = 0;
  /* Four vectors are added pairwise first, which is exact when a row is constant. Their sum is
   * widened a turn later, so that the processor has fewer instructions waiting. */
  float32v pending = {0};
  for (; j + 4 * LANES <= count; j += 4 * LANES) {
    float32v terms[4];
    source(terms, 4, row, j, LANES);
    low += widen_low(pending);
    high += widen_high(pending);
    UNROLLED(u, 4 * squared) terms[u] *= terms[u];
    pending = (terms[0] + terms[1]) + (terms[2] + terms[3]);
  }
  low += widen_low(pending);
  high += widen_high(pending);
  for (; j < count; j += LANES) {
    float32v term;
    source(&term, 1, row, j, count - j < LANES ? count - j : LANES);
    if (squared) term *= term;
    low += widen_low(term);
    high += widen_high(term);
  }
  low += high;
  double total = 0;
  UNROLLED(lane, LANES / 4) total += low[lane] + low[lane + LANES / 4];
  return total;
}
