// Matrix products through muBLAS or cuBLAS.
#ifndef OPGRAPH_GPU_BLAS_H
#define OPGRAPH_GPU_BLAS_H

#include <map>
#include <mutex>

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

// A device's handles. A stream gets one at its first product, as they are slow to make.
class Blas {
 public:
  void multiply(const Gemm &gemm, const void *a, const void *b, void *c, const Queue &queue);
  // The stream's handle, if it has one, which is destroyed with the result.
  std::shared_ptr<void> take(Stream stream);

 private:
  struct Handle;
  const Handle &handle_of(Stream stream);

  std::mutex mutex_;
  std::map<Stream, std::shared_ptr<Handle>> handles_;
};

} // namespace gpu

#endif
