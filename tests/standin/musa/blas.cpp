// muBLAS: column-major products, with alpha and beta on the host.
#include <algorithm>
#include <set>

#include "arithmetic.h"
#include "mublas.h"
#include "runtime.h"

using namespace standin;

namespace {

constexpr int TF32_BITS = 11;

struct Blas {
  static constexpr const char *kind = "muBLAS handle";
  int device;
  musaStream_t stream = nullptr;
  std::set<Integers> warmed = {}; // the streams and shapes that have been used outside a capture
};

constexpr struct {
  mublasComputeType_t compute;
  DType operands, result, scalars;
} COMBINATIONS[] = {
    {MUBLAS_COMPUTE_16F, F16, F16, F16},           {MUBLAS_COMPUTE_32F, F16, F16, F32},
    {MUBLAS_COMPUTE_32F, F16, F32, F32},           {MUBLAS_COMPUTE_32F, BF16, BF16, F32},
    {MUBLAS_COMPUTE_32F, BF16, F32, F32},          {MUBLAS_COMPUTE_32F, F32, F32, F32},
    {MUBLAS_COMPUTE_32F_FAST_TF32, F32, F32, F32}, {MUBLAS_COMPUTE_64F, F64, F64, F64},
};

mublasStatus blas_call(const char *name, const Work &body,
                       OnInjection on_injection = OnInjection::skip) {
  auto failure = device_call(name, body, on_injection);
  if (!failure) return MUBLAS_STATUS_SUCCESS;
  if (failure->error == Error::out_of_memory) return MUBLAS_STATUS_MEMORY_ERROR;
  if (failure->error == Error::unsupported) return STANDIN_BLAS_UNSUPPORTED;
  return failure->error == Error::invalid ? STANDIN_BLAS_INVALID : STANDIN_BLAS_FAILED;
}

std::shared_ptr<Blas> own_blas(mublasHandle_t handle) {
  auto blas = find<Blas>(handle);
  if (blas->device != current_device())
    violate(Error::wrong_context, "the muBLAS handle is of another device");
  return blas;
}

DType dtype_of(musaDataType_t type) {
  switch (type) {
    case MUSA_R_16F: return F16;
    case MUSA_R_16BF: return BF16;
    case MUSA_R_32F: return F32;
    case MUSA_R_64F: return F64;
  }
  violate(Error::invalid, text("no data type ", type));
}

struct Matrices {
  const char *name;
  const void *address;
  musaDataType_t type;
  int leading;
  long long stride;
  mublasOperation_t operation = MUBLAS_OP_N;

  // Its shape is [batches, columns, rows], after the operation. Its data is the device address.
  View checked(int batches, int rows, int columns) const {
    if (operation != MUBLAS_OP_N && operation != MUBLAS_OP_T) {
      violate(Error::invalid, text("expected MUBLAS_OP_N or MUBLAS_OP_T, found ", operation));
    }
    bool plain = operation == MUBLAS_OP_N;
    if (int least = plain ? rows : columns; leading < least) {
      violate(Error::invalid, text("expected a leading dimension of ", name, " of at least ", least,
                                   ", found ", leading));
    }
    if (stride < 0) violate(Error::invalid, text("the stride of ", name, " is negative"));
    View view = {{dtype_of(type),
                  {batches, columns, rows},
                  {stride, plain ? leading : 1, plain ? 1 : leading}},
                 static_cast<uint8_t *>(const_cast<void *>(address))};
    if (uintptr_t(address) % size_of(view.dtype))
      violate(Error::invalid, text(name, " is misaligned"));
    check_device_range(current_device(), address, view.span() * size_of(view.dtype));
    return view;
  }
};

uint8_t *end_of(const View &view) { return view.data + view.span() * size_of(view.dtype); }

void check_written_once(const View &c, const View &a, const View &b) {
  for (const View *operand : {&a, &b}) {
    if (c.data < end_of(*operand) && operand->data < end_of(c))
      violate(Error::invalid, "C overlaps A or B");
  }
  if (c.shape[0] == 1 || c.strides[0] >= c.shape[1] * c.strides[1]) return;
  Integers places = offsets(c.shape, c.strides);
  std::sort(places.begin(), places.end());
  if (std::adjacent_find(places.begin(), places.end()) != places.end())
    violate(Error::invalid, "the batches of C overlap");
}

DType scalar_dtype(mublasComputeType_t compute, DType a, DType b, DType c) {
  for (const auto &row : COMBINATIONS) {
    if (row.compute == compute && row.operands == a && a == b && row.result == c)
      return row.scalars;
  }
  violate(Error::unsupported,
          text("compute type ", compute, " has no product of ", a, " and ", b, " into ", c));
}

double host_scalar(const void *address, DType dtype) {
  return View{{dtype, {}, {}}, reach_host(address, size_of(dtype))}.get(0).real;
}

Array matmul_in_half(const Array &left, const Array &right) {
  int64_t rows = left.shape[1], depth = left.shape[2], columns = right.shape[2];
  Array sums(F16, {left.shape[0], rows, columns});
  for (int64_t i = 0; i < sums.size(); i++) {
    int64_t row = i / columns, first = row / rows * depth * columns + i % columns;
    for (int64_t k = 0; k < depth; k++) {
      double term = left[row * depth + k].real * right[first + k * columns].real;
      sums[i] = rounded(F16, sums[i].real + term);
    }
  }
  return sums;
}

struct Product {
  mublasHandle_t handle;
  int device;
  View a, b, c;
  mublasComputeType_t compute;
  double alpha, beta;

  View reached(View view) const {
    view.data = reach_device(device, view.data, end_of(view) - view.data);
    return view;
  }

  Array operand(const View &view) const {
    if (compute == MUBLAS_COMPUTE_32F_FAST_TF32) return shorten(load(reached(view)), TF32_BITS);
    return load(reached(view));
  }

  // In row-major terms the factors change places.
  void operator()() const {
    if (!is_live(Blas::kind, handle)) violate(Error::invalid, "its muBLAS handle is destroyed");
    Array sums = (compute == MUBLAS_COMPUTE_16F ? matmul_in_half : matmul)(operand(b), operand(a));
    Array old = beta ? load(reached(c)) : Array(c.dtype, c.shape);
    for (int64_t i = 0; i < sums.size(); i++)
      sums[i].real = alpha * sums[i].real + beta * old[i].real;
    store(reached(c), sums);
  }
};

void enqueue_product(mublasHandle_t handle, int m, int n, int k, std::optional<int> batches,
                     const void *alpha, Matrices a, Matrices b, const void *beta, Matrices c,
                     mublasComputeType_t compute, mublasGemmAlgo_t algorithm) {
  auto blas = own_blas(handle);
  auto stream = own_stream(blas->stream);
  int count = batches.value_or(1);
  if (std::min({m, n, k, count}) < 1) {
    violate(Error::invalid,
            text("expected m, n, k and batches above 0, found ", Integers{m, n, k, count}));
  }
  if (algorithm != MUBLAS_GEMM_DEFAULT) violate(Error::invalid, text("no algorithm ", algorithm));
  View left = a.checked(count, m, k), right = b.checked(count, k, n),
       result = c.checked(count, m, n);
  DType scalars = scalar_dtype(compute, left.dtype, right.dtype, result.dtype);
  check_written_once(result, left, right);
  if (chip().capability == 21 && (left.dtype == BF16 || (left.dtype == F16 && batches))) {
    refuse(Error::unsupported, text("mp_21 has no such product of ", left.dtype));
  }
  Integers shape = {
      intptr_t(blas->stream), m, n, k, count, a.operation, b.operation, a.type, compute};
  if (!blas->warmed.count(shape)) {
    stream->forbid_capture(Error::capturing, "the first product of its shape");
    blas->warmed.insert(shape);
  }
  stream->launch("a product", Product{handle, blas->device, left, right, result, compute,
                                      host_scalar(alpha, scalars), host_scalar(beta, scalars)});
}

} // namespace

mublasStatus mublasCreate(mublasHandle_t *handle) {
  return blas_call(__func__, [&] {
    required(handle);
    for (const void *stream : handles_of(Stream::kind)) {
      auto &capture = find<Stream>(stream)->capture;
      if (capture && pthread_equal(capture->thread, pthread_self())) {
        find<Stream>(stream)->forbid_capture(Error::capturing, "a new muBLAS handle");
      }
    }
    check_may_block();
    if (number_setting("no_blas_memory", 0)) refuse(Error::out_of_memory, "no room for a handle");
    *handle = mublasHandle_t(create(Blas{current_device()}));
  });
}

mublasStatus mublasDestroy(mublasHandle_t handle) {
  auto body = [&] {
    const int device = own_blas(handle)->device;
    // Like cuBLAS, it waits for the device, and no capture survives that.
    std::vector<std::shared_ptr<Stream>> streams;
    for (const void *stream : handles_of(Stream::kind))
      if (find<Stream>(stream)->device == device) streams.push_back(find<Stream>(stream));
    if (auto own = find<Blas>(handle)->stream; is_live(Stream::kind, own))
      find<Stream>(own)->advance(find<Stream>(own)->end());
    remove_handle(handle);
    for (const auto &stream : streams)
      stream->forbid_capture(Error::capturing, "the wait of mublasDestroy");
  };
  return blas_call(__func__, body, OnInjection::finish);
}

mublasStatus mublasSetStream(mublasHandle_t handle, musaStream_t stream) {
  return blas_call(__func__, [&] {
    own_stream(stream);
    own_blas(handle)->stream = stream;
  });
}

const char *mublasGetStatusString(mublasStatus status) {
  switch (status) {
    case MUBLAS_STATUS_SUCCESS: return "success";
    case MUBLAS_STATUS_MEMORY_ERROR: return "out of memory";
    case STANDIN_BLAS_INVALID: return "invalid value";
    case STANDIN_BLAS_UNSUPPORTED: return "not supported";
    default: return "internal error";
  }
}

mublasStatus mublasGemmEx(mublasHandle_t handle, mublasOperation_t a_operation,
                          mublasOperation_t b_operation, int m, int n, int k, const void *alpha,
                          const void *a, musaDataType_t a_type, int lda, const void *b,
                          musaDataType_t b_type, int ldb, const void *beta, void *c,
                          musaDataType_t c_type, int ldc, mublasComputeType_t compute,
                          mublasGemmAlgo_t algorithm) {
  return blas_call(__func__, [&] {
    enqueue_product(handle, m, n, k, std::nullopt, alpha, {"A", a, a_type, lda, 0, a_operation},
                    {"B", b, b_type, ldb, 0, b_operation}, beta, {"C", c, c_type, ldc, 0}, compute,
                    algorithm);
  });
}

mublasStatus mublasGemmStridedBatchedEx(mublasHandle_t handle, mublasOperation_t a_operation,
                                        mublasOperation_t b_operation, int m, int n, int k,
                                        const void *alpha, const void *a, musaDataType_t a_type,
                                        int lda, long long a_stride, const void *b,
                                        musaDataType_t b_type, int ldb, long long b_stride,
                                        const void *beta, void *c, musaDataType_t c_type, int ldc,
                                        long long c_stride, int batches,
                                        mublasComputeType_t compute, mublasGemmAlgo_t algorithm) {
  return blas_call(__func__, [&] {
    enqueue_product(handle, m, n, k, batches, alpha, {"A", a, a_type, lda, a_stride, a_operation},
                    {"B", b, b_type, ldb, b_stride, b_operation}, beta,
                    {"C", c, c_type, ldc, c_stride}, compute, algorithm);
  });
}
