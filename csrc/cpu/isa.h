/* What each instruction set's build of vector/ offers to the ISA-independent kernels. */
#ifndef OPGRAPH_CPU_ISA_H
#define OPGRAPH_CPU_ISA_H

#include <stdbool.h>
#include <stdint.h>

/* A two-dimensional window on memory. Strides are in bytes; a stride of 0 repeats. */
typedef struct {
  char *data;
  int64_t row;
  int64_t column;
} tile_view;

enum { MAX_ARITY = 4 };

/* views[0] is the result and the arguments follow. A reduction writes one column. */
typedef void (*tile_function)(int64_t rows, int64_t columns, const tile_view *const *views);

typedef struct {
  const char *name;
  tile_function run;
  int arity;
  int result_size;
  int cost;     /* rough cycles per vector, to decide whether threads pay */
  bool reduces; /* or scans: either way it needs each row whole and apart */
} tile_entry;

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
  STRIP_ROWS = 6,    /* rows that a product keeps in registers at a time */
  SUM_RUN = 256,     /* terms summed in one chain; longer chains lose accuracy */
  SCALED_TERMS = 64, /* of a quantised product, that share a scale */
};

/* How many of `left` rows to take next. The last two parts are even: 4 and 3 beat 6 and 1. */
static inline int64_t next_rows(int64_t left, int64_t most) {
  return left <= most ? left : left < most + STRIP_ROWS ? (left + 1) / 2 : most;
}

typedef struct {
  const char *name;
  int64_t vector_bytes;
  int64_t panel_bytes;
  const tile_entry *const *tables; /* ends with NULL, and each with a NULL name */
  product_function product_float32, product_float64, product_int32, product_int64;
  const struct attention_functions *attention;
} cpu_isa;

extern const cpu_isa isa_baseline, isa_avx2, isa_avx512;

/* One way to multiply. Depths are multiples of `group`, and parts of them start on a `run`. */
typedef struct {
  product_function multiply;
  int64_t group;          /* a column's terms that lie side by side in b */
  int64_t run;            /* terms whose sums stay in registers */
  int64_t a_run_bytes;    /* that they take in a row of a */
  tile_function quantize; /* makes such rows from float32, if b is quantised */
} product_method;

/* Float32 sums over packed weights that are narrower.  */
typedef struct {
  const product_method *float16, *bfloat16; /* a is float32, and b widens in registers */
  const product_method *bfloat16_pairs; /* a is bfloat16 too; NULL without instructions for it */
  const product_method *quantized;      /* b holds int8 steps, plus 128 */
} narrow_products;

extern const narrow_products narrow_baseline, narrow_avx2, narrow_avx512, narrow_avx512_vnni,
    narrow_avx512_bf16;

#endif
