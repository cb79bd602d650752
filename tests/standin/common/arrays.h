// Strided tensors, and the dense arrays of wide numbers that all arithmetic works on.
#pragma once

#include "calls.h"

namespace standin {

enum DType { BOOL, I8, I16, I32, I64, U8, U16, U32, U64, F16, BF16, F32, F64 };

std::string show(DType dtype);
size_t size_of(DType dtype);
constexpr bool is_float(DType dtype) { return dtype >= F16; }

// Holds every value of every integer dtype.
using Whole = __int128;

// `real` for the float dtypes. The others use `bits`, sign-extended where they have a sign.
union Number {
  double real;
  int64_t bits;
};

inline Whole whole(DType dtype, Number number) {
  return dtype == U64 ? Whole(uint64_t(number.bits)) : Whole(number.bits);
}
// The nearest value of a float dtype, or the wrapped value of an integer one.
Number rounded(DType dtype, double real);
Number wrapped(DType dtype, Whole value);
// What a device may give where its documents promise nothing: never 0, and never a limit.
constexpr Whole GARBAGE = 0x5a5a5a5a5a5a5a5a;
// A float that the integer dtype cannot hold gives GARBAGE.
Number convert(Number number, DType from, DType to);

int64_t count(const Integers &shape);
Integers dense_strides(const Integers &shape);
std::optional<Integers> broadcast(const Integers &first, const Integers &second);
// The offset of each element, in row-major order.
Integers offsets(const Integers &shape, const Integers &strides);
// The strides that repeat a tensor to fill `target`.
Integers stretch(const Integers &shape, const Integers &strides, const Integers &target);

struct Layout {
  DType dtype;
  Integers shape, strides; // in elements

  int64_t rank() const { return shape.size(); }
  bool is_dense() const;
  // The elements from the first to the last, both included. Strides must not be negative.
  int64_t span() const;
};

struct View : Layout {
  uint8_t *data;

  Number get(int64_t offset) const;
  void set(int64_t offset, Number number) const;
};

struct Array {
  DType dtype;
  Integers shape;
  std::vector<Number> values;

  Array(DType dtype, const Integers &shape, Number fill = {})
      : dtype(dtype), shape(shape), values(count(shape), fill) {}
  Number &operator[](int64_t index) { return values[index]; }
  Number operator[](int64_t index) const { return values[index]; }
  int64_t size() const { return values.size(); }
};

Array load(const View &view);
// Casts to the view's dtype, and ignores the array's shape.
void store(const View &view, const Array &array);
// Broadcasts and casts. Within one dtype it keeps every bit, even of a NaN.
void copy(const View &target, const View &source);
Array cast(Array array, DType dtype);
Array expand(const Array &array, const Integers &shape);

} // namespace standin
