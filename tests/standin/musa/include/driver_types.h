// Stand-in. The runtime's types.
#pragma once

#include <stddef.h>

// ROW(name after "musaError", number)
#define STANDIN_ERRORS(ROW)          \
  ROW(InvalidValue, 1)               \
  ROW(MemoryAllocation, 2)           \
  ROW(InvalidConfiguration, 9)       \
  ROW(InsufficientDriver, 35)        \
  ROW(NoDevice, 100)                 \
  ROW(InvalidDevice, 101)            \
  ROW(NoKernelImageForDevice, 209)   \
  ROW(InvalidResourceHandle, 400)    \
  ROW(IllegalAddress, 700)           \
  ROW(LaunchOutOfResources, 701)     \
  ROW(MisalignedAddress, 716)        \
  ROW(LaunchFailure, 719)            \
  ROW(NotSupported, 801)             \
  ROW(StreamCaptureUnsupported, 900) \
  ROW(StreamCaptureInvalidated, 901) \
  ROW(Unknown, 999)

#define STANDIN_ENUMERATOR(name, number) musaError##name = number,
enum musaError_t { musaSuccess = 0, STANDIN_ERRORS(STANDIN_ENUMERATOR) };
#undef STANDIN_ENUMERATOR

enum musaMemcpyKind {
  musaMemcpyHostToDevice = 1,
  musaMemcpyDeviceToHost = 2,
  musaMemcpyDeviceToDevice = 3,
};

enum musaStreamCaptureMode {
  musaStreamCaptureModeGlobal = 0,
  musaStreamCaptureModeThreadLocal = 1,
  musaStreamCaptureModeRelaxed = 2,
};

enum musaDeviceAttr {
  musaDevAttrMaxThreadsPerBlock = 1,
  musaDevAttrMaxSharedMemoryPerBlock = 8,
  musaDevAttrWarpSize = 10,
  musaDevAttrMultiProcessorCount = 16,
  musaDevAttrComputeCapabilityMajor = 75,
  musaDevAttrComputeCapabilityMinor = 76,
};

enum musaDataType_t { MUSA_R_32F = 0, MUSA_R_64F = 1, MUSA_R_16F = 2, MUSA_R_16BF = 14 };

#define musaStreamNonBlocking 1
#define musaEventDisableTiming 2

struct musaDeviceProp {
  char name[256];
};

typedef struct MUstream_st *musaStream_t;
typedef struct MUevent_st *musaEvent_t;
typedef struct MUgraph_st *musaGraph_t;
typedef struct MUgraphExec_st *musaGraphExec_t;
typedef struct MUgraphNode_st *musaGraphNode_t;

struct uint3 {
  unsigned x, y, z;
};

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};
