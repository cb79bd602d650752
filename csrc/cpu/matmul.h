/* The "matmul" kernel: blocked products, each block followed by a fused program while it is hot.
 *
 * Operands: a, b, b's scales if it is quantised, an optional bias, the program's other inputs, its
 * outputs. The program's first register is the product, and its other operands follow.
 *
 * Attributes, beside the program's:
 * - "sum": the og_dtype that sums are kept in
 * - "load_a", "load_b": the tile functions that convert a and b to it
 * - "pair_a": the one that makes a 16 bits wide, for instructions that multiply pairs
 * - "quantized": whether b holds int8 steps
 * - "bias": whether there is one, a vector over the columns in the dtype of the sums
 * - "packed": whether b is stored as [panel][depth / group][panel width][group], whatever its
 *   strides say. The group is 2 for bfloat16, and for int8 with an int32 a, and 4 for steps, which
 * also have 128 added
 * - "dotted": whether b is one column, which is multiplied along its depth
 * - "plain": whether the program only copies the product to the one output */
#ifndef OPGRAPH_CPU_MATMUL_H
#define OPGRAPH_CPU_MATMUL_H

#include "images.h"
#include "products.h"
#include "program.h"

enum { BLOCK_COLUMN_BYTES = 256, SCALE_BYTES = 2 };

enum {
  /* Up to this many rows, copying b into panels costs more than it saves. */
  MOST_ROWS_UNPACKED = 2 * STRIP_ROWS,
  BAND_ELEMENTS = 1536, /* sums that are still in L1 for the epilogue */
};

enum { A, B, SCALES };

typedef struct {
  og_kernel base;
  program epilogue;
  product_method method;
  tile_function load_a, load_b; /* NULL where the product can read the operand in place */
  void (*gather_windows)(const window_geometry *, const window_rows *); /* if a is windows */
  window_geometry windows;
  bool has_bias, is_packed, is_dotted, writes_in_place;
  bool is_tall;     /* blocks have many bands, each of which prefetches for those after it */
  bool stages_a;    /* loads all of it before the product, and not each band for each block */
  int last_operand; /* of the product: b, its scales or the bias */
  bool streams_b;   /* packed, and read once for a few rows */
  bool keeps_sums;  /* of a whole block, and not just of one band */
  int threads, staging_threads;
  int64_t size, a_size, b_size; /* bytes of a sum, and of an element of a and of b */
  int64_t panel_columns;
  int64_t a_depth, depth; /* the second is padded to whole groups */
  int64_t a_depth_stride, b_depth_stride, b_column_stride, scales_row, scales_column;
  int64_t staged_row, staged_rows;   /* bytes of a row of a once staged, and rows in one task */
  int64_t block_rows, block_columns; /* of the largest */
  int64_t row_blocks, column_blocks, tasks;
  int64_t block_depth, most_depth; /* the last block may be deeper, to leave no sliver */
  int64_t band_rows; /* of a block, that are loaded, multiplied and finished together */
  int64_t epilogue_rows;
  int64_t a_scratch, b_scratch, scales_scratch, c_scratch,
      scratch_bytes;        /* offsets in a thread's workspace */
  product_block small_band; /* without its addresses; see small_matmul.c */
  int64_t small_ahead;      /* from b to what it prefetches */
  nest loops; /* over the product; a moves only with the rows, and b only with the planes */
  instruction code[];
} matmul_kernel;

/* Long rows start on cache lines. Short ones stay dense, for the epilogue's sake. */
static inline int64_t scratch_row_bytes(const matmul_kernel *self, int64_t columns) {
  const int64_t bytes = columns * self->size;
  return bytes > BLOCK_COLUMN_BYTES ? round_up(bytes, CACHE_LINE) : bytes;
}

static inline int64_t next_depth(const matmul_kernel *self, int64_t start) {
  const int64_t left = self->depth - start;
  return left <= self->most_depth ? left : self->block_depth;
}

typedef struct {
  int64_t first, count;
} span;

/* Blocks differ by at most one unit, so that threads get equal shares of odd sizes too. */
static inline span block_span(int64_t total, int64_t unit, int64_t blocks, int64_t block) {
  if (blocks == 1) return (span){0, total};
  const int64_t units = divide_up(total, unit), first = units * block / blocks * unit;
  return (span){first, smaller(total, units * (block + 1) / blocks * unit) - first};
}

static inline span columns_of_task(const matmul_kernel *self, int64_t task) {
  return block_span(nest_columns(&self->loops), self->panel_columns, self->column_blocks,
                    task % self->column_blocks);
}

void choose_blocks(matmul_kernel *self, const og_device *device);

/* For a b that is read where it lies. It may choose the blocks again. */
void read_along_rows_if_few(matmul_kernel *self, product_function along_rows);

/* With `windows`, a is an image, whose desc gives only the shape of its matrix of windows. */
og_status setup_product(const og_device *device, const og_node *node,
                        const window_geometry *windows, og_kernel **kernel);

/* The last part of setting up. */
void shorten_if_small(matmul_kernel *self, const og_device *device);

og_status launch_matmul(const og_kernel *kernel, void *binding, og_stream *stream, int32_t step);

#endif
