// Stand-in. No number here is cuBLAS's unless muBLAS is known or thought to share it.
#pragma once

#include "musa_runtime_api.h"

typedef struct mublasHandle_st *mublasHandle_t;

enum mublasStatus {
  MUBLAS_STATUS_SUCCESS = 0,
  MUBLAS_STATUS_MEMORY_ERROR = 50, // its number is unconfirmed
  // These stand for the other failures.
  STANDIN_BLAS_INVALID = 51,
  STANDIN_BLAS_UNSUPPORTED,
  STANDIN_BLAS_FAILED,
};
typedef mublasStatus mublasStatus_t;

enum mublasOperation_t { MUBLAS_OP_N = 111, MUBLAS_OP_T = 112 };

enum mublasComputeType_t {
  MUBLAS_COMPUTE_16F = 64,
  MUBLAS_COMPUTE_32F = 68,
  MUBLAS_COMPUTE_64F = 70,
  MUBLAS_COMPUTE_32F_FAST_TF32 = 77,
};

enum mublasGemmAlgo_t { MUBLAS_GEMM_DEFAULT = 0 };

#pragma GCC visibility push(default)
extern "C" {
mublasStatus mublasCreate(mublasHandle_t *handle);
mublasStatus mublasDestroy(mublasHandle_t handle);
mublasStatus mublasSetStream(mublasHandle_t handle, musaStream_t stream);
const char *mublasGetStatusString(mublasStatus status);

mublasStatus mublasGemmEx(mublasHandle_t handle, mublasOperation_t a_operation,
                          mublasOperation_t b_operation, int m, int n, int k, const void *alpha,
                          const void *a, musaDataType_t a_type, int lda, const void *b,
                          musaDataType_t b_type, int ldb, const void *beta, void *c,
                          musaDataType_t c_type, int ldc, mublasComputeType_t compute,
                          mublasGemmAlgo_t algorithm);
mublasStatus mublasGemmStridedBatchedEx(mublasHandle_t handle, mublasOperation_t a_operation,
                                        mublasOperation_t b_operation, int m, int n, int k,
                                        const void *alpha, const void *a, musaDataType_t a_type,
                                        int lda, long long a_stride, const void *b,
                                        musaDataType_t b_type, int ldb, long long b_stride,
                                        const void *beta, void *c, musaDataType_t c_type, int ldc,
                                        long long c_stride, int batches,
                                        mublasComputeType_t compute, mublasGemmAlgo_t algorithm);
}
#pragma GCC visibility pop
