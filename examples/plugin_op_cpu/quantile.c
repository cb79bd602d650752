/* A quantile of each row of a dense float32 tensor, interpolated as numpy's is by default. */
#include <math.h>

#include "opgraph_kit.h"

typedef struct {
  og_kernel base;
  int64_t rows, columns;
  int64_t below;   /* the place in a sorted row at or before the quantile */
  double fraction; /* of the way from there to the next */
} quantile_kernel;

static int compare(const void *left, const void *right) {
  const float a = *(const float *)left, b = *(const float *)right;
  return (a > b) - (a < b);
}

static float quantile_of(const quantile_kernel *kernel, const float *row, float *sorted) {
  for (int64_t i = 0; i < kernel->columns; i++) {
    if (isnan(row[i])) return NAN;
    sorted[i] = row[i];
  }
  qsort(sorted, (size_t)kernel->columns, sizeof *sorted, compare);
  const float *pair = sorted + kernel->below;
  if (kernel->fraction == 0) return pair[0];
  return (float)(pair[0] * (1 - kernel->fraction) + pair[1] * kernel->fraction);
}

/* Execute. The binding holds the input, the output and the workspace. On the CPU, work is done by
 * the time that it returns. */
static og_status launch(const og_kernel *base, void *binding, og_stream *stream, int32_t step) {
  (void)stream, (void)step;
  const quantile_kernel *kernel = (const quantile_kernel *)base;
  float *const *pointers = binding;
  for (int64_t row = 0; row < kernel->rows; row++)
    pointers[1][row] = quantile_of(kernel, pointers[0] + row * kernel->columns, pointers[2]);
  return OG_OK;
}

/* Setup, once for each shape. An input is never written, so rows are sorted in the workspace. */
static og_status setup(const og_node *node, og_kernel **made) {
  const og_desc *x = &node->descs[0];
  const int64_t columns = x->shape[x->rank - 1];
  if (columns == 0) return og_fail(OG_FAILED, "expected rows with elements, found empty ones");
  const og_status status = og_new_kernel(sizeof(quantile_kernel), launch, made);
  if (status != OG_OK) return status;

  quantile_kernel *kernel = (quantile_kernel *)*made;
  const double place = og_float(node->attributes, "q", 0.5) * (double)(columns - 1);
  kernel->rows = og_element_count(x) / columns;
  kernel->columns = columns;
  kernel->below = (int64_t)place;
  kernel->fraction = place - floor(place);
  kernel->base.workspace_bytes = (uint64_t)columns * sizeof(float);
  return OG_OK;
}

static const og_kernel_library table = {sizeof table, OG_ABI_VERSION, og_last_error, setup};

OG_KERNELS_ENTRY { return &table; }
