/* AVX-512 in AVX2: simd.h over SIMDe, and the instructions that SIMDe lacks, as Intel defines them.
 * gcc-avx512 reads this before each file of csrc/cpu/vector. */
#define _DEFAULT_SOURCE
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#include <stdlib.h>

#define __AVX512F__ 1

#define HALF(T, v, upper) \
  ((union {               \
    __typeof__(v) whole;  \
    T halves[2];          \
  }){v})                  \
      .halves[upper]
#define WHOLE(T, low, high)    \
  ((union {                    \
    __typeof__(low) halves[2]; \
    T whole;                   \
  }){{low, high}})             \
      .whole
#define BY_HALVES(Result, function, Half, v, ...)          \
  WHOLE(Result, function(HALF(Half, v, 0), ##__VA_ARGS__), \
        function(HALF(Half, v, 1), ##__VA_ARGS__))

#define _mm512_cvtps_pd(v) BY_HALVES(__m512d, _mm256_cvtps_pd, __m128, v)
#define _mm512_cvtpd_ps(v) BY_HALVES(__m256, _mm256_cvtpd_ps, __m256d, v)
#define _mm512_cvtph_ps(v) BY_HALVES(__m512, _mm256_cvtph_ps, __m128i, v)
#define _mm512_cvtps_ph(v, way) BY_HALVES(__m256i, _mm256_cvtps_ph, __m256, v, way)
#define _mm512_roundscale_ps(v, way) BY_HALVES(__m512, _mm256_round_ps, __m256, v, way)
#define _mm512_roundscale_pd(v, way) BY_HALVES(__m512d, _mm256_round_pd, __m256d, v, way)

/* Memory under a clear bit of the mask is not touched. */
static void copy_lanes(char *to, const char *from, int mask) {
  for (int lane = 0; lane < 16; lane++)
    if (mask >> lane & 1) __builtin_memcpy(to + 4 * lane, from + 4 * lane, 4);
}
#define _mm512_maskz_loadu_epi32(mask, from) \
  ({                                         \
    __m512i lanes = {0};                     \
    copy_lanes((char *)&lanes, from, mask);  \
    lanes;                                   \
  })
#define _mm512_mask_storeu_epi32(to, mask, v) copy_lanes(to, (char *)(__m512i[]){v}, mask)

static void stream(float *to, __m512 v) {
  if ((uintptr_t)to % 64) abort(); /* as the instruction faults */
  __builtin_memcpy(to, &v, 64);
}
#define _mm512_stream_ps stream

/* The file's own #include of it then does nothing, and its assembly can be replaced. */
#import "../csrc/cpu/vector/simd.h"

#undef SETTLE
#define SETTLE(sum) (void)(sum)

static float32v vfmadd231ps(bits a, bits b, float32v sums) {
  return fma_float32((float32v)a, (float32v)b, sums);
}
#define add_float32_product vfmadd231ps

static float32v vpmaddwd(bits a, bits b, float32v sums) {
  return (float32v)((bits)sums + (bits)_mm512_madd_epi16((__m512i)a, (__m512i)b));
}
#define add_int16_pairs vpmaddwd

static float32v vpdpbusd(bits a, bits b, float32v sums) {
  bits total = (bits)sums;
  UNROLLED(byte, 4) total += (a << (24 - 8 * byte) >> 24) * (b >> 8 * byte & 255);
  return (float32v)total;
}
#define add_byte_quads vpdpbusd

/* The upper terms go first. Denormals count as zero, in operands, sums and results. */
#define FLUSHED(x) (float32v)((bits)(x) & ((-((bits)(x)&0x7f800000) >> 31) | INT32_MIN))
static __attribute__((noinline)) float32v vdpbf16ps(bits a, bits b, float32v sums) {
  sums = fma_float32(FLUSHED(a & -65536), FLUSHED(b & -65536), FLUSHED(sums));
  sums = fma_float32(FLUSHED(a << 16), FLUSHED(b << 16), FLUSHED(sums));
  return FLUSHED(sums);
}
#define add_bfloat16_pairs vdpbf16ps
