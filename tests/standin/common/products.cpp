#include <cmath>

#include "arithmetic.h"

namespace standin {
namespace {

Integers batch_of(const Integers &shape) {
  return {shape.begin(), shape.end() - std::min<size_t>(shape.size(), 2)};
}

Integers spatial(const Integers &shape, const Window &window) {
  return {shape.end() - window.size.size(), shape.end()};
}

template <class Sum>
void multiply(const Number *a, const Number *b, Number *result, int64_t rows, int64_t depth,
              int64_t columns) {
  std::vector<Sum> right(depth * columns), sums;
  for (size_t i = 0; i < right.size(); i++) right[i] = b[i].real;
  for (int64_t row = 0; row < rows; row++) {
    sums.assign(columns, 0);
    for (int64_t k = 0; k < depth; k++) {
      Sum factor = a[row * depth + k].real;
      for (int64_t j = 0; j < columns; j++) sums[j] += factor * right[k * columns + j];
    }
    for (int64_t j = 0; j < columns; j++) result[row * columns + j].real = sums[j];
  }
}

constexpr int64_t IN_PADDING = -1, PAST_PADDING = -2;

// For each place of the window, then each of its taps: the place in an image of `sizes`.
Integers taps(const Window &window, const Integers &sizes, const Integers &places) {
  int64_t per_window = count(window.size);
  Integers all(count(places) * per_window), strides = dense_strides(sizes);
  for (size_t i = 0; i < all.size(); i++) {
    int64_t place = i / per_window, tap = i % per_window, outside = 0;
    for (size_t axis = sizes.size(); axis-- > 0;) {
      int64_t at = place % places[axis] * window.stride[axis] - window.before[axis] +
                   tap % window.size[axis] * window.dilation[axis];
      place /= places[axis];
      tap /= window.size[axis];
      if (at < 0 || at >= sizes[axis]) outside = std::min(outside, IN_PADDING);
      if (at >= sizes[axis] + window.after[axis]) outside = PAST_PADDING;
      all[i] += at * strides[axis];
    }
    if (outside) all[i] = outside;
  }
  return all;
}

} // namespace

std::optional<Integers> matmul_shape(Integers a, Integers b) {
  auto shape = broadcast(batch_of(a), batch_of(b));
  if (!shape || a.back() != b[batch_of(b).size()]) return std::nullopt;
  if (a.size() > 1) shape->push_back(a.end()[-2]);
  if (b.size() > 1) shape->push_back(b.back());
  return shape;
}

Array matmul(const Array &a, const Array &b) {
  Array result(a.dtype, *matmul_shape(a.shape, b.shape));
  int64_t rows = a.shape.size() > 1 ? a.shape.end()[-2] : 1, depth = a.shape.back();
  int64_t columns = b.shape.size() > 1 ? b.shape.back() : 1;
  Integers batch = *broadcast(batch_of(a.shape), batch_of(b.shape));
  auto matrices = [&](const Array &x) {
    Integers own = batch_of(x.shape);
    return offsets(batch, stretch(own, dense_strides(own), batch));
  };
  Integers left = matrices(a), right = matrices(b);
  for (size_t i = 0; i < left.size(); i++) {
    (a.dtype == F64 ? multiply<double>
                    : multiply<float>)(a.values.data() + left[i] * rows * depth,
                                       b.values.data() + right[i] * depth * columns,
                                       result.values.data() + i * rows * columns, rows, depth,
                                       columns);
  }
  return result;
}

Array shorten(Array x, int bits) {
  for (Number &number : x.values) {
    int exponent;
    double significand = std::frexp(number.real, &exponent);
    number.real = std::ldexp(std::nearbyint(std::ldexp(significand, bits)), exponent - bits);
  }
  return x;
}

Integers Window::slide(const Integers &sizes, bool ceiling) const {
  Integers places;
  for (size_t axis = 0; axis < sizes.size(); axis++) {
    int64_t room = sizes[axis] + before[axis] + after[axis] - (size[axis] - 1) * dilation[axis] - 1;
    int64_t last = FLOOR_DIVIDE.integer(room + (ceiling ? stride[axis] - 1 : 0), stride[axis]);
    if (ceiling && last * stride[axis] >= sizes[axis] + before[axis]) last--;
    places.push_back(last + 1);
  }
  return places;
}

Array convolve(const Array &x, const Array &weight, const Window &window, int64_t groups,
               const Integers &shape) {
  Integers reads = taps(window, spatial(x.shape, window), spatial(shape, window));
  int64_t area = count(spatial(x.shape, window)), places = count(spatial(shape, window));
  int64_t filters = weight.shape[0], channels = weight.shape[1], size = count(window.size);
  Array result(x.dtype, shape);
  for (int64_t i = 0; i < result.size(); i++) {
    int64_t filter = i / places % filters, batch = i / places / filters;
    int64_t first_image = (batch * groups + filter / (filters / groups)) * channels;
    double sum = 0;
    for (int64_t channel = 0; channel < channels; channel++) {
      for (int64_t tap = 0; tap < size; tap++) {
        int64_t read = reads[i % places * size + tap];
        double element = read < 0 ? 0 : x[(first_image + channel) * area + read].real;
        sum += element * weight[(filter * channels + channel) * size + tap].real;
        if (x.dtype != F64) sum = float(sum);
      }
    }
    result[i].real = sum;
  }
  return result;
}

Array pool(Pooling pooling, const Array &x, const Window &window, const Integers &shape) {
  Integers sizes = spatial(x.shape, window), reads = taps(window, sizes, spatial(shape, window));
  int64_t area = count(sizes), places = count(spatial(shape, window)), size = count(window.size);
  bool maximum = pooling == Pooling::maximum;
  Array result(x.dtype, shape);
  for (int64_t i = 0; i < result.size(); i++) {
    double total = maximum ? -INFINITY : 0, terms = 0;
    for (int64_t tap = 0; tap < size; tap++) {
      int64_t read = reads[i % places * size + tap];
      if (read >= 0)
        total = (maximum ? MAXIMUM : ADD).real(total, x[i / places * area + read].real);
      terms += read >= 0 || (read == IN_PADDING && pooling == Pooling::average_with_padding);
    }
    result[i].real = maximum ? total : total / terms;
  }
  return result;
}

} // namespace standin
