#include "blas.h"

#include <optional>

#include BLAS_HEADER

namespace gpu {
namespace {

// Of the process, since a card is opened once for each set of options.
std::mutex captures_mutex;
int open_captures = 0;

// Older muBLAS has only the second name. Overloads choose, as the release that changed is not
// known.
template <typename Status>
auto text_of(Status status, int) -> decltype(BLAS(GetStatusString)(status)) {
  return BLAS(GetStatusString)(status);
}
template <typename Status>
const char *text_of(Status status, long) {
  return BLAS(Status_to_string)(status);
}

void check_blas(BLAS(Status_t) status, const char *call) {
  if (status == BLAS_CONSTANT(STATUS_SUCCESS)) return;
  (void)GPU(GetLastError)();
  throw Failure(std::string(call) + " failed with code " + std::to_string(int(status)) + ": " +
                    text_of(status, 0),
                status == BLAS_OUT_OF_MEMORY ? OG_OUT_OF_MEMORY : OG_FAILED);
}

#define BLAS_CHECKED(name, ...) check_blas(BLAS(name)(__VA_ARGS__), BLAS_NAME #name)

GPU(DataType_t) type_of(const Matrices &matrices) {
  switch (matrices.dtype) {
    case OG_FLOAT16: return GPU_CONSTANT(R_16F);
    case OG_BFLOAT16: return GPU_CONSTANT(R_16BF);
    case OG_FLOAT32: return GPU_CONSTANT(R_32F);
    default: return GPU_CONSTANT(R_64F);
  }
}

BLAS(Operation_t) operation_of(const Matrices &matrices) {
  return matrices.is_transposed ? BLAS_CONSTANT(OP_T) : BLAS_CONSTANT(OP_N);
}

BLAS(ComputeType_t) arithmetic_of(const Gemm &gemm) {
  if (gemm.a.dtype == OG_FLOAT64) return BLAS_CONSTANT(COMPUTE_64F);
  if (gemm.a.dtype == OG_FLOAT32 && gemm.enable_tf32) return BLAS_CONSTANT(COMPUTE_32F_FAST_TF32);
  return BLAS_CONSTANT(COMPUTE_32F);
}

} // namespace

struct Blas::Handle {
  Handle() {
    BLAS(Handle_t) made = nullptr;
    BLAS_CHECKED(Create, &made);
    native.reset(made);
#ifndef OG_MUSA
    // Or the parts of a split sum of halves would be added as halves.
    BLAS_CHECKED(SetMathMode, made, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
    workspace = allocate(kWorkspaceBytes);
#endif
  }

  void attach(Stream wanted) {
    if (stream == wanted) return;
    BLAS_CHECKED(SetStream, native.get(), wanted);
#ifndef OG_MUSA
    // Or a captured product would allocate at every replay. Setting the stream resets it.
    BLAS_CHECKED(SetWorkspace, native.get(), workspace.get(), kWorkspaceBytes);
#endif
    stream = wanted;
  }

  static constexpr size_t kWorkspaceBytes = 32 << 20; // NVIDIA's advice for Hopper
  struct Destroy {
    void operator()(BLAS(Handle_t) handle) const { (void)BLAS(Destroy)(handle); }
  };
  std::optional<Stream> stream;
  OwnedMemory workspace;
  std::unique_ptr<std::remove_pointer_t<BLAS(Handle_t)>, Destroy> native;
};

const Blas::Handle &Blas::handle_of(const Queue &queue) {
  std::unique_lock lock(mutex_);
  std::shared_ptr<Handle> &handle = handles_[queue.fault];
  lock.unlock(); // one thread uses a stream at a time
  if (!handle) handle = std::make_shared<Handle>();
  handle->attach(queue.stream);
  return *handle;
}

void Blas::retire(const og_stream &stream) {
  const std::lock_guard no_capture_begins(captures_mutex); // it also guards retired_
  std::unique_lock lock(mutex_);
  if (auto entry = handles_.extract(stream.fault)) retired_.push_back(std::move(entry.mapped()));
  lock.unlock();
  if (open_captures == 0) retired_.clear();
}

void Blas::count_captures(int change) {
  const std::lock_guard lock(captures_mutex);
  open_captures += change;
}

// BLAS is column-major, so it is asked for the transposed product, with b first.
void Blas::multiply(const Gemm &gemm, const void *a, const void *b, void *c, const Queue &queue) {
  const BLAS(Handle_t) handle = handle_of(queue).native.get();
  static const float floats[] = {0, 1};
  static const double doubles[] = {0, 1};
  const auto number = [&](int value) -> const void * {
    if (gemm.a.dtype == OG_FLOAT64) return &doubles[value];
    return &floats[value];
  };
  if (gemm.batch == 1)
    return BLAS_CHECKED(GemmEx, handle, operation_of(gemm.b), operation_of(gemm.a), gemm.columns,
                        gemm.rows, gemm.depth, number(1), b, type_of(gemm.b), gemm.b.leading, a,
                        type_of(gemm.a), gemm.a.leading, number(0), c, type_of(gemm.c),
                        gemm.c.leading, arithmetic_of(gemm), BLAS_CONSTANT(GEMM_DEFAULT));
  BLAS_CHECKED(GemmStridedBatchedEx, handle, operation_of(gemm.b), operation_of(gemm.a),
               gemm.columns, gemm.rows, gemm.depth, number(1), b, type_of(gemm.b), gemm.b.leading,
               gemm.b.batch_stride, a, type_of(gemm.a), gemm.a.leading, gemm.a.batch_stride,
               number(0), c, type_of(gemm.c), gemm.c.leading, gemm.c.batch_stride, gemm.batch,
               arithmetic_of(gemm), BLAS_CONSTANT(GEMM_DEFAULT));
}

} // namespace gpu
