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

/* Sorts as many rows as a vector has floats, or fewer, from views[0] into views[1]. `scratch` has
 * two vectors for each column. It gives up, with nothing written, on values that do not suit it. */
struct sort_request;
typedef bool sort_function(const struct sort_request *request, int64_t rows, const tile_view *views,
                           char *scratch);

typedef struct {
  const char *name;
  int64_t vector_bytes;
  int64_t panel_bytes;
  sort_function *sort_together;
  const tile_entry *const *tables; /* ends with NULL, and each with a NULL name */
  const struct plain_products *products;
  const struct attention_functions *attention;
  const struct image_functions *images;
  const struct chain_functions *chains;
} cpu_isa;

extern const cpu_isa isa_baseline, isa_avx2, isa_avx512;

#endif
