/* What a product's register tiles prefetch while they sum: one run of memory each. */
#ifndef OPGRAPH_CPU_PREFETCH_LIST_H
#define OPGRAPH_CPU_PREFETCH_LIST_H

#include "cpu.h"
#include "products.h"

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

static inline void list_bytes(prefetch_list *list, const char *data, int64_t bytes) {
  for (; bytes > 0 && list->count < MOST_PREFETCH_RUNS;
       data += list->most_bytes, bytes -= list->most_bytes) {
    const int64_t step = (smaller(bytes, list->most_bytes) + list->terms - 1) / list->terms;
    list->runs[list->count++] = (prefetch_run){data, step};
  }
}

static inline void list_rows(prefetch_list *list, byte_rows rows) {
  for (int64_t row = 0; row < rows.rows && list->count < MOST_PREFETCH_RUNS; row++)
    list_bytes(list, rows.data + row * rows.row, rows.row_bytes);
}

/* One of `shares` equal parts of the rows. */
static inline void list_share(prefetch_list *list, byte_rows rows, int64_t share, int64_t shares) {
  const int64_t bytes = rows.rows * rows.row_bytes, end = bytes * (share + 1) / shares;
  for (int64_t at = bytes * share / shares, taken; at < end; at += taken) {
    taken = smaller(end - at, rows.row_bytes - at % rows.row_bytes);
    list_bytes(list, rows.data + at / rows.row_bytes * rows.row + at % rows.row_bytes, taken);
  }
}

#endif
