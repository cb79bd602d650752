// What the backend's table and its kernels know of each other.
#ifndef OPGRAPH_GPU_KERNEL_H
#define OPGRAPH_GPU_KERNEL_H

#include "failure.h"

namespace gpu {

constexpr int64_t kAlignment = 256;

class Blas;

// What a kernel may ask of its device.
struct Facilities {
  int64_t multiprocessors;
  bool enable_tf32;
  Blas *blas;
};

// Where a launch goes, and whom to blame.
struct Queue {
  Stream stream;
  og_fault *fault;
  int32_t step;
};

struct Kernel : og_kernel {
  Kernel() : og_kernel{sizeof(og_kernel), 0, og_bind_pointers, launch_any, nullptr, destroy_any} {}
  virtual ~Kernel() = default;

  // `pointers` holds the inputs, the outputs and the workspace.
  virtual void run(void *const *pointers, const Queue &queue) const = 0;

  // The offset of a new part of the workspace.
  int64_t reserve(int64_t bytes) {
    const int64_t offset = int64_t(workspace_bytes);
    workspace_bytes += uint64_t((bytes + kAlignment - 1) / kAlignment * kAlignment);
    return offset;
  }

 private:
  static og_status launch_any(const og_kernel *kernel, void *binding, og_stream *stream,
                              int32_t step) {
    return guarded([&] {
      static_cast<const Kernel *>(kernel)->run(static_cast<void *const *>(binding),
                                               {Stream(stream->native), stream->fault, step});
    });
  }
  static void destroy_any(og_kernel *kernel) { delete static_cast<Kernel *>(kernel); }
};

using Setup = std::unique_ptr<Kernel>(const Facilities &, const og_node &);
Setup setup_map, setup_matmul, setup_gather, setup_scatter, setup_scan, setup_argsort,
    setup_attention;

inline int64_t divide_up(int64_t count, int64_t divisor) { return (count + divisor - 1) / divisor; }

// The exponent of the first power of two that is at least `count`.
inline int log2_up(int64_t count) {
  int exponent = 0;
  while ((int64_t(1) << exponent) < count) exponent++;
  return exponent;
}

} // namespace gpu

#endif
