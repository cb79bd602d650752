/* A function for each width, so that a row is one register tile and a launch decides nothing.
 * Sums are taken in the order of product.h, and so have the same bits. */
#include "../small_products.h"

#include "simd.h"

enum { SUMS = 12, MOST_ROWS = 8, LINE_BYTES = 64 };

INLINE void multiply_rows(const product_block *block, int64_t first, int rows, int vectors) {
  const char *a = block->a + first * block->a_row, *b = block->b;
  const int64_t a_row = block->a_row, b_row = block->b_row, b_panel = block->b_panel;
  float32v sums[MOST_ROWS][MOST_SMALL_VECTORS];
  UNROLLED(i, rows)
    UNROLLED(v, vectors) sums[i][v] = (float32v){0};
  const char *ahead = block->b_next;
  _Pragma("GCC unroll 2") for (int64_t k = block->depth; k > 0; k--, a += 4, b += b_row) {
    /* The loop over the shorter side is the inner one, so that its operands stay in registers. */
    UNROLLED(n, rows * vectors) {
      const int i = rows > vectors ? n / vectors : n % rows;
      const int v = rows > vectors ? n % vectors : n / rows;
      const bits right = load(b + v / PANEL_VECTORS * b_panel + v % PANEL_VECTORS * VECTOR_BYTES);
      sums[i][v] =
          fma_float32((float32v)load_repeated(a + i * a_row, 4), (float32v)right, sums[i][v]);
    }
    if (rows * vectors >= SUMS - 2) continue; /* it has no load to spare */
    UNROLLED(line, (vectors * VECTOR_BYTES + LINE_BYTES - 1) / LINE_BYTES) {
      __builtin_prefetch(ahead);
      ahead += LINE_BYTES;
    }
  }
  const int64_t last_bytes = block->columns * 4 - (vectors - 1) * VECTOR_BYTES;
  if (block->addend)
    UNROLLED(v, vectors) {
      const char *from = block->addend + v * VECTOR_BYTES;
      const bits bias = v < vectors - 1 ? load(from) : load_part(from, last_bytes);
      UNROLLED(i, rows) sums[i][v] += (float32v)bias;
    }
  const int64_t c_row = block->c_row;
  char *c = block->c + first * c_row;
  UNROLLED(i, rows)
    UNROLLED(v, vectors) store(c + i * c_row + v * VECTOR_BYTES, (bits)sums[i][v]);
}

INLINE void multiply_small(const product_block *block, int vectors) {
  const int most = SUMS / vectors < MOST_ROWS ? SUMS / vectors : MOST_ROWS;
  for (int64_t row = 0, rows = block->rows; row < rows;) {
    const int64_t left = rows - row;
    if (left >= most) multiply_rows(block, row, most, vectors), row += most;
    else if (most > 3 && left >= 3) multiply_rows(block, row, 3, vectors), row += 3;
    else if (most > 2 && left >= 2) multiply_rows(block, row, 2, vectors), row += 2;
    else multiply_rows(block, row++, 1, vectors);
  }
}

#define EACH_WIDTH(X) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8)
#define DEFINE_WIDTH(vectors) \
  static void multiply_##vectors(const product_block *block) { multiply_small(block, vectors); }
#define WIDTH_ENTRY(vectors) multiply_##vectors,

EACH_WIDTH(DEFINE_WIDTH)

const small_products WITH_ISA(small_products) = {{NULL, EACH_WIDTH(WIDTH_ENTRY)}};
