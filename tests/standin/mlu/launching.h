// What every CNNL operator has: a handle, described tensors, a workspace and a queued kernel.
// Mixed dtypes and other things that are not modelled are refused.
#pragma once

#include "cnnl.h"
#include "core.h"

namespace standin {

using Types = uint32_t;
constexpr Types only(DType dtype) { return 1u << dtype; }
constexpr Types FLOATS = only(F16) | only(BF16) | only(F32);
constexpr Types ARITHMETIC = FLOATS | only(I32);
constexpr Types INDICES = only(I32) | only(I64);
constexpr Types INTEGERS = INDICES | only(BOOL) | only(I8) | only(U8) | only(I16);
constexpr Types EVERY = FLOATS | INTEGERS | only(F64);

struct Handle {
  static constexpr const char *kind = "CNNL handle";
  int device;
  cnrtQueue_t queue = nullptr;
};

// Its rank is 0 until it is set.
struct Tensor : Layout {
  static constexpr const char *kind = "tensor descriptor";
  cnnlTensorLayout_t layout;
};

std::shared_ptr<Handle> own_handle(cnnlHandle_t handle);
DType dtype_of(cnnlDataType_t dtype);
void describe(cnnlTensorDescriptor_t descriptor, cnnlTensorLayout_t layout, cnnlDataType_t dtype,
              int rank, const int64_t *shape, const int64_t *strides);
Tensor described(cnnlTensorDescriptor_t descriptor);

// A violation, saying "expected `what`", unless `holds`.
void expect(bool holds, const std::string &what);
void expect_null(std::initializer_list<const void *> pointers);
// A host scalar, which is an int32 beside int32 tensors and otherwise a float.
void expect_scalar(const char *name, const void *scalar, DType beside, int value);
Integers listed(const int *numbers, int count);

// The choice that an enumerator stands for. That of a descriptor never set is -1.
template <class T>
T pick(std::initializer_list<T> choices, int mode) {
  expect(size_t(mode) < choices.size(), text("a known mode, found ", mode));
  return choices.begin()[mode];
}

template <class T>
T value_of(const void *value, size_t bytes) {
  expect(bytes == sizeof(T), text("an attribute of ", sizeof(T), " bytes, found ", bytes));
  return required(static_cast<const T *>(value));
}

// Never 0, unless the switch says so, and different for tensors of different sizes.
size_t workspace_for(int64_t elements);
void query(cnnlHandle_t handle, std::vector<cnnlTensorDescriptor_t> tensors, size_t *size);

struct Argument {
  cnnlTensorDescriptor_t descriptor;
  const void *address;
  const char *name;
};

struct Operand : Tensor {
  const char *name;
  const void *address;
  int device;

  Range range() const { return {address, span() * size_of(dtype)}; }
  // These two check the memory again, so a kernel calls them when it runs.
  View view() const;
  Array values() const { return load(view()); }
  // One that may count from the end, as one that does not.
  int64_t axis(int64_t given) const;
  void expect_shape(const Integers &wanted) const;
};

class Launch {
 public:
  // What the operator's documents allow. Set them before taking the operands.
  bool in_place = false, strided = false;
  cnnlTensorLayout_t layout = CNNL_LAYOUT_ARRAY;

  explicit Launch(cnnlHandle_t handle) : handle_(*own_handle(handle)) {}

  Operand input(const Argument &argument, Types types);
  Operand output(const Argument &argument, Types types, const Integers &shape);
  void workspace(int64_t elements, void *address, size_t bytes);
  void workspace(cnnlTensorDescriptor_t sized_by, void *address, size_t bytes);
  // The fast forms are good to only a few bits.
  void prefer(int preference) { fast_ = pick({true, false}, preference); }

  void run(Work kernel) { kernel_ = kernel; }
  // For an operator whose one output is `function()`.
  void compute(const Argument &y, DType dtype, const Integers &shape,
               std::function<Array()> function);
  void submit(const char *name);

 private:
  Operand operand(const Argument &argument, Types types) const;

  Handle handle_;
  bool fast_ = false;
  std::vector<Operand> operands_;
  Range workspace_ = {};
  Work kernel_;
};

} // namespace standin
