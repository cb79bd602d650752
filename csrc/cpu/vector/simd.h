/* Vector types, and the few operations for which the compiler's extensions have no spelling.
 * This is the only file that knows instruction sets. */
#include <math.h>
#include <stddef.h>
#include <string.h>

#include "../isa.h"

#if defined(__AVX2__)
#include <immintrin.h>
#elif defined(__x86_64__)
#include <emmintrin.h> /* far quicker to parse */
#endif

#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#define X86(name) _mm512_##name
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#define X86(name) _mm256_##name
#elif defined(__x86_64__)
#define VECTOR_BYTES 16
#define X86(name) _mm_##name
#else
#define VECTOR_BYTES 16
#endif

#if defined(__AVX512F__) || defined(__aarch64__)
#define VECTOR_REGISTERS 32
#else
#define VECTOR_REGISTERS 16
#endif

/* The name of what one file of an instruction set's build offers to another. */
#define WITH_ISA(name) JOIN_EXPANDED(name##_, OG_ISA)
#define JOIN_EXPANDED(a, b) JOIN(a, b)
#define JOIN(a, b) a##b

#define INLINE static inline __attribute__((always_inline))
#if defined(__clang__)
#define UNROLL_FULLY _Pragma("clang loop unroll(full)")
#else
#define UNROLL_FULLY _Pragma("GCC unroll 16")
#endif
/* Before a loop in which no step reads what another writes. Clang tests that at run time. */
#if defined(__clang__)
#define INDEPENDENT
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#endif
#define UNROLLED(i, count) UNROLL_FULLY for (int i = 0; i < (count); i++)

#define ELEMENT(T, view, i, j) (*(T *)((view).data + (i) * (view).row + (j) * (view).column))

/* Types carry the names of their dtypes, so that macros can paste both. */
typedef uint8_t boolean, uint8;
typedef uint16_t uint16, float16, bfloat16;
typedef uint32_t uint32;
typedef uint64_t uint64;
typedef int8_t int8;
typedef int16_t int16;
typedef int32_t int32;
typedef int64_t int64;
typedef float float32;
typedef double float64;

#define VECTOR_OF(T) typedef T T##v __attribute__((vector_size(VECTOR_BYTES)))
VECTOR_OF(float32);
VECTOR_OF(float64);
VECTOR_OF(uint16);
VECTOR_OF(int32);
VECTOR_OF(uint32);
VECTOR_OF(int64);
VECTOR_OF(uint64);
typedef int32v bits;
typedef long long x86_integers __attribute__((vector_size(VECTOR_BYTES)));

enum { LANES = VECTOR_BYTES / 4 };

/* The columns that a product keeps in registers at a time. */
enum { PANEL_VECTORS = VECTOR_REGISTERS / 8, PANEL_BYTES = PANEL_VECTORS * VECTOR_BYTES };

#define SELECT(mask, yes, no) \
  ((__typeof__(yes))(((bits)(mask) & (bits)(yes)) | (~(bits)(mask) & (bits)(no))))

INLINE float32v splat(float value) { return value - (float32v){0}; }

INLINE bits load(const char *from) {
  bits value;
  memcpy(&value, from, sizeof value);
  return value;
}

INLINE void store(char *to, bits value) { memcpy(to, &value, sizeof value); }

INLINE bits load_repeated(const char *from, int size) {
  typedef int32 pair_aligned __attribute__((aligned(2))); /* two bfloat16 are a lane too */
  if (size == 4) return (bits){0} + *(const pair_aligned *)from;
  return (bits)((int64v){0} + *(const int64 *)from);
}

#if VECTOR_BYTES == 32
INLINE __m256i first_lanes(int64_t bytes) {
  return (__m256i)((bits){0, 4, 8, 12, 16, 20, 24, 28} < (int32)bytes);
}
#endif

/* `bytes` is a multiple of 4. The other lanes are zero, and their memory is not touched. */
INLINE bits load_part(const char *from, int64_t bytes) {
#if VECTOR_BYTES == 64
  return (bits)_mm512_maskz_loadu_epi32((__mmask16)((1u << bytes / 4) - 1), from);
#elif VECTOR_BYTES == 32
  return (bits)_mm256_maskload_epi32((const int *)from, first_lanes(bytes));
#else
  const int32 *lanes = (const int32 *)from;
  return (bits){bytes > 0 ? lanes[0] : 0, bytes > 4 ? lanes[1] : 0, bytes > 8 ? lanes[2] : 0,
                bytes > 12 ? lanes[3] : 0};
#endif
}

INLINE void store_part(char *to, bits value, int64_t bytes) {
#if VECTOR_BYTES == 64
  _mm512_mask_storeu_epi32(to, (__mmask16)((1u << bytes / 4) - 1), (__m512i)value);
#elif VECTOR_BYTES == 32
  /* AMD's masked stores take dozens of cycles. */
  __m128i rest = _mm256_castsi256_si128((__m256i)value);
  if (bytes & 32) store(to, value);
  if (bytes & 16) {
    _mm_storeu_si128((__m128i *)to, rest);
    rest = _mm256_extracti128_si256((__m256i)value, 1);
  }
  if (bytes & 8) {
    _mm_storel_epi64((__m128i *)(to + (bytes & 16)), rest);
    rest = _mm_unpackhi_epi64(rest, rest);
  }
  if (bytes & 4) *(int32 *)(to + (bytes & 24)) = _mm_cvtsi128_si32(rest);
#else
  UNROLLED(lane, LANES)
    if (lane * 4 < bytes) ((int32 *)to)[lane] = value[lane];
#endif
}

/* A store that does not first fetch its cache line. publish_uncached orders it for other threads.
 */
#if defined(X86)
#define store_uncached(to, value) X86(stream_ps)((float *)(to), (float32v)(value))
#define publish_uncached() _mm_sfence()
#else
#define store_uncached store
#define publish_uncached() (void)0
#endif

/* Code for the baseline runs slowly after wide registers have been used. Compilers clear them on
 * return, but not reliably once vectors have been passed as arguments. */
#if VECTOR_BYTES > 16
#define leave_wide_registers() _mm256_zeroupper()
#else
#define leave_wide_registers() (void)0
#endif

/* Whether any lane of a comparison's result is set. */
INLINE bool any_lane(bits mask) {
#if VECTOR_BYTES == 64
  return _mm512_test_epi32_mask((__m512i)mask, (__m512i)mask);
#elif defined(X86)
  return X86(movemask_ps)((float32v)mask);
#else
  return ((int64v)mask)[0] | ((int64v)mask)[1];
#endif
}

/* a * b + c. The build forbids contraction, so rounding never depends on how a loop unrolls. */
#if defined(X86) && VECTOR_BYTES > 16
#define fma_float32 X86(fmadd_ps)
#define fma_float64 X86(fmadd_pd)
#elif defined(__aarch64__)
#include <arm_neon.h>
#define fma_float32(a, b, c) vfmaq_f32(c, a, b)
#define fma_float64(a, b, c) vfmaq_f64(c, a, b)
#else
#define fma_float32(a, b, c) ((a) * (b) + (c))
#define fma_float64(a, b, c) ((a) * (b) + (c))
#endif
#define fma_int32(a, b, c) ((a) * (b) + (c))
#define fma_int64(a, b, c) ((a) * (b) + (c))

/* max_or_second and min_or_second give `b` if either operand is NaN. */
#if defined(X86)
#define max_or_second X86(max_ps)
#define min_or_second X86(min_ps)
#define sqrt_float32 X86(sqrt_ps)
#define sqrt_float64 X86(sqrt_pd)
#else
INLINE float32v max_or_second(float32v a, float32v b) { return SELECT(a > b, a, b); }
INLINE float32v min_or_second(float32v a, float32v b) { return SELECT(a < b, a, b); }
INLINE float32v sqrt_float32(float32v a) {
  return (float32v){sqrtf(a[0]), sqrtf(a[1]), sqrtf(a[2]), sqrtf(a[3])};
}
INLINE float64v sqrt_float64(float64v a) { return (float64v){sqrt(a[0]), sqrt(a[1])}; }
#endif

#if VECTOR_BYTES == 32
#define either_is_nan(a, b) (bits) _mm256_cmp_ps(a, b, _CMP_UNORD_Q)
#else
#define either_is_nan(a, b) (((a) != (a)) | ((b) != (b)))
#endif

#if VECTOR_BYTES > 16
#define max_int32(a, b) (bits) X86(max_epi32)((x86_integers)(a), (x86_integers)(b))
#else
#define max_int32(a, b) SELECT((a) > (b), a, b)
#endif

/* Rounding to an integer, where that is one instruction. `way` is NEAREST_INT, NEG_INF or POS_INF.
 */
#if VECTOR_BYTES == 64
#define round_float32(a, way) _mm512_roundscale_ps(a, _MM_FROUND_TO_##way | _MM_FROUND_NO_EXC)
#define round_float64(a, way) _mm512_roundscale_pd(a, _MM_FROUND_TO_##way | _MM_FROUND_NO_EXC)
#elif VECTOR_BYTES == 32
#define round_float32(a, way) _mm256_round_ps(a, _MM_FROUND_TO_##way | _MM_FROUND_NO_EXC)
#define round_float64(a, way) _mm256_round_pd(a, _MM_FROUND_TO_##way | _MM_FROUND_NO_EXC)
#endif

/* Lane i becomes lane order[i] of `x`. The order is a constant. */
INLINE bits shuffle(bits x, bits order) {
#if defined(__clang__)
  UNROLLED(lane, LANES) order[lane] = x[order[lane]];
  return order;
#else
  return __builtin_shuffle(x, order);
#endif
}

/* Four vectors of int32 as one of bytes. Each must fit. */
INLINE bits pack_bytes(const bits *x, bool is_signed) {
#if defined(X86)
  const x86_integers low = X86(packs_epi32)((x86_integers)x[0], (x86_integers)x[1]);
  const x86_integers high = X86(packs_epi32)((x86_integers)x[2], (x86_integers)x[3]);
  const bits quads = (bits)(is_signed ? X86(packs_epi16)(low, high) : X86(packus_epi16)(low, high));
  bits order = {0}; /* each piece of 16 bytes was packed on its own */
  UNROLLED(i, LANES) order[i] = i % (LANES / 4) * 4 + i / (LANES / 4);
  return shuffle(quads, order);
#else
  uint8 bytes[VECTOR_BYTES];
  UNROLLED(i, 4 * LANES) bytes[i] = (uint8)x[i / LANES][i % LANES];
  return (void)is_signed, load((const char *)bytes);
#endif
}

/* The lower and the upper half of the lanes, widened. */
#if VECTOR_BYTES == 64
#define widen_low(v) _mm512_cvtps_pd(_mm512_castps512_ps256(v))
#define widen_high(v) _mm512_cvtps_pd(_mm512_extractf32x8_ps(v, 1))
#elif VECTOR_BYTES == 32
#define widen_low(v) _mm256_cvtps_pd(_mm256_castps256_ps128(v))
#define widen_high(v) _mm256_cvtps_pd(_mm256_extractf128_ps(v, 1))
#else
#define widen_low(v) ((float64v){(v)[0], (v)[1]})
#define widen_high(v) ((float64v){(v)[2], (v)[3]})
#endif

/* The reverse of those two. */
INLINE float32v narrow_halves(float64v low, float64v high) {
#if VECTOR_BYTES == 64
  return _mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtpd_ps(low)), _mm512_cvtpd_ps(high), 1);
#elif VECTOR_BYTES == 32
  return _mm256_set_m128(_mm256_cvtpd_ps(high), _mm256_cvtpd_ps(low));
#else
  return (float32v){(float)low[0], (float)low[1], (float)high[0], (float)high[1]};
#endif
}

/* LANES float16 values at a time. */
#if VECTOR_BYTES == 64
#define load_float16(from) _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i *)(from)))
#define store_float16(to, v) _mm256_storeu_si256((__m256i *)(to), _mm512_cvtps_ph(v, 0))
#elif VECTOR_BYTES == 32
#define load_float16(from) _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)(from)))
#define store_float16(to, v) _mm_storeu_si128((__m128i *)(to), _mm256_cvtps_ph(v, 0))
#endif

/* LANES bfloat16 values at a time. */
INLINE float32v load_bfloat16(const char *from) {
#if VECTOR_BYTES == 64
  return (float32v)((uint32v)_mm512_cvtepu16_epi32(_mm256_loadu_si256((const __m256i *)from))
                    << 16);
#elif VECTOR_BYTES == 32
  return (float32v)((uint32v)_mm256_cvtepu16_epi32(_mm_loadu_si128((const __m128i *)from)) << 16);
#else
  uint16 halves __attribute__((vector_size(VECTOR_BYTES / 2)));
  memcpy(&halves, from, sizeof halves);
  return (float32v)(__builtin_convertvector(halves, uint32v) << 16);
#endif
}

/* Each lane changes places with the one `distance` away, a power of two. */
INLINE bits swap_lanes(bits x, int distance) {
  bits order = {0};
  UNROLLED(lane, LANES) order[lane] = lane ^ distance;
  return shuffle(x, order);
}

/* Pieces of 16 bytes that lie `stride` apart. */
INLINE bits load_pieces(const char *from, int64_t stride) {
#if VECTOR_BYTES > 16
  const __m256i low = _mm256_loadu2_m128i((const void *)(from + stride), (const void *)from);
#endif
#if VECTOR_BYTES == 64
  from += 2 * stride;
  return (bits)_mm512_inserti64x4(
      _mm512_castsi256_si512(low),
      _mm256_loadu2_m128i((const void *)(from + stride), (const void *)from), 1);
#elif VECTOR_BYTES == 32
  return (bits)low;
#else
  (void)stride;
  return load(from);
#endif
}

/* In each piece of 16 bytes, elements of `a` and `b` in turn, from its lower or `upper` half. */
INLINE bits zip_in_pieces(bits a, bits b, int size, bool upper) {
#if defined(X86)
#define ZIP_AS(type)                                                    \
  (bits)(upper ? X86(unpackhi_##type)((x86_integers)a, (x86_integers)b) \
               : X86(unpacklo_##type)((x86_integers)a, (x86_integers)b))
  return size == 1   ? ZIP_AS(epi8)
         : size == 2 ? ZIP_AS(epi16)
         : size == 4 ? ZIP_AS(epi32)
                     : ZIP_AS(epi64);
#else
  bits zipped;
  UNROLLED(i, 16 / size)
    memcpy((char *)&zipped + i * size, (char *)(i % 2 ? &b : &a) + upper * 8 + i / 2 * size,
           (size_t)size);
  return zipped;
#endif
}

/* Twice LANES int8 values at a time, as int16. */
INLINE bits load_int8_pairs(const char *from) {
#if VECTOR_BYTES == 64
  return (bits)_mm512_cvtepi8_epi16(_mm256_loadu_si256((const __m256i *)from));
#elif VECTOR_BYTES == 32
  return (bits)_mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i *)from));
#else
  int8 bytes __attribute__((vector_size(VECTOR_BYTES / 2)));
  memcpy(&bytes, from, sizeof bytes);
  return (bits) __builtin_convertvector(bytes, uint16v);
#endif
}

/* After a loop, keeps GCC from carrying a sum through it twice, as floats and as integers. */
#if defined(X86)
#define SETTLE(sum) __asm__ volatile("" : "+v"(sum))
#else
#define SETTLE(sum) (void)(sum)
#endif

/* Each of the following adds to `sums` in its own register. With intrinsics, GCC moves sums about
 * once a loop adds to each twice, and runs out of registers. */

INLINE float32v add_float32_product(bits a, bits b, float32v sums) {
#if VECTOR_BYTES > 16
  __asm__ volatile("vfmadd231ps %2, %1, %0" : "+v"(sums) : "v"(b), "v"(a));
  return sums;
#else
  return fma_float32((float32v)a, (float32v)b, sums);
#endif
}

/* In each lane, the two products of its int16 halves. The sums are int32. */
INLINE float32v add_int16_pairs(bits a, bits b, float32v sums) {
#if VECTOR_BYTES > 16
  bits both;
  __asm__ volatile("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0"
                   : "+v"(sums), "=&v"(both)
                   : "v"(b), "v"(a));
  return sums;
#elif defined(X86)
  return (float32v)((bits)sums + (bits)_mm_madd_epi16((__m128i)a, (__m128i)b));
#else
  return (float32v)((bits)sums + (a << 16 >> 16) * (b << 16 >> 16) + (a >> 16) * (b >> 16));
#endif
}

/* Extensions of AVX-512, for code that is called only where the processor has them. */
#if VECTOR_BYTES == 64
#define HAS_DOT_EXTENSIONS

/* VNNI. The bytes of `a` are signed, and those of `b` are not. The sums are int32. */
INLINE float32v add_byte_quads(bits a, bits b, float32v sums) {
  __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(b), "v"(a));
  return sums;
}

/* BF16. Denormals count as zero. */
INLINE float32v add_bfloat16_pairs(bits a, bits b, float32v sums) {
  __asm__("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(b), "v"(a));
  return sums;
}
#endif
