// Matrix products through muBLAS or cuBLAS.
#ifndef OPGRAPH_GPU_BLAS_H
#define OPGRAPH_GPU_BLAS_H

#include <map>
#include <mutex>
#include <vector>

#include "kernel.h"

namespace gpu {

// A batch of row-major matrices, or of their transposes. Distances count elements.
struct Matrices {
  og_dtype dtype;
  bool is_transposed;
  int leading;
  int64_t batch_stride;
};

// c = a b, where c is not transposed.
struct Gemm {
  Matrices a, b, c;
  int batch, rows, columns, depth;
  bool enable_tf32;
};

// A device's handles. A stream gets one at its first product, as they are slow to make. It keeps
// it when its native stream is replaced, because its graphs use the handle's memory.
class Blas {
 public:
  void multiply(const Gemm &gemm, const void *a, const void *b, void *c, const Queue &queue);
  // Destroying a handle waits for the whole device, which would spoil any thread's open capture. So
  // during one, the handle is left for a later call to destroy.
  void retire(const og_stream &stream);
  static void count_captures(int change);

 private:
  struct Handle;
  const Handle &handle_of(const Queue &queue);

  std::mutex mutex_;
  std::map<const og_fault *, std::shared_ptr<Handle>> handles_; // by their streams' fault words
  std::vector<std::shared_ptr<Handle>> retired_;
};

} // namespace gpu

#endif
