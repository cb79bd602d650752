/* The products whose operands have the type of their sums. */
#include "simd.h"

#include "product.h"

#define DEFINE_PLAIN_PRODUCT(T)                                                              \
  DEFINE_LANE_ARITHMETIC(T)                                                                  \
  static const term_format T##_terms = {                                                     \
      sizeof(T), 1, 1, SUM_RUN, VECTOR_BYTES, false, load_whole, T##_multiply_add, T##_add}; \
  DEFINE_PRODUCT(T)                                                                          \
  void WITH_ISA(product_##T)(const product_block *block) { product_##T(block); }

DEFINE_PLAIN_PRODUCT(float32)
DEFINE_PLAIN_PRODUCT(float64)
DEFINE_PLAIN_PRODUCT(int32)
DEFINE_PLAIN_PRODUCT(int64)
