// The computations that vendors' libraries offer. Callers have checked shapes and dtypes, and
// axes are not negative. Floats are computed in float64 and rounded once, unless it says otherwise.
#pragma once

#include "arrays.h"

namespace standin {

// elementwise.cpp

struct Unary {
  double (*real)(double);
  Whole (*integer)(Whole) = nullptr;
};

struct Binary {
  double (*real)(double, double);
  Whole (*integer)(Whole, Whole) = nullptr;

  Number operator()(DType dtype, Number a, Number b) const;
};

// NaN passes through RELU, MAXIMUM and MINIMUM. An integer divided by zero gives GARBAGE, as does
// a negative power or a shift by less than 0 or by the width or more.
extern const Unary NEGATIVE, ABSOLUTE, SIGN, RELU, RSQRT, SIGMOID, SILU, GELU_ERF, GELU_TANH;
extern const Binary ADD, SUBTRACT, MULTIPLY, DIVIDE, FLOOR_DIVIDE, MODULO, FMOD, POWER, MAXIMUM,
    MINIMUM, BIT_AND, BIT_OR, BIT_XOR, REPLACE;

// The outcomes for which a comparison is true.
enum Outcome { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };
Outcome order(DType dtype, Number a, Number b);

Array map(Unary formula, Array x);
Array map(Binary formula, const Array &a, const Array &b);
Array invert(Array x);
Array shift(const Array &x, const Array &counts, bool left);
Array compare(int outcomes, const Array &a, const Array &b);
Array select(const Array &condition, const Array &a, const Array &b);

// axes.cpp

// With 1 at each of `axes`, or without them.
Integers reduced_shape(const Integers &shape, const Integers &axes, bool keep);
// `empty` is the result over no elements.
Array reduce(Binary formula, const Array &x, const Integers &axes, Number empty = {});
Array mean(const Array &x, const Integers &axes);
// If `rounds`, a float total is kept in float32.
Array scan(Binary formula, Array x, int64_t axis, bool rounds = false);
// NaN is largest. Unless `stable`, equal elements come in reverse order.
Array argsort(const Array &x, int64_t axis, bool descending, bool stable);
Array softmax(const Array &x, int64_t axis, bool logarithm);

struct Normalised {
  Array values, mean, inverse_deviation; // all float64
};
// Without `centre`, the mean is taken as 0, which gives RMSNorm.
Normalised normalise(const Array &x, const Integers &axes, double epsilon, bool centre);

// indexing.cpp. An index outside [0, size) is a kernel fault.

Array gather(const View &x, int64_t axis, const Array &indices);
Array gather_elements(const Array &x, int64_t axis, const Array &indices);
// Updates are applied last to first, so of duplicates the first one stays.
Array scatter_elements(Binary formula, Array x, int64_t axis, const Array &indices,
                       const Array &updates);

// products.cpp. Sums are kept in float32, or in float64 for that dtype.

// By numpy's rules.
std::optional<Integers> matmul_shape(Integers a, Integers b);
Array matmul(const Array &a, const Array &b);
// Keeps only the leading `bits` of each significand, as TF32 and its like do.
Array shorten(Array x, int bits);

// One entry for each spatial axis. Those are a tensor's last axes.
struct Window {
  Integers size, stride, dilation, before, after;

  // The spatial sizes of the result. With `ceiling`, a window may hang over the padding's end, but
  // not start in that padding.
  Integers slide(const Integers &sizes, bool ceiling = false) const;
};

// `x` is [batch, channels, spatial axes...], and `shape` is the result's.
Array convolve(const Array &x, const Array &weight, const Window &window, int64_t groups,
               const Integers &shape);
enum class Pooling { maximum, average, average_with_padding };
Array pool(Pooling pooling, const Array &x, const Window &window, const Integers &shape);

} // namespace standin
