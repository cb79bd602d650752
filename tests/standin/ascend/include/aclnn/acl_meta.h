// Stand-in: the objects that aclnn's operators take. Like the real header, it needs C++.
#pragma once

#include "acl/acl_base.h"

struct aclOpExecutor;
struct aclTensor;
struct aclScalar;
struct aclIntArray;

typedef int32_t aclnnStatus;
constexpr aclnnStatus OK = 0;

#pragma GCC visibility push(default)
extern "C" {

aclTensor *aclCreateTensor(const int64_t *shape, uint64_t rank, aclDataType dtype,
                           const int64_t *strides, int64_t offset, aclFormat format,
                           const int64_t *storage_shape, uint64_t storage_rank, void *data);
aclScalar *aclCreateScalar(void *value, aclDataType dtype);
aclIntArray *aclCreateIntArray(const int64_t *values, uint64_t count);

aclnnStatus aclDestroyTensor(const aclTensor *tensor);
aclnnStatus aclDestroyScalar(const aclScalar *scalar);
aclnnStatus aclDestroyIntArray(const aclIntArray *array);

aclnnStatus aclSetAclOpExecutorRepeatable(aclOpExecutor *executor);
aclnnStatus aclDestroyAclOpExecutor(aclOpExecutor *executor);
aclnnStatus aclSetInputTensorAddr(aclOpExecutor *executor, size_t index, aclTensor *tensor,
                                  void *data);
aclnnStatus aclSetOutputTensorAddr(aclOpExecutor *executor, size_t index, aclTensor *tensor,
                                   void *data);
}
#pragma GCC visibility pop
