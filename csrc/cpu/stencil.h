/* The "stencil" kernel: pools and depthwise convolutions, whose windows stay within a channel.
 *
 * Operands: an image of any strides; for a convolution float32 weights [taps][channels] and an
 * optional bias; those of a fused program. Attributes, beside the program's: "slides", "bias",
 * "plain", "planar", "kind", one of those below, and "load_a", which converts the image to float32.
 *
 * A task copies its part of the image, with the padding, so that the loops over taps test nothing.
 * Vectors run along the last axis: the channels, or in a planar image the pixels of a line. */
#ifndef OPGRAPH_CPU_STENCIL_H
#define OPGRAPH_CPU_STENCIL_H

#include <math.h>

#include "images.h"
#include "pixel_epilogue.h"

enum { IMAGE, WEIGHTS, BIAS };
enum { CONVOLUTION, MAXIMUM, SUM, MEAN, PADDED_MEAN };

typedef struct {
  og_kernel base;
  void (*run_task)(const void *job, int64_t task, int thread);
  const struct image_functions *functions;
  tile_function load;
  window_geometry windows;
  pixel_epilogue epilogue;
  int kind, threads;
  bool has_bias, writes_in_place;
  int64_t image_size, image_batch, image_line, image_pixel, image_channel; /* in bytes */
  int64_t weights_tap, lanes;
  int64_t block_lines, block_pixels, block_channels;
  int64_t line_blocks, pixel_blocks, channel_blocks, tasks;
  int64_t staged_line, staged_phase;                 /* in floats */
  int64_t staged, results, divisors, scratch_floats; /* offsets in a thread's workspace */
  int64_t *offsets;
  instruction code[]; /* and then the offsets */
} stencil_kernel;

typedef struct {
  const stencil_kernel *kernel;
  void *const *pointers;
} stencil_job;

/* Each chooses the blocks and the layout of their copies, and sets `run_task`. */
void plan_channel_stencil(stencil_kernel *self);
void plan_planar_stencil(stencil_kernel *self);

/* The most windows whose reach fits `room`, evened out so that the last block is no sliver. */
int64_t windows_within(slide axis, int64_t room);

/* Once the other blocks are chosen, for copies of up to `room` floats. */
void choose_line_blocks(stencil_kernel *self, int64_t room);

/* For results of `rows` by `columns`, the second a number of whole vectors. */
void reserve_stencil_scratch(stencil_kernel *self, int64_t rows, int64_t columns);

/* How many taps of each window lie in the image, or for a padded mean in it and its padding. */
void count_taps(const stencil_kernel *self, slide axis, int64_t first, int64_t windows,
                float *counts);

/* Combine the taps of a run of results, and finish them. It fills in the rest of `block`. */
void finish_stencil_run(const stencil_job *job, stencil_block *block, pixel_run run,
                        float *scratch);

/* How much of the padded image so many windows cover. */
static inline int64_t reach_of(slide axis, int64_t windows) {
  return (windows - 1) * axis.stride + (axis.size - 1) * axis.dilation + 1;
}

static inline float padding_of(const stencil_kernel *self) {
  return self->kind == MAXIMUM ? -INFINITY : 0;
}

static inline float *scratch_of(const stencil_job *job, int thread) {
  const pixel_epilogue *epilogue = &job->kernel->epilogue;
  float *workspace = job->pointers[epilogue->last_operand + epilogue->code.operands];
  return workspace + thread * job->kernel->scratch_floats;
}

#endif
