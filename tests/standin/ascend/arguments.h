// The objects behind aclTensor, aclScalar and aclIntArray.
#pragma once

#include "aclnn/acl_meta.h"
#include "arrays.h"
#include "runtime.h"

namespace standin {

struct Tensor : Layout {
  static constexpr const char *kind = "tensor";
  aclFormat format;
  int64_t offset, storage; // in elements
  void *data;
};

struct Scalar : Array {
  static constexpr const char *kind = "scalar";
};

struct IntArray : Integers {
  static constexpr const char *kind = "int array";
};

DType dtype_of(aclDataType dtype);
void check_aligned(const void *data);

} // namespace standin
