/* One thread's share of the machine's limits. limits.py builds this for the processor at hand. */
#include <stddef.h>

#if defined(__AVX512F__)
typedef float vector __attribute__((vector_size(64)));
#elif defined(__AVX__)
typedef float vector __attribute__((vector_size(32)));
#else
typedef float vector __attribute__((vector_size(16)));
#endif

enum { CHAINS = 12 };

static volatile vector sink;

/* Returns the floating-point operations done. */
double multiply_add(long rounds, float factor) {
  vector sums[CHAINS];
  for (int i = 0; i < CHAINS; i++) sums[i] = (vector){0} + factor * (float)i;
  for (long round = 0; round < rounds; round++)
    _Pragma("GCC unroll 12") for (int i = 0; i < CHAINS; i++) sums[i] = sums[i] * factor + factor;
  for (int i = 0; i < CHAINS; i++) sink = sums[i];
  return 2.0 * CHAINS * (double)(sizeof(vector) / sizeof(float)) * (double)rounds;
}

/* Reads four streams at once, which one core does faster than one. Returns the bytes read. */
double read_memory(const char *memory, size_t bytes, long rounds) {
  const vector *data = (const vector *)(memory + -(size_t)memory % sizeof(vector));
  const size_t quarter = (bytes / sizeof(vector) - 1) / 4;
  vector sums[4] = {0};
  for (long round = 0; round < rounds; round++)
    for (size_t i = 0; i < quarter; i++)
      for (size_t stream = 0; stream < 4; stream++) sums[stream] += data[stream * quarter + i];
  sink = sums[0] + sums[1] + sums[2] + sums[3];
  return (double)(4 * quarter * sizeof(vector)) * (double)rounds;
}
