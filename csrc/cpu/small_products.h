/* Float32 products whose rows are a few vectors long, and whose depth is one run. */
#ifndef OPGRAPH_CPU_SMALL_PRODUCTS_H
#define OPGRAPH_CPU_SMALL_PRODUCTS_H

#include "products.h"

enum { MOST_SMALL_VECTORS = 8 };

/* They write whole vectors, so up to one beyond the last row. The addend is one row, or NULL. */
typedef struct small_products {
  product_function by_vectors[1 + MOST_SMALL_VECTORS];
} small_products;

extern const small_products small_products_baseline, small_products_avx2, small_products_avx512;

#endif
