/* Setting the "matmul" kernel up: its method, its blocks and its workspace. */
#include <math.h>
#include <stdlib.h>

#include "matmul.h"

enum {
  /* A block of b that stays in L2 while strips of a pass over it. */
  BLOCK_RUNS = 3,
  BLOCK_ROWS = 44 * STRIP_ROWS,
  SHORTEST_BLOCK = 14 * STRIP_ROWS,
  TASKS_PER_THREAD = 4,
  /* A packed b that many rows use. Its blocks are as wide as half of a small L2 allows. */
  PACKED_B_BYTES = 192 << 10,
  PACKED_ROW_BYTES = 2048,
  PACKED_TASKS_PER_THREAD = 16,
  MOST_ROWS_STREAMING = 6 * STRIP_ROWS, /* with more, fetching b takes a small part of the time */
  TALLEST_BAND = 4 * STRIP_ROWS,        /* of windows, which must stay in L1 */
  BAND_ELEMENTS = 1536,                 /* sums that are still in L1 for the epilogue */
  /* Up to this many rows, copying b into panels costs more than it saves. */
  MOST_ROWS_UNPACKED = 2 * STRIP_ROWS,
  /* With more, blocks are tall, so that many rows share each copy, and as wide as L2 allows. */
  TALL_BLOCK_ROWS = 2048,
  TALL_ROW_BYTES = 8192,
  TALL_B_BYTES = 256 << 10,
  TALL_B_PANELS = 10, /* at the least: processors with wider panels have a larger L2 */
  /* Fetching a column of b costs as much as multiplying it by so many rows. */
  B_COST = 12,
  /* In products, for each piece that a row of the result is cut into. The hardware prefetches past
   * a piece's end, and so takes lines from the thread that is writing the next. */
  CUT_COST = 512,
  FEWEST_ROWS_WIDENED = 128,
  STAGED_ELEMENTS = 8192, /* in one task */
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

static bool has_plain_panels(const matmul_kernel *self) {
  return self->is_packed && self->method.group == 1;
}

static void set_blocks(matmul_kernel *self, int64_t row_blocks, int64_t column_blocks) {
  const int64_t rows = nest_rows(&self->loops), columns = nest_columns(&self->loops);
  self->row_blocks = smaller(row_blocks, divide_up(rows, STRIP_ROWS));
  self->column_blocks = smaller(column_blocks, divide_up(columns, self->panel_columns));
  self->block_rows = smaller(rows, round_up(divide_up(rows, self->row_blocks), STRIP_ROWS));
  self->block_columns = round_up(divide_up(columns, self->column_blocks), self->panel_columns);
  self->tasks = nest_planes(&self->loops) * self->row_blocks * self->column_blocks;
}

/* Many small blocks, for a b that needs no copying or that few rows use. */
static void choose_small_blocks(matmul_kernel *self) {
  const int64_t rows = nest_rows(&self->loops), columns = nest_columns(&self->loops);
  const int64_t planes = nest_planes(&self->loops), width = self->panel_columns;
  int64_t block_bytes = BLOCK_COLUMN_BYTES, runs = BLOCK_RUNS;
  if (rows <= STRIP_ROWS / 2) block_bytes *= 2; /* b is read once, so L2 does not matter */
  /* Each block of b is prefetched beside the one before, so a small first one arrives sooner. */
  const bool is_large =
      self->depth >= SUM_RUN && self->depth * columns * self->size > PACKED_B_BYTES;
  if (has_plain_panels(self) && is_large && rows > STRIP_ROWS && !self->gather_windows) {
    block_bytes = width * self->size;
    runs = divide_up(BLOCK_RUNS * CACHE_LINE, larger(block_bytes, CACHE_LINE));
  }
  int64_t column_blocks = divide_up(columns * self->size, block_bytes);
  int64_t row_blocks = divide_up(rows, BLOCK_ROWS);
  while (self->threads > 1) {
    const int64_t tasks = planes * row_blocks * column_blocks;
    const bool is_even = tasks % self->threads == 0;
    if (tasks >= self->threads * TASKS_PER_THREAD * (is_even ? 1 : 3)) break;
    const int64_t height = rows / row_blocks, breadth = columns / column_blocks;
    if (height >= 8 * STRIP_ROWS && height >= breadth / 2) row_blocks++;
    else if (breadth > (is_even ? 4 : 1) * width) column_blocks++;
    else if (height >= 2 * STRIP_ROWS && !is_even) row_blocks++;
    else break;
  }
  set_blocks(self, row_blocks, column_blocks);
  self->block_depth = self->most_depth = runs * self->method.run;
  self->band_rows =
      self->gather_windows ? smaller(self->block_rows, TALLEST_BAND) : self->block_rows;
}

/* How much more than its share the busiest thread gets, if `total` is dealt out in units. */
static double excess_share(int64_t total, int64_t unit, int threads) {
  return (double)(divide_up(divide_up(total, unit), threads) * unit * threads) / (double)total - 1;
}

/* Coming back to a packed b costs little, so blocks are short and threads finish together. */
static void choose_packed_blocks(matmul_kernel *self) {
  const int64_t rows = nest_rows(&self->loops), columns = nest_columns(&self->loops);
  const int64_t planes = nest_planes(&self->loops), width = self->panel_columns;
  /* Shallow blocks are wide, so that windows are gathered seldom. Few rows keep their sums near. */
  const int64_t most_runs = self->gather_windows || rows < SHORTEST_BLOCK ? 1 : BLOCK_RUNS;
  const int64_t runs = divide_up(self->depth, SUM_RUN);
  self->block_depth = self->most_depth = divide_up(runs, divide_up(runs, most_runs)) * SUM_RUN;
  const int64_t row_bytes =
      smaller(PACKED_B_BYTES / smaller(self->depth, self->block_depth), PACKED_ROW_BYTES);
  const int64_t usual = BLOCK_COLUMN_BYTES / self->size;
  int64_t column_blocks = divide_up(columns, larger(row_bytes / self->size, usual) / width * width);
  int64_t row_blocks = divide_up(rows, BLOCK_ROWS);
  /* Threads that share rows out all read the whole of b, so they share columns if those go round.
   */
  const double by_rows = excess_share(rows, STRIP_ROWS, self->threads) + 0.03;
  if (rows >= self->threads * MOST_ROWS_STREAMING &&
      by_rows < excess_share(columns, width, self->threads) / (double)(planes * row_blocks))
    row_blocks = round_up(row_blocks, self->threads);
  while (self->threads > 1) {
    const int64_t tasks = planes * row_blocks * column_blocks;
    const bool is_even = tasks % self->threads == 0;
    if (tasks >= self->threads * PACKED_TASKS_PER_THREAD * (is_even ? 1 : 2)) break;
    const int64_t narrowest = !is_even ? width : self->gather_windows ? 2 * usual : usual;
    if (rows / (row_blocks + 1) >= (self->b_size < self->size ? BLOCK_ROWS : SHORTEST_BLOCK))
      row_blocks++;
    else if (columns / (column_blocks + 1) >= narrowest) column_blocks++;
    else if (!is_even && rows / (row_blocks + 1) >= 2 * STRIP_ROWS) row_blocks++;
    else break;
  }
  set_blocks(self, row_blocks, column_blocks);
  const int64_t band = larger(1, BAND_ELEMENTS / self->block_columns / STRIP_ROWS) * STRIP_ROWS;
  self->band_rows =
      smaller(self->block_rows, self->gather_windows ? smaller(band, TALLEST_BAND) : band);
  /* A transposed a is read along its columns, so a band must cover whole cache lines of them. */
  if (llabs(self->a_depth_stride) > self->a_size) self->band_rows = self->block_rows;
}

/* Roughly when the last thread finishes. Part of a task is lost, as threads never keep in step. */
static double finishing_time(const matmul_kernel *self) {
  const int64_t columns = smaller(self->block_columns, nest_columns(&self->loops));
  const int64_t a_cost = self->panel_columns / 2; /* in columns, of fetching a row of a */
  const int64_t row = columns + a_cost + CUT_COST / larger(1, self->depth);
  const double task = (double)(self->block_rows + B_COST) * (double)row;
  return task * ((double)divide_up(self->tasks, self->threads) + (self->threads > 1 ? 0.05 : 0));
}

/* Few large blocks, since each copies its part of b, in numbers that keep all threads busy. */
static void choose_tall_blocks(matmul_kernel *self, const cpu_isa *isa) {
  const int64_t rows = nest_rows(&self->loops), columns = nest_columns(&self->loops);
  const int64_t b_bytes = larger(TALL_B_BYTES, TALL_B_PANELS * isa->panel_bytes * SUM_RUN);
  const int64_t run = larger(1, smaller(self->depth, SUM_RUN));
  const int64_t widest = smaller(b_bytes / run, TALL_ROW_BYTES) / self->size;
  const int64_t fewest_down = divide_up(rows, TALL_BLOCK_ROWS);
  const int64_t fewest_across = divide_up(columns, widest + self->panel_columns);
  int64_t best_down = fewest_down, best_across = fewest_across;
  double soonest = INFINITY;
  for (int64_t across = fewest_across; across < fewest_across + self->threads; across++) {
    const int64_t abreast = nest_planes(&self->loops) * across;
    const int64_t fewest_turns = divide_up(abreast * fewest_down, self->threads);
    for (int64_t more = 0; more < 2 * TASKS_PER_THREAD; more++) {
      const int64_t down =
          larger(fewest_down + more, (fewest_turns + more) * self->threads / abreast);
      set_blocks(self, down, across);
      if (finishing_time(self) >= soonest) continue;
      soonest = finishing_time(self), best_down = down, best_across = across;
    }
  }
  set_blocks(self, best_down, best_across);
  const int64_t runs = b_bytes / (self->block_columns * self->size * SUM_RUN);
  self->block_depth = smaller(BLOCK_RUNS, larger(1, runs)) * SUM_RUN;
  self->most_depth = self->block_depth + SUM_RUN / 4;
  const int64_t band = round_up(divide_up(TILE_ELEMENTS, self->block_columns), STRIP_ROWS);
  self->band_rows = smaller(self->block_rows, band);
}

static void choose_blocks(matmul_kernel *self, const og_device *device) {
  const int64_t rows = nest_rows(&self->loops), columns = nest_columns(&self->loops);
  /* A product of few rows is bound by reading b, which costs about as much as four rows. */
  const double vectors =
      (double)nest_planes(&self->loops) * (double)divide_up(columns * self->size, 32);
  self->threads = threads_for(device, vectors * ((double)(rows + 4) * (double)self->depth / 2 +
                                                 (double)rows * self->epilogue.cost));
  const bool is_copied = !self->is_packed && !self->is_dotted && !self->method.quantize;
  const int64_t bytes = ((rows + columns) * self->depth + rows * columns) * self->size;
  if (is_copied) self->is_tall = rows > MOST_ROWS_UNPACKED;
  else self->is_tall = has_plain_panels(self) && rows > MOST_ROWS_STREAMING && bytes > TALL_B_BYTES;
  if (!self->is_tall) choose_small_blocks(self);
  else if (self->is_packed) choose_packed_blocks(self);
  else choose_tall_blocks(self, device->isa);
  self->threads = (int)smaller(self->threads, self->tasks);
  const int64_t most_rows = has_plain_panels(self) ? MOST_ROWS_STREAMING : STRIP_ROWS;
  self->streams_b = self->is_packed && nest_planes(&self->loops) * rows <= most_rows;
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

/* Register tiles would walk down narrow columns of a large b, which defeats caches and prefetchers.
 */
static void read_along_rows_if_few(matmul_kernel *self, product_function along_rows) {
  const int64_t row_bytes = nest_columns(&self->loops) * self->size;
  if (nest_rows(&self->loops) > MOST_ROWS_ALONG || row_bytes <= BLOCK_COLUMN_BYTES ||
      row_bytes * self->depth <= TALL_B_BYTES)
    return;
  const int64_t abreast = divide_up(self->threads, nest_planes(&self->loops));
  self->method.multiply = along_rows;
  set_blocks(self, 1, round_up(divide_up(row_bytes, LONGEST_ROW_READ), abreast));
  self->block_depth = self->most_depth = SUM_RUN;
  self->band_rows = self->block_rows;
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
