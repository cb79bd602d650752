/* The matrix product of one cache block, for any format of terms. Each element is summed in the
 * same order, whichever register tile computes it, so a row's bits do not depend on other rows. */
#include "../products.h"

enum {
  ACCUMULATORS = STRIP_ROWS * PANEL_VECTORS,
  MOST_VECTORS = 8,
  SHORTEST_WHOLE = 4, /* rows of a tile that has a loop for whole panels */
  STREAM_LEAD = 1024, /* bytes by which a shorter tile prefetches its own panels */
};

/* The share of a block that `count` register tiles, side by side, compute. */
typedef struct {
  const char *a, *b, *scales, *addend, *prefetch;
  const char *b_end; /* of the first panel, in the whole block */
  char *c;
  int64_t count, depth, addend_row, prefetch_step;
  int64_t last_bytes; /* of columns in a tile's last vector; more than a vector's means all */
  const prefetch_run *upcoming;
} register_tiles;

/* Every type's sums are carried as float32v: casts around float32's own would cost registers. */
typedef float32v sum_vector;

/* A step takes a group of terms from b, in `parts` multiplications that each take a lane of a. */
typedef struct {
  int size; /* bytes of a lane */
  int group, parts, run;
  int b_vector; /* bytes of b in a step, for one vector of sums */
  bool is_quantized;
  bits (*load_b)(const char *from, int part);
  sum_vector (*multiply_add)(bits a, bits b, sum_vector c);
  bits (*add)(bits, bits);
} term_format;

/* In a quantised row of a, this follows each block of terms. */
typedef struct {
  float scale;
  int32 offset; /* takes back what the 128 in each step of b adds */
} block_scale;

#define A_RUN_BYTES(size, group, parts, run, is_quantized) \
  (run / group * parts * size + (is_quantized ? run / SCALED_TERMS * (int)sizeof(block_scale) : 0))

INLINE bits load_whole(const char *from, int part) { return (void)part, load(from); }

#define DEFINE_LANE_ARITHMETIC(T)                                    \
  INLINE sum_vector T##_multiply_add(bits a, bits b, sum_vector c) { \
    return (sum_vector)fma_##T((T##v)a, (T##v)b, (T##v)c);           \
  }                                                                  \
  INLINE bits T##_add(bits a, bits b) { return (bits)((T##v)a + (T##v)b); }

/* Where a register tile has got to. */
typedef struct {
  const char *a, *b, *b_end;
  prefetch_run ahead;
} tile_cursor;

/* Beside the sums and one lane of a. A tile that cannot holds a's column instead. */
#define HOLDS_ROW_OF_B(rows, vectors) ((rows + 1) * vectors < VECTOR_REGISTERS + (rows == 1))

INLINE bits load_from_panels(const term_format *format, const char *b, int64_t b_panel, int vector,
                             int part) {
  return format->load_b(
      b + vector / PANEL_VECTORS * b_panel + vector % PANEL_VECTORS * format->b_vector, part);
}

INLINE void add_outer_product(const term_format *format, int part, int rows, int vectors,
                              const char *a, int64_t a_row, const char *b, int64_t b_panel,
                              sum_vector sums[STRIP_ROWS][MOST_VECTORS]) {
  if (part) __asm__ volatile("" : "+r"(b)); /* loading again is cheaper than keeping */
  if (!HOLDS_ROW_OF_B(rows, vectors)) {
    bits left[STRIP_ROWS];
    UNROLLED(i, rows) left[i] = load_repeated(a + i * a_row + part * format->size, format->size);
    UNROLLED(v, vectors) {
      const bits right = load_from_panels(format, b, b_panel, v, part);
      UNROLLED(i, rows) sums[i][v] = format->multiply_add(left[i], right, sums[i][v]);
    }
    return;
  }
  bits right[MOST_VECTORS];
  UNROLLED(i, rows) {
    const bits left = load_repeated(a + i * a_row + part * format->size, format->size);
    UNROLLED(v, vectors) {
      if (i == 0) right[v] = load_from_panels(format, b, b_panel, v, part);
      sums[i][v] = format->multiply_add(left, right[v], sums[i][v]);
    }
  }
}

/* Narrow panels of narrow weights end before the hardware has learned to follow them. */
INLINE bool is_streamed(const term_format *format) {
  return format->group > 1 && PANEL_BYTES <= 64;
}

INLINE void add_terms(const term_format *format, int rows, int vectors, const product_block *block,
                      int64_t depth, tile_cursor *at, sum_vector sums[STRIP_ROWS][MOST_VECTORS]) {
  const int64_t a_row = block->a_row, b_panel = block->b_panel;
  const int64_t b_step = block->b_row * format->group, ahead_step = at->ahead.step * format->group;
  const int64_t to_next_tile = vectors / PANEL_VECTORS * b_panel - block->depth * block->b_row;
  _Pragma("GCC unroll 4") for (int64_t k = (uint64)depth / format->group; k > 0; k--) {
    add_outer_product(format, 0, rows, vectors, at->a, a_row, at->b, b_panel, sums);
    if (format->parts == 2)
      add_outer_product(format, 1, rows, vectors, at->a, a_row, at->b, b_panel, sums);
    at->a += format->parts * format->size;
    at->b += b_step;
    if (rows > 3) {
      UNROLLED(line, (PANEL_BYTES + 127) / 128)
        __builtin_prefetch(at->ahead.data + 64 * line, 0, 2);
      at->ahead.data += ahead_step;
    } else if (is_streamed(format)) {
      const char *lead = at->b + (vectors > PANEL_VECTORS ? 1 : 2) * STREAM_LEAD;
      /* 16-bit panels are twice as long, and lose more by this test than they gain. */
      if (format->is_quantized && lead >= at->b_end) lead += to_next_tile;
      UNROLLED(panel, vectors / PANEL_VECTORS) __builtin_prefetch(lead + panel * b_panel);
    }
  }
  if (format->group == 1) return;
  UNROLLED(i, rows)
    UNROLLED(v, vectors) SETTLE(sums[i][v]);
}

/* Each block of terms is summed exactly, in integers, and then scaled. */
INLINE void add_quantized_terms(const term_format *format, int rows, int vectors,
                                const product_block *block, int64_t depth, const char *scales,
                                tile_cursor *at, sum_vector sums[STRIP_ROWS][MOST_VECTORS]) {
  const int64_t steps_bytes = SCALED_TERMS / format->group * format->parts * format->size;
  for (; depth > 0; depth -= SCALED_TERMS, scales += 2 * block->b_row) {
    const char *const left = at->a + steps_bytes;
    if (rows <= 3 && is_streamed(format))
      UNROLLED(panel, vectors / PANEL_VECTORS)
        __builtin_prefetch(scales + (panel + vectors / PANEL_VECTORS) * block->scales_panel);
    sum_vector exact[STRIP_ROWS][MOST_VECTORS];
    UNROLLED(i, rows)
      UNROLLED(v, vectors)
        exact[i][v] =
            (sum_vector)load_repeated(left + i * block->a_row + offsetof(block_scale, offset), 4);
    add_terms(format, rows, vectors, block, depth < SCALED_TERMS ? depth : SCALED_TERMS, at, exact);
    __asm__ volatile("" : : "r"(sums) : "memory"); /* they must leave the registers to `exact` */
    UNROLLED(v, vectors) {
      const float32v right = load_bfloat16(scales + v / PANEL_VECTORS * block->scales_panel +
                                           v % PANEL_VECTORS * VECTOR_BYTES / 2);
      UNROLLED(i, rows) {
        const float32v scale = (float32v)load_repeated(left + i * block->a_row, 4) * right;
        sums[i][v] =
            fma_float32(__builtin_convertvector((int32v)exact[i][v], float32v), scale, sums[i][v]);
      }
    }
    at->a = left + sizeof(block_scale);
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

INLINE void multiply_tiles(const term_format *format, int rows, int vectors,
                           const product_block *block, register_tiles *tiles) {
  for (int64_t tile = 0; tile < tiles->count; tile++) {
    sum_vector sums[STRIP_ROWS][MOST_VECTORS];
    UNROLLED(i, rows)
      UNROLLED(v, vectors) sums[i][v] = (sum_vector){0};
    const int64_t panel = tile * (vectors / PANEL_VECTORS), b_offset = panel * block->b_panel;
    tile_cursor at = {tiles->a,
                      tiles->b + b_offset,
                      tiles->b_end + b_offset,
                      {tiles->prefetch + b_offset, tiles->prefetch_step}};
    if (tiles->upcoming != block->upcoming_end) at.ahead = *tiles->upcoming++;
    if (format->is_quantized)
      add_quantized_terms(format, rows, vectors, block, tiles->depth,
                          tiles->scales + panel * block->scales_panel, &at, sums);
    else add_terms(format, rows, vectors, block, tiles->depth, &at, sums);
    __builtin_prefetch(at.ahead.data, 0, 2); /* an unaligned run ends in one more line */
    const int64_t offset = tile * vectors * VECTOR_BYTES;
    const char *addend = tiles->addend ? tiles->addend + offset : NULL;
    store_sums(format->add, rows, vectors, tiles->last_bytes, sums, addend, tiles->addend_row,
               tiles->c + offset, block->c_row);
  }
}

/* Tiles of a whole, dense panel do nearly all the work, so they have a loop of fewer instructions,
 * which matters most on a core that runs another thread too. In PREFETCH_SPACING terms they can
 * prefetch as much as `fetched` rows of the panel. */
INLINE void multiply_whole_tiles(const term_format *format, int rows, int fetched,
                                 const product_block *block, register_tiles *tiles) {
  const int prefetches = fetched * WHOLE_TILE_PREFETCHES;
  const int64_t a_row = block->a_row, b_step = PANEL_VECTORS * format->b_vector;
  for (int64_t tile = 0; tile < tiles->count; tile++) {
    sum_vector sums[STRIP_ROWS][MOST_VECTORS];
    UNROLLED(i, rows)
      UNROLLED(v, PANEL_VECTORS) sums[i][v] = (sum_vector){0};
    const char *a = tiles->a, *b = tiles->b + tile * block->b_panel;
    const char *const end = b + (tiles->depth & -PREFETCH_SPACING) * b_step;
    prefetch_run ahead = {tiles->prefetch + tile * block->b_panel, tiles->prefetch_step};
    if (tiles->upcoming != block->upcoming_end) ahead = *tiles->upcoming++;
    ahead.step = (ahead.step * PREFETCH_SPACING + prefetches - 1) / prefetches;
    for (; b != end; b += PREFETCH_SPACING * b_step) {
      UNROLLED(k, PREFETCH_SPACING) {
        add_outer_product(format, 0, rows, PANEL_VECTORS, a + k * format->size, a_row,
                          b + k * b_step, 0, sums);
        UNROLLED(line,
                 ((k + 1) * prefetches) / PREFETCH_SPACING - k * prefetches / PREFETCH_SPACING)
          __builtin_prefetch(ahead.data, 0, 2), ahead.data += ahead.step;
      }
      a += PREFETCH_SPACING * format->size;
    }
    _Pragma("GCC unroll 1") for (int64_t k = tiles->depth % PREFETCH_SPACING; k > 0; k--) {
      add_outer_product(format, 0, rows, PANEL_VECTORS, a, a_row, b, 0, sums);
      a += format->size, b += b_step;
    }
    __builtin_prefetch(ahead.data, 0, 2);
    store_sums(format->add, rows, PANEL_VECTORS, VECTOR_BYTES, sums,
               tiles->addend ? tiles->addend + tile * PANEL_BYTES : NULL, tiles->addend_row,
               tiles->c + tile * PANEL_BYTES, block->c_row);
  }
}

typedef void (*tile_product)(const product_block *block, register_tiles *tiles);

INLINE void multiply_in_runs(const term_format *format, tile_product multiply,
                             const product_block *block, register_tiles *tiles) {
  const int run = format->run;
  for (int64_t left = block->depth;; left -= run) {
    tiles->depth = left < run ? left : run;
    multiply(block, tiles);
    if (left <= run) return;
    tiles->a += A_RUN_BYTES(format->size, format->group, format->parts, run, format->is_quantized);
    tiles->b += run * block->b_row;
    if (format->is_quantized) tiles->scales += run / SCALED_TERMS * 2 * block->b_row;
    tiles->prefetch += run * tiles->prefetch_step;
    tiles->addend = tiles->c;
    tiles->addend_row = block->c_row;
  }
}

/* `products[rows - 1][n]` has tiles of 2^n vectors of columns. Fewer rows leave registers for more
 * columns, which keeps enough independent sums in flight. `whole_products` may be NULL. It has
 * tiles of SHORTEST_WHOLE rows and more, and last a whole strip that prefetches half as much. */
INLINE void multiply_block(const term_format *format, const product_block *block,
                           const tile_product (*products)[4], const tile_product *whole_products) {
  const int64_t strips = (block->rows + STRIP_ROWS - 1) / STRIP_ROWS;
  const int64_t bytes = block->columns * format->size;
  register_tiles tiles = {.upcoming = block->upcoming};
  /* Seven last rows become four and three, and a strip of three prefetches nothing. */
  const int64_t fetching = strips - (strips > 1 && block->rows % STRIP_ROWS == 1);
  if (block->b_next) tiles.prefetch_step = (block->b_row + fetching - 1) / fetching;
  if (block->b_row != PANEL_VECTORS * format->b_vector ||
      tiles.prefetch_step * PREFETCH_SPACING > 2 * PANEL_BYTES)
    whole_products = NULL;
  const bool is_sparse = tiles.prefetch_step * PREFETCH_SPACING <= PANEL_BYTES;
  for (int64_t strip = 0, row = 0; strip < strips; strip++) {
    const int64_t rows = next_rows(block->rows - row, STRIP_ROWS);
    int n = 3;
    for (int64_t done = 0; done < bytes; done += tiles.count * (VECTOR_BYTES << n)) {
      const int64_t left = bytes - done;
      while (!products[rows - 1][n] || (((int64_t)1 << n) - 1) * VECTOR_BYTES >= left) n--;
      const int64_t whole_tiles = left / VECTOR_BYTES >> n;
      const bool is_by_panel = VECTOR_BYTES << n >= PANEL_BYTES;
      /* Weights that stream from memory are read in the order that they are stored in. */
      const bool is_in_order = block->depth <= format->run || !block->b_next;
      tiles.count = whole_tiles && is_by_panel && is_in_order ? whole_tiles : 1;
      tiles.last_bytes = left - (((int64_t)1 << n) - 1) * VECTOR_BYTES;
      const int64_t b_offset = done / PANEL_BYTES * block->b_panel +
                               done % PANEL_BYTES / VECTOR_BYTES * format->b_vector;
      if (format->is_quantized)
        tiles.scales =
            block->scales + done / PANEL_BYTES * block->scales_panel + done % PANEL_BYTES / 2;
      tiles.a = block->a + row * block->a_row;
      tiles.b = tiles.prefetch = block->b + b_offset;
      tiles.b_end = tiles.b + block->depth * block->b_row;
      if (block->b_next)
        tiles.prefetch = block->b_next + b_offset + strip * block->depth * tiles.prefetch_step;
      tiles.c = block->c + row * block->c_row + done;
      tiles.addend = block->addend ? block->addend + row * block->addend_row + done : NULL;
      tiles.addend_row = block->addend_row;
      tile_product multiply = products[rows - 1][n];
      if (whole_products && rows >= SHORTEST_WHOLE && left >= PANEL_BYTES &&
          1 << n == PANEL_VECTORS)
        multiply = whole_products[rows - SHORTEST_WHOLE + (rows == STRIP_ROWS && is_sparse)];
      multiply_in_runs(format, multiply, block, &tiles);
    }
    row += rows;
  }
}

/* Three rows of one AVX2 panel are too few sums to hide their latency. Two panels take every
 * register, so they need a format that multiplies without a spare one. */
#define FITS(T, rows, vectors)       \
  (rows * vectors <= ACCUMULATORS && \
   (HOLDS_ROW_OF_B(rows, vectors) || (VECTOR_BYTES == 32 && HAS_WHOLE(T))))

#define DEFINE_TILE(T, rows, vectors)                                                     \
  static void T##_##rows##x##vectors(const product_block *block, register_tiles *tiles) { \
    if (FITS(T, rows, vectors)) multiply_tiles(&T##_terms, rows, vectors, block, tiles);  \
  }
#define TILE_ENTRY(T, rows, vectors) FITS(T, rows, vectors) ? T##_##rows##x##vectors : NULL,

#define EACH_WIDTH(X, T, rows) X(T, rows, 1) X(T, rows, 2) X(T, rows, 4) X(T, rows, 8)
#define DEFINE_TILES(T, rows) EACH_WIDTH(DEFINE_TILE, T, rows)
#define TILE_ENTRIES(T, rows) {EACH_WIDTH(TILE_ENTRY, T, rows)},
#define EACH_HEIGHT(X, T) X(T, 1) X(T, 2) X(T, 3) X(T, 4) X(T, 5) X(T, 6)

#define HAS_WHOLE(T) (T##_terms.multiply_add == add_float32_product && T##_terms.group == 1)
#define EACH_WHOLE(X, T) X(T, 4, 2) X(T, 5, 2) X(T, 6, 2) X(T, 6, 1)
#define WHOLE_ENTRY(T, rows, fetched) T##_whole_##rows##_##fetched,
#define DEFINE_WHOLE(T, rows, fetched)                                                          \
  static void T##_whole_##rows##_##fetched(const product_block *block, register_tiles *tiles) { \
    if (HAS_WHOLE(T)) multiply_whole_tiles(&T##_terms, rows, fetched, block, tiles);            \
  }

/* Defines product_T from T_terms. */
#define DEFINE_PRODUCT(T)                                                            \
  EACH_HEIGHT(DEFINE_TILES, T)                                                       \
  EACH_WHOLE(DEFINE_WHOLE, T)                                                        \
  static void product_##T(const product_block *block) {                              \
    static const tile_product tiles[STRIP_ROWS][4] = {EACH_HEIGHT(TILE_ENTRIES, T)}; \
    static const tile_product whole[] = {EACH_WHOLE(WHOLE_ENTRY, T)};                \
    multiply_block(&T##_terms, block, tiles, HAS_WHOLE(T) ? whole : NULL);           \
  }
