/* The strided copy, which other tile functions use to make an operand dense. */
#ifndef OPGRAPH_CPU_COPIES_H
#define OPGRAPH_CPU_COPIES_H

/* Elements have `size` bytes. The two views do not overlap. */
#define copy_tile WITH_ISA(copy_tile)
void copy_tile(int size, int64_t rows, int64_t columns, tile_view to, tile_view from);

/* Run `function` on dense copies of the views that it cannot step through. `sizes` has the bytes of
 * each view's elements. An argument that repeats
 * one element in each row stays, if `may_repeat`. */
#define run_staged WITH_ISA(run_staged)
void run_staged(tile_function function, int arity, const int *sizes, bool may_repeat, int64_t rows,
                int64_t columns, const tile_view *const *views);

INLINE tile_view from_element(tile_view view, int64_t row, int64_t column) {
  view.data += row * view.row + column * view.column;
  return view;
}

INLINE tile_view transposed(tile_view view) {
  return (tile_view){view.data, view.column, view.row};
}

#endif
