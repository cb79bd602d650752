#include "arrays.h"

#include <cmath>
#include <cstring>

namespace standin {
namespace {

constexpr struct {
  const char *name;
  int bytes;
  int precision, lowest_exponent; // of a float, as frexp counts them
} DTYPES[] = {
    {"bool", 1, 0, 0},         {"int8", 1, 0, 0},        {"int16", 2, 0, 0},
    {"int32", 4, 0, 0},        {"int64", 8, 0, 0},       {"uint8", 1, 0, 0},
    {"uint16", 2, 0, 0},       {"uint32", 4, 0, 0},      {"uint64", 8, 0, 0},
    {"float16", 2, 11, -13},   {"bfloat16", 2, 8, -125}, {"float32", 4, 24, -125},
    {"float64", 8, 53, -1021},
};

template <class T>
T read(const void *address) {
  T value;
  memcpy(&value, address, sizeof value);
  return value;
}

double decode_half(uint16_t bits) {
  int exponent = bits >> 10 & 31, fraction = bits & 1023;
  double size = exponent == 31  ? (fraction ? NAN : INFINITY)
                : exponent == 0 ? std::ldexp(fraction, -24)
                                : std::ldexp(fraction + 1024, exponent - 25);
  return bits >> 15 ? -size : size;
}

// `real` is a float16 value already.
uint16_t encode_half(double real) {
  int sign = std::signbit(real) << 15, exponent;
  double size = std::fabs(real);
  if (!std::isfinite(real)) return sign | (std::isnan(real) ? 0x7e00 : 0x7c00);
  if (size < 0x1p-14) return sign | int(size * 0x1p24);
  int fraction = std::frexp(size, &exponent) * 2048 - 1024;
  return sign | (exponent + 14) << 10 | fraction;
}

} // namespace

std::string show(DType dtype) { return DTYPES[dtype].name; }
size_t size_of(DType dtype) { return DTYPES[dtype].bytes; }

Number rounded(DType dtype, double real) {
  if (dtype == F64 || !std::isfinite(real)) return {real};
  if (dtype == F32) return {float(real)};
  int exponent;
  std::frexp(real, &exponent);
  int step = std::max(exponent, DTYPES[dtype].lowest_exponent) - DTYPES[dtype].precision;
  double nearest = std::ldexp(std::nearbyint(std::ldexp(real, -step)), step);
  bool overflows = std::fabs(nearest) >= (dtype == F16 ? 0x1p16 : 0x1p128);
  return {overflows ? std::copysign(INFINITY, real) : nearest};
}

Number wrapped(DType dtype, Whole value) {
  int unused = 64 - 8 * size_of(dtype);
  uint64_t top = uint64_t(value) << unused;
  Number number;
  number.bits = dtype == BOOL ? value != 0 : dtype < U8 ? int64_t(top) >> unused : top >> unused;
  return number;
}

Number convert(Number number, DType from, DType to) {
  if (!is_float(from)) {
    Whole value = whole(from, number);
    // Straight to float32, as going through float64 would round twice.
    return is_float(to) ? rounded(to, to == F32 ? float(value) : double(value))
                        : wrapped(to, value);
  }
  if (is_float(to)) return rounded(to, number.real);
  if (to == BOOL) return wrapped(to, number.real != 0);
  Whole value = std::fabs(number.real) < 0x1p65 ? Whole(number.real) : Whole(1) << 65;
  return wrapped(to, whole(to, wrapped(to, value)) == value ? value : GARBAGE);
}

int64_t count(const Integers &shape) {
  int64_t product = 1;
  for (int64_t size : shape) product *= size;
  return product;
}

Integers dense_strides(const Integers &shape) {
  Integers strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

std::optional<Integers> broadcast(const Integers &first, const Integers &second) {
  if (first.size() < second.size()) return broadcast(second, first);
  Integers shape = first;
  int64_t *size = shape.data() + first.size() - second.size();
  for (int64_t other : second) {
    if (*size == 1) *size = other;
    if (*size++ != other && other != 1) return std::nullopt;
  }
  return shape;
}

Integers offsets(const Integers &shape, const Integers &strides) {
  Integers all(count(shape));
  if (all.empty()) return all;
  int64_t filled = 1;
  for (size_t axis = shape.size(); axis-- > 0; filled *= shape[axis]) {
    for (int64_t index = filled; index < filled * shape[axis]; index++) {
      all[index] = all[index - filled] + strides[axis];
    }
  }
  return all;
}

Integers stretch(const Integers &shape, const Integers &strides, const Integers &target) {
  Integers stretched(target.size() - shape.size());
  for (size_t axis = 0; axis < shape.size(); axis++) {
    stretched.push_back(shape[axis] == 1 ? 0 : strides[axis]);
  }
  return stretched;
}

bool Layout::is_dense() const {
  return !count(shape) ||
         stretch(shape, strides, shape) == stretch(shape, dense_strides(shape), shape);
}

int64_t Layout::span() const {
  int64_t last = 0;
  for (int64_t axis = 0; axis < rank(); axis++) last += (shape[axis] - 1) * strides[axis];
  return count(shape) ? last + 1 : 0;
}

// The host is taken to be little-endian, as the devices are.
Number View::get(int64_t offset) const {
  const uint8_t *address = data + offset * size_of(dtype);
  uint64_t bits = 0;
  switch (dtype) {
    case F64: return {read<double>(address)};
    case F32: return {read<float>(address)};
    case F16: return {decode_half(read<uint16_t>(address))};
    case BF16: bits = uint64_t{read<uint16_t>(address)} << 16; return {read<float>(&bits)};
    default: memcpy(&bits, address, size_of(dtype)); return wrapped(dtype, bits);
  }
}

void View::set(int64_t offset, Number number) const {
  int64_t bits = number.bits;
  if (dtype == F16) bits = encode_half(number.real);
  if (dtype == F32 || dtype == BF16) {
    float single = number.real;
    bits = read<uint32_t>(&single) >> (dtype == BF16 ? 16 : 0);
  }
  memcpy(data + offset * size_of(dtype), &bits, size_of(dtype));
}

Array load(const View &view) {
  Array array(view.dtype, view.shape);
  int64_t index = 0;
  for (int64_t offset : offsets(view.shape, view.strides)) array[index++] = view.get(offset);
  return array;
}

void store(const View &view, const Array &array) {
  int64_t index = 0;
  for (int64_t offset : offsets(view.shape, view.strides)) {
    view.set(offset, convert(array[index++], array.dtype, view.dtype));
  }
}

void copy(const View &target, const View &source) {
  View from = {{source.dtype, target.shape, stretch(source.shape, source.strides, target.shape)},
               source.data};
  View to = target;
  if (to.dtype == from.dtype) {
    size_t bytes = size_of(to.dtype);
    to.dtype = from.dtype = bytes == 1 ? U8 : bytes == 2 ? U16 : bytes == 4 ? U32 : U64;
  }
  store(to, load(from));
}

Array cast(Array array, DType dtype) {
  for (Number &number : array.values) number = convert(number, array.dtype, dtype);
  array.dtype = dtype;
  return array;
}

Array expand(const Array &array, const Integers &shape) {
  Array expanded(array.dtype, shape);
  int64_t index = 0;
  for (int64_t offset : offsets(shape, stretch(array.shape, dense_strides(array.shape), shape))) {
    expanded[index++] = array[offset];
  }
  return expanded;
}

} // namespace standin
