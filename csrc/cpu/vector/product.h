/* The matrix product of one cache block. Each element is one chain of multiply-adds in order of
 * depth, whichever register tile computes it, so a row's bits do not depend on the other rows. */

enum {
  PANEL_VECTORS = VECTOR_REGISTERS / 8,
  PANEL_BYTES = PANEL_VECTORS * VECTOR_BYTES,
  ACCUMULATORS = STRIP_ROWS * PANEL_VECTORS,
  MOST_VECTORS = 8,
};

/* One register tile's share of a block. */
typedef struct {
  const char *a, *b, *addend, *prefetch;
  char *c;
  int64_t prefetch_step;
  int64_t bytes; /* of columns, from here to the block's edge */
} register_tile;

#define DEFINE_LANE_PRODUCT(T)                                                                \
  INLINE bits T##_multiply_add(bits a, bits b, bits c) {                                      \
    return (bits)fma_##T((T##v)a, (T##v)b, (T##v)c);                                          \
  }

INLINE void multiply_tile(lane_function multiply_add, lane_function add, int size, int rows,
                          int vectors, const product_block *block, const register_tile *tile) {
  bits sums[STRIP_ROWS][MOST_VECTORS];
  UNROLLED for (int i = 0; i < rows; i++)
    UNROLLED for (int v = 0; v < vectors; v++) sums[i][v] = (bits){0};
  const int64_t a_row = block->a_row, b_row = block->b_row, b_panel = block->b_panel;
  const int64_t prefetch_step = tile->prefetch_step;
  const char *a = tile->a, *b = tile->b, *prefetch = tile->prefetch;
  _Pragma("GCC unroll 4") for (int64_t k = block->depth; k > 0; k--) {
    bits right[MOST_VECTORS];
    UNROLLED for (int v = 0; v < vectors; v++)
      right[v] = load(b + v / PANEL_VECTORS * b_panel + v % PANEL_VECTORS * VECTOR_BYTES);
    UNROLLED for (int i = 0; i < rows; i++) {
      bits left = load_repeated(a + i * a_row, size);
      UNROLLED for (int v = 0; v < vectors; v++) sums[i][v] = multiply_add(left, right[v], sums[i][v]);
    }
    if (rows > 3) {
      UNROLLED for (int line = 0; line < (PANEL_BYTES + 127) / 128; line++)
        __builtin_prefetch(prefetch + 64 * line, 0, 2);
      prefetch += prefetch_step;
    }
    a += size;
    b += b_row;
  }
  const int64_t last_bytes = tile->bytes - (vectors - 1) * VECTOR_BYTES;
  const int64_t c_row = block->c_row, addend_row = block->addend_row;
  const char *addend = tile->addend;
  char *c = tile->c;
  UNROLLED for (int i = 0; i < rows; i++)
    UNROLLED for (int v = 0; v < vectors; v++) {
      const bool whole = v < vectors - 1 || last_bytes >= VECTOR_BYTES;
      bits sum = sums[i][v];
      if (addend) {
        const char *from = addend + i * addend_row + v * VECTOR_BYTES;
        sum = add(sum, whole ? load(from) : load_part(from, last_bytes), sum);
      }
      if (whole) store(c + i * c_row + v * VECTOR_BYTES, sum);
      else store_part(c + i * c_row + v * VECTOR_BYTES, sum, last_bytes);
    }
}

typedef void (*tile_product)(const product_block *block, const register_tile *tile);

/* `tiles[rows - 1][n]` computes 2^n vectors of columns. Fewer rows leave registers for more
 * columns, which keeps enough independent sums in flight. */
static void multiply_block(const product_block *block, int size, const tile_product (*tiles)[4]) {
  const int64_t strips = (block->rows + STRIP_ROWS - 1) / STRIP_ROWS;
  const int64_t bytes = block->columns * size;
  register_tile tile = {.prefetch_step = strips > 1 ? block->b_row / strips : block->b_row};
  for (int64_t strip = 0, row = 0; strip < strips; strip++) {
    /* Strips are of even height: 4 and 3 rows run faster than 6 and 1. */
    const int64_t left = block->rows - row;
    const int64_t rows = left <= STRIP_ROWS ? left : left < 2 * STRIP_ROWS ? (left + 1) / 2 : STRIP_ROWS;
    tile.a = block->a + row * block->a_row;
    int n = 3;
    for (int64_t done = 0; done < bytes; done += VECTOR_BYTES << n) {
      tile.bytes = bytes - done;
      while (!tiles[rows - 1][n] || (((int64_t)1 << n) - 1) * VECTOR_BYTES >= tile.bytes) n--;
      const int64_t b_offset = done / PANEL_BYTES * block->b_panel + done % PANEL_BYTES;
      tile.b = block->b + b_offset;
      tile.prefetch = block->b_next + b_offset + strip * block->depth * tile.prefetch_step;
      tile.c = block->c + row * block->c_row + done;
      tile.addend = block->addend ? block->addend + row * block->addend_row + done : NULL;
      tiles[rows - 1][n](block, &tile);
    }
    row += rows;
  }
}

#define FITS(rows, vectors) (rows * vectors <= ACCUMULATORS && (rows + 1) * vectors < VECTOR_REGISTERS + (rows == 1))

#define DEFINE_TILE(T, rows, vectors)                                                          \
  static void T##_##rows##x##vectors(const product_block *block, const register_tile *tile) {  \
    if (FITS(rows, vectors))                                                                   \
      multiply_tile(T##_multiply_add, add_##T##_lanes, sizeof(T), rows, vectors, block, tile); \
  }
#define TILE_ENTRY(T, rows, vectors) FITS(rows, vectors) ? T##_##rows##x##vectors : NULL,

#define EACH_WIDTH(X, T, rows) X(T, rows, 1) X(T, rows, 2) X(T, rows, 4) X(T, rows, 8)
#define DEFINE_TILES(T, rows) EACH_WIDTH(DEFINE_TILE, T, rows)
#define TILE_ENTRIES(T, rows) {EACH_WIDTH(TILE_ENTRY, T, rows)},
#define EACH_HEIGHT(X, T) X(T, 1) X(T, 2) X(T, 3) X(T, 4) X(T, 5) X(T, 6)

#define DEFINE_PRODUCT(T)                                                           \
  DEFINE_LANE_PRODUCT(T)                                                            \
  EACH_HEIGHT(DEFINE_TILES, T)                                                      \
  static void product_##T(const product_block *block) {                             \
    static const tile_product tiles[STRIP_ROWS][4] = {EACH_HEIGHT(TILE_ENTRIES, T)}; \
    multiply_block(block, sizeof(T), tiles);                                        \
  }

DEFINE_PRODUCT(float32)
DEFINE_PRODUCT(float64)
DEFINE_PRODUCT(int32)
DEFINE_PRODUCT(int64)
