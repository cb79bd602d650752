/* Cutting a product into the blocks that are its tasks, and those into bands. */
#include <math.h>
#include <stdlib.h>

#include "matmul.h"

enum {
  /* A block of b that stays in L2 while strips of a pass over it. */
  BLOCK_RUNS = 3,
  BLOCK_ROWS = 44 * STRIP_ROWS,
  SHORTEST_BLOCK = 14 * STRIP_ROWS,
  TASKS_PER_THREAD = 4,
  /* A packed b that few rows use. */
  STREAMED_BLOCK_BYTES = 64 << 10,
  LONG_BLOCK_RUNS = 16,
  /* A packed b that many rows use. Its blocks are as wide as half of a small L2 allows. */
  PACKED_B_BYTES = 192 << 10,
  PACKED_ROW_BYTES = 2048,
  PACKED_TASKS_PER_THREAD = 16,
  MOST_ROWS_STREAMING = 6 * STRIP_ROWS, /* with more, fetching b takes a small part of the time */
  MOST_ROWS_STREAMING_NARROW = 22 * STRIP_ROWS,
  TALLEST_BAND = 4 * STRIP_ROWS, /* of windows, which must stay in L1 */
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
};

static bool has_plain_panels(const matmul_kernel *self) {
  return self->is_packed && self->method.group == 1;
}

static bool is_large_weight(const matmul_kernel *self) {
  return has_plain_panels(self) && !self->gather_windows && self->depth >= SUM_RUN &&
         self->depth * nest_columns(&self->loops) * self->size > PACKED_B_BYTES;
}

static bool has_narrow_panels(const matmul_kernel *self) {
  return self->panel_columns * self->size <= CACHE_LINE && self->b_size == self->size;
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
  if (is_large_weight(self)) {
    const bool is_narrow = has_narrow_panels(self);
    if (rows > (is_narrow ? STRIP_ROWS / 2 : STRIP_ROWS)) {
      /* Each block is prefetched beside the one before, so a small first one arrives sooner. */
      block_bytes = larger(width * self->size, 2 * CACHE_LINE);
      runs = STREAMED_BLOCK_BYTES / block_bytes / SUM_RUN;
    } else if (is_narrow) {
      /* The hardware follows these panels by itself, and loses the thread at each jump. */
      block_bytes = BLOCK_COLUMN_BYTES, runs = LONG_BLOCK_RUNS;
    }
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

/* Narrow panels stream as well as they would be kept, unless they are too few to share a. */
static bool has_few_rows(const matmul_kernel *self) {
  const int64_t rows = nest_rows(&self->loops);
  return rows <= MOST_ROWS_STREAMING ||
         (is_large_weight(self) && has_narrow_panels(self) &&
          rows <= smaller(MOST_ROWS_STREAMING_NARROW, nest_columns(&self->loops)));
}

void choose_blocks(matmul_kernel *self, const og_device *device) {
  const int64_t rows = nest_rows(&self->loops), columns = nest_columns(&self->loops);
  /* A product of few rows is bound by reading b, which costs about as much as four rows. */
  const double vectors =
      (double)nest_planes(&self->loops) * (double)divide_up(columns * self->size, 32);
  self->threads = threads_for(device, vectors * ((double)(rows + 4) * (double)self->depth / 2 +
                                                 (double)rows * self->epilogue.cost));
  const bool is_copied = !self->is_packed && !self->is_dotted && !self->method.quantize;
  const int64_t bytes = ((rows + columns) * self->depth + rows * columns) * self->size;
  if (is_copied) self->is_tall = rows > MOST_ROWS_UNPACKED;
  else self->is_tall = has_plain_panels(self) && !has_few_rows(self) && bytes > TALL_B_BYTES;
  if (!self->is_tall) choose_small_blocks(self);
  else if (self->is_packed) choose_packed_blocks(self);
  else choose_tall_blocks(self, device->isa);
  self->threads = (int)smaller(self->threads, self->tasks);
  const int64_t most_rows = has_plain_panels(self) ? MOST_ROWS_STREAMING : STRIP_ROWS;
  self->streams_b = self->is_packed && nest_planes(&self->loops) * rows <= most_rows;
}

/* Register tiles would walk down narrow columns of a large b, which defeats caches and prefetchers.
 */
void read_along_rows_if_few(matmul_kernel *self, product_function along_rows) {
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
