/* What the register tiles of a tall block prefetch while they sum: one run of memory each. */
#ifndef OPGRAPH_CPU_MATMUL_AHEAD_H
#define OPGRAPH_CPU_MATMUL_AHEAD_H

#include "matmul.h"

enum { MOST_PREFETCH_RUNS = 48 };

typedef struct {
  int count;
  int64_t terms;      /* of a tile */
  int64_t most_bytes; /* in a run */
  prefetch_run runs[MOST_PREFETCH_RUNS];
} prefetch_list;

typedef struct {
  const char *data;
  int64_t rows, row, row_bytes;
} byte_rows;

/* Rows that follow each other become one. */
static inline byte_rows rows_of(const char *data, int64_t rows, int64_t row, int64_t row_bytes) {
  if (row == row_bytes) return (byte_rows){data, 1, 0, rows * row_bytes};
  return (byte_rows){data, row ? rows : smaller(rows, 1), row, row_bytes};
}

/* The block of b that follows the one ending at `end`, in this task or else in the next. */
byte_rows next_block_of_b(const matmul_kernel *self, const char *b, int64_t end, int64_t task);

/* What to prefetch beside a band, most useful first, as a band of few tiles gets no further: in the
 * block's last bands the next block of b, the next band of a, and what this band's sums meet. */
void list_upcoming(const matmul_kernel *self, const product_block *band, int64_t rows, int64_t done,
                   byte_rows next_a, byte_rows next_b, const tile_view *epilogue,
                   prefetch_list *list);

#endif
