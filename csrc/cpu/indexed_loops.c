#include <math.h>

#include "indexed.h"
#include "indices.h"
#include "short_copy.h"

#define SPECIALISED static inline __attribute__((always_inline))

enum { ROWS_AHEAD = 24 };

/* Counts a negative index from the end. Those are rare, so one comparison passes all others. */
SPECIALISED bool is_usable(int64_t *index, int64_t limit) {
  if (__builtin_expect((uint64_t)*index < (uint64_t)limit, 1)) return true;
  if (is_outside(*index, limit)) return false;
  *index += limit;
  return true;
}

/* Sums and products are made in W, which wraps. */
#define COMBINE_AS(T, W, at, update, kind)                                        \
  {                                                                               \
    const T a = *(T *)at, b = *(const T *)update;                                 \
    if (kind == ADD) *(T *)at = (T)((W)a + (W)b);                                 \
    else if (kind == MULTIPLY) *(T *)at = (T)((W)a * (W)b);                       \
    else *(T *)at = (kind == MAXIMUM ? a > b : a < b) || isnan((float)a) ? a : b; \
  }

SPECIALISED void combine_one(char *at, const char *update, movement kind, og_dtype dtype) {
  if (dtype == OG_FLOAT32) COMBINE_AS(float, float, at, update, kind)
  else if (dtype == OG_INT64) COMBINE_AS(int64_t, uint64_t, at, update, kind)
  else if (dtype == OG_INT32) COMBINE_AS(int32_t, uint32_t, at, update, kind)
  else if (dtype == OG_FLOAT64) COMBINE_AS(double, double, at, update, kind)
  else if (dtype == OG_UINT32) COMBINE_AS(uint32_t, uint32_t, at, update, kind)
  else COMBINE_AS(uint64_t, uint64_t, at, update, kind)
}

/* `how` and the views are copies, as the compiler must assume that any store changes memory.
 * A `size` of 0 combines. */
SPECIALISED bool move_elements(const indexing how, int64_t rows, int64_t columns, tile_view data,
                               tile_view indices, tile_view moved, size_t size) {
  for (; rows--; data.data += data.row, indices.data += indices.row, moved.data += moved.row) {
    _Pragma("GCC unroll 2") for (int64_t j = 0; j < columns; j++) {
      int64_t index = read_index(indices.data + j * indices.column, how.index_type);
      if (!is_usable(&index, how.limit)) return false;
      char *at = data.data + j * data.column + index * how.axis_stride;
      char *other = moved.data + j * moved.column;
      if (!size) combine_one(at, other, how.kind, how.dtype);
      else if (how.kind == GATHER) memcpy(other, at, size);
      else memcpy(at, other, size);
    }
  }
  return true;
}

/* Fields that are set to what they already hold become constants of the loop. */
SPECIALISED bool move_sized(indexing how, int64_t rows, int64_t columns, const tile_view *views,
                            int size) {
  tile_view data = views[DATA], indices = views[INDICES], moved = views[MOVED];
  if (how.kind != GATHER || how.index_type != OG_INT64 || indices.column != 8 ||
      moved.column != size)
    return move_elements(how, rows, columns, data, indices, moved, size);
  how.kind = GATHER, how.index_type = OG_INT64, indices.column = 8, moved.column = size;
  if (data.column != 0 || how.axis_stride != size)
    return move_elements(how, rows, columns, data, indices, moved, size);
  data.column = 0, how.axis_stride = size;
  return move_elements(how, rows, columns, data, indices, moved, size);
}

/* A bad address does no harm here. */
SPECIALISED void prefetch_row(const indexing how, tile_view data, tile_view indices, int64_t row,
                              int64_t bytes) {
  const int64_t index = read_index(indices.data + row * indices.row, how.index_type);
  const uintptr_t start = (uintptr_t)data.data + (uintptr_t)(row * data.row) +
                          (uintptr_t)index * (uintptr_t)how.axis_stride;
  __builtin_prefetch((const char *)start);
  __builtin_prefetch((const char *)(start + (uintptr_t)smaller(bytes - 1, CACHE_LINE)));
}

/* How many of the next `most` rows continue the one at `index`, as in a slice. */
SPECIALISED int64_t count_following(const indexing how, tile_view indices, int64_t index,
                                    int64_t most) {
  int64_t count = 0;
  for (most = smaller(most, how.limit - 1 - index); count < most; count++)
    if (read_index(indices.data += indices.row, how.index_type) != ++index) break;
  return count;
}

/* Each row has one index. */
SPECIALISED bool move_rows(const indexing how, int64_t rows, int64_t columns, int64_t bytes,
                           const tile_view *views, int piece) {
  tile_view data = views[DATA], indices = views[INDICES], moved = views[MOVED];
  const bool may_join =
      !piece && !how.combine && data.row == 0 && how.axis_stride == bytes && moved.row == bytes;
  for (int64_t row = 1; row < smaller(rows, ROWS_AHEAD); row++)
    prefetch_row(how, data, indices, row, bytes);
  for (; rows--; data.data += data.row, indices.data += indices.row, moved.data += moved.row) {
    if (rows >= ROWS_AHEAD) prefetch_row(how, data, indices, ROWS_AHEAD, bytes);
    int64_t index = read_index(indices.data, how.index_type);
    if (!is_usable(&index, how.limit)) return false;
    const tile_view row = {data.data + index * how.axis_stride, 0, data.column}, update = moved;
    const int64_t more = may_join ? count_following(how, indices, index, rows) : 0;
    const int64_t joined = bytes * (1 + more);
    if (!piece && how.combine) how.combine(1, columns, (const tile_view *[]){&row, &row, &update});
    else if (how.kind == GATHER) copy_in_pieces(moved.data, row.data, joined, piece);
    else copy_in_pieces(row.data, moved.data, joined, piece);
    rows -= more, indices.data += more * indices.row, moved.data += more * moved.row;
  }
  return true;
}

bool move_indexed(const indexing *how, int64_t rows, int64_t columns, const tile_view *views) {
  const int size = og_dtype_size(how->dtype);
  const int64_t bytes = columns * size;
  if (views[INDICES].column == 0 && views[DATA].column == size && views[MOVED].column == size) {
    if (!how->combine)
      WITH_PIECE_FOR(bytes, return move_rows(*how, rows, columns, bytes, views, piece));
    return move_rows(*how, rows, columns, bytes, views, 0);
  }
  if (how->combine)
    return move_elements(*how, rows, columns, views[DATA], views[INDICES], views[MOVED], 0);
  return size == 4   ? move_sized(*how, rows, columns, views, 4)
         : size == 8 ? move_sized(*how, rows, columns, views, 8)
         : size == 2 ? move_sized(*how, rows, columns, views, 2)
                     : move_sized(*how, rows, columns, views, 1);
}
