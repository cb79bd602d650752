/* Products with 16-bit and 8-bit weights. Compiled once per instruction set, like kernels.c. */
#include "simd.h"

#include "product.h"

DEFINE_LANE_ARITHMETIC(float32)
DEFINE_LANE_ARITHMETIC(int32)

#define DEFINE_METHOD(T, group, parts, run, b_vector, load_b, multiply_add, is_quantized, \
                      quantize)                                                           \
  static const term_format T##_terms = {                                                  \
      4, group, parts, run, b_vector, is_quantized, load_b, multiply_add, float32_add};   \
  DEFINE_PRODUCT(T)                                                                       \
  static const product_method T##_method = {                                              \
      product_##T, group, run, A_RUN_BYTES(4, group, parts, run, is_quantized), quantize};

INLINE bits widen_float16(const char *from, int part) {
  (void)part;
#if defined(load_float16)
  return (bits)load_float16(from);
#else
  const bits word = (bits)load_bfloat16(from), rest = (word & INT32_MAX) >> 3,
             bias = (bits){0} + (112 << 23);
  const bits normal = rest + bias + (bias & (rest >= 31 << 23));
  const bits denormal = (bits)((float32v)(rest + (113 << 23)) - 0x1p-14f);
  return SELECT(rest < 1 << 23, denormal, normal) | (word & INT32_MIN);
#endif
}

DEFINE_METHOD(float16, 1, 1, SUM_RUN, VECTOR_BYTES / 2, widen_float16, add_float32_product, false,
              NULL)

INLINE bits widen_bfloat16(const char *from, int part) {
  const uint32v pairs = (uint32v)load(from);
  return (bits)(part ? pairs & 0xffff0000 : pairs << 16);
}

DEFINE_METHOD(bfloat16, 2, 2, SUM_RUN, VECTOR_BYTES, widen_bfloat16, add_float32_product, false,
              NULL)

/* The nearest of 255 steps. A block with a NaN or an infinity gets such a scale, and spreads it. */
INLINE block_scale quantize_block(const float *values, int32 steps[SCALED_TERMS]) {
  int32 largest = 8 << 23; /* a float whose reciprocal stays finite below */
  for (int k = 0; k < SCALED_TERMS; k++) {
    int32 word;
    memcpy(&word, values + k, sizeof word);
    largest = (word & INT32_MAX) > largest ? word & INT32_MAX : largest;
  }
  float limit;
  memcpy(&limit, &largest, sizeof limit);
  const float factor = 127 / limit;
  int32 total = 0;
  for (int k = 0; k < SCALED_TERMS; k++) {
    const float shifted = values[k] * factor + 0x1.8p23f; /* whose last bits are the integer */
    memcpy(&steps[k], &shifted, sizeof shifted);
    total += steps[k] = (int8)steps[k];
  }
  return (block_scale){limit / 127, -128 * total};
}

/* Steps of one byte are in order. Of two, the even terms of each four come before the odd ones. */
INLINE void quantize(int step_size, int64_t rows, int64_t depth, const tile_view *const *views) {
  const tile_view from = *views[1];
  for (int64_t row = 0; row < rows; row++) {
    char *to = views[0]->data + row * views[0]->row;
    for (int64_t start = 0; start < depth; start += SCALED_TERMS) {
      const char *first = from.data + row * from.row + start * from.column;
      float gathered[SCALED_TERMS];
      if (from.column != sizeof(float) || depth - start < SCALED_TERMS) {
        for (int k = 0; k < SCALED_TERMS; k++)
          gathered[k] = start + k < depth ? *(const float *)(first + k * from.column) : 0;
        first = (const char *)gathered;
      }
      int32 steps[SCALED_TERMS];
      const block_scale scale = quantize_block((const float *)first, steps);
      for (int k = 0; k < SCALED_TERMS && step_size == 1; k++) to[k] = (char)steps[k];
      for (int k = 0; k < SCALED_TERMS && step_size == 2; k += 4)
        UNROLLED(j, 4) ((int16 *)to)[k + j] = (int16)steps[k + j % 2 * 2 + j / 2];
      memcpy(to + SCALED_TERMS * step_size, &scale, sizeof scale);
      to += SCALED_TERMS * step_size + sizeof scale;
    }
  }
}

static void quantize_to_int16(int64_t rows, int64_t depth, const tile_view *const *views) {
  quantize(2, rows, depth, views);
}

INLINE bits widen_bytes(const char *from, int part) {
  const uint16v bytes = (uint16v)load(from);
  return (bits)(part ? bytes >> 8 : bytes & 0xff);
}

DEFINE_METHOD(int16_pairs, 4, 2, 4 * SUM_RUN, VECTOR_BYTES, widen_bytes, add_int16_pairs, true,
              quantize_to_int16)

INLINE bits widen_byte_pairs(const char *from, int part) {
  return (void)part, load_int8_pairs(from);
}

static const term_format byte_pairs_terms = {
    4, 2, 1, 2 * SUM_RUN, VECTOR_BYTES / 2, false, widen_byte_pairs, add_int16_pairs, int32_add};
DEFINE_PRODUCT(byte_pairs)
static const product_method byte_pairs_method = {product_byte_pairs, 2, 2 * SUM_RUN, 4 * SUM_RUN,
                                                 NULL};

#define DEFINE_NARROW(isa, pairs, quantized)                                                 \
  const narrow_products narrow_##isa = {&float16_method, &bfloat16_method, pairs, quantized, \
                                        &byte_pairs_method};
#define DEFINE_EXPANDED_NARROW(isa) DEFINE_NARROW(isa, NULL, &int16_pairs_method)

DEFINE_EXPANDED_NARROW(OG_ISA)

#if defined(HAS_DOT_EXTENSIONS)
static void quantize_to_int8(int64_t rows, int64_t depth, const tile_view *const *views) {
  quantize(1, rows, depth, views);
}

DEFINE_METHOD(byte_quads, 4, 1, 4 * SUM_RUN, VECTOR_BYTES, load_whole, add_byte_quads, true,
              quantize_to_int8)
DEFINE_METHOD(bfloat16_pairs, 2, 1, 2 * SUM_RUN, VECTOR_BYTES, load_whole, add_bfloat16_pairs,
              false, NULL)

DEFINE_NARROW(avx512_vnni, NULL, &byte_quads_method)
DEFINE_NARROW(avx512_bf16, &bfloat16_pairs_method, &byte_quads_method)
#endif
