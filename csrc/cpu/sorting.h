/* A stable sort of keys with their indices, in linear time. */
#ifndef OPGRAPH_CPU_SORTING_H
#define OPGRAPH_CPU_SORTING_H

#include <stdint.h>

typedef struct {
  uint64_t key;
  int64_t index;
} sort_entry;

/* Sorts by rising key. `entries` has room for twice `count`; the result lies in either half. */
sort_entry *sort_entries(sort_entry *entries, int64_t count);

#endif
