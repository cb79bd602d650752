/* Setting the "matmul" kernel up: its method and its workspace. */
#include <stdlib.h>

#include "matmul.h"

enum {
  FEWEST_ROWS_WIDENED = 128, /* of a, that pay for a float32 copy of each block of a float16 b */
  STAGED_ELEMENTS = 8192,    /* in one task */
};

/* Batch axes that b does not vary along merge into the rows. */
static void describe_loops(matmul_kernel *self, const og_node *node) {
  og_desc a = node->descs[A], b = node->descs[B];
  self->a_depth = a.shape[a.rank - 1];
  self->depth = round_up(self->a_depth, self->method.group);
  self->a_depth_stride = a.strides[a.rank - 1] * self->a_size;
  self->b_depth_stride =
      (self->is_packed ? self->panel_columns : b.strides[b.rank - 2]) * self->b_size;
  self->b_column_stride = (self->is_packed ? 1 : b.strides[b.rank - 1]) * self->b_size;
  a.shape[a.rank - 1] = b.shape[b.rank - 2] = 1;
  b.strides[b.rank - 1] = 0;
  nest *loops = &self->loops;
  nest_add(loops, &a);
  nest_add(loops, &b);
  if (self->method.quantize) {
    self->scales_row = node->descs[SCALES].strides[0] * SCALE_BYTES;
    self->scales_column = node->descs[SCALES].strides[1] * SCALE_BYTES;
    nest_add(loops, &(og_desc){.dtype = node->descs[SCALES].dtype});
  }
  for (int k = loops->operands; k < node->input_count + node->output_count; k++)
    nest_add(loops, &node->descs[k]);
  nest_simplify(loops, true);
  if (loops->strides[loops->rank - 2][B] != 0) nest_insert(loops, loops->rank - 1);
}

static void reserve_scratch(matmul_kernel *self) {
  const int64_t rows = self->band_rows, columns = self->block_columns;
  const int64_t depth = smaller(self->most_depth, self->depth), depth_bytes = depth * self->size;
  self->epilogue_rows = smaller(rows, larger(1, 2 * BAND_ELEMENTS / columns));
  self->a_scratch = program_reserve(&self->epilogue, self->epilogue_rows, columns);
  const int64_t a_bytes = self->load_a && !self->stages_a ? rows * depth_bytes : 0;
  int64_t b_bytes = self->load_b ? columns * depth_bytes : 0, scales_bytes = 0;
  if (self->method.quantize && !self->is_packed) {
    b_bytes = columns * depth;
    scales_bytes = columns * divide_up(depth, SCALED_TERMS) * SCALE_BYTES;
  }
  self->b_scratch = self->a_scratch + round_up(a_bytes, CACHE_LINE);
  self->scales_scratch = self->b_scratch + round_up(b_bytes, CACHE_LINE);
  self->c_scratch = self->scales_scratch + round_up(scales_bytes, CACHE_LINE);
  self->keeps_sums = self->writes_in_place || self->depth > self->most_depth;
  const int64_t kept_rows = self->keeps_sums ? self->block_rows : rows;
  const int64_t c_bytes = self->writes_in_place ? 0 : kept_rows * scratch_row_bytes(self, columns);
  self->scratch_bytes = self->c_scratch + round_up(c_bytes, CACHE_LINE);
  self->scratch_bytes += scratch_gap(self->threads, self->scratch_bytes);
  const int64_t staged = nest_planes(&self->loops) * nest_rows(&self->loops) * self->staged_row;
  self->base.workspace_bytes = (uint64_t)(self->threads * self->scratch_bytes + staged);
}

/* NULL unless some method reads this b as it is, although it is narrower than the sums. */
static const product_method *narrow_method(const matmul_kernel *self, const og_node *node,
                                           const narrow_products *narrow) {
  if (og_integer(node->attributes, "quantized", 0)) return narrow->quantized;
  if (!self->is_packed) return NULL;
  const og_desc *a = &node->descs[A];
  if (node->descs[B].dtype == OG_INT8 && a->dtype == OG_INT32) return narrow->byte_pairs;
  /* Many rows share a widened copy of each block, and the bits are the same. */
  const bool is_shared = og_element_count(a) >= a->shape[a->rank - 1] * FEWEST_ROWS_WIDENED;
  if (node->descs[B].dtype == OG_FLOAT16) return is_shared ? NULL : narrow->float16;
  if (node->descs[B].dtype != OG_BFLOAT16) return NULL;
  const bool has_pairs = a->dtype == OG_BFLOAT16 && narrow->bfloat16_pairs;
  return has_pairs ? narrow->bfloat16_pairs : narrow->bfloat16;
}

static plain_product plain_product_for(const cpu_isa *isa, og_dtype sum) {
  return sum == OG_FLOAT32         ? isa->products->float32
         : sum == OG_FLOAT64       ? isa->products->float64
         : og_dtype_size(sum) == 4 ? isa->products->int32
                                   : isa->products->int64;
}

static product_method plain_method(const cpu_isa *isa, og_dtype sum, bool is_dotted) {
  const int64_t run = is_dotted ? 4 * SUM_RUN : SUM_RUN;
  const plain_product product = plain_product_for(isa, sum);
  return (product_method){is_dotted ? product.one_column : product.multiply, 1, run,
                          run * og_dtype_size(sum), NULL};
}

/* `is_native` says whether the method takes a in its dtype. */
static void choose_loading_of_a(matmul_kernel *self, const og_device *device, bool is_native) {
  const product_method *method = &self->method;
  if (self->gather_windows) return;
  if (is_native && self->a_depth_stride == self->a_size && self->depth == self->a_depth) {
    self->load_a = NULL;
    return;
  }
  self->stages_a = method->group > 1 || (self->is_packed && self->column_blocks > 2);
  if (!self->stages_a) return;
  const int64_t elements = nest_planes(&self->loops) * nest_rows(&self->loops) * self->depth;
  self->staging_threads = threads_for(device, (double)elements / 2);
  self->staged_rows = divide_up(STAGED_ELEMENTS, larger(1, self->depth));
  const int64_t terms = round_up(self->depth, method->quantize ? SCALED_TERMS : 1);
  self->staged_row = terms * method->a_run_bytes / method->run;
}

og_status setup_product(const og_device *device, const og_node *node,
                        const window_geometry *windows, og_kernel **kernel) {
  const cpu_isa *isa = device->isa;
  const int operands = node->input_count + node->output_count;
  if (operands > MAX_OPERANDS)
    return og_fail(OG_FAILED, "expected at most %d operands", MAX_OPERANDS);
  og_status status =
      og_new_kernel(sizeof(matmul_kernel) + program_bytes(node), launch_matmul, kernel);
  if (status != OG_OK) return status;
  matmul_kernel *self = (matmul_kernel *)*kernel;
  self->has_bias = og_integer(node->attributes, "bias", 0);
  self->is_packed = og_integer(node->attributes, "packed", 0);
  self->is_dotted = og_integer(node->attributes, "dotted", 0);
  const og_dtype sum = (og_dtype)og_integer(node->attributes, "sum", OG_FLOAT32);
  const product_method *narrow = narrow_method(self, node, device->narrow);
  const bool has_pairs =
      narrow && (narrow == device->narrow->bfloat16_pairs || narrow == device->narrow->byte_pairs);
  self->method = narrow ? *narrow : plain_method(isa, sum, self->is_dotted);
  self->last_operand = (self->method.quantize ? SCALES : B) + self->has_bias;
  status = program_load(&self->epilogue, isa, node, operands - self->last_operand, self->code);
  if (status != OG_OK) return status;
  self->load_a = self->method.quantize ? self->method.quantize
                                       : named_function(isa, node, has_pairs ? "pair_a" : "load_a");
  self->load_b = named_function(isa, node, "load_b");
  if (!self->load_a || !self->load_b) return og_fail(OG_FAILED, "expected 'load_a' and 'load_b'");

  const og_desc *a = &node->descs[A], *b = &node->descs[B];
  const int64_t columns = b->shape[b->rank - 1];
  self->size = og_dtype_size(sum);
  self->a_size = og_dtype_size(a->dtype);
  self->b_size = og_dtype_size(b->dtype);
  self->panel_columns =
      smaller(isa->panel_bytes, round_up(columns * self->size, isa->vector_bytes)) / self->size;
  if (self->is_dotted) self->panel_columns = 1;
  if (windows) self->windows = *windows, self->gather_windows = isa->images->gather_windows;
  describe_loops(self, node);
  choose_blocks(self, device);

  choose_loading_of_a(self, device,
                      has_pairs ? self->a_size == 2 : a->dtype == sum && !self->method.quantize);
  const bool is_dense = self->is_dotted ? self->b_depth_stride == self->size
                                        : self->b_column_stride == self->size &&
                                              columns * self->size % isa->vector_bytes == 0;
  const bool is_near = self->block_rows <= MOST_ROWS_UNPACKED || llabs(self->b_depth_stride) <= 256;
  if (narrow || (b->dtype == sum && (self->is_packed || (is_dense && is_near))))
    self->load_b = NULL;
  if (!self->load_b && !narrow && !self->is_packed)
    read_along_rows_if_few(self, plain_product_for(isa, sum).along_rows);
  self->writes_in_place =
      og_integer(node->attributes, "plain", 0) &&
      (columns == 1 || self->loops.strides[self->loops.rank - 1][operands - 1] == self->size);
  reserve_scratch(self);
  shorten_if_small(self, device);
  return OG_OK;
}

og_status setup_matmul(const og_device *device, const og_node *node, og_kernel **kernel) {
  return setup_product(device, node, NULL, kernel);
}
