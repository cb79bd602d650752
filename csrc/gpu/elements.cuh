// Elements of any dtype as words of 32 or 64 bits, and their way to and from memory.
#ifndef OPGRAPH_GPU_ELEMENTS_CUH
#define OPGRAPH_GPU_ELEMENTS_CUH

#include <type_traits>

#include "launch.cuh"
#include "program.h"

#include HALF_HEADER

#define EACH(index, count) _Pragma("unroll") for (int index = 0; index < (count); index++)

namespace gpu {

template <typename Word, int CLASS>
using Number = std::conditional_t<
    CLASS == FLOAT, float,
    std::conditional_t<CLASS == DOUBLE, double,
                       std::conditional_t<CLASS == SIGNED, std::make_signed_t<Word>, Word>>>;

template <typename T, typename Word>
DEVICE T as_number(Word word) {
  if constexpr (std::is_same_v<T, float>) return __uint_as_float(uint32_t(word));
  else if constexpr (std::is_same_v<T, double>) return __longlong_as_double((long long)word);
  else return T(word);
}

template <typename Word, typename T>
DEVICE Word as_word(T number) {
  if constexpr (std::is_same_v<T, float>) return __float_as_uint(number);
  else if constexpr (std::is_same_v<T, double>) return Word(__double_as_longlong(number));
  else return Word(number);
}

DEVICE bool is_signed(int dtype) { return dtype >= OG_INT8 && dtype <= OG_INT64; }

// Of a bool or an integer, and of the wider floats.
DEVICE int bits_of(int dtype) { return dtype == OG_BOOL ? 8 : 8 << ((dtype - OG_INT8) & 3); }
static_assert(OG_UINT8 - OG_INT8 == 4 && OG_FLOAT32 - OG_INT32 == 8 && OG_FLOAT64 - OG_INT64 == 8);

template <typename Word>
DEVICE Word highest_integer(int dtype) {
  if (dtype == OG_BOOL) return 1;
  return ~Word(0) >> (8 * int(sizeof(Word)) - bits_of(dtype) + is_signed(dtype));
}

template <typename Word>
DEVICE Word lowest_integer(int dtype) {
  return is_signed(dtype) ? ~highest_integer<Word>(dtype) : 0;
}

// From a dtype's bits, at the low end of each word, to its class.
template <typename Word, int COUNT>
DEVICE void widen(Word (&words)[COUNT], int dtype) {
  if (dtype >= OG_FLOAT32) return;
  if (dtype == OG_FLOAT16) {
    EACH(i, COUNT) words[i] = as_word<Word>(__half2float(__ushort_as_half(uint16_t(words[i]))));
  } else if (dtype == OG_BFLOAT16) {
    EACH(i, COUNT) words[i] = uint32_t(words[i]) << 16;
  } else {
    const Word mask = ~Word(0) >> (8 * int(sizeof(Word)) - bits_of(dtype));
    const Word sign = is_signed(dtype) ? mask ^ (mask >> 1) : 0;
    EACH(i, COUNT) words[i] = ((words[i] & mask) ^ sign) - sign;
  }
}

// The reverse, rounding to the nearest even. bfloat16 needs no help from the chip.
template <typename Word, int COUNT>
DEVICE void narrow(Word (&words)[COUNT], int dtype) {
  if (dtype == OG_FLOAT16) {
    EACH(i, COUNT) words[i] = __half_as_ushort(__float2half(as_number<float>(words[i])));
  } else if (dtype == OG_BFLOAT16) {
    EACH(i, COUNT) {
      const uint32_t bits = uint32_t(words[i]);
      const bool is_nan = (bits & 0x7fffffff) > 0x7f800000;
      words[i] = is_nan ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    }
  }
}

// Calls `body` with a zero of the unsigned type that has `size` bytes.
template <typename Word, typename Body>
DEVICE void with_size(int size, Body body) {
  if (size == 4) body(uint32_t(0));
  else if (size == 2) body(uint16_t(0));
  else if (sizeof(Word) == 4 || size == 1) body(uint8_t(0));
  else body(Word(0));
}

template <typename Word>
DEVICE Word load_bits(const char *from, int size) {
  Word bits;
  with_size<Word>(
      size, [&](auto zero) INLINED { bits = *reinterpret_cast<const decltype(zero) *>(from); });
  return bits;
}

template <typename Word>
DEVICE void store_bits(char *to, int size, Word bits) {
  with_size<Word>(size, [&](auto zero) INLINED {
    *reinterpret_cast<decltype(zero) *>(to) = decltype(zero)(bits);
  });
}

template <typename Word>
DEVICE Word load_element(const char *from, int dtype, int size) {
  Word word[] = {load_bits<Word>(from, size)};
  widen(word, dtype);
  return word[0];
}

DEVICE double load_double(const char *from, int dtype, int size) {
  const uint64_t word = load_element<uint64_t>(from, dtype, size);
  return dtype == OG_FLOAT64 ? as_number<double>(word) : double(as_number<float>(word));
}

// Aligned so that it moves in one instruction, or in two if it has 32 bytes.
template <typename T>
struct alignas(sizeof(T) < 4 ? kPack * sizeof(T) : 16) Pack {
  T at[kPack];
};

} // namespace gpu

#endif
