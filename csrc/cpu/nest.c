#include "nest.h"

#include <string.h>

static void copy_axis(nest *loops, int to, int from) {
  loops->shape[to] = loops->shape[from];
  memmove(loops->strides[to], loops->strides[from], sizeof loops->strides[0]);
}

void nest_insert(nest *loops, int axis) {
  for (int moved = loops->rank++; moved > axis; moved--) copy_axis(loops, moved, moved - 1);
  loops->shape[axis] = 1;
  memset(loops->strides[axis], 0, sizeof loops->strides[0]);
}

void nest_move(nest *loops, int from, int to) {
  const int spare = NEST_RANK - 1;
  copy_axis(loops, spare, from);
  for (int axis = from; axis < to; axis++) copy_axis(loops, axis, axis + 1);
  copy_axis(loops, to, spare);
}

void nest_add(nest *loops, const og_desc *desc) {
  while (loops->rank < desc->rank) nest_insert(loops, 0);
  for (int own = 0, axis = loops->rank - desc->rank; own < desc->rank; own++, axis++) {
    if (desc->shape[own] == 1) continue;
    loops->shape[axis] = desc->shape[own];
    loops->strides[axis][loops->operands] = desc->strides[own] * og_dtype_size(desc->dtype);
  }
  loops->operands++;
}

static bool crosses_evenly(const nest *loops, int outer, int inner) {
  for (int k = 0; k < loops->operands; k++)
    if (loops->strides[outer][k] != loops->strides[inner][k] * loops->shape[inner]) return false;
  return true;
}

void nest_simplify(nest *loops, bool keep_columns) {
  int kept = 0;
  for (int axis = 0; axis < loops->rank; axis++) {
    const bool fixed = keep_columns && axis == loops->rank - 1;
    if (loops->shape[axis] == 1 && !fixed) continue;
    if (kept && !fixed && crosses_evenly(loops, kept - 1, axis))
      loops->shape[axis] *= loops->shape[--kept];
    copy_axis(loops, kept++, axis);
  }
  loops->rank = kept;
  while (loops->rank < 2) nest_insert(loops, 0);
}

int64_t nest_planes(const nest *loops) {
  int64_t planes = 1;
  for (int axis = 0; axis < loops->rank - 2; axis++) planes *= loops->shape[axis];
  return planes;
}
