/* A hand-written kernel: GELU on dense float32. Copy this file for each op that you make fast. */
#include "backend.h"

typedef struct {
  og_kernel base;
  int64_t count;
  bool uses_tanh;
} gelu_kernel;

/* Both forms avoid 1 + erf and 1 + tanh, which cancel for negative x. */
static double gate(double x, bool uses_tanh) {
  if (!uses_tanh) return erfc(-x * M_SQRT1_2) / 2;
  return 1 / (1 + exp(-2 * sqrt(M_2_PI) * (x + 0.044715 * x * x * x)));
}

/* VENDOR: launch the device's kernel on stream->native. */
static og_status launch(const og_kernel *base, void *binding, og_stream *stream, int32_t step) {
  (void)stream, (void)step;
  const gelu_kernel *kernel = (const gelu_kernel *)base;
  float *const *pointers = binding;
  const float *x = pointers[0];
  float *y = pointers[1];
  for (int64_t i = 0; i < kernel->count; i++)
    y[i] = x[i] == -INFINITY ? -0.0f : (float)(x[i] * gate(x[i], kernel->uses_tanh));
  return OG_OK;
}

og_status setup_gelu(const og_node *node, og_kernel **made) {
  const og_status status = og_new_kernel(sizeof(gelu_kernel), launch, made);
  if (status != OG_OK) return status;
  gelu_kernel *kernel = (gelu_kernel *)*made;
  kernel->count = og_element_count(&node->descs[0]);
  kernel->uses_tanh = og_integer(node->attributes, "tanh", false);
  return OG_OK;
}
