/* What the two layouts of the "stencil" kernel share. */
#include "stencil.h"

#include "threads.h"

enum { TASKS_PER_THREAD = 4, LINE = CACHE_LINE / sizeof(float) };

void count_taps(const stencil_kernel *self, slide axis, int64_t first, int64_t windows,
                float *counts) {
  const int64_t start = self->kind == PADDED_MEAN ? smaller(-axis.before, 0) : 0;
  const int64_t end = axis.length + (self->kind == PADDED_MEAN ? axis.after : 0);
  const int64_t span = reach_of(axis, 1);
  self->functions->fill(counts, windows, (float)axis.size);
  for (int64_t window = 0; window < windows; window++) {
    const int64_t at = (first + window) * axis.stride - axis.before;
    if (at >= start && at + span <= end) window += (end - span - at) / axis.stride;
    else
      for (int64_t tap = at; tap < at + span; tap += axis.dilation)
        counts[window] -= tap < start || tap >= end;
  }
}

void finish_stencil_run(const stencil_job *job, stencil_block *block, pixel_run run,
                        float *scratch) {
  const stencil_kernel *self = job->kernel;
  block->rows = run.pixels, block->columns = run.channels;
  block->taps = self->windows.down.size * self->windows.across.size, block->offsets = self->offsets;
  block->weights_tap = self->weights_tap;
  if (self->kind != CONVOLUTION) block->kind = self->kind == MAXIMUM ? LARGEST : PLAIN_SUM;
  run.values = block->to = scratch + self->results;
  run.pixel_stride = block->to_row = round_up(run.channels, self->lanes);
  const bool is_in_place = self->writes_in_place && run.channels == run.pixel_stride;
  if (is_in_place) {
    tile_view views[2];
    nest_views(&self->epilogue.loops, job->pointers + self->epilogue.last_operand, run.line,
               run.first_pixel, run.first_channel, views);
    block->to = (float *)views[1].data, block->to_row = views[1].row / (int64_t)sizeof(float);
  }
  self->functions->run_stencil(block);
  if (!is_in_place) finish_pixels(&self->epilogue, job->pointers, run, (char *)scratch);
}

static og_status launch_stencil(const og_kernel *kernel, void *binding, og_stream *stream,
                                int32_t step) {
  (void)stream, (void)step;
  const stencil_kernel *self = (const stencil_kernel *)kernel;
  run_tasks(self->run_task, &(stencil_job){self, binding}, self->tasks, self->threads);
  return OG_OK;
}

int64_t windows_within(slide axis, int64_t room) {
  const int64_t reach = reach_of(axis, 1);
  const int64_t most = (larger(room, 2 * reach) - reach) / axis.stride + 1;
  return divide_up(axis.count, divide_up(axis.count, most));
}

void choose_line_blocks(stencil_kernel *self, int64_t room) {
  const slide down = self->windows.down;
  self->channel_blocks = divide_up(self->windows.channels, self->block_channels);
  self->pixel_blocks = divide_up(self->windows.across.count, self->block_pixels);
  const int64_t abreast = self->windows.batch * self->pixel_blocks * self->channel_blocks;
  const int64_t wanted = self->threads > 1 ? TASKS_PER_THREAD * self->threads : 1;
  const int64_t share = divide_up(down.count, divide_up(wanted, abreast));
  self->block_lines =
      windows_within(down, smaller(room / self->staged_line, reach_of(down, share)));
  self->line_blocks = divide_up(down.count, self->block_lines);
  self->tasks = abreast * self->line_blocks;
}

void reserve_stencil_scratch(stencil_kernel *self, int64_t rows, int64_t columns) {
  const int64_t staged = reach_of(self->windows.down, self->block_lines) * self->staged_line;
  self->staged = reserve_pixel_epilogue(&self->epilogue, columns) / (int64_t)sizeof(float);
  self->results = round_up(self->staged + staged, LINE);
  self->divisors = self->results + rows * columns;
  self->scratch_floats = round_up(self->divisors + rows + columns, LINE);
  self->base.workspace_bytes = (uint64_t)(self->threads * self->scratch_floats) * sizeof(float);
}

static void describe_image(stencil_kernel *self, const og_node *node) {
  const og_desc image = with_channels_last(node, IMAGE);
  const int64_t size = self->image_size = og_dtype_size(image.dtype);
  self->image_batch = image.strides[0] * size;
  self->image_line = image.strides[image.rank - 3] * size;
  self->image_pixel = image.strides[image.rank - 2] * size;
  self->image_channel = image.strides[image.rank - 1] * size;
}

og_status setup_stencil(const og_device *device, const og_node *node, og_kernel **kernel) {
  const window_geometry windows = describe_windows(node);
  const int64_t taps = windows.down.size * windows.across.size;
  og_status status =
      og_new_kernel(sizeof(stencil_kernel) + program_bytes(node) + (size_t)taps * sizeof(int64_t),
                    launch_stencil, kernel);
  if (status != OG_OK) return status;
  stencil_kernel *self = (stencil_kernel *)*kernel;
  self->offsets = (int64_t *)((char *)self->code + program_bytes(node));
  self->functions = device->isa->images;
  self->lanes = device->isa->vector_bytes / (int64_t)sizeof(float);
  self->windows = windows;
  self->kind = (int)og_integer(node->attributes, "kind", CONVOLUTION);
  self->has_bias = og_integer(node->attributes, "bias", 0);
  self->load = named_function(device->isa, node, "load_a");
  if (!self->load) return og_fail(OG_FAILED, "expected 'load_a'");
  const int last_operand = self->kind == CONVOLUTION ? WEIGHTS + self->has_bias : IMAGE;
  status = load_pixel_epilogue(&self->epilogue, device->isa, node, last_operand, self->code);
  if (status != OG_OK) return status;
  describe_image(self, node);
  if (self->kind == CONVOLUTION) self->weights_tap = node->descs[WEIGHTS].strides[0];
  const nest *loops = &self->epilogue.loops;
  self->writes_in_place = og_integer(node->attributes, "plain", 0) && loops->operands == 2 &&
                          loops->strides[loops->rank - 1][1] == sizeof(float);
  const int64_t results = og_element_count(&node->descs[node->input_count]);
  self->threads = threads_for(device, (double)results / 8 * (double)(taps + 4));
  (og_integer(node->attributes, "planar", 0) ? plan_planar_stencil : plan_channel_stencil)(self);
  return OG_OK;
}
