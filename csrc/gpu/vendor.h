// All that differs between MUSA and CUDA. GPU(Malloc) is musaMalloc or cudaMalloc.
#ifndef OPGRAPH_GPU_VENDOR_H
#define OPGRAPH_GPU_VENDOR_H

#include <cstddef>

#ifdef OG_MUSA

#include <musa_runtime.h>
#define GPU(name) musa##name
#define GPU_CONSTANT(name) MUSA_##name
#define BLAS(name) mublas##name
#define BLAS_CONSTANT(name) MUBLAS_##name
#define GPU_NAME "musa"
#define GPU_TITLE "MUSA"
#define BLAS_NAME "mublas"
#define HALF_HEADER <musa_fp16.h>
#define BLAS_HEADER <mublas.h>
#define DEVICE_LISTER "mthreads-gmi"
#define ARCHITECTURE_PREFIX "mp_"

namespace gpu {
constexpr int kDlpackType = 0; // DLPack has no code for MUSA
constexpr bool kRunsOlderMinorVersions = false;
} // namespace gpu

#else

#include <cuda_runtime.h>
#define GPU(name) cuda##name
#define GPU_CONSTANT(name) CUDA_##name
#define BLAS(name) cublas##name
#define BLAS_CONSTANT(name) CUBLAS_##name
#define GPU_NAME "cuda"
#define GPU_TITLE "CUDA"
#define BLAS_NAME "cublas"
#define HALF_HEADER <cuda_fp16.h>
#define BLAS_HEADER <cublas_v2.h>
#define DEVICE_LISTER "nvidia-smi"
#define ARCHITECTURE_PREFIX "sm_"

namespace gpu {
constexpr int kDlpackType = 2;
constexpr bool kRunsOlderMinorVersions = true;
} // namespace gpu

#endif

namespace gpu {

using Stream = GPU(Stream_t);

// What every chip has. Nothing depends on the width of a warp.
constexpr int kMaxThreads = 256;
constexpr size_t kMaxSharedBytes = 28 * 1024;
constexpr size_t kMaxArgumentBytes = 4096;

} // namespace gpu

#endif
