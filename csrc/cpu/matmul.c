/* Running the "matmul" kernel. */
#include "matmul.h"

#include <string.h>

#include "matmul_ahead.h"
#include "threads.h"

enum { COPIED_ROWS = 8 }; /* of b at a time, which the hardware can follow as streams */

typedef struct {
  const matmul_kernel *kernel;
  void *const *pointers;
  char *staged;
} matmul_job;

static void load_rows(const matmul_kernel *self, int64_t rows, int64_t depth, tile_view to,
                      tile_view from) {
  const tile_view *views[] = {&to, &from};
  const bool is_gapless = from.row == depth * from.column && to.row == depth * to.column;
  if (is_gapless && !self->method.quantize) self->load_a(1, rows * depth, views);
  else self->load_a(rows, depth, views);
}

static void stage_a(const void *argument, int64_t task, int thread) {
  (void)thread;
  const matmul_job *job = argument;
  const matmul_kernel *self = job->kernel;
  const int64_t height = nest_rows(&self->loops), parts = divide_up(height, self->staged_rows);
  const int64_t plane = task / parts, row = task % parts * self->staged_rows;
  const int64_t rows = smaller(self->staged_rows, height - row);
  tile_view views[MAX_OPERANDS];
  nest_views(&self->loops, job->pointers, plane, row, 0, views);
  const tile_view to = {job->staged + (plane * height + row) * self->staged_row, self->staged_row,
                        self->method.a_run_bytes / self->method.run};
  if (self->depth > self->a_depth) memset(to.data, 0, (size_t)(rows * to.row));
  load_rows(self, rows, self->a_depth, to,
            (tile_view){views[A].data, views[A].row, self->a_depth_stride});
}

static void prepare_a(const matmul_kernel *self, tile_view a, char *scratch, product_block *block) {
  block->a = a.data;
  block->a_row = a.row;
  if (!self->load_a || self->stages_a) return;
  block->a = scratch + self->a_scratch;
  block->a_row = block->depth * self->size;
  load_rows(self, block->rows, block->depth,
            (tile_view){(char *)block->a, block->a_row, self->size}, a);
}

/* `row` counts through all planes. */
static void prepare_windows(const matmul_job *job, int64_t row, int64_t start, char *scratch,
                            product_block *block) {
  const matmul_kernel *self = job->kernel;
  block->a = scratch + self->a_scratch;
  block->a_row = block->depth * self->size;
  self->gather_windows(&self->windows, &(window_rows){job->pointers[A], row, block->rows, start,
                                                      block->depth, (float *)block->a});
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
    if (self->is_tall) return;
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
  if (!self->is_packed && block->depth && block->columns % width)
    memset(panels + block->columns / width * block->b_panel, 0, (size_t)block->b_panel);
  /* A few rows at a time across all panels, so that b is read along its rows. */
  const int64_t most = self->is_packed || self->is_dotted ? block->depth : COPIED_ROWS;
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

/* Steps and scales that are fed. Both are copied into the layout that they have when packed. */
static void copy_quantized(const matmul_kernel *self, const char *b, const char *scales,
                           int64_t start, char *scratch, product_block *block) {
  const int64_t width = self->panel_columns, group = self->method.group;
  const int64_t blocks = divide_up(block->depth, SCALED_TERMS);
  const int64_t depth = smaller(block->depth, self->a_depth - start);
  block->b = block->b_next = scratch + self->b_scratch;
  block->b_row = width;
  block->b_panel = block->depth * width;
  block->scales = scratch + self->scales_scratch;
  block->scales_panel = blocks * width * SCALE_BYTES;
  for (int64_t column = 0; column < block->columns; column++) {
    char *to = (char *)block->b + column / width * block->b_panel + column % width * group;
    for (int64_t k = 0; k < depth; k++)
      to[k / 4 * 4 * width + k % 4] =
          b[(start + k) * self->b_depth_stride + column * self->b_column_stride] ^ INT8_MIN;
    to =
        (char *)block->scales + column / width * block->scales_panel + column % width * SCALE_BYTES;
    for (int64_t k = 0; k < blocks; k++)
      memcpy(to + k * width * SCALE_BYTES,
             scales + (start / SCALED_TERMS + k) * self->scales_row + column * self->scales_column,
             SCALE_BYTES);
  }
}

static void prepare_quantized(const matmul_kernel *self, char *b, const char *scales, int64_t start,
                              int64_t column, char *scratch, product_block *block) {
  if (!self->is_packed) {
    copy_quantized(self, b + column * self->b_column_stride, scales + column * self->scales_column,
                   start, scratch, block);
    return;
  }
  prepare_b(self, b, start, column, scratch, block);
  const int64_t row = self->panel_columns * SCALE_BYTES;
  block->scales_panel = divide_up(self->depth, SCALED_TERMS) * row;
  block->scales =
      scales + column / self->panel_columns * block->scales_panel + start / SCALED_TERMS * row;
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

static void run_matmul_task(const void *argument, int64_t task, int thread) {
  const matmul_job *job = argument;
  const matmul_kernel *self = job->kernel;
  const nest *loops = &self->loops;
  char *scratch = (char *)job->pointers[loops->operands] + thread * self->scratch_bytes;
  const int64_t down = task / self->column_blocks, plane = down / self->row_blocks;
  const span own_rows =
      block_span(nest_rows(loops), STRIP_ROWS, self->row_blocks, down % self->row_blocks);
  const span own_columns = columns_of_task(self, task);
  const int64_t row = own_rows.first, rows = own_rows.count, column = own_columns.first;
  tile_view views[MAX_REGISTERS + SCALES + 1];
  nest_views(loops, job->pointers, plane, row, column, views);
  const tile_view output = views[loops->operands - 1];
  char *b = views[B].data, *bias = self->has_bias ? views[self->last_operand].data : NULL;
  char *sums = self->writes_in_place ? output.data : scratch + self->c_scratch;
  prefetch_list ahead;
  product_block band = {.columns = own_columns.count};
  band.c_row = self->writes_in_place ? output.row : scratch_row_bytes(self, band.columns);
  int64_t start = 0;
  do {
    band.depth = next_depth(self, start);
    if (self->method.quantize)
      prepare_quantized(self, b, job->pointers[SCALES], start, column, scratch, &band);
    else prepare_b(self, b, start, column, scratch, &band);
    const int64_t end = start + band.depth, stride = self->a_depth_stride;
    tile_view a = {views[A].data + start * stride, views[A].row, stride};
    if (self->stages_a) {
      a.row = self->staged_row;
      a.data = job->staged + (plane * nest_rows(loops) + row) * a.row +
               start / self->method.run * self->method.a_run_bytes;
    }
    const bool is_last = end == self->depth, prefetches = self->is_tall && band.depth >= 32;
    const byte_rows next_b = prefetches ? next_block_of_b(self, b, end, task) : (byte_rows){0};
    const int64_t a_bytes = a.column == self->a_size && !self->stages_a ? band.depth * a.column : 0;
    for (int64_t done = 0; done < rows; done += band.rows, a.data += band.rows * a.row) {
      band.rows = next_rows(rows - done, self->band_rows);
      band.c = sums + (self->keeps_sums ? done * band.c_row : 0);
      band.addend = start ? band.c : bias;
      band.addend_row = start ? band.c_row : 0;
      const bool has_epilogue = is_last && !self->writes_in_place;
      if (prefetches) {
        const int64_t below = smaller(self->band_rows, rows - done - band.rows);
        const char *again = views[A].data + (is_last ? 0 : end * stride);
        list_upcoming(self, &band, rows, done,
                      below ? rows_of(a.data + band.rows * a.row, below, a.row, a_bytes)
                            : rows_of(again, self->band_rows, a.row, a_bytes),
                      next_b, has_epilogue ? views + self->last_operand : NULL, &ahead);
        band.upcoming = ahead.runs, band.upcoming_end = ahead.runs + ahead.count;
      }
      if (self->gather_windows)
        prepare_windows(job, plane * nest_rows(loops) + row + done, start, scratch, &band);
      else prepare_a(self, a, scratch, &band);
      self->method.multiply(&band);
      if (has_epilogue) run_epilogue(self, &band, views + self->last_operand, scratch);
    }
  } while ((start += band.depth) < self->depth);
}

og_status launch_matmul(const og_kernel *kernel, void *binding, og_stream *stream, int32_t step) {
  (void)stream, (void)step;
  const matmul_kernel *self = (const matmul_kernel *)kernel;
  matmul_job job = {self, binding, NULL};
  if (self->stages_a) {
    job.staged = (char *)job.pointers[self->loops.operands] + self->threads * self->scratch_bytes;
    const int64_t parts = divide_up(nest_rows(&self->loops), self->staged_rows);
    run_tasks(stage_a, &job, nest_planes(&self->loops) * parts, self->staging_threads);
  }
  streamed_input weights = {0};
  if (self->streams_b) {
    const int64_t bytes = nest_columns(&self->loops) * self->depth * self->b_size;
    weights = (streamed_input){job.pointers[B], bytes / self->tasks, self->tasks};
  }
  run_streaming_tasks(run_matmul_task, &job, self->tasks, self->threads, weights);
  return OG_OK;
}
