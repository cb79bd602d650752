#include "launching.h"

#include <algorithm>
#include <cstring>

namespace standin {
namespace {

// Strided operands, which have one dtype, may interleave in a buffer without sharing an element.
bool share_an_element(const Operand &x, const Operand &y) {
  if (!x.range().overlaps(y.range())) return false;
  if (x.is_dense() && y.is_dense()) return true;
  int64_t distance = (intptr_t(x.address) - intptr_t(y.address)) / int64_t(size_of(y.dtype));
  std::vector<bool> written(y.span());
  for (int64_t offset : offsets(y.shape, y.strides)) written[offset] = true;
  Integers read = offsets(x.shape, x.strides);
  return std::any_of(read.begin(), read.end(), [&](int64_t offset) {
    return size_t(offset + distance) < written.size() && written[offset + distance];
  });
}

} // namespace

std::shared_ptr<Handle> own_handle(cnnlHandle_t handle) {
  auto found = find<Handle>(handle);
  expect_current(found->device, Handle::kind);
  return found;
}

DType dtype_of(cnnlDataType_t dtype) {
  switch (dtype) {
    case CNNL_DTYPE_HALF: return F16;
    case CNNL_DTYPE_FLOAT: return F32;
    case CNNL_DTYPE_INT8: return I8;
    case CNNL_DTYPE_INT16: return I16;
    case CNNL_DTYPE_INT32: return I32;
    case CNNL_DTYPE_UINT8: return U8;
    case CNNL_DTYPE_BOOL: return BOOL;
    case CNNL_DTYPE_INT64: return I64;
    case CNNL_DTYPE_DOUBLE: return F64;
    case CNNL_DTYPE_BFLOAT16: return BF16;
    default: violate(Error::invalid, text("expected a dtype, found ", dtype));
  }
}

void describe(cnnlTensorDescriptor_t descriptor, cnnlTensorLayout_t layout, cnnlDataType_t dtype,
              int rank, const int64_t *shape, const int64_t *strides) {
  auto tensor = find<Tensor>(descriptor);
  expect(!tensor->rank(), "cnnlResetTensorDescriptor before the descriptor is set again");
  expect(rank >= 1 && rank <= CNNL_DIM_MAX, text("a rank from 1 to 8, found ", rank));
  expect(shape && strides, "sizes and strides, found NULL");
  for (int axis = 0; axis < rank; axis++) {
    expect(shape[axis] >= 0 && strides[axis] >= 0, "no negative size or stride");
  }
  *tensor = {{dtype_of(dtype), {shape, shape + rank}, {strides, strides + rank}}, layout};
}

Tensor described(cnnlTensorDescriptor_t descriptor) {
  auto tensor = find<Tensor>(descriptor);
  expect(tensor->rank(), "a tensor descriptor that has been set");
  return *tensor;
}

void expect(bool holds, const std::string &what) {
  if (!holds) violate(Error::invalid, "expected " + what);
}

void expect_null(std::initializer_list<const void *> pointers) {
  for (const void *pointer : pointers) expect(!pointer, "NULL for a parameter that is not used");
}

void expect_scalar(const char *name, const void *scalar, DType beside, int value) {
  DType dtype = beside == I32 ? I32 : F32;
  Number found = View{{dtype, {}, {}}, reach_host(scalar, 4)}.get(0);
  expect(convert(found, dtype, F64).real == value, text(name, " to be ", value, " as ", dtype));
}

Integers listed(const int *numbers, int count) {
  expect(numbers && count > 0, "a list that is not empty");
  return {numbers, numbers + count};
}

size_t workspace_for(int64_t elements) {
  return number_setting("workspace_bytes", 128 + elements % 4096);
}

void query(cnnlHandle_t handle, std::vector<cnnlTensorDescriptor_t> tensors, size_t *size) {
  own_handle(handle);
  for (auto tensor : tensors) described(tensor);
  required(size) = workspace_for(count(described(tensors[0]).shape));
}

View Operand::view() const { return {*this, reach_device(device, address, range().bytes)}; }

int64_t Operand::axis(int64_t given) const {
  expect(given >= -rank() && given < rank(), text("an axis of ", name, shape, ", found ", given));
  return (given + rank()) % rank();
}

void Operand::expect_shape(const Integers &wanted) const {
  expect(shape == wanted, text(name, " of shape ", wanted, ", found ", shape));
}

Operand Launch::operand(const Argument &argument, Types types) const {
  Operand x{described(argument.descriptor), argument.name, argument.address, handle_.device};
  if (!chip().is_500()) types &= ~only(BF16);
  if (!(types & only(x.dtype))) {
    refuse(Error::invalid, text(x.name, " cannot be ", x.dtype, " on ", chip().name()));
  }
  expect(x.layout == layout, text(x.name, " in layout ", layout, ", found ", x.layout));
  expect(strided || x.is_dense(), text(x.name, " to be dense, found strides ", x.strides));
  expect(uintptr_t(x.address) % size_of(x.dtype) == 0, text(x.name, " aligned to its elements"));
  if (count(x.shape)) x.view();
  return x;
}

Operand Launch::input(const Argument &argument, Types types) {
  return operands_.emplace_back(operand(argument, types));
}

Operand Launch::output(const Argument &argument, Types types, const Integers &shape) {
  Operand y = operand(argument, types);
  y.expect_shape(shape);
  expect(y.span() >= count(shape), text("no two elements of ", y.name, " in one place"));
  for (const Operand &x : operands_) {
    bool replaces = in_place && x.address == y.address && x.range().bytes == y.range().bytes &&
                    count(x.shape) == count(shape);
    expect(replaces || !share_an_element(x, y), text(y.name, " not to overlap ", x.name));
  }
  return operands_.emplace_back(y);
}

void Launch::workspace(int64_t elements, void *address, size_t bytes) {
  size_t needed = workspace_for(elements);
  expect(bytes >= needed, text("a workspace of ", needed, " bytes, found ", bytes));
  if (bytes) reach_device(handle_.device, address, bytes);
  workspace_ = {address, bytes};
}

void Launch::workspace(cnnlTensorDescriptor_t sized_by, void *address, size_t bytes) {
  workspace(count(described(sized_by).shape), address, bytes);
}

void Launch::compute(const Argument &y, DType dtype, const Integers &shape,
                     std::function<Array()> function) {
  run([result = output(y, only(dtype), shape), function, fast = fast_] {
    store(result.view(), fast ? shorten(function(), 8) : function());
  });
}

void Launch::submit(const char *name) {
  auto queue = own_queue(handle_.queue);
  for (const Operand &x : operands_) {
    // Nothing is documented for an empty tensor, so the outputs stay as they were.
    if (!count(x.shape)) return;
    expect(!workspace_.bytes || !workspace_.overlaps(x.range()),
           text("the workspace not to overlap ", x.name));
  }
  queue->launch(text("cnnl", name), [kernel = kernel_, scratch = workspace_, on = queue->device] {
    if (scratch.bytes)
      memset(reach_device(on, scratch.start, scratch.bytes), POISON, scratch.bytes);
    kernel();
  });
}

} // namespace standin
