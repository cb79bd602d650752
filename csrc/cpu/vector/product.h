/* The matrix product of one cache block. Each element is summed in the same order,
 * whichever register tile computes it, so a row's bits do not depend on the other rows. */

enum {
  PANEL_VECTORS = VECTOR_REGISTERS / 8,
  PANEL_BYTES = PANEL_VECTORS * VECTOR_BYTES,
  ACCUMULATORS = STRIP_ROWS * PANEL_VECTORS,
  MOST_VECTORS = 8,
};

/* The share of a block that `count` register tiles, side by side, compute. */
typedef struct {
  const char *a, *b, *addend, *prefetch;
  char *c;
  int64_t count, depth, addend_row, prefetch_step;
  int64_t last_bytes; /* of columns in a tile's last vector; more than a vector's means all */
  const prefetch_run *upcoming;
} register_tiles;

/* Every type's sums are carried as float32v: casts around float32's own would cost registers. */
typedef float32v sum_vector;
typedef sum_vector (*multiply_add_function)(bits a, bits b, sum_vector c);

#define DEFINE_LANE_PRODUCT(T)                                       \
  INLINE sum_vector T##_multiply_add(bits a, bits b, sum_vector c) { \
    return (sum_vector)fma_##T((T##v)a, (T##v)b, (T##v)c);           \
  }                                                                  \
  INLINE bits T##_add(bits a, bits b) { return (bits)((T##v)a + (T##v)b); }

INLINE void add_outer_product(multiply_add_function multiply_add, int size, int rows, int vectors,
                              const char *a, int64_t a_row, const char *b, int64_t b_panel,
                              sum_vector sums[STRIP_ROWS][MOST_VECTORS]) {
  bits right[MOST_VECTORS];
  UNROLLED(v, vectors)
    right[v] = load(b + v / PANEL_VECTORS * b_panel + v % PANEL_VECTORS * VECTOR_BYTES);
  UNROLLED(i, rows) {
    bits left = load_repeated(a + i * a_row, size);
    UNROLLED(v, vectors) sums[i][v] = multiply_add(left, right[v], sums[i][v]);
  }
}

INLINE void store_sums(bits (*add)(bits, bits), int rows, int vectors, int64_t last_bytes,
                       sum_vector sums[STRIP_ROWS][MOST_VECTORS], const char *addend,
                       int64_t addend_row, char *c, int64_t c_row) {
  UNROLLED(i, rows)
    UNROLLED(v, vectors) {
      const bool whole = v < vectors - 1 || last_bytes >= VECTOR_BYTES;
      bits sum = (bits)sums[i][v];
      if (addend) {
        const char *from = addend + i * addend_row + v * VECTOR_BYTES;
        sum = add(sum, whole ? load(from) : load_part(from, last_bytes));
      }
      if (whole) store(c + i * c_row + v * VECTOR_BYTES, sum);
      else store_part(c + i * c_row + v * VECTOR_BYTES, sum, last_bytes);
    }
}

INLINE void multiply_tiles(multiply_add_function multiply_add, bits (*add)(bits, bits), int size,
                           int rows, int vectors, const product_block *block,
                           register_tiles *tiles) {
  const int64_t a_row = block->a_row, b_row = block->b_row, b_panel = block->b_panel;
  for (int64_t tile = 0; tile < tiles->count; tile++) {
    sum_vector sums[STRIP_ROWS][MOST_VECTORS];
    UNROLLED(i, rows)
      UNROLLED(v, vectors) sums[i][v] = (sum_vector){0};
    const int64_t b_offset = tile * (vectors / PANEL_VECTORS) * b_panel;
    const char *a = tiles->a, *b = tiles->b + b_offset;
    prefetch_run ahead = {tiles->prefetch + b_offset, tiles->prefetch_step};
    if (tiles->upcoming != block->upcoming_end) ahead = *tiles->upcoming++;
    _Pragma("GCC unroll 4") for (int64_t k = tiles->depth; k > 0; k--, a += size, b += b_row) {
      add_outer_product(multiply_add, size, rows, vectors, a, a_row, b, b_panel, sums);
      if (rows > 3) {
        UNROLLED(line, (PANEL_BYTES + 127) / 128) __builtin_prefetch(ahead.data + 64 * line, 0, 2);
        ahead.data += ahead.step;
      }
    }
    __builtin_prefetch(ahead.data, 0, 2); /* an unaligned run ends in one more line */
    const int64_t offset = tile * vectors * VECTOR_BYTES;
    const char *addend = tiles->addend ? tiles->addend + offset : NULL;
    store_sums(add, rows, vectors, tiles->last_bytes, sums, addend, tiles->addend_row,
               tiles->c + offset, block->c_row);
  }
}

typedef void (*tile_product)(const product_block *block, register_tiles *tiles);

static inline void multiply_in_runs(tile_product multiply, const product_block *block,
                                    register_tiles *tiles, int size) {
  for (int64_t left = block->depth;; left -= SUM_RUN) {
    tiles->depth = left < SUM_RUN ? left : SUM_RUN;
    multiply(block, tiles);
    if (left <= SUM_RUN) return;
    tiles->a += SUM_RUN * size;
    tiles->b += SUM_RUN * block->b_row;
    tiles->prefetch += SUM_RUN * tiles->prefetch_step;
    tiles->addend = tiles->c;
    tiles->addend_row = block->c_row;
  }
}

/* `products[rows - 1][n]` has tiles of 2^n vectors of columns. Fewer rows leave registers for more
 * columns, which keeps enough independent sums in flight. */
static void multiply_block(const product_block *block, int size,
                           const tile_product (*products)[4]) {
  const int64_t strips = (block->rows + STRIP_ROWS - 1) / STRIP_ROWS;
  const int64_t bytes = block->columns * size;
  register_tiles tiles = {.upcoming = block->upcoming};
  if (block->b_next) tiles.prefetch_step = strips > 1 ? block->b_row / strips : block->b_row;
  for (int64_t strip = 0, row = 0; strip < strips; strip++) {
    const int64_t rows = next_rows(block->rows - row, STRIP_ROWS);
    int n = 3;
    for (int64_t done = 0; done < bytes; done += tiles.count * (VECTOR_BYTES << n)) {
      const int64_t left = bytes - done;
      while (!products[rows - 1][n] || (((int64_t)1 << n) - 1) * VECTOR_BYTES >= left) n--;
      const int64_t whole_tiles = left / VECTOR_BYTES >> n;
      const bool is_by_panel = VECTOR_BYTES << n >= PANEL_BYTES;
      /* Weights that stream from memory are read in the order that they are stored in. */
      const bool is_in_order = block->depth <= SUM_RUN || !block->b_next;
      tiles.count = whole_tiles && is_by_panel && is_in_order ? whole_tiles : 1;
      tiles.last_bytes = left - (((int64_t)1 << n) - 1) * VECTOR_BYTES;
      const int64_t b_offset = done / PANEL_BYTES * block->b_panel + done % PANEL_BYTES;
      tiles.a = block->a + row * block->a_row;
      tiles.b = tiles.prefetch = block->b + b_offset;
      if (block->b_next)
        tiles.prefetch = block->b_next + b_offset + strip * block->depth * tiles.prefetch_step;
      tiles.c = block->c + row * block->c_row + done;
      tiles.addend = block->addend ? block->addend + row * block->addend_row + done : NULL;
      tiles.addend_row = block->addend_row;
      multiply_in_runs(products[rows - 1][n], block, &tiles, size);
    }
    row += rows;
  }
}

#define FITS(rows, vectors) \
  (rows * vectors <= ACCUMULATORS && (rows + 1) * vectors < VECTOR_REGISTERS + (rows == 1))

#define DEFINE_TILE(T, rows, vectors)                                                     \
  static void T##_##rows##x##vectors(const product_block *block, register_tiles *tiles) { \
    if (FITS(rows, vectors))                                                              \
      multiply_tiles(T##_multiply_add, T##_add, sizeof(T), rows, vectors, block, tiles);  \
  }
#define TILE_ENTRY(T, rows, vectors) FITS(rows, vectors) ? T##_##rows##x##vectors : NULL,

#define EACH_WIDTH(X, T, rows) X(T, rows, 1) X(T, rows, 2) X(T, rows, 4) X(T, rows, 8)
#define DEFINE_TILES(T, rows) EACH_WIDTH(DEFINE_TILE, T, rows)
#define TILE_ENTRIES(T, rows) {EACH_WIDTH(TILE_ENTRY, T, rows)},
#define EACH_HEIGHT(X, T) X(T, 1) X(T, 2) X(T, 3) X(T, 4) X(T, 5) X(T, 6)

#define DEFINE_PRODUCT(T)                                                            \
  DEFINE_LANE_PRODUCT(T)                                                             \
  EACH_HEIGHT(DEFINE_TILES, T)                                                       \
  static void product_##T(const product_block *block) {                              \
    static const tile_product tiles[STRIP_ROWS][4] = {EACH_HEIGHT(TILE_ENTRIES, T)}; \
    multiply_block(block, sizeof(T), tiles);                                         \
  }

DEFINE_PRODUCT(float32)
DEFINE_PRODUCT(float64)
DEFINE_PRODUCT(int32)
DEFINE_PRODUCT(int64)
