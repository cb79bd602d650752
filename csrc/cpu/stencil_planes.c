/* The "stencil" kernel with vectors along the lines of one channel. A copy is
 * [line][phase][pixel / stride], so that a tap of neighbouring windows meets neighbouring floats.
 */
#include "stencil.h"

enum { STAGED_LINE_FLOATS = 1024, STAGED_FLOATS = 5120 /* within L1 */ };

/* The pixels x, x + stride, ... of the lines from y on. The padding is in place already. */
static void stage_phase(const stencil_kernel *self, const char *plane, int64_t y, int64_t lines,
                        int64_t x, float *to) {
  const int64_t stride = self->windows.across.stride, width = self->windows.across.length;
  const int64_t top = larger(-y, 0), bottom = smaller(self->windows.down.length - y, lines);
  const int64_t first = divide_up(larger(-x, 0), stride);
  const int64_t end = smaller(divide_up(larger(width - x, 0), stride), self->staged_phase);
  if (top >= bottom || first >= end) return;
  const tile_view staged = {(char *)(to + top * self->staged_line + first),
                            self->staged_line * sizeof(float), sizeof(float)};
  const tile_view source = {
      (char *)plane + (y + top) * self->image_line + (x + first * stride) * self->image_pixel,
      self->image_line, stride * self->image_pixel};
  self->load(bottom - top, end - first, (const tile_view *[]){&staged, &source});
}

/* In a pixel_run, a plane stands for a line, its lines for pixels and their pixels for channels. */
static void run_planar_task(const void *argument, int64_t task, int thread) {
  const stencil_job *job = argument;
  const stencil_kernel *self = job->kernel;
  const slide down = self->windows.down, across = self->windows.across;
  float *scratch = scratch_of(job, thread), *staged = scratch + self->staged;
  const int64_t left = task % self->pixel_blocks * self->block_pixels;
  const int64_t top = (task /= self->pixel_blocks) % self->line_blocks * self->block_lines;
  const int64_t plane = task / self->line_blocks, channel = plane % self->windows.channels;
  const int64_t lines = smaller(self->block_lines, down.count - top), reach = reach_of(down, lines);
  const int64_t pixels = smaller(self->block_pixels, across.count - left);
  const char *image = (const char *)job->pointers[IMAGE] + channel * self->image_channel +
                      plane / self->windows.channels * self->image_batch;
  self->functions->fill(staged, reach * self->staged_line, padding_of(self));
  for (int64_t phase = 0; phase < self->staged_line / self->staged_phase; phase++)
    stage_phase(self, image, top * down.stride - down.before, reach,
                left * across.stride - across.before + phase, staged + phase * self->staged_phase);
  stencil_block block = {
      .kind = WEIGHTED, .from = staged, .from_row = down.stride * self->staged_line};
  if (self->kind == CONVOLUTION) block.weights = (float *)job->pointers[WEIGHTS] + channel;
  if (self->kind >= MEAN) {
    float *divisors = scratch + self->divisors;
    block.row_divisors = divisors, block.column_divisors = divisors + lines;
    count_taps(self, down, top, lines, divisors);
    count_taps(self, across, left, round_up(pixels, self->lanes), divisors + lines);
  }
  finish_stencil_run(job, &block, (pixel_run){plane, top, lines, left, pixels, NULL, 0}, scratch);
}

void plan_planar_stencil(stencil_kernel *self) {
  const slide down = self->windows.down, across = self->windows.across;
  const int64_t span = reach_of(across, 1);
  self->run_task = run_planar_task;
  self->block_channels = 1;
  self->block_pixels = round_up(windows_within(across, STAGED_LINE_FLOATS), self->lanes);
  self->staged_phase = round_up(self->block_pixels + (span - 1) / across.stride, self->lanes);
  self->staged_line = smaller(across.stride, span) * self->staged_phase;
  choose_line_blocks(self,
                     larger(STAGED_FLOATS, reach_of(down, 2 * STENCIL_ROWS) * self->staged_line));
  /* Only the last block need leave some of the rows that are combined at once unused. */
  if (self->block_lines > STENCIL_ROWS && self->line_blocks > 1) {
    self->tasks /= self->line_blocks;
    self->block_lines = round_up(self->block_lines, STENCIL_ROWS);
    self->tasks *= self->line_blocks = divide_up(down.count, self->block_lines);
  }
  for (int64_t tap = 0; tap < down.size * across.size; tap++) {
    const int64_t x = tap % across.size * across.dilation;
    self->offsets[tap] = tap / across.size * down.dilation * self->staged_line +
                         x % across.stride * self->staged_phase + x / across.stride;
  }
  reserve_stencil_scratch(self, self->block_lines, self->block_pixels);
}
