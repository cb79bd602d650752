/* The inner loops of the "gather" and "scatter" kernels. */
#ifndef OPGRAPH_CPU_INDEXED_H
#define OPGRAPH_CPU_INDEXED_H

#include "cpu.h"

enum { DATA, INDICES, MOVED, OPERANDS };

typedef enum { GATHER, REPLACE, ADD, MULTIPLY, MAXIMUM, MINIMUM } movement;

typedef struct {
  movement kind;
  tile_function combine; /* does what `kind` says to whole rows; NULL if those are only copied */
  og_dtype dtype, index_type;
  int64_t limit;       /* the size of the indexed axis */
  int64_t axis_stride; /* in bytes */
} indexing;

/* Moves a tile of elements, in order. Stops with false at an index that is out of range. */
bool move_indexed(const indexing *how, int64_t rows, int64_t columns, const tile_view *views);

#endif
