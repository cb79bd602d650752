/* The "stencil" kernel: pools and depthwise convolutions, whose windows stay within a channel.
 *
 * Operands: an image of any strides; for a convolution float32 weights [taps][channels] and an
 * optional bias; those of a fused program. Attributes, beside the program's: "slides", "bias",
 * "plain", "kind", one of those below, and "load_a", which converts the image to float32.
 *
 * A task copies its part of the image, with the padding, so that the loops over taps test nothing.
 */
#include <math.h>

#include "images.h"
#include "pixel_epilogue.h"
#include "threads.h"

enum { IMAGE, WEIGHTS, BIAS };
enum { CONVOLUTION, MAXIMUM, SUM, MEAN, PADDED_MEAN };
enum {
  MOST_CHANNELS = 64,
  STAGED_LINE_FLOATS = 4096,
  STAGED_FLOATS = 32768, /* they stay in L2 */
  TASKS_PER_THREAD = 4,
};

typedef struct {
  og_kernel base;
  const struct image_functions *functions;
  tile_function load;
  window_geometry windows;
  pixel_epilogue epilogue;
  int kind, threads;
  bool has_bias, writes_in_place;
  int64_t image_batch, image_line, image_pixel, image_channel, weights_tap; /* bytes, and floats */
  int64_t block_lines, block_pixels, block_channels; /* the last is whole vectors */
  int64_t line_blocks, pixel_blocks, channel_blocks, tasks;
  int64_t staged_line;                               /* in floats */
  int64_t staged, results, divisors, scratch_floats; /* offsets in a thread's workspace */
  int64_t *offsets;
  instruction code[]; /* and then the offsets */
} stencil_kernel;

typedef struct {
  const stencil_kernel *kernel;
  void *const *pointers;
} stencil_job;

/* How much of the padded image so many windows cover. */
static int64_t reach_of(slide axis, int64_t windows) {
  return (windows - 1) * axis.stride + (axis.size - 1) * axis.dilation + 1;
}

/* How many taps of a window lie in the image, or for a padded mean in it and its padding. */
static int64_t counted_taps(const stencil_kernel *self, slide axis, int64_t window) {
  const int64_t start = window * axis.stride - axis.before;
  const int64_t end = axis.length + (self->kind == PADDED_MEAN ? axis.after : 0);
  if (start >= 0 && start + reach_of(axis, 1) <= end) return axis.size;
  int64_t count = 0;
  for (int64_t tap = 0, at = start; tap < axis.size; tap++, at += axis.dilation)
    count += at < end && (at >= 0 || self->kind == PADDED_MEAN);
  return count;
}

static void fill(float *from, const float *end, float value) {
  while (from < end) *from++ = value;
}

/* Line `line` of the padded image, as far as the run's windows cover it. */
static void stage_line(const stencil_kernel *self, const char *image, int64_t line, pixel_run run,
                       float *to) {
  const slide down = self->windows.down, across = self->windows.across;
  const float padding = self->kind == MAXIMUM ? -INFINITY : 0;
  const int64_t width = self->block_channels, reach = reach_of(across, run.pixels);
  const int64_t y = line - down.before, x = run.first_pixel * across.stride - across.before;
  const int64_t first = larger(-x, 0), end = smaller(across.length - x, reach);
  const bool is_outside = y < 0 || y >= down.length || first >= end;
  if (is_outside || run.channels < width) fill(to, to + reach * width, padding);
  if (is_outside) return;
  fill(to, to + first * width, padding);
  fill(to + end * width, to + reach * width, padding);
  const tile_view staged = {(char *)(to + first * width), width * sizeof(float), sizeof(float)};
  const tile_view source = {(char *)image + y * self->image_line + (x + first) * self->image_pixel,
                            self->image_pixel, self->image_channel};
  self->load(end - first, run.channels, (const tile_view *[]){&staged, &source});
}

static void run_stencil_task(const void *argument, int64_t task, int thread) {
  const stencil_job *job = argument;
  const stencil_kernel *self = job->kernel;
  const slide down = self->windows.down, across = self->windows.across;
  const int workspace = self->epilogue.last_operand + self->epilogue.code.operands;
  float *scratch = (float *)job->pointers[workspace] + thread * self->scratch_floats;
  pixel_run run = {.values = scratch + self->results, .pixel_stride = self->block_channels};
  run.first_channel = task % self->channel_blocks * self->block_channels;
  run.channels = smaller(self->block_channels, self->windows.channels - run.first_channel);
  run.first_pixel = (task /= self->channel_blocks) % self->pixel_blocks * self->block_pixels;
  run.pixels = smaller(self->block_pixels, across.count - run.first_pixel);
  const int64_t top = (task /= self->pixel_blocks) % self->line_blocks * self->block_lines;
  const int64_t batch = task / self->line_blocks;
  const char *image = (const char *)job->pointers[IMAGE] + batch * self->image_batch +
                      run.first_channel * self->image_channel;
  stencil_row row = {
      .kind = self->kind == CONVOLUTION ? WEIGHTED_SUM
              : self->kind == MAXIMUM   ? LARGEST
                                        : PLAIN_SUM,
      .pixels = run.pixels,
      .channels = run.channels,
      .taps = down.size * across.size,
      .from_pixel = across.stride * self->block_channels,
      .offsets = self->offsets,
      .weights_tap = self->weights_tap,
      .to = scratch + self->results,
      .to_pixel = self->block_channels,
  };
  if (self->kind == CONVOLUTION) row.weights = (float *)job->pointers[WEIGHTS] + run.first_channel;
  if (self->has_bias) row.bias = (float *)job->pointers[BIAS] + run.first_channel;
  if (self->kind >= MEAN) row.divisors = scratch + self->divisors;
  int64_t staged = 0, taps_down = -1;
  for (int64_t line = 0; line < smaller(self->block_lines, down.count - top); line++) {
    for (staged = larger(staged, line * down.stride); staged < reach_of(down, line + 1); staged++)
      stage_line(self, image, top * down.stride + staged, run,
                 scratch + self->staged + staged * self->staged_line);
    if (row.divisors && counted_taps(self, down, top + line) != taps_down) {
      taps_down = counted_taps(self, down, top + line);
      for (int64_t pixel = 0; pixel < run.pixels; pixel++)
        scratch[self->divisors + pixel] =
            (float)(taps_down * counted_taps(self, across, run.first_pixel + pixel));
    }
    row.from = scratch + self->staged + line * down.stride * self->staged_line;
    run.line = batch * down.count + top + line;
    if (self->writes_in_place) {
      tile_view views[2];
      nest_views(&self->epilogue.loops, job->pointers + self->epilogue.last_operand, run.line,
                 run.first_pixel, run.first_channel, views);
      row.to = (float *)views[1].data, row.to_pixel = views[1].row / (int64_t)sizeof(float);
    }
    self->functions->run_stencil(&row);
    if (!self->writes_in_place) finish_pixels(&self->epilogue, job->pointers, run, (char *)scratch);
  }
}

static og_status launch_stencil(const og_kernel *kernel, void *binding, og_stream *stream,
                                int32_t step) {
  (void)stream, (void)step;
  const stencil_kernel *self = (const stencil_kernel *)kernel;
  run_tasks(run_stencil_task, &(stencil_job){self, binding}, self->tasks, self->threads);
  return OG_OK;
}

/* The most windows whose reach fits `room`, evened out so that the last block is no sliver. */
static int64_t windows_within(slide axis, int64_t room) {
  const int64_t reach = reach_of(axis, 1);
  const int64_t most = (larger(room, 2 * reach) - reach) / axis.stride + 1;
  return divide_up(axis.count, divide_up(axis.count, most));
}

static void choose_blocks(stencil_kernel *self, const og_device *device, int64_t image_size) {
  const window_geometry *windows = &self->windows;
  const int64_t lanes = device->isa->vector_bytes / (int64_t)sizeof(float);
  const double results = (double)windows->batch * (double)divide_up(windows->channels, 8) *
                         (double)windows->down.count * (double)windows->across.count;
  self->threads =
      threads_for(device, results * (double)(windows->down.size * windows->across.size + 4));
  /* Planes of channels are read as streams, and many would crowd the cache. */
  const bool has_planes = llabs(self->image_channel) > llabs(self->image_pixel);
  const int64_t most = has_planes ? CACHE_LINE / image_size : MOST_CHANNELS;
  self->block_channels =
      round_up(divide_up(windows->channels, divide_up(windows->channels, most)), lanes);
  self->channel_blocks = divide_up(windows->channels, self->block_channels);
  self->block_pixels = windows_within(windows->across, STAGED_LINE_FLOATS / self->block_channels);
  self->pixel_blocks = divide_up(windows->across.count, self->block_pixels);
  self->staged_line = reach_of(windows->across, self->block_pixels) * self->block_channels;
  const int64_t abreast = windows->batch * self->pixel_blocks * self->channel_blocks;
  const int64_t wanted = self->threads > 1 ? TASKS_PER_THREAD * self->threads : 1;
  const int64_t share = divide_up(windows->down.count, divide_up(wanted, abreast));
  self->block_lines = windows_within(
      windows->down, smaller(STAGED_FLOATS / self->staged_line, reach_of(windows->down, share)));
  self->line_blocks = divide_up(windows->down.count, self->block_lines);
  self->tasks = abreast * self->line_blocks;
}

static void reserve_scratch(stencil_kernel *self) {
  const slide down = self->windows.down, across = self->windows.across;
  for (int64_t tap = 0; tap < down.size * across.size; tap++)
    self->offsets[tap] = tap / across.size * down.dilation * self->staged_line +
                         tap % across.size * across.dilation * self->block_channels;
  self->staged =
      reserve_pixel_epilogue(&self->epilogue, self->block_channels) / (int64_t)sizeof(float);
  self->results = self->staged + reach_of(down, self->block_lines) * self->staged_line;
  self->divisors = self->results + self->block_pixels * self->block_channels;
  self->scratch_floats = round_up(self->divisors + self->block_pixels, CACHE_LINE / sizeof(float));
  self->base.workspace_bytes = (uint64_t)(self->threads * self->scratch_floats) * sizeof(float);
}

og_status setup_stencil(const og_device *device, const og_node *node, og_kernel **kernel) {
  const window_geometry windows = describe_windows(node);
  const size_t offsets_bytes = (size_t)(windows.down.size * windows.across.size) * sizeof(int64_t);
  og_status status = og_new_kernel(sizeof(stencil_kernel) + program_bytes(node) + offsets_bytes,
                                   launch_stencil, kernel);
  if (status != OG_OK) return status;
  stencil_kernel *self = (stencil_kernel *)*kernel;
  self->offsets = (int64_t *)((char *)self->code + program_bytes(node));
  self->functions = device->isa->images;
  self->windows = windows;
  self->kind = (int)og_integer(node->attributes, "kind", CONVOLUTION);
  self->has_bias = og_integer(node->attributes, "bias", 0);
  self->load = named_function(device->isa, node, "load_a");
  if (!self->load) return og_fail(OG_FAILED, "expected 'load_a'");
  const int last_operand = self->kind == CONVOLUTION ? WEIGHTS + self->has_bias : IMAGE;
  status = load_pixel_epilogue(&self->epilogue, device->isa, node, last_operand, self->code);
  if (status != OG_OK) return status;
  const og_desc *image = &node->descs[IMAGE];
  const int64_t size = og_dtype_size(image->dtype);
  self->image_batch = image->strides[0] * size;
  self->image_line = image->strides[image->rank - 3] * size;
  self->image_pixel = image->strides[image->rank - 2] * size;
  self->image_channel = image->strides[image->rank - 1] * size;
  if (self->kind == CONVOLUTION) self->weights_tap = node->descs[WEIGHTS].strides[0];
  const nest *loops = &self->epilogue.loops;
  self->writes_in_place = og_integer(node->attributes, "plain", 0) && loops->operands == 2 &&
                          loops->strides[loops->rank - 1][1] == sizeof(float) &&
                          windows.channels * sizeof(float) % device->isa->vector_bytes == 0;
  choose_blocks(self, device, size);
  reserve_scratch(self);
  return OG_OK;
}
