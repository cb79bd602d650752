#include "arguments.h"

namespace standin {

DType dtype_of(aclDataType dtype) {
  constexpr aclDataType IN_ORDER[] = {ACL_BOOL,  ACL_INT8,   ACL_INT16,  ACL_INT32,  ACL_INT64,
                                      ACL_UINT8, ACL_UINT16, ACL_UINT32, ACL_UINT64, ACL_FLOAT16,
                                      ACL_BF16,  ACL_FLOAT,  ACL_DOUBLE};
  for (const aclDataType &known : IN_ORDER) {
    if (known == dtype) return DType(&known - IN_ORDER);
  }
  violate(Error::invalid, text("unknown dtype ", dtype));
}

void check_aligned(const void *data) {
  if (uintptr_t(data) % 32) violate(Error::invalid, text(data, " is not aligned to 32 bytes"));
}

namespace {

Integers sizes(const int64_t *values, uint64_t length, const char *what) {
  if (length) required(values);
  Integers copied(values, values + length);
  for (int64_t value : copied) {
    if (value < 0) violate(Error::invalid, text("negative ", what, " in ", copied));
  }
  return copied;
}

template <class Handle, class Make>
Handle *create_call(const char *name, Make make) {
  void *handle = nullptr;
  aclnn_call(name, [&] { handle = create(make()); });
  return static_cast<Handle *>(handle);
}

template <class T>
aclnnStatus destroy_call(const char *name, const void *handle) {
  return aclnn_call(
      name, [&] { destroy<T>(handle); }, OnInjection::finish);
}

} // namespace
} // namespace standin

using namespace standin;

aclTensor *aclCreateTensor(const int64_t *shape, uint64_t rank, aclDataType dtype,
                           const int64_t *strides, int64_t offset, aclFormat format,
                           const int64_t *storage_shape, uint64_t storage_rank, void *data) {
  return create_call<aclTensor>(__func__, [&] {
    Layout layout{dtype_of(dtype), sizes(shape, rank, "size"), {}};
    layout.strides = strides ? sizes(strides, rank, "stride") : dense_strides(layout.shape);
    int64_t storage = count(sizes(storage_shape, storage_rank, "storage size"));
    if (offset < 0 || (layout.span() && offset + layout.span() > storage)) {
      violate(Error::invalid, text("a view that spans ", layout.span(), " elements from offset ",
                                   offset, " is outside its storage of ", storage));
    }
    check_aligned(data);
    return Tensor{layout, format, offset, storage, data};
  });
}

aclScalar *aclCreateScalar(void *value, aclDataType dtype) {
  return create_call<aclScalar>(__func__, [&] {
    DType type = dtype_of(dtype);
    return Scalar{load({{type, {}, {}}, reach_host(value, size_of(type))})};
  });
}

aclIntArray *aclCreateIntArray(const int64_t *values, uint64_t length) {
  return create_call<aclIntArray>(__func__, [&] {
    if (length) required(values);
    return IntArray{Integers(values, values + length)};
  });
}

aclnnStatus aclDestroyTensor(const aclTensor *tensor) {
  return destroy_call<Tensor>(__func__, tensor);
}

aclnnStatus aclDestroyScalar(const aclScalar *scalar) {
  return destroy_call<Scalar>(__func__, scalar);
}

aclnnStatus aclDestroyIntArray(const aclIntArray *array) {
  return destroy_call<IntArray>(__func__, array);
}
