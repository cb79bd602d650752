/* The "stencil" kernel with vectors across channels. A copy is [line][pixel][channel]. */
#include "stencil.h"

enum { MOST_CHANNELS = 64, STAGED_LINE_FLOATS = 4096, STAGED_FLOATS = 32768 /* within L2 */ };

/* Line `line` of the padded image, as far as the run's windows cover it. */
static void stage_line(const stencil_kernel *self, const char *image, int64_t line, pixel_run run,
                       float *to) {
  const slide down = self->windows.down, across = self->windows.across;
  const int64_t width = self->block_channels, reach = reach_of(across, run.pixels);
  const int64_t y = line - down.before, x = run.first_pixel * across.stride - across.before;
  const int64_t first = larger(-x, 0), end = smaller(across.length - x, reach);
  const float padding = padding_of(self);
  const bool is_outside = y < 0 || y >= down.length || first >= end;
  if (is_outside || run.channels % self->lanes) self->functions->fill(to, reach * width, padding);
  if (is_outside) return;
  if (first) self->functions->fill(to, first * width, padding);
  if (end < reach) self->functions->fill(to + end * width, (reach - end) * width, padding);
  const tile_view staged = {(char *)(to + first * width), width * sizeof(float), sizeof(float)};
  const tile_view source = {(char *)image + y * self->image_line + (x + first) * self->image_pixel,
                            self->image_pixel, self->image_channel};
  self->load(end - first, run.channels, (const tile_view *[]){&staged, &source});
}

static void run_channel_task(const void *argument, int64_t task, int thread) {
  const stencil_job *job = argument;
  const stencil_kernel *self = job->kernel;
  const slide down = self->windows.down, across = self->windows.across;
  float *scratch = scratch_of(job, thread), *divisors = scratch + self->divisors;
  pixel_run run = {.first_channel = task % self->channel_blocks * self->block_channels};
  run.channels = smaller(self->block_channels, self->windows.channels - run.first_channel);
  run.first_pixel = (task /= self->channel_blocks) % self->pixel_blocks * self->block_pixels;
  run.pixels = smaller(self->block_pixels, across.count - run.first_pixel);
  const int64_t top = (task /= self->pixel_blocks) % self->line_blocks * self->block_lines;
  const int64_t batch = task / self->line_blocks;
  const char *image = (const char *)job->pointers[IMAGE] + batch * self->image_batch +
                      run.first_channel * self->image_channel;
  stencil_block block = {.kind = WEIGHTED_BY_COLUMN,
                         .from_row = across.stride * self->block_channels};
  if (self->kind == CONVOLUTION)
    block.weights = (float *)job->pointers[WEIGHTS] + run.first_channel;
  if (self->has_bias) block.bias = (float *)job->pointers[BIAS] + run.first_channel;
  if (self->kind >= MEAN) {
    block.row_divisors = divisors, block.column_divisors = divisors + run.pixels;
    count_taps(self, across, run.first_pixel, run.pixels, divisors);
  }
  for (int64_t line = 0, staged = 0; line < smaller(self->block_lines, down.count - top); line++) {
    for (staged = larger(staged, line * down.stride); staged < reach_of(down, line + 1); staged++)
      stage_line(self, image, top * down.stride + staged, run,
                 scratch + self->staged + staged * self->staged_line);
    if (self->kind >= MEAN) {
      float taps_down;
      count_taps(self, down, top + line, 1, &taps_down);
      self->functions->fill(divisors + run.pixels, self->block_channels, taps_down);
    }
    block.from = scratch + self->staged + line * down.stride * self->staged_line;
    run.line = batch * down.count + top + line;
    finish_stencil_run(job, &block, run, scratch);
  }
}

void plan_channel_stencil(stencil_kernel *self) {
  const slide down = self->windows.down, across = self->windows.across;
  const int64_t channels = self->windows.channels;
  /* Planes of channels are read as streams, and many would crowd the cache. */
  const bool has_planes = llabs(self->image_channel) > llabs(self->image_pixel);
  const int64_t most = has_planes ? self->lanes * 4 / self->image_size : MOST_CHANNELS;
  self->run_task = run_channel_task;
  self->block_channels = round_up(divide_up(channels, divide_up(channels, most)), self->lanes);
  self->block_pixels = windows_within(across, STAGED_LINE_FLOATS / self->block_channels);
  self->staged_line = reach_of(across, self->block_pixels) * self->block_channels;
  choose_line_blocks(self, STAGED_FLOATS);
  for (int64_t tap = 0; tap < down.size * across.size; tap++)
    self->offsets[tap] = tap / across.size * down.dilation * self->staged_line +
                         tap % across.size * across.dilation * self->block_channels;
  reserve_stencil_scratch(self, self->block_pixels, self->block_channels);
}
