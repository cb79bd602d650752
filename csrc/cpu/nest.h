/* A loop nest over several strided operands. Its last two axes are a tile's rows and columns. */
#ifndef OPGRAPH_CPU_NEST_H
#define OPGRAPH_CPU_NEST_H

#include "cpu.h"

enum { MAX_OPERANDS = 80, NEST_RANK = OG_MAX_RANK + 2 };

typedef struct {
  int rank;
  int operands;
  int64_t shape[NEST_RANK];
  int64_t strides[NEST_RANK][MAX_OPERANDS]; /* in bytes */
} nest;

/* Add an operand, aligned at the last axis. The nest's shape grows as in broadcasting. */
void nest_add(nest *loops, const og_desc *desc);

/* Drop axes of size 1 and merge those that every operand crosses evenly, leaving at least two.
 * With `keep_columns` the last axis stays as it is. */
void nest_simplify(nest *loops, bool keep_columns);

/* Move the axis at `from` to `to`, a later place. */
void nest_move(nest *loops, int from, int to);

/* Make `axis` the last. It counts from the end, so -1 changes nothing. */
static inline void nest_run_along(nest *loops, int64_t axis) {
  if (axis != -1) nest_move(loops, loops->rank + (int)axis, loops->rank - 1);
}

/* Insert an axis of size 1 before `axis`. */
void nest_insert(nest *loops, int axis);

static inline int64_t nest_rows(const nest *loops) { return loops->shape[loops->rank - 2]; }
static inline int64_t nest_columns(const nest *loops) { return loops->shape[loops->rank - 1]; }

/* The number of row-by-column planes. */
int64_t nest_planes(const nest *loops);

/* A plane's index along each of the outer axes. */
typedef struct {
  int64_t along[NEST_RANK];
} nest_plane;

static inline void nest_find_plane(const nest *loops, int64_t number, nest_plane *plane) {
  for (int axis = loops->rank - 3; axis >= 0; axis--) {
    plane->along[axis] = number ? number % loops->shape[axis] : 0;
    if (number) number /= loops->shape[axis];
  }
}

/* Unlike finding it, this needs no division, which would cost as much as a small tile. */
static inline void nest_next_plane(const nest *loops, nest_plane *plane) {
  for (int axis = loops->rank - 3; axis >= 0 && ++plane->along[axis] == loops->shape[axis]; axis--)
    plane->along[axis] = 0;
}

/* Each operand's view from one element of a plane. */
static inline void nest_views_in(const nest *loops, void *const *pointers, const nest_plane *plane,
                                 int64_t row, int64_t column, tile_view *views) {
  const int64_t *rows = loops->strides[loops->rank - 2], *columns = loops->strides[loops->rank - 1];
  const int count = loops->operands, outer = loops->rank - 2;
  for (int k = 0; k < count; k++) {
    int64_t offset = row * rows[k] + column * columns[k];
    for (int axis = 0; axis < outer; axis++) offset += plane->along[axis] * loops->strides[axis][k];
    views[k] = (tile_view){(char *)pointers[k] + offset, rows[k], columns[k]};
  }
}

/* The same, for the plane with this number. */
static inline void nest_views(const nest *loops, void *const *pointers, int64_t number, int64_t row,
                              int64_t column, tile_view *views) {
  nest_plane plane;
  nest_find_plane(loops, number, &plane);
  nest_views_in(loops, pointers, &plane, row, column, views);
}

/* From the very first element, for steps so small that finding it would show. */
static inline void nest_first_views(const nest *loops, void *const *pointers, tile_view *views) {
  const int64_t *rows = loops->strides[loops->rank - 2], *columns = loops->strides[loops->rank - 1];
  for (int k = 0, count = loops->operands; k < count; k++)
    views[k] = (tile_view){pointers[k], rows[k], columns[k]};
}

#endif
