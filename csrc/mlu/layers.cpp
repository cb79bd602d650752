// CNNL's products, softmax, norms, convolution and pooling.
#include "recipe.h"

namespace mlu {
namespace {

const float kOne = 1, kZero = 0;

void require_algorithm(int found, const char *heuristic) {
  if (found < 1)
    throw Failure(std::string("expected an algorithm from ") + heuristic + ", found none");
}

// The right operand is dense, or else the transpose of a dense one.
void matmul(Recipe &r) {
  View left = r.in[0], right = r.in[1], result = r.out[0];
  bool is_transposed = !right.is_dense(), is_batched = right.shape.size() > 2;
  if (is_transposed) std::swap(right.shape.end()[-1], right.shape.end()[-2]);
  if (!is_batched) left = left.as_rows(), result = result.as_rows();
  Tensor a = r.tensor(with_rank(left, result)), b = r.tensor(with_rank(right, result));
  Tensor y = r.tensor(result);

  auto descriptor =
      BY_MAJOR(r.own(CREATED(cnnlMatMulDescCreate, cnnlMatMulDescDestroy)), DESCRIPTOR(MatMul));
  auto algorithm = r.own(BY_MAJOR(CREATED(cnnlMatMulAlgoCreate, cnnlMatMulAlgoDestroy),
                                  CREATED(cnnlCreateMatMulAlgo, cnnlDestroyMatMulAlgo)));
  auto set = [&](auto attribute, int32_t value) {
    CHECKED(cnnlSetMatMulDescAttr, descriptor, attribute, &value, sizeof value);
  };
  set(CNNL_MATMUL_DESC_COMPUTE_TYPE, CNNL_DTYPE_FLOAT);
  set(CNNL_MATMUL_DESC_TRANSA, false);
  set(CNNL_MATMUL_DESC_TRANSB, is_transposed);
  set(CNNL_MATMUL_ALLOW_TF32, int32_t(r.device.enable_tf32));

  auto choice = r.own(CREATED(cnnlCreateMatMulHeuristicResult, cnnlDestroyMatMulHeuristicResult));
  int found = 0;
  size_t bytes = 0;
  if (!is_batched) {
    CHECKED(cnnlGetMatMulAlgoHeuristic, r.planner, descriptor, a.descriptor, b.descriptor,
            y.descriptor, y.descriptor, nullptr, 1, &choice, &found);
    require_algorithm(found, "cnnlGetMatMulAlgoHeuristic");
    CHECKED(cnnlGetMatMulHeuristicResult, choice, algorithm, &bytes);
    return CALL(cnnlMatMul_v2, descriptor, algorithm, &kOne, a, b, &kZero, y, r.workspace(bytes),
                y);
  }
#define BATCHED(function, heuristic, result)                                                      \
  CHECKED(heuristic, r.planner, descriptor, a.descriptor, b.descriptor, y.descriptor, nullptr, 1, \
          &choice, &found);                                                                       \
  require_algorithm(found, #heuristic);                                                           \
  CHECKED(result, choice, algorithm, &bytes);                                                     \
  CALL(function, descriptor, algorithm, &kOne, a, b, &kZero, y, r.workspace(bytes))
#if CNNL_MAJOR >= 2
  BATCHED(cnnlBatchMatMulEx, cnnlGetBatchMatMulExAlgoHeuristic,
          cnnlGetBatchMatMulExHeuristicResult);
#else
  BATCHED(cnnlBatchMatMulBCast_v2, cnnlGetBatchMatMulAlgoHeuristic,
          cnnlGetBatchMatMulHeuristicResult);
#endif
}

void softmax(Recipe &r, decltype(CNNL_SOFTMAX_ACCURATE) algorithm) {
  Integers shape = around_axis(r.in[0], r.integer("axis")).shape;
  bool is_last = shape[2] == 1;
  if (is_last) shape = {1, shape[0], shape[1]};
  auto mode = is_last ? CNNL_SOFTMAX_MODE_LOW_DIMENSION : CNNL_SOFTMAX_MODE_MEDIUM_DIMENSION;
  CALL(cnnlSoftmaxForward, algorithm, mode, nullptr, r.tensor(r.in[0].reshaped(shape)), nullptr,
       r.tensor(r.out[0].reshaped(shape)));
}

// CNNL also writes each row's statistics, and does not say that they may be left out.
void normalize(Recipe &r, bool is_centered) {
  int64_t size = r.in.at(1).count(), rows = r.in[0].count() / size;
  Tensor x = r.tensor(r.in[0].reshaped({rows, size})),
         y = r.tensor(r.out[0].reshaped({rows, size}));
  Tensor weight = r.tensor(r.in[1].reshaped({size}));
  Tensor first = r.tensor(r.scratch(OG_FLOAT32, {rows, 1}));
  float epsilon = r.real("epsilon");
  if (is_centered) {
    Address bias{r.in.at(2).pointer, 0}, second = r.workspace(rows * sizeof(float)).address;
    Workspace room = WORKSPACE(cnnlGetLayerNormOpWorkspaceSize, 1, x);
    return BY_MAJOR(CALL(cnnlLayerNormForward, x, 1, weight, bias, epsilon, room, y, first, second),
                    CALL(cnnlLayerNormForward_v2, nullptr, x, 1, weight, bias, epsilon, room, y,
                         first, second));
  }
  Workspace room = WORKSPACE(cnnlGetRmsNormOpWorkspaceSize, 1, x);
#if CNNL_MAJOR >= 2
  auto descriptor = r.own(CREATED(cnnlCreateNormDesc, cnnlDestroyNormDesc));
  CALL(cnnlRmsNormForward_v2, 1, epsilon, descriptor, x, weight, nullptr, room, y, first);
#else
  CALL(cnnlRmsNormForward, 1, x, weight, nullptr, epsilon, room, y, first);
#endif
}

void convolution(Recipe &r) {
  std::vector<int> padding = r.integers("padding"), stride = r.integers("stride"),
                   dilation = r.integers("dilation");
  auto descriptor = DESCRIPTOR(Convolution);
  CHECKED(cnnlSetConvolutionDescriptor, descriptor, 4, padding.data(), stride.data(),
          dilation.data(), r.integer("groups"), CNNL_DTYPE_FLOAT);
  CHECKED(cnnlSetConvolutionDescriptorAllowTF32, descriptor, int(r.device.enable_tf32));
  Tensor x = r.tensor(r.in[0], CNNL_LAYOUT_NHWC), weight = r.tensor(r.in[1], CNNL_LAYOUT_NHWC);
  Tensor y = r.tensor(r.out[0], CNNL_LAYOUT_NHWC), bias{};
  if (r.in.size() > 2) // groups need it in four axes
    bias = r.tensor(r.in[2].reshaped({1, 1, 1, r.in[2].count()}), CNNL_LAYOUT_NHWC);
  auto algorithm = CNNL_CONVOLUTION_FWD_ALGO_DIRECT;
  Workspace room =
      WORKSPACE(cnnlGetConvolutionForwardWorkspaceSize, x, weight, y, bias, descriptor, algorithm);
  CALL(cnnlConvolutionForward, descriptor, algorithm, nullptr, x, weight, bias, room, nullptr, y);
}

void pool(Recipe &r, decltype(CNNL_POOLING_MAX) mode) {
  std::vector<int> size = r.integers("size"), padding = r.integers("padding"),
                   stride = r.integers("stride");
  auto descriptor = DESCRIPTOR(Pooling);
  CHECKED(cnnlSetPooling2dDescriptor_v2, descriptor, mode, CNNL_NOT_PROPAGATE_NAN, size.at(0),
          size.at(1), padding.at(0), padding.at(1), padding.at(2), padding.at(3), stride.at(0),
          stride.at(1), 1, 1, false);
  Tensor x = r.tensor(r.in[0], CNNL_LAYOUT_NHWC), y = r.tensor(r.out[0], CNNL_LAYOUT_NHWC);
  int height = int(r.out[0].shape[1]), width = int(r.out[0].shape[2]);
#if CNNL_MAJOR >= 2
  size_t bytes = 0;
  void *extra = nullptr; // a table that CNNL fills on the host and reads on the device
  CHECKED(cnnlGetPoolingExtraInputSize, r.planner, mode, width, height, &bytes);
  if (bytes) {
    std::vector<char> table(bytes);
    CHECKED(cnnlInitPoolingExtraInput, r.planner, descriptor, x.descriptor, y.descriptor,
            table.data());
    extra = r.own(device_memory(bytes));
    CHECKED(cnrtMemcpy, extra, table.data(), bytes, cnrtMemcpyHostToDev);
  }
  CALL(cnnlPoolingForward_v2, descriptor, nullptr, x, nullptr, extra, y,
       WORKSPACE(cnnlGetPoolingWorkspaceSize_v2, descriptor, x, y));
#else
  CALL(cnnlPoolingForward, descriptor, nullptr, x, nullptr, y,
       WORKSPACE(cnnlGetPoolingWorkspaceSize, mode, width, height));
#endif
}

} // namespace

const Table &layer_calls() {
  static const Table table = {
      {"matmul", matmul},
      {"softmax", MODE(softmax, CNNL_SOFTMAX_ACCURATE)},
      {"log_softmax", MODE(softmax, CNNL_SOFTMAX_LOG)},
      {"layer_norm", MODE(normalize, true)},
      {"rms_norm", MODE(normalize, false)},
      {"conv", convolution},
      {"max_pool", MODE(pool, CNNL_POOLING_MAX)},
      {"mean_pool", MODE(pool, CNNL_POOLING_AVERAGE_COUNT_EXCLUDE_PADDING)},
      {"padded_mean_pool", MODE(pool, CNNL_POOLING_AVERAGE_COUNT_INCLUDE_PADDING)},
  };
  return table;
}

} // namespace mlu
