/* The matrix products of one cache block, as vector/ offers them. */
#ifndef OPGRAPH_CPU_PRODUCTS_H
#define OPGRAPH_CPU_PRODUCTS_H

#include "isa.h"

/* Memory to prefetch while one register tile is summed, `step` bytes for each term. */
typedef struct {
  const char *data;
  int64_t step;
} prefetch_run;

/* c = a * b + addend. A row of `a`, `c` or `addend` is dense. `b` is cut into panels of
 * panel_bytes of sums, and is readable up to a whole vector. Strides are in bytes. */
typedef struct {
  int64_t rows, columns, depth;
  const char *a;
  int64_t a_row;
  const char *b;
  int64_t b_row, b_panel;
  const char *b_next; /* the block to prefetch meanwhile, laid out like `b`; or NULL */
  const char *scales; /* of a quantised `b`: bfloat16 panels, with a row for each block of terms */
  int64_t scales_panel;
  char *c;
  int64_t c_row;
  const char *addend; /* may be NULL, or `c` */
  int64_t addend_row;
  const prefetch_run *upcoming, *upcoming_end; /* what the first tiles prefetch instead */
} product_block;

typedef void (*product_function)(const product_block *block);

enum {
  STRIP_ROWS = 6,          /* rows that a product keeps in registers at a time */
  SUM_RUN = 256,           /* terms summed in one chain; longer chains lose accuracy */
  PREFETCH_SPACING = 4,    /* terms to a prefetch, where that is enough for a run */
  LONGEST_ROW_READ = 4096, /* bytes, by `along_rows` */
  MOST_ROWS_ALONG = 3,     /* of a, likewise */
  SCALED_TERMS = 64,       /* of a quantised product, that share a scale */
};

/* In PREFETCH_SPACING terms, where vector/simd.h is included. */
#define WHOLE_TILE_PREFETCHES ((PANEL_BYTES + 63) / 64)

/* How many of `left` rows to take next. The last two parts are even: 4 and 3 beat 6 and 1. */
static inline int64_t next_rows(int64_t left, int64_t most) {
  return left <= most ? left : left < most + STRIP_ROWS ? (left + 1) / 2 : most;
}

/* For operands in the type of their sums. */
typedef struct {
  product_function multiply;
  product_function one_column; /* takes a dense column of b, unpadded */
  product_function along_rows; /* reads dense rows of b, of whole vectors, for one run of terms */
} plain_product;

struct plain_products {
  plain_product float32, float64, int32, int64;
};

/* One way to multiply. Depths are multiples of `group`, and parts of them start on a `run`. */
typedef struct {
  product_function multiply;
  int64_t group;          /* a column's terms that lie side by side in b */
  int64_t run;            /* terms whose sums stay in registers */
  int64_t a_run_bytes;    /* that they take in a row of a */
  tile_function quantize; /* makes such rows from float32, if b is quantised */
} product_method;

/* Sums of 32 bits over packed weights that are narrower. */
typedef struct narrow_products {
  const product_method *float16, *bfloat16; /* a is float32, and b widens in registers */
  const product_method *bfloat16_pairs; /* a is bfloat16 too; NULL without instructions for it */
  const product_method *quantized;      /* b holds int8 steps, plus 128 */
  const product_method *byte_pairs;     /* a is int16, b is int8, and the sums are int32 */
} narrow_products;

extern const narrow_products narrow_baseline, narrow_avx2, narrow_avx512, narrow_avx512_vnni,
    narrow_avx512_bf16;

#endif
