/* The "matmul" kernel: blocked products, each block followed by a fused program while it is hot.
 *
 * Operands: a, b, an optional bias, the program's other inputs, its outputs. The program's first
 * register is the product, and its other operands follow. Attributes, beside the program's:
 *   "sum"        the og_dtype that sums are kept in
 *   "load_a", "load_b"  the tile functions that convert a and b to it
 *   "bias"       whether there is a bias: a vector over the columns, in the dtype of the sums
 *   "packed"     whether b is stored as [panel][depth][panel width], whatever its strides say
 *   "plain"      whether the program only copies the product to the one output */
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
};

enum { A, B, BIAS };

typedef struct {
  og_kernel base;
  program epilogue;
  product_function multiply;
  tile_function load_a, load_b; /* NULL where the product can read the operand in place */
  bool has_bias, is_packed, writes_in_place;
  int threads;
  int64_t size, b_size; /* bytes of a sum, and of an element of b */
  int64_t panel_columns;
  int64_t depth, a_depth_stride, b_depth_stride, b_column_stride;
  int64_t block_rows, block_columns, row_blocks, column_blocks, tasks;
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
  const tile_view *views[] = {&(tile_view){(char *)block->a, block->a_row, self->size},
                              &(tile_view){a.data, a.row, self->a_depth_stride}};
  self->load_a(block->rows, block->depth, views);
}

static void prepare_b(const matmul_kernel *self, char *b, int64_t start, int64_t column,
                      char *scratch, product_block *block) {
  const int64_t width = self->panel_columns, row = self->b_depth_stride;
  const int64_t panel = self->is_packed ? self->depth * row : width * self->b_column_stride;
  char *first = b + (column ? column / width * panel : 0) + start * row;
  if (!self->load_b) {
    block->b = block->b_next = first;
    block->b_row = row;
    block->b_panel = panel;
    if (self->is_packed && start + block->depth < self->depth) block->b_next += block->depth * row;
    else if (self->is_packed && column + block->columns < nest_columns(&self->loops))
      block->b_next += block->columns / width * panel - start * row;
    return;
  }
  char *to = scratch + self->b_scratch;
  block->b = block->b_next = to;
  block->b_row = width * self->size;
  block->b_panel = block->depth * block->b_row;
  for (int64_t done = 0; done < block->columns; done += width) {
    const tile_view *views[] = {&(tile_view){to, block->b_row, self->size},
                                &(tile_view){first, row, self->b_column_stride}};
    if (self->is_packed) {
      self->load_b(1, block->depth * width, views);
    } else {
      /* Stale lanes would be harmless, but for denormals among them being slow. */
      if (block->depth && block->columns - done < width) memset(to, 0, (size_t)block->b_panel);
      self->load_b(block->depth, smaller(width, block->columns - done), views);
    }
    to += block->b_panel;
    first += panel;
  }
}

static void run_epilogue(const matmul_kernel *self, const product_block *block, tile_view *views,
                         char *scratch) {
  views[0] = (tile_view){block->c, block->c_row, self->size};
  for (int64_t row = 0;;) {
    const int64_t rows = smaller(self->epilogue_rows, block->rows - row);
    program_run(&self->epilogue, rows, block->columns, views, scratch);
    if ((row += rows) == block->rows) return;
    for (int k = 0; k < self->epilogue.operands; k++) views[k].data += rows * views[k].row;
  }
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
  product_block block = {
      .rows = smaller(self->block_rows, nest_rows(loops) - row),
      .columns = smaller(self->block_columns, nest_columns(loops) - column),
      .c = self->writes_in_place ? output.data : scratch + self->c_scratch,
      .addend = self->has_bias ? views[BIAS].data : NULL,
  };
  block.c_row = self->writes_in_place ? output.row : block.columns * self->size;
  int64_t start = 0;
  do {
    block.depth = smaller(BLOCK_DEPTH, self->depth - start);
    prepare_a(self, views[A], scratch, &block);
    prepare_b(self, views[B].data, start, column, scratch, &block);
    self->multiply(&block);
    views[A].data += block.depth * self->a_depth_stride;
    block.addend = block.c;
    block.addend_row = block.c_row;
  } while ((start += BLOCK_DEPTH) < self->depth);
  if (!self->writes_in_place) run_epilogue(self, &block, views + B + self->has_bias, scratch);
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
  self->a_depth_stride = a.strides[a.rank - 1] * og_dtype_size(a.dtype);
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

static void choose_blocks(matmul_kernel *self, const og_device *device) {
  const int64_t rows = nest_rows(&self->loops), columns = nest_columns(&self->loops);
  const int64_t planes = nest_planes(&self->loops), width = self->panel_columns;
  /* A product of few rows is bound by reading b, which costs about as much as four rows. */
  const double vectors = (double)planes * (double)divide_up(columns * self->size, 32);
  self->threads = threads_for(device, vectors * ((double)(rows + 4) * (double)self->depth / 2 +
                                                 (double)rows * self->epilogue.cost));
  const int64_t wide = rows <= STRIP_ROWS / 2 ? 2 : 1; /* b is read once, so L2 does not matter */
  self->column_blocks = divide_up(columns * self->size, wide * BLOCK_COLUMN_BYTES);
  self->row_blocks = divide_up(rows, BLOCK_ROWS);
  while (self->threads > 1) {
    const int64_t tasks = planes * self->row_blocks * self->column_blocks;
    const bool is_even = tasks % self->threads == 0;
    if (tasks >= self->threads * TASKS_PER_THREAD * (is_even ? 1 : 3)) break;
    const int64_t height = rows / self->row_blocks, breadth = columns / self->column_blocks;
    if (height >= 8 * STRIP_ROWS && height >= breadth / 2) self->row_blocks++;
    else if (breadth > (is_even ? 4 : 1) * width) self->column_blocks++;
    else if (height >= 2 * STRIP_ROWS && !is_even) self->row_blocks++;
    else break;
  }
  self->block_rows = smaller(rows, round_up(divide_up(rows, self->row_blocks), STRIP_ROWS));
  self->block_columns = round_up(divide_up(columns, self->column_blocks), width);
  self->row_blocks = divide_up(rows, self->block_rows);
  self->column_blocks = divide_up(columns, self->block_columns);
  self->tasks = planes * self->row_blocks * self->column_blocks;
  self->threads = (int)smaller(self->threads, self->tasks);
}

static void reserve_scratch(matmul_kernel *self) {
  const int64_t rows = self->block_rows, columns = self->block_columns;
  const int64_t depth_bytes = smaller(BLOCK_DEPTH, self->depth) * self->size;
  self->epilogue_rows = smaller(rows, larger(1, TILE_ELEMENTS / columns));
  self->a_scratch = program_reserve(&self->epilogue, self->epilogue_rows, columns);
  self->b_scratch = self->a_scratch + round_up(self->load_a ? rows * depth_bytes : 0, CACHE_LINE);
  self->c_scratch =
      self->b_scratch + round_up(self->load_b ? columns * depth_bytes : 0, CACHE_LINE);
  const int64_t c_bytes = self->writes_in_place ? 0 : rows * columns * self->size;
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
