/* What the kernels that slide windows over images share with vector/images.c.
 *
 * An image is [batch][height][width][channels], or with the attribute "planar" has its
 * channels second. Without a height it has one line. The attribute
 * "slides" has five integers for each spatial axis: the fields of a `slide`, in order. */
#ifndef OPGRAPH_CPU_IMAGES_H
#define OPGRAPH_CPU_IMAGES_H

#include "cpu.h"

typedef struct {
  int64_t size, stride, dilation, before, after;
  int64_t length, count; /* of the image, and of the windows along it */
} slide;

typedef struct {
  int64_t batch, channels, groups;
  slide down, across;
} window_geometry;

og_desc with_channels_last(const og_node *node, int operand);
window_geometry describe_windows(const og_node *node);

/* Part of the matrix whose rows are the windows of a dense float32 image. Rows run over groups,
 * the batch and the pixels; terms over a window's taps and the group's channels. */
typedef struct {
  const float *image;
  int64_t first_row, rows, first_term, terms;
  float *to; /* dense */
} window_rows;

/* Winograd's F(2x2, 3x3) finds a tile of 2 by 2 results from 4 by 4 products, its points. */
enum { TILE_SIDE = 2, POINTS_SIDE = 4, POINTS = 16, TILE_TAPS = 9 };

/* A matrix for each point. Strides are in floats, and rows are whole vectors. */
typedef struct {
  float *data;
  int64_t point, row;
} point_matrices;

typedef enum { WEIGHTED, WEIGHTED_BY_COLUMN, PLAIN_SUM, LARGEST } stencil_kind;

enum { STENCIL_ROWS = 8 }; /* at a time, which hides the latency of each tap */

/* A matrix of results, each of which combines the floats at some offsets from its own place.
 * Strides are in floats. `from`, `to` and `column_divisors` have whole vectors of columns. */
typedef struct {
  stencil_kind kind;
  int64_t rows, columns, taps;
  const float *from;
  int64_t from_row;
  const int64_t *offsets;
  const float *weights;
  int64_t weights_tap;
  const float *bias;                           /* by column, or NULL */
  const float *row_divisors, *column_divisors; /* both or neither */
  float *to;
  int64_t to_row;
} stencil_block;

struct image_functions {
  void (*gather_windows)(const window_geometry *windows, const window_rows *part);
  /* A row of one group's channels for each of the tiles, which count through the batch. `zeros`
   * stands for padding. */
  void (*image_to_points)(const window_geometry *windows, const float *image, const float *zeros,
                          int64_t first_tile, int64_t tiles, point_matrices to);
  /* One row of points, from taps that are `count` floats long and lie one after another. */
  void (*taps_to_points)(const float *taps, int64_t count, int point_row, float *to,
                         int64_t to_point);
  /* The pixels of tiles that lie side by side, in two rows. Returns whether all are finite. */
  bool (*points_to_pixels)(point_matrices from, int64_t tiles, int64_t columns, const float *bias,
                           float *to);
  void (*run_stencil)(const stencil_block *block);
  void (*fill)(float *to, int64_t count, float value);
};

#endif
