/* The products whose operands have the type of their sums. */
#include "simd.h"

#include "product.h"

enum { DOTTED_ROWS = 4, ROWS_READ_TOGETHER = 8 };

INLINE bits sum_of_lanes(const term_format *format, bits sums) {
  UNROLLED(round, 4) {
    const int distance = LANES / 2 >> round;
    if (4 * distance < format->size) break;
    sums = format->add(sums, swap_lanes(sums, distance));
  }
  return sums;
}

/* Each row has two vectors of sums, which take the vectors of its terms in turn. */
INLINE void dot_rows(const term_format *format, const product_block *block, int64_t row, int rows) {
  const char *a = block->a + row * block->a_row, *b = block->b;
  const int64_t bytes = block->depth * format->size, a_row = block->a_row;
  sum_vector sums[DOTTED_ROWS][2] = {0};
  int64_t at = 0;
  for (; at + 2 * VECTOR_BYTES <= bytes; at += 2 * VECTOR_BYTES)
    UNROLLED(v, 2)
      UNROLLED(i, rows)
        sums[i][v] = format->multiply_add(load(a + i * a_row + at + v * VECTOR_BYTES),
                                          load(b + at + v * VECTOR_BYTES), sums[i][v]);
  UNROLLED(v, 2) {
    const int64_t left = bytes - at;
    if (left <= 0) break;
    UNROLLED(i, rows) {
      const char *own = a + i * a_row + at;
      sums[i][v] = left >= VECTOR_BYTES ? format->multiply_add(load(own), load(b + at), sums[i][v])
                                        : format->multiply_add(load_part(own, left),
                                                               load_part(b + at, left), sums[i][v]);
    }
    at += VECTOR_BYTES;
  }
  UNROLLED(i, rows) {
    bits sum = sum_of_lanes(format, format->add((bits)sums[i][0], (bits)sums[i][1]));
    if (block->addend)
      sum = format->add(sum,
                        load_repeated(block->addend + (row + i) * block->addend_row, format->size));
    memcpy(block->c + (row + i) * block->c_row, &sum, (size_t)format->size);
  }
}

INLINE void multiply_column(const term_format *format, const product_block *block) {
  int64_t row = 0;
  for (; row + DOTTED_ROWS <= block->rows; row += DOTTED_ROWS)
    dot_rows(format, block, row, DOTTED_ROWS);
  for (; row < block->rows; row++) dot_rows(format, block, row, 1);
}

INLINE void add_rows_of_b(const term_format *format, int terms, const char *a, const char *b,
                          int64_t b_row, int64_t vectors, sum_vector *sums) {
  bits factors[ROWS_READ_TOGETHER];
  UNROLLED(k, terms) factors[k] = load_repeated(a + k * format->size, format->size);
  for (int64_t v = 0; v < vectors; v++, b += VECTOR_BYTES) {
    sum_vector sum = sums[v];
    UNROLLED(k, terms) sum = format->multiply_add(factors[k], load(b + k * b_row), sum);
    sums[v] = sum;
  }
}

/* The sums wait in L1 and not in registers, but take their terms in the usual order. */
INLINE void multiply_along_rows(const term_format *format, const product_block *block) {
  const int64_t vectors = block->columns * format->size / VECTOR_BYTES;
  sum_vector sums[MOST_ROWS_ALONG][LONGEST_ROW_READ / VECTOR_BYTES];
  for (int64_t row = 0; row < block->rows; row++)
    memset(sums[row], 0, (size_t)vectors * VECTOR_BYTES);
  for (int64_t k = 0, terms; k < block->depth; k += terms) {
    terms = block->depth - k >= ROWS_READ_TOGETHER ? ROWS_READ_TOGETHER : 1;
    for (int64_t row = 0; row < block->rows; row++) {
      const char *a = block->a + row * block->a_row + k * format->size;
      const char *b = block->b + k * block->b_row;
      if (terms == 1) add_rows_of_b(format, 1, a, b, block->b_row, vectors, sums[row]);
      else add_rows_of_b(format, ROWS_READ_TOGETHER, a, b, block->b_row, vectors, sums[row]);
    }
  }
  for (int64_t row = 0; row < block->rows; row++)
    for (int64_t v = 0; v < vectors; v++) {
      bits sum = (bits)sums[row][v];
      if (block->addend)
        sum = format->add(sum, load(block->addend + row * block->addend_row + v * VECTOR_BYTES));
      store(block->c + row * block->c_row + v * VECTOR_BYTES, sum);
    }
}

#define DEFINE_PLAIN_PRODUCT(T, multiply_add)                                                \
  DEFINE_LANE_ARITHMETIC(T)                                                                  \
  static const term_format T##_terms = {                                                     \
      sizeof(T), 1, 1, SUM_RUN, VECTOR_BYTES, false, load_whole, multiply_add, T##_add};     \
  DEFINE_PRODUCT(T)                                                                          \
  static void column_##T(const product_block *block) { multiply_column(&T##_terms, block); } \
  static void rows_##T(const product_block *block) { multiply_along_rows(&T##_terms, block); }

DEFINE_PLAIN_PRODUCT(float32, add_float32_product)
DEFINE_PLAIN_PRODUCT(float64, float64_multiply_add)
DEFINE_PLAIN_PRODUCT(int32, int32_multiply_add)
DEFINE_PLAIN_PRODUCT(int64, int64_multiply_add)

const struct plain_products WITH_ISA(products) = {
    {product_float32, column_float32, rows_float32},
    {product_float64, column_float64, rows_float64},
    {product_int32, column_int32, rows_int32},
    {product_int64, column_int64, rows_int64},
};
