/* Attention's operands on their way to and from float32 vectors. */
#include "../attention.h"

enum { PANEL_COLUMNS = PANEL_BYTES / 4 };

#define FOUR_LANES(F, n, i) F(n, (i)), F(n, (i + 1)), F(n, (i + 2)), F(n, (i + 3))
#if VECTOR_BYTES == 64
#define EACH_LANE(F, n) \
  FOUR_LANES(F, n, 0), FOUR_LANES(F, n, 4), FOUR_LANES(F, n, 8), FOUR_LANES(F, n, 12)
#elif VECTOR_BYTES == 32
#define EACH_LANE(F, n) FOUR_LANES(F, n, 0), FOUR_LANES(F, n, 4)
#else
#define EACH_LANE(F, n) FOUR_LANES(F, n, 0)
#endif

/* Lane i of the result is lane F(n, i) of `a` followed by `b`. */
#if defined(__clang__)
#define SHUFFLE(a, b, F, n) __builtin_shufflevector(a, b, EACH_LANE(F, n))
#else
#define SHUFFLE(a, b, F, n) __builtin_shuffle(a, b, (bits){EACH_LANE(F, n)})
#endif

#define LOWER_HALVES(width, i) ((i & width ? i - width + LANES : i) % (2 * LANES))
#define UPPER_HALVES(width, i) ((i & width ? i + LANES : i + width) % (2 * LANES))

enum { LANE_ROUNDS = LANES == 16 ? 4 : LANES == 8 ? 3 : 2 };

INLINE float32v largest_in_all_lanes(float32v x) {
  UNROLLED(round, LANE_ROUNDS) x = max_or_second(x, (float32v)swap_lanes((bits)x, 1 << round));
  return x;
}

INLINE float32v sum_in_all_lanes(float32v x) {
  UNROLLED(round, LANE_ROUNDS) x += (float32v)swap_lanes((bits)x, 1 << round);
  return x;
}

#define SWAP_HALVES(rows, width)                                      \
  UNROLLED(i, LANES)                                                  \
    if (LANES > width && !(i & width)) {                              \
      const float32v a = rows[i], b = rows[(i + width) % LANES];      \
      rows[i] = SHUFFLE(a, b, LOWER_HALVES, width);                   \
      rows[(i + width) % LANES] = SHUFFLE(a, b, UPPER_HALVES, width); \
    }

/* Shuffles within four lanes are the cheapest, so it moves only whole pieces across them. */
INLINE void transpose_square(float32v rows[LANES]) {
  UNROLLED(round, 2) {
    float32v zipped[LANES];
    UNROLLED(i, LANES / 2) {
      const float32v a = rows[i / 2 * 4 + i % 2], b = rows[i / 2 * 4 + i % 2 + 2];
      UNROLLED(half, 2) zipped[2 * i + half] = (float32v)zip_in_pieces((bits)a, (bits)b, 4, half);
    }
    UNROLLED(i, LANES) rows[i] = zipped[i];
  }
  SWAP_HALVES(rows, 4)
  SWAP_HALVES(rows, 8)
}

/* Floats in panels of PANEL_COLUMNS, as a product reads them. Strides are in floats. */
typedef struct {
  float *data;
  int64_t row, panel;
} panel_matrix;

INLINE float32v *vector_at(panel_matrix matrix, int64_t row, uint64 column) {
  return (float32v *)&matrix
      .data[row * matrix.row + column / PANEL_COLUMNS * matrix.panel + column % PANEL_COLUMNS];
}

/* LANES dense floats or booleans. Compilers make one instruction of each of these loops. */
INLINE float32v read_vector(const char *from, og_dtype dtype) {
  if (dtype == OG_FLOAT32) return (float32v)load(from);
#if defined(load_float16)
  if (dtype == OG_FLOAT16) return load_float16(from);
#endif
  uint32 words[LANES];
  if (dtype == OG_FLOAT16)
    for (int i = 0; i < LANES; i++) words[i] = bits_of(from_float16(((const float16 *)from)[i]));
  else if (dtype == OG_BOOL)
    for (int i = 0; i < LANES; i++) words[i] = ((const boolean *)from)[i];
  else
    for (int i = 0; i < LANES; i++) words[i] = (uint32)((const bfloat16 *)from)[i] << 16;
  return (float32v)load((const char *)words);
}

static float32v read_few(const char *from, og_dtype dtype, int64_t step, int64_t count) {
  const int size = og_dtype_size(dtype);
  if (step == 4) return (float32v)load_part(from, 4 * count);
  char padded[VECTOR_BYTES] = {0};
  if (step) memcpy(padded, from, (size_t)(count * size));
  else
    for (int64_t i = 0; i < smaller(count, LANES); i++) memcpy(padded + i * size, from, size);
  return read_vector(padded, dtype);
}

/* A vector from element `first` of a row that ends at `end`. Lanes beyond that are zero. */
INLINE float32v read_row(const attention_operand *operand, const char *row, int64_t first,
                         int64_t end) {
  const char *from = row + first * operand->column;
  if (first + LANES <= end && operand->column) return read_vector(from, operand->dtype);
  return read_few(from, operand->dtype, operand->column, end - first);
}

INLINE void write_row(char *row, og_dtype dtype, int64_t first, int64_t end, float32v x) {
  const int64_t count = smaller(end - first, LANES);
  if (dtype == OG_FLOAT32 && count == LANES) store(row + 4 * first, (bits)x);
  else if (dtype == OG_FLOAT32) store_part(row + 4 * first, (bits)x, 4 * count);
#if defined(store_float16)
  else if (dtype == OG_FLOAT16 && count == LANES) store_float16(row + 2 * first, x);
#endif
  else
    for (int64_t j = 0; j < count; j++)
      ((uint16 *)row)[first + j] = dtype == OG_FLOAT16 ? to_float16(x[j]) : to_bfloat16(x[j]);
}

/* Where `count` keys, or their values, lie. The list is filled up to a whole vector. */
static void locate_keys(const attention_problem *problem, const attention_task *task, int role,
                        int64_t first, int64_t count, const char **rows) {
  const attention_operand cache = problem->operands[role], table = problem->operands[BLOCK_TABLE];
  for (int64_t done = 0; done < count;) {
    int64_t block = task->batch, slot = first + done, end = count;
    if (table.data) {
      const char *entry =
          table.data + task->batch * table.row + slot / problem->block_size * table.column;
      block = larger(0, smaller(read_index(entry, table.dtype), problem->blocks - 1));
      slot %= problem->block_size;
      end = smaller(count, done + problem->block_size - slot);
    }
    const char *row = cache.data + block * cache.batch + task->head * cache.head + slot * cache.row;
    for (; done < end; done++, row += cache.row) rows[done] = row;
  }
  for (int64_t i = count; i % LANES; i++) rows[i] = rows[0];
}

/* Calls `function` with a constant dtype, so that its loops do not test it. */
#define WITH_FLOAT_TYPE(function, operand, ...)                                      \
  do {                                                                               \
    attention_operand known = *(operand);                                            \
    if (known.dtype == OG_FLOAT32)                                                   \
      known.dtype = OG_FLOAT32, known.column = 4, function(&known, __VA_ARGS__);     \
    else if (known.dtype == OG_FLOAT16)                                              \
      known.dtype = OG_FLOAT16, known.column = 2, function(&known, __VA_ARGS__);     \
    else known.dtype = OG_BFLOAT16, known.column = 2, function(&known, __VA_ARGS__); \
  } while (0)

INLINE void transpose_rows(const attention_operand *operand, const char *const *rows, int64_t count,
                           int64_t size, panel_matrix to) {
  for (int64_t key = 0; key < count; key += LANES)
    for (int64_t first = 0; first < size; first += LANES) {
      float32v square[LANES];
      if (first + LANES <= size)
        UNROLLED(i, LANES) square[i] = read_row(operand, rows[key + i], first, first + LANES);
      else {
        float32v partial[LANES];
        for (int i = 0; i < LANES; i++) partial[i] = read_row(operand, rows[key + i], first, size);
        UNROLLED(i, LANES) square[i] = partial[i];
      }
      transpose_square(square);
      UNROLLED(i, LANES) *vector_at(to, first + i, key) = square[i];
    }
}

/* Each row becomes whole vectors of float32. */
INLINE void widen_rows(const attention_operand *operand, const char *const *rows, int64_t count,
                       int64_t size, float factor, panel_matrix to) {
  for (int64_t row = 0; row < count; row++) {
    const char *from = rows[row];
    float *panel = to.data + row * to.row;
    int64_t first = 0;
    for (; first + PANEL_COLUMNS <= size; first += PANEL_COLUMNS, panel += to.panel)
      UNROLLED(v, PANEL_VECTORS)
        ((float32v *)panel)[v] =
            read_vector(from + (first + v * LANES) * operand->column, operand->dtype) * factor;
    for (; first < size; first += LANES)
      *vector_at(to, row, first) = read_row(operand, from, first, size) * factor;
  }
}

static void transpose_keys(const attention_operand *operand, const char *const *rows, int64_t count,
                           int64_t size, panel_matrix to) {
  WITH_FLOAT_TYPE(transpose_rows, operand, rows, count, size, to);
}

static void copy_scaled(const attention_operand *operand, const char *const *rows, int64_t count,
                        int64_t size, float factor, panel_matrix to) {
  WITH_FLOAT_TYPE(widen_rows, operand, rows, count, size, factor, to);
}
