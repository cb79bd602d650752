/* Attention's operands on their way to and from float32 vectors. */
#include "../attention.h"

#if VECTOR_BYTES == 64
#define ZIPPED(i) ZIPPED_4(i), ZIPPED_4(i + 2), ZIPPED_4(i + 4), ZIPPED_4(i + 6)
#elif VECTOR_BYTES == 32
#define ZIPPED(i) ZIPPED_4(i), ZIPPED_4(i + 2)
#else
#define ZIPPED(i) ZIPPED_4(i)
#endif
#define ZIPPED_4(i) i, i + LANES, i + 1, i + 1 + LANES

/* The lanes of `a` and `b` in turn, from lane `first` on. */
#if defined(__clang__)
#define ZIP(a, b, first) __builtin_shufflevector(a, b, ZIPPED(first))
#else
#define ZIP(a, b, first) __builtin_shuffle(a, b, (bits){ZIPPED(first)})
#endif

enum { ZIP_ROUNDS = LANES == 16 ? 4 : LANES == 8 ? 3 : 2 };

INLINE float32v largest_in_all_lanes(float32v x) {
  UNROLLED(round, ZIP_ROUNDS) x = max_or_second(ZIP(x, x, 0), ZIP(x, x, LANES / 2));
  return x;
}

INLINE float32v sum_in_all_lanes(float32v x) {
  UNROLLED(round, ZIP_ROUNDS) x = ZIP(x, x, 0) + ZIP(x, x, LANES / 2);
  return x;
}

INLINE bool is_any(bits mask) { return sum_in_all_lanes(zero_unless(mask, splat(1)))[0] != 0; }

INLINE void transpose_square(float32v rows[LANES]) {
  UNROLLED(round, ZIP_ROUNDS) {
    float32v zipped[LANES];
    UNROLLED(i, LANES / 2) {
      zipped[2 * i] = ZIP(rows[i], rows[i + LANES / 2], 0);
      zipped[2 * i + 1] = ZIP(rows[i], rows[i + LANES / 2], LANES / 2);
    }
    UNROLLED(i, LANES) rows[i] = zipped[i];
  }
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
                           int64_t size, float *to) {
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
      UNROLLED(i, LANES) *(float32v *)&to[(first + i) * KEY_STRIDE + key] = square[i];
    }
}

/* Each row becomes whole vectors of float32. */
INLINE void widen_rows(const attention_operand *operand, const char *const *rows, int64_t count,
                       int64_t size, float factor, float *to) {
  for (int64_t row = 0; row < count; row++)
    for (int64_t first = 0; first < size; first += LANES, to += LANES)
      *(float32v *)to = read_row(operand, rows[row], first, size) * factor;
}

static void transpose_keys(const attention_operand *operand, const char *const *rows, int64_t count,
                           int64_t size, float *to) {
  WITH_FLOAT_TYPE(transpose_rows, operand, rows, count, size, to);
}

static void copy_scaled(const attention_operand *operand, const char *const *rows, int64_t count,
                        int64_t size, float factor, float *to) {
  WITH_FLOAT_TYPE(widen_rows, operand, rows, count, size, factor, to);
}
