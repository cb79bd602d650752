/* Stable sorts in linear time, and what the vector code needs to sort short rows. */
#ifndef OPGRAPH_CPU_SORTING_H
#define OPGRAPH_CPU_SORTING_H

#include <stdbool.h>
#include <stdint.h>

#include "opgraph.h"

typedef struct {
  uint64_t key;
  int64_t index;
} sort_entry;

/* Sorts by rising key. `entries` has room for twice `count`; the result lies in either half. */
sort_entry *sort_entries(sort_entry *entries, int64_t count);

/* The same for keys alone. */
uint64_t *sort_keys(uint64_t *keys, int64_t count);

enum { LONGEST_NETWORK_ROW = 2048 };

/* Of each row, the first `kept` values in order, or their indices. */
typedef struct sort_request {
  og_dtype dtype;
  bool descending, gives_values;
  int64_t length, kept;
  bool takes_one_row; /* of float32 values, of any length, with scratch for twice as many */
} sort_request;

#endif
