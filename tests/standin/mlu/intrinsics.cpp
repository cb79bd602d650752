// The vector instructions of BANG C.
#include <algorithm>
#include <cmath>

#include "core.h"

namespace standin {
namespace {

// No accuracy is documented for the transcendental unit, so the last two bits are not kept.
double rough(double exact) {
  int exponent;
  double significand = std::frexp(exact, &exponent);
  return std::ldexp(std::nearbyint(significand * 0x1p22), exponent - 22);
}

const Unary ROUGH_RECIPROCAL = {[](double x) { return rough(1 / x); }};
const Unary ROUGH_POWER_OF_2 = {[](double x) { return rough(std::exp2(x)); }};
// The reference lets a NaN come out as a number on the 592.
const Unary RELU_OF_NUMBERS = {[](double x) { return x > 0 ? x : 0; }};
const Binary IS_EQUAL = {[](double a, double b) { return double(a == b); }};
const Binary IS_AT_LEAST = {[](double a, double b) { return double(a >= b); }};
const Binary DIVIDE_BY_NONZERO = {[](double a, double b) {
  if (b == 0) core().fail("a divisor is zero");
  return a / b;
}};

// Which sources the result may replace. It must then start where they do.
enum class Aliasing { none, first, any };

constexpr DType dtype_at(const float *) { return F32; }
constexpr DType dtype_at(const half *) { return F16; }
constexpr DType dtype_at(const bfloat16_t *) { return BF16; }
constexpr DType dtype_at(const int32_t *) { return I32; }
constexpr DType dtype_at(const char *) { return I8; }

template <class T>
Array scalar_of(T value) {
  return load({{dtype_at(&value), {}, {}}, reinterpret_cast<uint8_t *>(&value)});
}

template <class T>
View result_at(T *y, unsigned count) {
  return core().vector(dtype_at(y), y, count, true);
}

template <class T>
Array source_for(const View &result, const T *x, bool may_replace) {
  int64_t count = result.shape[0];
  View source = core().vector(dtype_at(x), x, count, false);
  if (Range{x, count * sizeof *x}.overlaps({result.data, count * size_of(result.dtype)})) {
    if (!may_replace) core().fail("the result may not overlap this source");
    if (source.data != result.data) core().fail("the result overlaps a source in part");
  }
  return load(source);
}

void unary(Unary formula, float *y, const float *x, unsigned count) {
  View result = result_at(y, count);
  store(result, map(formula, source_for(result, x, true)));
}

template <class T>
void binary(Binary formula, Aliasing aliasing, T *y, const T *a, const T *b, unsigned count) {
  View result = result_at(y, count);
  Array second = source_for(result, b, aliasing == Aliasing::any);
  store(result, map(formula, source_for(result, a, true), second));
}

template <class T>
void with_scalar(Binary formula, T *y, const T *x, T value, unsigned count) {
  View result = result_at(y, count);
  store(result, map(formula, source_for(result, x, true), scalar_of(value)));
}

template <class T>
void write_value(void *y, unsigned count, T value) {
  store(result_at(static_cast<T *>(y), count), expand(scalar_of(value), {count}));
}

template <class To, class From>
void conversion(Aliasing aliasing, To *y, const From *x, unsigned count) {
  View result = result_at(y, count);
  Array values = source_for(result, x, aliasing == Aliasing::any);
  if (result.dtype == BF16 && !core().chip.is_500()) {
    static constexpr double LARGEST = 0x1.fep127;
    values = map({[](double v) { return std::isinf(v) ? v : std::clamp(v, -LARGEST, LARGEST); }},
                 values);
  }
  store(result, values);
}

void truncation(int32_t *y, const float *x, unsigned count, int fix_position) {
  if (fix_position) core().fail("only a fix_position of 0 is modelled");
  View result = result_at(y, count);
  Unary saturate = {[](double v) {
    if (std::isnan(v)) v = core().chip.is_500() ? 0 : std::copysign(INFINITY, v);
    return std::clamp<double>(v, INT32_MIN, INT32_MAX);
  }};
  store(result, map(saturate, source_for(result, x, true)));
}

} // namespace
} // namespace standin

using namespace standin;

#define INTRINSIC(name, parameters, ...) \
  void name parameters {                 \
    core().intrinsic = #name;            \
    __VA_ARGS__;                         \
  }
#include "bang_intrinsics.def"
#undef INTRINSIC
