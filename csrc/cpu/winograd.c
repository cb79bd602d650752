/* 3 by 3 convolutions by Winograd's F(2x2, 3x3), with 16 multiplications for every 36.
 *
 * The weight stays in the direct kernel's packing, and each task turns its part into points. A
 * result is made only from the pixels in its own window. But their terms cancel, so
 * - an infinity turns into NaN: results that are not finite are computed again, directly;
 * - a pixel adds rounding errors in proportion to the largest tap and not to its own: the direct
 *   kernel runs unless the weight's word at "balanced_word" says that its taps are of like size. */
#include "winograd.h"

#include <math.h>

#include "matmul.h"
#include "pixel_epilogue.h"
#include "threads.h"

enum {
  FEWEST_TILES = 16,        /* in an image, or turning the weight into points costs too much */
  MOST_TILES = 102,         /* in a task */
  WEIGHT_BYTES = 128 << 10, /* of one row of points, which stays in L2 */
  WIDEST_STEP = 64,         /* columns */
  LINE = CACHE_LINE / sizeof(float),
};

typedef struct {
  og_kernel base;
  og_kernel *direct;
  const cpu_isa *isa;
  window_geometry windows;
  pixel_epilogue epilogue;
  tile_function widen; /* the weight, unless it is float32 */
  bool has_bias;
  int threads;
  int64_t channels, columns, matrix_terms; /* of one group */
  int64_t weight_size, balanced_word, panel_columns;
  int64_t tiles, tiles_down, tiles_across;
  int64_t tile_blocks, column_blocks, step_columns;
  int64_t image_row, image_point, weight_point, sums_point; /* strides in floats */
  /* Offsets in a thread's workspace, in floats. */
  int64_t zeros, image_points, weight_points, sums_points, pixels, widened, spare, scratch_floats;
  instruction code[];
} winograd_kernel;

typedef struct {
  const winograd_kernel *kernel;
  void *const *pointers;
} winograd_job;

/* Some tiles and columns, and a thread's room for them. */
typedef struct {
  int64_t group, first_tile, tiles, column, columns;
  const float *weights, *bias;
  float *scratch;
} winograd_step;

static int64_t count_tiles(slide axis) { return divide_up(axis.count, TILE_SIDE); }

static int64_t count_tasks(const winograd_kernel *self) {
  return self->windows.groups * self->tile_blocks * self->column_blocks;
}

static int64_t tap_floats(const winograd_kernel *self) {
  return self->channels * self->panel_columns;
}

/* Sums the products of all points. The last nine each prefetch a ninth of `next`. */
static void multiply_points(const winograd_kernel *self, const winograd_step *step,
                            const char *next) {
  const int64_t panels = divide_up(step->columns, self->panel_columns), tap = tap_floats(self);
  float *weights = step->scratch + self->weight_points;
  for (int point = 0; point < POINTS; point++) {
    for (int64_t panel = 0; panel < panels && point % POINTS_SIDE == 0; panel++)
      self->isa->images->taps_to_points(step->weights + panel * TILE_TAPS * tap, tap,
                                        point / POINTS_SIDE, weights + panel * tap,
                                        self->weight_point);
    const int ninth = point - (POINTS - TILE_TAPS);
    self->isa->products->float32.multiply(&(product_block){
        .rows = step->tiles,
        .columns = round_up(step->columns, self->isa->vector_bytes / sizeof(float)),
        .depth = self->channels,
        .a = (const char *)(step->scratch + self->image_points + point * self->image_point),
        .a_row = self->image_row * sizeof(float),
        .b = (const char *)(weights + point % POINTS_SIDE * self->weight_point),
        .b_row = self->panel_columns * sizeof(float),
        .b_panel = tap * sizeof(float),
        .b_next = next && ninth >= 0 ? next + ninth * panels * tap * self->weight_size : NULL,
        .c = (char *)(step->scratch + self->sums_points + point * self->sums_point),
        .c_row = self->step_columns * sizeof(float),
    });
  }
}

static void repair_pixels(const winograd_job *job, const winograd_step *step, pixel_run run) {
  const winograd_kernel *self = job->kernel;
  const int64_t depth = TILE_TAPS * self->channels;
  const int64_t line = step->group * self->windows.batch * self->windows.down.count + run.line;
  float *exact = step->scratch + self->spare, *window = exact + self->step_columns;
  for (int64_t pixel = 0; pixel < run.pixels; pixel++) {
    const int64_t row = line * self->windows.across.count + run.first_pixel + pixel;
    self->isa->images->gather_windows(&self->windows,
                                      &(window_rows){job->pointers[A], row, 1, 0, depth, window});
    self->isa->products->float32.multiply(&(product_block){
        .rows = 1,
        .columns = step->columns,
        .depth = depth,
        .a = (const char *)window,
        .b = (const char *)step->weights,
        .b_row = self->panel_columns * sizeof(float),
        .b_panel = depth * self->panel_columns * sizeof(float),
        .c = (char *)exact,
        .addend = (const char *)step->bias,
    });
    float *values = (float *)run.values + pixel * run.pixel_stride;
    for (int64_t column = 0; column < step->columns; column++)
      if (!isfinite(values[column])) values[column] = exact[column];
  }
}

static void finish_tiles(const winograd_job *job, const winograd_step *step) {
  const winograd_kernel *self = job->kernel;
  const int64_t height = self->windows.down.count, width = self->windows.across.count;
  point_matrices sums = {step->scratch + self->sums_points, self->sums_point, self->step_columns};
  float *pixels = step->scratch + self->pixels;
  for (int64_t done = 0, tiles; done < step->tiles; done += tiles, sums.data += tiles * sums.row) {
    const int64_t across = (step->first_tile + done) % self->tiles_across;
    const int64_t down = (step->first_tile + done) / self->tiles_across;
    tiles = smaller(step->tiles - done, self->tiles_across - across);
    const bool is_finite =
        self->isa->images->points_to_pixels(sums, tiles, step->columns, step->bias, pixels);
    const int64_t top = down % self->tiles_down * TILE_SIDE;
    for (int64_t line = 0; line < smaller(TILE_SIDE, height - top); line++) {
      const pixel_run run = {
          .line = down / self->tiles_down * height + top + line,
          .first_pixel = across * TILE_SIDE,
          .pixels = smaller(tiles * TILE_SIDE, width - across * TILE_SIDE),
          .first_channel = step->group * self->columns + step->column,
          .channels = step->columns,
          .values = pixels + line * tiles * TILE_SIDE * sums.row,
          .pixel_stride = sums.row,
      };
      if (!is_finite) repair_pixels(job, step, run);
      finish_pixels(&self->epilogue, job->pointers, run, (char *)step->scratch);
    }
  }
}

static const float *as_float32(const winograd_kernel *self, const char *weights, int64_t count,
                               float *scratch) {
  if (!self->widen) return (const float *)weights;
  const tile_view to = {(char *)(scratch + self->widened), 0, sizeof(float)};
  const tile_view from = {(char *)weights, 0, self->weight_size};
  self->widen(1, count, (const tile_view *[]){&to, &from});
  return scratch + self->widened;
}

static void run_winograd_task(const void *argument, int64_t task, int thread) {
  const winograd_job *job = argument;
  const winograd_kernel *self = job->kernel;
  const int workspace = self->epilogue.last_operand + self->epilogue.code.operands;
  const int64_t down = task / self->column_blocks % self->tile_blocks,
                across = task % self->column_blocks;
  winograd_step step = {
      .group = task / self->column_blocks / self->tile_blocks,
      .first_tile = self->tiles * down / self->tile_blocks,
      .scratch = (float *)job->pointers[workspace] + thread * self->scratch_floats,
  };
  step.tiles = self->tiles * (down + 1) / self->tile_blocks - step.first_tile;
  memset(step.scratch + self->zeros, 0, (size_t)self->image_row * sizeof(float));
  self->isa->images->image_to_points(
      &self->windows, (const float *)job->pointers[A] + step.group * self->channels,
      step.scratch + self->zeros, step.first_tile, step.tiles,
      (point_matrices){step.scratch + self->image_points, self->image_point, self->image_row});
  const int64_t width = self->panel_columns, panels = divide_up(self->columns, width);
  const int64_t end = smaller(self->columns, panels * (across + 1) / self->column_blocks * width);
  const int64_t depth = TILE_TAPS * self->channels;
  for (step.column = panels * across / self->column_blocks * width; step.column < end;
       step.column += step.columns) {
    step.columns = smaller(self->step_columns, end - step.column);
    const char *weights =
        (const char *)job->pointers[B] +
        (step.group * self->matrix_terms + step.column * depth) * self->weight_size;
    step.weights = as_float32(self, weights, round_up(step.columns, width) * depth, step.scratch);
    if (self->has_bias)
      step.bias = (const float *)job->pointers[B + 1] + step.group * self->columns + step.column;
    const bool is_last = step.column + step.columns == end;
    multiply_points(self, &step,
                    is_last ? NULL : weights + step.columns * depth * self->weight_size);
    finish_tiles(job, &step);
  }
}

static og_status launch_winograd(const og_kernel *kernel, void *binding, og_stream *stream,
                                 int32_t step) {
  const winograd_kernel *self = (const winograd_kernel *)kernel;
  const winograd_job job = {self, binding};
  const char *word = (const char *)job.pointers[B] + self->balanced_word * self->weight_size;
  if (memcmp(word, &(float){0}, (size_t)self->weight_size) == 0)
    return launch_matmul(self->direct, binding, stream, step);
  run_tasks(run_winograd_task, &job, count_tasks(self), self->threads);
  return OG_OK;
}

/* Fewer tiles in a task mean more work on the weight, and fewer columns more on the image. */
static void choose_tasks(winograd_kernel *self, const og_device *device) {
  const int64_t channels = self->channels, width = self->panel_columns;
  const int64_t panels = divide_up(self->columns, width);
  self->threads =
      threads_for(device, (double)self->tiles * (double)(self->windows.channels * self->columns));
  self->tile_blocks = divide_up(self->tiles, MOST_TILES), self->column_blocks = 1;
  while (count_tasks(self) % self->threads && count_tasks(self) < 8 * self->threads) {
    const int64_t tiles = self->tiles / self->tile_blocks;
    if (self->columns / self->column_blocks >= 2 * tiles && self->column_blocks < panels)
      self->column_blocks++;
    else if (tiles >= 2 * STRIP_ROWS) self->tile_blocks++;
    else break;
  }
  const int64_t fitting = WEIGHT_BYTES / (POINTS_SIDE * channels * (int64_t)sizeof(float));
  self->step_columns = width * smaller(panels, larger(1, smaller(fitting, WIDEST_STEP) / width));
}

/* A spare line after each point keeps the sixteen out of each other's cache sets. */
static void reserve_scratch(winograd_kernel *self) {
  const int64_t channels = self->channels, columns = self->step_columns;
  const int64_t tiles = divide_up(self->tiles, self->tile_blocks);
  self->image_row = round_up(channels, LINE);
  self->image_point = round_up(tiles * self->image_row, 2 * LINE) + LINE;
  self->weight_point = round_up(channels * columns, 2 * LINE) + LINE;
  self->sums_point = round_up(tiles * columns, 2 * LINE) + LINE;
  self->zeros = reserve_pixel_epilogue(&self->epilogue, columns) / (int64_t)sizeof(float);
  self->image_points = self->zeros + self->image_row;
  self->weight_points = self->image_points + POINTS * self->image_point;
  self->sums_points = self->weight_points + POINTS_SIDE * self->weight_point;
  self->pixels = self->sums_points + POINTS * self->sums_point;
  self->widened = self->pixels + TILE_SIDE * TILE_SIDE * tiles * columns;
  self->spare = self->widened + (self->widen ? TILE_TAPS * channels * columns : 0);
  self->scratch_floats = round_up(self->spare + columns + TILE_TAPS * channels, LINE);
  const int64_t bytes = self->threads * self->scratch_floats * (int64_t)sizeof(float);
  self->base.workspace_bytes = (uint64_t)larger(bytes, (int64_t)self->direct->workspace_bytes);
}

static void destroy_winograd(og_kernel *kernel) {
  og_kernel *direct = ((winograd_kernel *)kernel)->direct;
  if (direct) direct->destroy(direct);
  free(kernel);
}

bool suits_winograd(const og_node *node) {
  const window_geometry windows = describe_windows(node);
  const int64_t tiles = count_tiles(windows.down) * count_tiles(windows.across);
  return og_integer(node->attributes, "balanced_word", 0) && tiles >= FEWEST_TILES &&
         windows.down.count > 1 && windows.across.count > 1;
}

og_status setup_winograd(const og_device *device, const og_node *node, og_kernel **kernel) {
  og_status status =
      og_new_kernel(sizeof(winograd_kernel) + program_bytes(node), launch_winograd, kernel);
  if (status != OG_OK) return status;
  winograd_kernel *self = (winograd_kernel *)*kernel;
  self->base.destroy = destroy_winograd;
  self->isa = device->isa;
  self->has_bias = og_integer(node->attributes, "bias", 0);
  status = setup_direct_convolution(device, node, &self->direct);
  if (status != OG_OK) return status;
  status = load_pixel_epilogue(&self->epilogue, self->isa, node, B + self->has_bias, self->code);
  if (status != OG_OK) return status;
  self->windows = describe_windows(node);
  self->balanced_word = og_integer(node->attributes, "balanced_word", 0);
  self->weight_size = og_dtype_size(node->descs[B].dtype);
  if (node->descs[B].dtype != OG_FLOAT32) self->widen = named_function(self->isa, node, "load_b");
  self->channels = self->windows.channels / self->windows.groups;
  self->columns = node->descs[B].shape[1] / self->windows.groups;
  self->matrix_terms = self->balanced_word / self->windows.groups;
  self->panel_columns = ((const matmul_kernel *)self->direct)->panel_columns;
  self->tiles_down = count_tiles(self->windows.down);
  self->tiles_across = count_tiles(self->windows.across);
  self->tiles = self->windows.batch * self->tiles_down * self->tiles_across;
  choose_tasks(self, device);
  reserve_scratch(self);
  return OG_OK;
}
