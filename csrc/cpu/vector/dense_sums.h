/* The sum of a dense row of float32 terms, in an order that depends only on its length. */

/* `count` terms from the one at `j` on, and zeros after them. */
typedef float32v (*term_source)(const void *row, int64_t j, int64_t count);

INLINE float32v load_floats(const char *from, int64_t count) {
  return (float32v)(count == LANES ? load(from) : load_part(from, 4 * count));
}

INLINE double sum_terms(term_source source, const void *row, int64_t count, bool squared) {
  float64v low = {0}, high = {0};
  int64_t j = 0;
  /* Four vectors are added pairwise first, which is exact when a row is constant. */
  for (; j + 4 * LANES <= count; j += 4 * LANES) {
    float32v terms[4];
    UNROLLED(u, 4) terms[u] = source(row, j + u * LANES, LANES);
    UNROLLED(u, 4 * squared) terms[u] *= terms[u];
    float32v sum = (terms[0] + terms[1]) + (terms[2] + terms[3]);
    low += widen_low(sum);
    high += widen_high(sum);
  }
  for (; j < count; j += LANES) {
    float32v term = source(row, j, count - j < LANES ? count - j : LANES);
    if (squared) term *= term;
    low += widen_low(term);
    high += widen_high(term);
  }
  low += high;
  double total = 0;
  UNROLLED(lane, LANES / 4) total += low[lane] + low[lane + LANES / 4];
  return total;
}
