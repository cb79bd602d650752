// Stand-in. The runtime's calls, as of SDK 4.3.
#pragma once

#include "driver_types.h"

#define MUSART_VERSION 40300

#pragma GCC visibility push(default)
extern "C" {
musaError_t musaGetLastError();
const char *musaGetErrorName(musaError_t error);
const char *musaGetErrorString(musaError_t error);
musaError_t musaRuntimeGetVersion(int *version);
musaError_t musaDriverGetVersion(int *version);

musaError_t musaGetDeviceCount(int *count);
musaError_t musaSetDevice(int device);
musaError_t musaGetDevice(int *device);
musaError_t musaDeviceGetAttribute(int *value, musaDeviceAttr attribute, int device);
musaError_t musaGetDeviceProperties(musaDeviceProp *properties, int device);
musaError_t musaDeviceSynchronize();

musaError_t musaMalloc(void **address, size_t bytes);
musaError_t musaFree(void *address);
musaError_t musaMallocHost(void **address, size_t bytes);
musaError_t musaFreeHost(void *address);
musaError_t musaMemGetInfo(size_t *available, size_t *total);
musaError_t musaMemcpy(void *target, const void *source, size_t bytes, musaMemcpyKind kind);
musaError_t musaMemcpyAsync(void *target, const void *source, size_t bytes, musaMemcpyKind kind,
                            musaStream_t stream);
musaError_t musaMemsetAsync(void *target, int byte, size_t bytes, musaStream_t stream);

musaError_t musaStreamCreateWithFlags(musaStream_t *stream, unsigned flags);
musaError_t musaStreamDestroy(musaStream_t stream);
musaError_t musaStreamSynchronize(musaStream_t stream);
musaError_t musaStreamWaitEvent(musaStream_t stream, musaEvent_t event, unsigned flags);

musaError_t musaEventCreate(musaEvent_t *event);
musaError_t musaEventCreateWithFlags(musaEvent_t *event, unsigned flags);
musaError_t musaEventDestroy(musaEvent_t event);
musaError_t musaEventRecord(musaEvent_t event, musaStream_t stream);
musaError_t musaEventSynchronize(musaEvent_t event);
musaError_t musaEventElapsedTime(float *milliseconds, musaEvent_t start, musaEvent_t end);

musaError_t musaStreamBeginCapture(musaStream_t stream, musaStreamCaptureMode mode);
musaError_t musaStreamEndCapture(musaStream_t stream, musaGraph_t *graph);
musaError_t musaGraphDestroy(musaGraph_t graph);
musaError_t musaGraphInstantiate(musaGraphExec_t *executable, musaGraph_t graph,
                                 musaGraphNode_t *failed_node, char *log, size_t log_bytes);
musaError_t musaGraphLaunch(musaGraphExec_t executable, musaStream_t stream);
musaError_t musaGraphExecDestroy(musaGraphExec_t executable);
}
#pragma GCC visibility pop
