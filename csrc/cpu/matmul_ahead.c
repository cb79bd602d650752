#include "matmul_ahead.h"

enum { PREFETCHING_ROWS = 264 }; /* the last of a block, beside which the next of b is fetched */

static void list_bytes(prefetch_list *list, const char *data, int64_t bytes) {
  for (; bytes > 0 && list->count < MOST_PREFETCH_RUNS;
       data += list->most_bytes, bytes -= list->most_bytes) {
    const int64_t step = (smaller(bytes, list->most_bytes) + list->terms - 1) / list->terms;
    list->runs[list->count++] = (prefetch_run){data, step};
  }
}

static void list_rows(prefetch_list *list, byte_rows rows) {
  for (int64_t row = 0; row < rows.rows && list->count < MOST_PREFETCH_RUNS; row++)
    list_bytes(list, rows.data + row * rows.row, rows.row_bytes);
}

/* One of `shares` equal parts of the rows. */
static void list_share(prefetch_list *list, byte_rows rows, int64_t share, int64_t shares) {
  const int64_t bytes = rows.rows * rows.row_bytes, end = bytes * (share + 1) / shares;
  for (int64_t at = bytes * share / shares, taken; at < end; at += taken) {
    taken = smaller(end - at, rows.row_bytes - at % rows.row_bytes);
    list_bytes(list, rows.data + at / rows.row_bytes * rows.row + at % rows.row_bytes, taken);
  }
}

byte_rows next_block_of_b(const matmul_kernel *self, const char *b, int64_t end, int64_t task) {
  if (end == self->depth) {
    if (!self->is_packed || (self->column_blocks == 1 && end <= self->most_depth))
      return (byte_rows){0};
    end = 0, task++;
  }
  const span columns = columns_of_task(self, task);
  const int64_t row = self->b_depth_stride, depth = next_depth(self, end);
  if (self->is_packed)
    return rows_of(b + columns.first * self->depth * self->b_size + end * row,
                   divide_up(columns.count, self->panel_columns), self->depth * row, depth * row);
  if (self->b_column_stride != self->b_size) return (byte_rows){0};
  return rows_of(b + end * row + columns.first * self->b_size, depth, row,
                 columns.count * self->b_size);
}

void list_upcoming(const matmul_kernel *self, const product_block *band, int64_t rows, int64_t done,
                   byte_rows next_a, byte_rows next_b, const tile_view *epilogue,
                   prefetch_list *list) {
  list->count = 0;
  list->terms = smaller(band->depth, SUM_RUN);
  list->most_bytes = list->terms * self->panel_columns * self->size / PREFETCH_SPACING;
  const int64_t shares = divide_up(smaller(rows, PREFETCHING_ROWS), self->band_rows);
  const int64_t later = divide_up(rows - done - band->rows, self->band_rows);
  if (later < shares) list_share(list, next_b, shares - 1 - later, shares);
  list_rows(list, next_a);
  if (self->keeps_sums && done + band->rows < rows)
    list_rows(list, rows_of(band->c + band->rows * band->c_row, band->rows, band->c_row,
                            band->columns * self->size));
  for (int k = 1; epilogue && k < self->epilogue.operands; k++)
    if (epilogue[k].row && epilogue[k].column > 0 && epilogue[k].column <= self->size)
      list_rows(list, rows_of(epilogue[k].data, band->rows, epilogue[k].row,
                              band->columns * epilogue[k].column));
}
