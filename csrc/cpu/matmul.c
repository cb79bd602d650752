/* The "matmul" kernel: blocked products, each block followed by a fused program while it is hot.
 *
 * Operands: a, b, an optional bias, the program's other inputs, its outputs. The program's first
 * register is the product, and its other operands follow. Attributes, beside the program's:
 *   "sum"        the og_dtype that sums are kept in
 *   "load_a", "load_b"  the tile functions that convert a and b to it
 *   "bias"       whether there is a bias: a vector over the columns, in the dtype of the sums
 *   "packed"     whether b is stored as [panel][depth][panel width], whatever its strides say
 *   "plain"      whether the program only copies the product to the one output */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "program.h"
#include "threads.h"

enum {
  /* A block of b that stays in L2 while strips of a pass over it. */
  BLOCK_DEPTH = 3 * SUM_RUN,
  BLOCK_COLUMN_BYTES = 256,
  BLOCK_ROWS = 44 * STRIP_ROWS,
  TASKS_PER_THREAD = 4,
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
  COPIED_ROWS = 8,     /* of b at a time, which the hardware can follow as streams */
  PREFETCHED_ROWS = 4, /* of the next block of b, beside one band */
};

enum { A, B, BIAS };

typedef struct {
  og_kernel base;
  program epilogue;
  product_function multiply;
  tile_function load_a, load_b; /* NULL where the product can read the operand in place */
  bool has_bias, is_packed, is_tall, writes_in_place;
  bool keeps_sums; /* of a whole block, and not just of one band */
  int threads;
  int64_t size, a_size, b_size; /* bytes of a sum, and of an element of a and of b */
  int64_t panel_columns;
  int64_t depth, a_depth_stride, b_depth_stride, b_column_stride;
  int64_t block_rows, block_columns, row_blocks, column_blocks, tasks;
  int64_t block_depth, most_depth; /* the last block may be deeper, to leave no sliver */
  int64_t band_rows; /* of a block, that are loaded, multiplied and finished together */
  int64_t epilogue_rows;
  int64_t a_scratch, b_scratch, c_scratch, scratch_bytes; /* offsets in a thread's workspace */
  nest loops; /* over the product; a moves only with the rows, and b only with the planes */
  instruction code[];
} matmul_kernel;

typedef struct {
  const matmul_kernel *kernel;
  void *const *pointers;
} matmul_job;

static void prepare_a(const matmul_kernel *self, tile_view a, char *scratch, product_block *block) {
  block->a = a.data;
  block->a_row = a.row;
  if (!self->load_a) return;
  block->a = scratch + self->a_scratch;
  block->a_row = block->depth * self->size;
  const tile_view *views[] = {&(tile_view){(char *)block->a, block->a_row, self->size}, &a};
  if (a.row == block->depth * a.column) self->load_a(1, block->rows * block->depth, views);
  else self->load_a(block->rows, block->depth, views);
}

static void prepare_b(const matmul_kernel *self, char *b, int64_t start, int64_t column,
                      char *scratch, product_block *block) {
  const int64_t width = self->panel_columns, row = self->b_depth_stride;
  const int64_t panel = self->is_packed ? self->depth * row : width * self->b_column_stride;
  char *first = b + (column ? column / width * panel : 0) + start * row;
  if (!self->load_b) {
    block->b = first;
    block->b_next = self->is_tall ? NULL : first;
    block->b_row = row;
    block->b_panel = panel;
    if (self->is_packed && start + block->depth < self->depth) block->b_next += block->depth * row;
    else if (self->is_packed && column + block->columns < nest_columns(&self->loops))
      block->b_next += block->columns / width * panel - start * row;
    return;
  }
  char *panels = scratch + self->b_scratch;
  block->b = panels;
  block->b_next = self->is_tall ? NULL : panels;
  block->b_row = width * self->size;
  block->b_panel = block->depth * block->b_row;
  /* Stale lanes would be harmless, but for denormals among them being slow. */
  if (!self->is_packed && block->columns % width)
    memset(panels + block->columns / width * block->b_panel, 0, (size_t)block->b_panel);
  /* A few rows at a time across all panels, so that b is read along its rows. */
  const int64_t most = self->is_packed ? block->depth : COPIED_ROWS;
  for (int64_t k = 0; k < block->depth; k += most) {
    const int64_t rows = smaller(most, block->depth - k);
    tile_view to = {panels + k * block->b_row, block->b_row, self->size};
    tile_view from = {first + k * row, row, self->b_column_stride};
    const tile_view *views[] = {&to, &from};
    for (int64_t done = 0; done < block->columns; done += width) {
      if (self->is_packed) self->load_b(1, rows * width, views);
      else self->load_b(rows, smaller(width, block->columns - done), views);
      to.data += block->b_panel;
      from.data += panel;
    }
  }
}

/* It moves the views on to the rows below the block. */
static void run_epilogue(const matmul_kernel *self, const product_block *block, tile_view *views,
                         char *scratch) {
  views[0] = (tile_view){block->c, block->c_row, self->size};
  for (int64_t row = 0; row < block->rows; row += self->epilogue_rows) {
    const int64_t rows = smaller(self->epilogue_rows, block->rows - row);
    program_run(&self->epilogue, rows, block->columns, views, scratch);
    for (int k = 0; k < self->epilogue.operands; k++) views[k].data += rows * views[k].row;
  }
}

static int64_t next_depth(const matmul_kernel *self, int64_t start) {
  const int64_t left = self->depth - start;
  return left <= self->most_depth ? left : self->block_depth;
}

/* Long rows start on cache lines. Short ones stay dense, for the epilogue's sake. */
static int64_t scratch_row_bytes(const matmul_kernel *self, int64_t columns) {
  const int64_t bytes = columns * self->size;
  return bytes > BLOCK_COLUMN_BYTES ? round_up(bytes, CACHE_LINE) : bytes;
}

/* Lists rows `from` up to `to` of a view, if they are dense. Returns the list's new end. */
static prefetch_run *list_rows(prefetch_run *runs, tile_view view, int64_t from, int64_t to,
                               int64_t columns, int64_t size) {
  const int64_t step = divide_up(columns * size, SUM_RUN);
  for (int64_t row = from; row < to && view.column == size; row++)
    *runs++ = (prefetch_run){view.data + row * view.row, step};
  return runs;
}

/* What to prefetch beside a band: in the block's last bands the next block of b, which starts at
 * `b`, then the next strip of a and of the sums. A band of few tiles gets only to the first. */
static prefetch_run *list_upcoming(const matmul_kernel *self, const product_block *band,
                                   int64_t rows_left, tile_view a, tile_view b, int64_t b_rows,
                                   prefetch_run *runs) {
  const int64_t first = (rows_left - 1) / STRIP_ROWS * PREFETCHED_ROWS;
  const int64_t last = smaller(b_rows, first + PREFETCHED_ROWS);
  runs = list_rows(runs, b, first, last, band->columns, self->b_size);
  const int64_t below = smaller(rows_left, band->rows + STRIP_ROWS);
  runs = list_rows(runs, a, band->rows, below, band->depth, self->a_size);
  if (!self->keeps_sums) return runs;
  const tile_view sums = {band->c, band->c_row, self->size};
  return list_rows(runs, sums, band->rows, below, band->columns, self->size);
}

static void run_matmul_task(const void *argument, int64_t task, int thread) {
  const matmul_job *job = argument;
  const matmul_kernel *self = job->kernel;
  const nest *loops = &self->loops;
  char *scratch = (char *)job->pointers[loops->operands] + thread * self->scratch_bytes;
  int64_t column = 0, row = 0, plane = 0;
  if (task) {
    column = task % self->column_blocks * self->block_columns;
    row = task / self->column_blocks % self->row_blocks * self->block_rows;
    plane = task / self->column_blocks / self->row_blocks;
  }
  tile_view views[MAX_REGISTERS + BIAS];
  nest_views(loops, job->pointers, plane, row, column, views);
  const tile_view output = views[loops->operands - 1];
  char *b = views[B].data, *bias = self->has_bias ? views[BIAS].data : NULL;
  char *sums = self->writes_in_place ? output.data : scratch + self->c_scratch;
  const int64_t rows = smaller(self->block_rows, nest_rows(loops) - row);
  prefetch_run upcoming[2 * STRIP_ROWS + PREFETCHED_ROWS];
  product_block band = {
      .columns = smaller(self->block_columns, nest_columns(loops) - column),
      .upcoming = upcoming,
      .upcoming_end = upcoming,
  };
  band.c_row = self->writes_in_place ? output.row : scratch_row_bytes(self, band.columns);
  int64_t start = 0;
  do {
    band.depth = next_depth(self, start);
    prepare_b(self, b, start, column, scratch, &band);
    const int64_t end = start + band.depth, stride = self->a_depth_stride;
    tile_view a = {views[A].data + start * stride, views[A].row, stride};
    const tile_view next_b = {b + end * self->b_depth_stride + column * self->b_column_stride,
                              self->b_depth_stride, self->b_column_stride};
    for (int64_t done = 0; done < rows; done += band.rows, a.data += band.rows * a.row) {
      band.rows = next_rows(rows - done, self->band_rows);
      band.c = sums + (self->keeps_sums ? done * band.c_row : 0);
      band.addend = start ? band.c : bias;
      band.addend_row = start ? band.c_row : 0;
      if (self->is_tall && band.depth >= SUM_RUN / 2)
        band.upcoming_end =
            list_upcoming(self, &band, rows - done, a, next_b, next_depth(self, end), upcoming);
      prepare_a(self, a, scratch, &band);
      self->multiply(&band);
      if (!self->writes_in_place && end == self->depth)
        run_epilogue(self, &band, views + B + self->has_bias, scratch);
    }
  } while ((start += band.depth) < self->depth);
}

static og_status launch_matmul(const og_kernel *kernel, void *binding, og_stream *stream,
                               int32_t step) {
  (void)stream, (void)step;
  const matmul_job job = {(const matmul_kernel *)kernel, binding};
  run_tasks(run_matmul_task, &job, job.kernel->tasks, job.kernel->threads);
  return OG_OK;
}

/* Batch axes that b does not vary along merge into the rows. */
static void describe_loops(matmul_kernel *self, const og_node *node) {
  og_desc a = node->descs[A], b = node->descs[B];
  self->depth = a.shape[a.rank - 1];
  self->a_depth_stride = a.strides[a.rank - 1] * self->a_size;
  self->b_depth_stride =
      (self->is_packed ? self->panel_columns : b.strides[b.rank - 2]) * self->b_size;
  self->b_column_stride = (self->is_packed ? 1 : b.strides[b.rank - 1]) * self->b_size;
  a.shape[a.rank - 1] = b.shape[b.rank - 2] = 1;
  b.strides[b.rank - 1] = 0;
  nest *loops = &self->loops;
  nest_add(loops, &a);
  nest_add(loops, &b);
  for (int k = B + 1; k < node->input_count + node->output_count; k++)
    nest_add(loops, &node->descs[k]);
  nest_simplify(loops, true);
  if (loops->strides[loops->rank - 2][B] != 0) nest_insert(loops, loops->rank - 1);
}

static void set_blocks(matmul_kernel *self, int64_t row_blocks, int64_t column_blocks) {
  const int64_t rows = nest_rows(&self->loops), columns = nest_columns(&self->loops);
  self->block_rows = smaller(rows, round_up(divide_up(rows, row_blocks), STRIP_ROWS));
  self->block_columns = round_up(divide_up(columns, column_blocks), self->panel_columns);
  self->row_blocks = divide_up(rows, self->block_rows);
  self->column_blocks = divide_up(columns, self->block_columns);
  self->tasks = nest_planes(&self->loops) * self->row_blocks * self->column_blocks;
}

/* Many small blocks, for a b that needs no copying or that few rows use. */
static void choose_small_blocks(matmul_kernel *self) {
  const int64_t rows = nest_rows(&self->loops), columns = nest_columns(&self->loops);
  const int64_t planes = nest_planes(&self->loops), width = self->panel_columns;
  const int64_t wide = rows <= STRIP_ROWS / 2 ? 2 : 1; /* b is read once, so L2 does not matter */
  int64_t column_blocks = divide_up(columns * self->size, wide * BLOCK_COLUMN_BYTES);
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
  self->block_depth = self->most_depth = BLOCK_DEPTH;
  self->band_rows = self->block_rows;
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
  self->block_depth = smaller(BLOCK_DEPTH, larger(1, runs) * SUM_RUN);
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
  self->is_tall = !self->is_packed && rows > MOST_ROWS_UNPACKED;
  if (self->is_tall) choose_tall_blocks(self, device->isa);
  else choose_small_blocks(self);
  self->threads = (int)smaller(self->threads, self->tasks);
}

static void reserve_scratch(matmul_kernel *self) {
  const int64_t rows = self->band_rows, columns = self->block_columns;
  const int64_t depth_bytes = smaller(self->most_depth, self->depth) * self->size;
  self->epilogue_rows = smaller(rows, larger(1, TILE_ELEMENTS / columns));
  self->a_scratch = program_reserve(&self->epilogue, self->epilogue_rows, columns);
  self->b_scratch = self->a_scratch + round_up(self->load_a ? rows * depth_bytes : 0, CACHE_LINE);
  self->c_scratch =
      self->b_scratch + round_up(self->load_b ? columns * depth_bytes : 0, CACHE_LINE);
  self->keeps_sums = self->writes_in_place || self->depth > self->most_depth;
  const int64_t kept_rows = self->keeps_sums ? self->block_rows : rows;
  const int64_t c_bytes = self->writes_in_place ? 0 : kept_rows * scratch_row_bytes(self, columns);
  self->scratch_bytes = self->c_scratch + round_up(c_bytes, CACHE_LINE);
  self->base.workspace_bytes = (uint64_t)(self->threads * self->scratch_bytes);
}

og_status setup_matmul(const og_device *device, const og_node *node, og_kernel **kernel) {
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
  status = program_load(&self->epilogue, isa, node, operands - B - self->has_bias, self->code);
  if (status != OG_OK) return status;
  self->load_a = named_function(isa, node, "load_a");
  self->load_b = named_function(isa, node, "load_b");
  if (!self->load_a || !self->load_b) return og_fail(OG_FAILED, "expected 'load_a' and 'load_b'");

  const og_dtype sum = (og_dtype)og_integer(node->attributes, "sum", OG_FLOAT32);
  const og_desc *a = &node->descs[A], *b = &node->descs[B];
  const int64_t columns = b->shape[b->rank - 1];
  self->size = og_dtype_size(sum);
  self->a_size = og_dtype_size(a->dtype);
  self->b_size = og_dtype_size(b->dtype);
  self->multiply = sum == OG_FLOAT32   ? isa->product_float32
                   : sum == OG_FLOAT64 ? isa->product_float64
                   : self->size == 4   ? isa->product_int32
                                       : isa->product_int64;
  self->panel_columns =
      smaller(isa->panel_bytes, round_up(columns * self->size, isa->vector_bytes)) / self->size;
  describe_loops(self, node);
  choose_blocks(self, device);

  if (a->dtype == sum && self->a_depth_stride == self->size) self->load_a = NULL;
  const bool is_dense =
      self->b_column_stride == self->size && columns * self->size % isa->vector_bytes == 0;
  const bool is_near = self->block_rows <= MOST_ROWS_UNPACKED || llabs(self->b_depth_stride) <= 256;
  if (b->dtype == sum && (self->is_packed || (is_dense && is_near))) self->load_b = NULL;
  self->writes_in_place =
      og_integer(node->attributes, "plain", 0) &&
      (columns == 1 || self->loops.strides[self->loops.rank - 1][operands - 1] == self->size);
  reserve_scratch(self);
  return OG_OK;
}
