// Stand-in for CNNL. Only what is called is declared. The version is set when the SDK is laid out.
// Enumerators without a number are known by name only.
#pragma once

#include <stdbool.h>

#include "cnrt.h"

#define CNNL_MAJOR 2
#define CNNL_MINOR 0
#define CNNL_PATCHLEVEL 0
#define CNNL_DIM_MAX 8

typedef enum {
  CNNL_STATUS_SUCCESS = 0,
  CNNL_STATUS_NOT_INITIALIZED = 1,
  CNNL_STATUS_ALLOC_FAILED = 2,
  CNNL_STATUS_BAD_PARAM = 3,
  CNNL_STATUS_INTERNAL_ERROR = 4,
  CNNL_STATUS_ARCH_MISMATCH = 5,
  CNNL_STATUS_EXECUTION_FAILED = 6,
  CNNL_STATUS_NOT_SUPPORTED = 7,
} cnnlStatus_t;

typedef enum {
  CNNL_LAYOUT_NCHW = 0,
  CNNL_LAYOUT_NHWC = 1,
  CNNL_LAYOUT_ARRAY = 4,
} cnnlTensorLayout_t;

typedef enum {
  CNNL_DTYPE_INVALID = 0,
  CNNL_DTYPE_HALF = 1,
  CNNL_DTYPE_FLOAT = 2,
  CNNL_DTYPE_INT8 = 3,
  CNNL_DTYPE_INT16 = 4,
  CNNL_DTYPE_INT32 = 6,
  CNNL_DTYPE_UINT8 = 7,
  CNNL_DTYPE_BOOL = 8,
  CNNL_DTYPE_INT64 = 9,
  CNNL_DTYPE_DOUBLE = 14,
  CNNL_DTYPE_BFLOAT16 = 17,
} cnnlDataType_t;

// Here a cast's number is made of its two dtypes.
#define CAST(from, to) CNNL_CAST_##from##_TO_##to = 100 * CNNL_DTYPE_##from + CNNL_DTYPE_##to
typedef enum {
  CAST(HALF, FLOAT),
  CAST(BFLOAT16, FLOAT),
  CAST(DOUBLE, FLOAT),
  CAST(INT32, FLOAT),
  CAST(INT64, FLOAT),
  CAST(BOOL, FLOAT),
  CAST(FLOAT, HALF),
  CAST(FLOAT, BFLOAT16),
  CAST(FLOAT, DOUBLE),
  CAST(FLOAT, INT32),
  CAST(FLOAT, INT64),
  CAST(BOOL, INT32),
  CAST(INT8, INT32),
  CAST(UINT8, INT32),
  CAST(INT16, INT32),
  CAST(INT32, INT64),
} cnnlCastDataType_t;
#undef CAST

typedef enum {
  CNNL_COMPUTATION_FAST = 0,
  CNNL_COMPUTATION_HIGH_PRECISION = 1,
} cnnlComputationPreference_t;
typedef enum { CNNL_NOT_PROPAGATE_NAN = 0, CNNL_PROPAGATE_NAN = 1 } cnnlNanPropagation_t;
typedef enum { CNNL_POINTER_MODE_HOST } cnnlPointerMode_t;
typedef enum { CNNL_LOG_E = 0 } cnnlLogBase_t;
typedef enum { CNNL_OP_TENSOR_ADD, CNNL_OP_TENSOR_SUB, CNNL_OP_TENSOR_MUL } cnnlOpTensorDesc_t;
typedef enum { CNNL_CYCLE_BAND_OP, CNNL_CYCLE_BOR_OP, CNNL_CYCLE_BXOR_OP } cnnlBitComputeOp_t;

typedef enum {
  CNNL_LOGIC_OP_EQ,
  CNNL_LOGIC_OP_NE,
  CNNL_LOGIC_OP_GT,
  CNNL_LOGIC_OP_GE,
  CNNL_LOGIC_OP_LT,
  CNNL_LOGIC_OP_LE,
} cnnlLogicOp_t;

typedef enum {
  CNNL_TRIGON_TAN,
  CNNL_TRIGON_ASIN,
  CNNL_TRIGON_ACOS,
  CNNL_TRIGON_ATAN,
  CNNL_TRIGON_SINH,
  CNNL_TRIGON_COSH,
  CNNL_TRIGON_ASINH,
  CNNL_TRIGON_ACOSH,
  CNNL_TRIGON_ATANH,
} cnnlTrigonFunctionMode_t;

typedef enum {
  CNNL_ACTIVATION_SIGMOID,
  CNNL_ACTIVATION_RELU,
  CNNL_ACTIVATION_TANH,
  CNNL_ACTIVATION_GELU,
  CNNL_ACTIVATION_SILU,
} cnnlActivationMode_t;

#if CNNL_MAJOR >= 2
typedef enum {
  CNNL_ACTIVATION_MODE,
  CNNL_ACTIVATION_PREFERENCE,
  CNNL_ACTIVATION_NAN_PROP,
  CNNL_ACTIVATION_APPROXIMATE,
} cnnlActivationDescAttribute_t;
typedef enum { CNNL_DIV_MODE } cnnlDivDescAttribute_t;
typedef enum { CNNL_DIV_TRUE } cnnlDivMode_t;
typedef struct cnnlDivStruct *cnnlDivDescriptor_t;
typedef struct cnnlNormStruct *cnnlNormDescriptor_t;
#else
typedef enum { CNNL_ACTIVATION_FAST, CNNL_ACTIVATION_HIGH_PRECISION } cnnlActivationPreference_t;
#endif

typedef enum { CNNL_SOFTMAX_ACCURATE = 1, CNNL_SOFTMAX_LOG } cnnlSoftmaxAlgorithm_t;
typedef enum {
  CNNL_SOFTMAX_MODE_HIGH_DIMENSION,
  CNNL_SOFTMAX_MODE_MEDIUM_DIMENSION,
  CNNL_SOFTMAX_MODE_LOW_DIMENSION,
} cnnlSoftmaxMode_t;

typedef enum {
  CNNL_REDUCE_ADD = 0,
  CNNL_REDUCE_AVG = 1,
  CNNL_REDUCE_MUL = 2,
  CNNL_REDUCE_MAX = 3,
  CNNL_REDUCE_MIN = 4,
} cnnlReduceOp_t;
typedef enum { CNNL_REDUCE_NO_INDICES = 0 } cnnlReduceIndices_t;
typedef enum { CNNL_32BIT_INDICES = 0 } cnnlIndicesType_t;
typedef enum { CNNL_SCATTER_ADD = 1 } cnnlScatterMode_t;

typedef enum {
  CNNL_MATMUL_DESC_COMPUTE_TYPE = 0,
  CNNL_MATMUL_DESC_TRANSA = 3,
  CNNL_MATMUL_DESC_TRANSB = 4,
  CNNL_MATMUL_ALLOW_TF32 = 10,
} cnnlMatMulDescAttribute_t;
typedef enum { CNNL_CONVOLUTION_FWD_ALGO_DIRECT } cnnlConvolutionForwardAlgo_t;
typedef enum {
  CNNL_POOLING_MAX = 0,
  CNNL_POOLING_AVERAGE_COUNT_INCLUDE_PADDING = 1,
  CNNL_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING = 2,
} cnnlPoolingMode_t;

typedef struct cnnlContext *cnnlHandle_t;
typedef struct cnnlTensorStruct *cnnlTensorDescriptor_t;
typedef struct cnnlOpTensorStruct *cnnlOpTensorDescriptor_t;
typedef struct cnnlTrigonStruct *cnnlTrigonDescriptor_t;
typedef struct cnnlActivationStruct *cnnlActivationDescriptor_t;
typedef struct cnnlReduceStruct *cnnlReduceDescriptor_t;
typedef struct cnnlMatMulStruct *cnnlMatMulDescriptor_t;
typedef struct cnnlMatMulAlgoStruct *cnnlMatMulAlgo_t;
typedef struct cnnlMatMulPreferStruct *cnnlMatMulPrefer_t;
typedef struct cnnlMatMulHeuristicResult *cnnlMatMulHeuristicResult_t;
typedef struct cnnlConvolutionStruct *cnnlConvolutionDescriptor_t;
typedef struct cnnlPoolingStruct *cnnlPoolingDescriptor_t;

#pragma GCC visibility push(default)
#ifdef __cplusplus
extern "C" {
#endif

const char *cnnlGetErrorString(cnnlStatus_t status);
void cnnlGetLibVersion(int *major, int *minor, int *patch);

#define CALL(name, parameters, ...) cnnlStatus_t cnnl##name parameters;
#include "cnnl_calls.def"
#undef CALL

#ifdef __cplusplus
}
#endif
#pragma GCC visibility pop
