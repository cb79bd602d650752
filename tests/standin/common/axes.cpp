#include <algorithm>
#include <cmath>

#include "arithmetic.h"

namespace standin {
namespace {

// For each line along `axis`, the places of its elements in a dense array.
std::vector<Integers> lines(const Integers &shape, int64_t axis) {
  Integers strides = dense_strides(shape);
  std::vector<Integers> all;
  for (int64_t start : offsets(reduced_shape(shape, {axis}, true), strides)) {
    Integers &line = all.emplace_back(offsets({shape[axis]}, {strides[axis]}));
    for (int64_t &place : line) place += start;
  }
  return all;
}

} // namespace

Integers reduced_shape(const Integers &shape, const Integers &axes, bool keep) {
  Integers reduced;
  for (size_t axis = 0; axis < shape.size(); axis++) {
    bool gone = std::count(axes.begin(), axes.end(), axis);
    if (!gone || keep) reduced.push_back(gone ? 1 : shape[axis]);
  }
  return reduced;
}

Array reduce(Binary formula, const Array &x, const Integers &axes, Number empty) {
  Array result(x.dtype, reduced_shape(x.shape, axes, true), empty);
  std::vector<bool> started(result.size());
  int64_t index = 0;
  for (int64_t to : offsets(x.shape, stretch(result.shape, dense_strides(result.shape), x.shape))) {
    Number next = x[index++];
    result[to] = started[to] ? formula(x.dtype, result[to], next) : next;
    started[to] = true;
  }
  return result;
}

Array mean(const Array &x, const Integers &axes) {
  Array sums = reduce(ADD, x, axes);
  for (Number &sum : sums.values) sum.real /= x.size() / sums.size();
  return sums;
}

Array scan(Binary formula, Array x, int64_t axis, bool rounds) {
  for (const Integers &line : lines(x.shape, axis)) {
    for (size_t i = 1; i < line.size(); i++) {
      x[line[i]] = formula(x.dtype, x[line[i - 1]], x[line[i]]);
      if (rounds && is_float(x.dtype)) x[line[i]].real = float(x[line[i]].real);
    }
  }
  return x;
}

Array argsort(const Array &x, int64_t axis, bool descending, bool stable) {
  auto is_less = [&](Number a, Number b) {
    Outcome outcome = order(x.dtype, a, b);
    return outcome == LESS || (outcome == UNORDERED && !std::isnan(a.real));
  };
  Array result(I64, x.shape);
  for (const Integers &line : lines(x.shape, axis)) {
    Integers sorted = offsets({x.shape[axis]}, {1});
    if (!stable) std::reverse(sorted.begin(), sorted.end());
    std::stable_sort(sorted.begin(), sorted.end(), [&](int64_t i, int64_t j) {
      return is_less(x[line[descending ? j : i]], x[line[descending ? i : j]]);
    });
    for (size_t i = 0; i < line.size(); i++) result[line[i]].bits = sorted[i];
  }
  return result;
}

Array softmax(const Array &x, int64_t axis, bool logarithm) {
  Array shifted = map(SUBTRACT, x, reduce(MAXIMUM, x, {axis}));
  Array powers = map(Unary{std::exp}, shifted);
  Array sums = reduce(ADD, powers, {axis});
  return logarithm ? map(SUBTRACT, shifted, map(Unary{std::log}, sums)) : map(DIVIDE, powers, sums);
}

Normalised normalise(const Array &x, const Integers &axes, double epsilon, bool centre) {
  Array wide = cast(x, F64);
  Array middle = centre ? mean(wide, axes) : Array(F64, {});
  Array centred = map(SUBTRACT, wide, middle);
  Array variance = mean(map(MULTIPLY, centred, centred), axes);
  Array scale = map(RSQRT, map(ADD, variance, Array(F64, {}, {epsilon})));
  return {map(MULTIPLY, centred, scale), middle, scale};
}

} // namespace standin
