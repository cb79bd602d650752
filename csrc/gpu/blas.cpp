#include "blas.h"

#include BLAS_HEADER

namespace gpu {
namespace {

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
                text_of(status, 0));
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
  explicit Handle(Stream stream) {
    BLAS(Handle_t) made = nullptr;
    BLAS_CHECKED(Create, &made);
    native.reset(made);
    BLAS_CHECKED(SetStream, made, stream);
#ifndef OG_MUSA
    // Or the parts of a split sum of halves would be added as halves.
    BLAS_CHECKED(SetMathMode, made, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION);
    // Or a captured product would allocate at every replay. The size is NVIDIA's advice for Hopper.
    constexpr size_t kWorkspaceBytes = 32 << 20;
    workspace = allocate(kWorkspaceBytes);
    BLAS_CHECKED(SetWorkspace, made, workspace.get(), kWorkspaceBytes);
#endif
  }

  struct Destroy {
    void operator()(BLAS(Handle_t) handle) const { (void)BLAS(Destroy)(handle); }
  };
  OwnedMemory workspace;
  std::unique_ptr<std::remove_pointer_t<BLAS(Handle_t)>, Destroy> native;
};

const Blas::Handle &Blas::handle_of(Stream stream) {
  std::unique_lock lock(mutex_);
  std::shared_ptr<Handle> &handle = handles_[stream];
  lock.unlock(); // one thread uses a stream at a time
  if (!handle) handle = std::make_shared<Handle>(stream);
  return *handle;
}

std::shared_ptr<void> Blas::take(Stream stream) {
  const std::lock_guard lock(mutex_);
  const auto entry = handles_.extract(stream);
  return entry ? entry.mapped() : nullptr;
}

// BLAS is column-major, so it is asked for the transposed product, with b first.
void Blas::multiply(const Gemm &gemm, const void *a, const void *b, void *c, const Queue &queue) {
  const BLAS(Handle_t) handle = handle_of(queue.stream).native.get();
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
