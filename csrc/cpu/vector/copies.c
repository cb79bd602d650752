/* Strided copies, with a vector loop for each common pair of layouts. */
#include "simd.h"

#include "../short_copy.h"
#include "copies.h"

enum { MOST_INTERLEAVED = 4, STAGED_ELEMENTS = 1024 };

/* Its arguments are in registers: a view would pass through memory, which small tiles feel. */
static void copy_dense_rows(int64_t rows, int64_t bytes, char *to_data, int64_t to_row,
                            char *from_data, int64_t from_row) {
  tile_view to = {to_data, to_row, 1}, from = {from_data, from_row, 1};
  if (bytes <= LONGEST_SHORT_COPY) {
    copy_byte_rows(rows, bytes, to, from);
    return;
  }
  for (; rows--; to.data += to.row, from.data += from.row) {
    if (bytes > LONGEST_VECTOR_COPY && !slows_string_copy(to.data, from.data)) {
      memcpy(to.data, from.data, (size_t)bytes);
      continue;
    }
    /* Stores that straddle two cache lines cost double, so only the first and the last may. */
    store(to.data, load(from.data));
    int64_t at = VECTOR_BYTES - (int64_t)((uintptr_t)to.data % VECTOR_BYTES);
    for (; at + 2 * VECTOR_BYTES < bytes; at += 2 * VECTOR_BYTES)
      UNROLLED(u, 2)
        store(to.data + at + u * VECTOR_BYTES, load(from.data + at + u * VECTOR_BYTES));
    for (at = bytes - 2 * VECTOR_BYTES; at < bytes; at += VECTOR_BYTES)
      store(to.data + at, load(from.data + at));
  }
}

/* 16 / size rows of `to`, a vector wide. Each 16 bytes of the vectors hold a square of their own.
 */
INLINE void transpose_block(int size, char *to, int64_t to_row, const char *from,
                            int64_t from_column) {
  const int side = 16 / size;
  bits lines[16], zipped[16];
  UNROLLED(i, side) lines[i] = load_pieces(from + i * from_column, side * from_column);
  UNROLLED(round, __builtin_ctz((unsigned)side)) {
    UNROLLED(i, side) zipped[i] = zip_in_pieces(lines[i / 2], lines[(i + side) / 2], size, i % 2);
    UNROLLED(i, side) lines[i] = zipped[i];
  }
  UNROLLED(i, side) store(to + i * to_row, lines[i]);
}

/* The last blocks overlap the ones before. */
INLINE void transpose_tile(int size, int64_t rows, int64_t columns, tile_view to, tile_view from) {
  const int64_t side = 16 / size, lanes = VECTOR_BYTES / size;
  for (int64_t first = 0; first < columns; first += CACHE_LINE / size)
    for (int64_t row = 0; row < rows; row += side)
      for (int64_t column = first; column < smaller(first + CACHE_LINE / size, columns);
           column += lanes) {
        const int64_t i = smaller(row, rows - side), j = smaller(column, columns - lanes);
        transpose_block(size, to.data + i * to.row + j * size, to.row,
                        from.data + i * size + j * from.column, from.column);
      }
}

/* The compiler vectorises the loops whose `step` or `count` is a constant. */
#define DEFINE_COPY(T)                                                                           \
  INLINE void pick_##T(int step, int64_t rows, int64_t columns, tile_view to, tile_view from) {  \
    for (int64_t i = 0; i < rows; i++) {                                                         \
      T *restrict out = &ELEMENT(T, to, i, 0);                                                   \
      const T *restrict in = &ELEMENT(T, from, i, 0);                                            \
      INDEPENDENT for (int64_t j = 0; j < columns; j++) out[j] = in[j * step];                   \
    }                                                                                            \
  }                                                                                              \
  INLINE void interleave_##T(int count, int64_t rows, T *restrict out, tile_view from) {         \
    INDEPENDENT for (int64_t i = 0; i < rows; i++) UNROLLED(j, count) out[i * count + j] =       \
        ((const T *)(from.data + j * from.column))[i];                                           \
  }                                                                                              \
  INLINE bool copy_in_vectors_##T(int64_t rows, int64_t columns, tile_view to, tile_view from) { \
    const int64_t size = sizeof(T);                                                              \
    const bool is_turned = from.row == size && rows * size >= 16;                                \
    if (is_turned && columns <= MOST_INTERLEAVED && to.row == columns * size) {                  \
      if (columns == 2) interleave_##T(2, rows, (T *)to.data, from);                             \
      else if (columns == 3) interleave_##T(3, rows, (T *)to.data, from);                        \
      else interleave_##T(4, rows, (T *)to.data, from);                                          \
    } else if (from.column == 0) pick_##T(0, rows, columns, to, from);                           \
    else if (columns * size < VECTOR_BYTES) return false;                                        \
    else if (is_turned) transpose_tile(size, rows, columns, to, from);                           \
    else if (from.column == -size) pick_##T(-1, rows, columns, to, from);                        \
    else if (from.column == 2 * size) pick_##T(2, rows, columns, to, from);                      \
    else if (from.column == 3 * size) pick_##T(3, rows, columns, to, from);                      \
    else if (from.column == 4 * size) pick_##T(4, rows, columns, to, from);                      \
    else return false;                                                                           \
    return true;                                                                                 \
  }                                                                                              \
  static void copy_##T##_tile(int64_t rows, int64_t columns, const tile_view *const *views) {    \
    tile_view to = *views[0], from = *views[1];                                                  \
    if (columns == 1 || (to.column != sizeof(T) && to.row == sizeof(T) && rows > 1))             \
      turn(&rows, &columns, &to, &from);                                                         \
    if (columns == 0) return;                                                                    \
    if (columns == 1 || (to.column == sizeof(T) && from.column == sizeof(T))) {                  \
      copy_dense_rows(rows, columns *(int64_t)sizeof(T), to.data, to.row, from.data, from.row);  \
      return;                                                                                    \
    }                                                                                            \
    if (to.column == sizeof(T) && copy_in_vectors_##T(rows, columns, to, from)) return;          \
    if (columns <= MOST_INTERLEAVED && rows > columns) turn(&rows, &columns, &to, &from);        \
    for (int64_t i = 0; i < rows; i++)                                                           \
      _Pragma("GCC unroll 4") for (int64_t j = 0; j < columns; j++) ELEMENT(T, to, i, j) =       \
          ELEMENT(T, from, i, j);                                                                \
  }

INLINE void turn(int64_t *rows, int64_t *columns, tile_view *to, tile_view *from) {
  const int64_t height = *rows;
  *rows = *columns, *columns = height;
  *to = transposed(*to), *from = transposed(*from);
}

DEFINE_COPY(uint8)
DEFINE_COPY(uint16)
DEFINE_COPY(int32)
DEFINE_COPY(int64)

void copy_tile(int size, int64_t rows, int64_t columns, tile_view to, tile_view from) {
  const tile_function copy = size == 4   ? copy_int32_tile
                             : size == 8 ? copy_int64_tile
                             : size == 2 ? copy_uint16_tile
                                         : copy_uint8_tile;
  copy(rows, columns, (const tile_view *[]){&to, &from});
}

void run_staged(tile_function function, int arity, const int *sizes, bool may_repeat, int64_t rows,
                int64_t columns, const tile_view *const *views) {
  _Alignas(CACHE_LINE) int64 stages[1 + MAX_ARITY][STAGED_ELEMENTS];
  /* A transposed operand is read fastest in blocks of many rows. */
  bool has_turned = false;
  for (int k = 0; k <= arity; k++) has_turned |= views[k]->row == sizes[k] && views[k]->column != 0;
  const int64_t width =
      smaller(columns, STAGED_ELEMENTS / (has_turned ? smaller(larger(rows, 1), 16) : 1));
  for (int64_t i = 0, height = STAGED_ELEMENTS / larger(width, 1); i < rows; i += height)
    for (int64_t j = 0; j < columns; j += width) {
      const int64_t high = smaller(height, rows - i), wide = smaller(width, columns - j);
      tile_view dense[1 + MAX_ARITY];
      const tile_view *given[1 + MAX_ARITY];
      bool gapless = true;
      for (int k = 0; k <= arity; k++) {
        const int size = sizes[k];
        const tile_view own = dense[k] = from_element(*views[k], i, j);
        given[k] = &dense[k];
        if (own.column != size && !(k && may_repeat && own.column == 0)) {
          dense[k] = (tile_view){(char *)stages[k], wide * size, size};
          /* The first block is the largest, so one repeated element stays staged for the others. */
          const bool is_staged = (i || j) && own.row == 0 && own.column == 0;
          if (k && !is_staged) copy_tile(size, high, wide, dense[k], own);
        }
        gapless &= dense[k].row == dense[k].column * wide;
      }
      function(gapless ? 1 : high, gapless ? high * wide : wide, given);
      if (views[0]->column != sizes[0])
        copy_tile(sizes[0], high, wide, from_element(*views[0], i, j), dense[0]);
    }
}

#define COPY_ENTRY(name, T) \
  { #name "_to_" #name, copy_##T##_tile, 1, sizeof(T), sizeof(T) < 4 ? 0 : 2, false }

const tile_entry WITH_ISA(copies)[] = {
    COPY_ENTRY(uint8, uint8),
    COPY_ENTRY(uint16, uint16),
    COPY_ENTRY(int32, int32),
    COPY_ENTRY(int64, int64),
    COPY_ENTRY(float32, int32),
    COPY_ENTRY(float64, int64),
    {0},
};
