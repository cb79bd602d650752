#include <cmath>
#include <cstring>

#include "operators.h"

namespace standin {
namespace {

constexpr int TF32_BITS = 11;

std::string problem_of(bool batched, const MatMul &how,
                       std::initializer_list<cnnlTensorDescriptor_t> tensors) {
  std::string problem = text(batched ? "batched " : "", how.transpose_a ? "T" : "N",
                             how.transpose_b ? "T" : "N", how.tf32 ? " TF32" : "");
  for (auto tensor : tensors)
    problem += text(" ", described(tensor).dtype, described(tensor).shape);
  return problem;
}

// The same memory with its axes in another order. Those not listed are the leading ones.
Operand permuted(Operand x, const Integers &last_axes) {
  Layout old = x;
  int64_t first = x.rank() - last_axes.size();
  for (size_t i = 0; i < last_axes.size(); i++) {
    x.shape[first + i] = old.shape[first + last_axes[i]];
    x.strides[first + i] = old.strides[first + last_axes[i]];
  }
  return x;
}

Operand channels_first(const Operand &x) {
  expect(x.rank() == 4, text(x.name, " of rank 4, found shape ", x.shape));
  return permuted(x, {0, 3, 1, 2});
}

// An NHWC result, seen as NCHW.
Operand slid_output(Launch &op, Argument y, const Operand &x, int64_t channels,
                    const Window &window, bool ceiling) {
  Integers sizes = window.slide({x.shape[2], x.shape[3]}, ceiling);
  return channels_first(op.output(y, only(x.dtype), {x.shape[0], sizes[0], sizes[1], channels}));
}

std::function<Array()> factor(const Operand &x, bool tf32) {
  bool shortens = tf32 && x.dtype == F32 && chip().is_500();
  return [=] { return shortens ? shorten(x.values(), TF32_BITS) : x.values(); };
}

void check_window(const Window &window) {
  for (int axis : {0, 1}) {
    expect(window.stride[axis] > 0 && window.dilation[axis] > 0, "strides and dilations above 0");
    expect(window.before[axis] >= 0 && window.after[axis] >= 0, "no negative padding");
  }
}

} // namespace

void MatMul::set(cnnlMatMulDescAttribute_t attribute, int32_t value) {
  switch (attribute) {
    case CNNL_MATMUL_DESC_COMPUTE_TYPE: compute = dtype_of(cnnlDataType_t(value)); return;
    case CNNL_MATMUL_DESC_TRANSA: transpose_a = value; return;
    case CNNL_MATMUL_DESC_TRANSB: transpose_b = value; return;
    case CNNL_MATMUL_ALLOW_TF32: tf32 = value; return;
  }
  expect(false, text("a known attribute, found ", attribute));
}

void heuristic(cnnlHandle_t handle, bool batched, cnnlMatMulDescriptor_t how,
               cnnlTensorDescriptor_t a, cnnlTensorDescriptor_t b, cnnlTensorDescriptor_t y,
               int wanted, cnnlMatMulHeuristicResult_t *results, int *found) {
  expect(wanted == 1, text("a request for 1 algorithm, found ", wanted));
  auto result = find<Heuristic>(required(results));
  query(handle, {y}, &result->workspace);
  result->problem = problem_of(batched, *find<MatMul>(how), {a, b, y});
  required(found) = number_setting("matmul_algorithms", 1);
}

void choose_algorithm(cnnlMatMulHeuristicResult_t handle, cnnlMatMulAlgo_t algorithm,
                      size_t *workspace) {
  auto result = find<Heuristic>(handle);
  expect(!result->problem.empty(), "a result that a heuristic has filled");
  find<Algorithm>(algorithm)->problem = result->problem;
  required(workspace) = result->workspace;
}

void product(Launch &op, bool batched, cnnlMatMulDescriptor_t descriptor,
             cnnlMatMulAlgo_t algorithm, const void *alpha, Argument left, Argument right,
             const void *beta, Argument y) {
  MatMul how = *find<MatMul>(descriptor);
  Operand a = op.input(left, FLOATS), b = op.input(right, only(a.dtype));
  expect(a.rank() == b.rank() && (batched ? a.rank() >= 2 : a.rank() == 2),
         text(batched ? "equal ranks from 2" : "matrices", ", found ", a.shape, " and ", b.shape));
  expect(how.compute.value_or(a.dtype) == F32, "the compute type FLOAT, the only one modelled");
  expect_scalar("alpha", alpha, a.dtype, 1);
  expect_scalar("beta", beta, a.dtype, 0);
  std::string problem = problem_of(batched, how, {left.descriptor, right.descriptor, y.descriptor});
  expect(find<Algorithm>(algorithm)->problem == problem, "an algorithm chosen for " + problem);
  if (how.transpose_a) a = permuted(a, {1, 0});
  if (how.transpose_b) b = permuted(b, {1, 0});
  auto shape = matmul_shape(a.shape, b.shape);
  expect(shape.has_value(), text("shapes that multiply, found ", a.shape, " and ", b.shape));
  bool widens = !batched && described(y.descriptor).dtype == F32;
  op.compute(y, widens ? F32 : a.dtype, *shape,
             [first = factor(a, how.tf32), second = factor(b, how.tf32)] {
               return matmul(first(), second());
             });
}

void Convolution::set(int rank, const int *pad, const int *stride, const int *dilation,
                      int group_count, cnnlDataType_t compute) {
  expect(rank == 4 && dtype_of(compute) == F32, "rank 4 and FLOAT, which are all that is modelled");
  expect(group_count > 0, text("at least 1 group, found ", group_count));
  Integers sides = listed(pad, 4);
  window = {{}, listed(stride, 2), listed(dilation, 2), {sides[0], sides[2]}, {sides[1], sides[3]}};
  check_window(window);
  groups = group_count;
}

void convolved(Launch &op, Convolution how, Argument given, Argument filters, Argument offset,
               Argument result) {
  expect(how.groups, "a convolution descriptor that has been set");
  std::optional<Operand> bias;
  op.layout = CNNL_LAYOUT_NHWC;
  if (offset.address) bias = op.input(offset, only(described(given.descriptor).dtype));
  Operand x = channels_first(op.input(given, FLOATS));
  Operand weight = channels_first(op.input(filters, only(x.dtype)));
  int64_t channels = weight.shape[0];
  expect(x.shape[1] == weight.shape[1] * how.groups && channels % how.groups == 0,
         text("channels that make ", how.groups, " groups"));
  if (bias) bias->expect_shape({1, 1, 1, channels});
  how.window.size = {weight.shape[2], weight.shape[3]};
  Operand y = slid_output(op, result, x, channels, how.window, false);
  op.run([=, image = factor(x, how.tf32), taps = factor(weight, how.tf32)] {
    Array sums = convolve(image(), taps(), how.window, how.groups, y.shape);
    Array addend = bias ? bias->values() : Array(x.dtype, {channels});
    addend.shape = {channels, 1, 1};
    store(y.view(), map(ADD, sums, addend));
  });
}

void Pool::set(cnnlPoolingMode_t pooling, cnnlNanPropagation_t nan, const Window &given,
               bool rounds_up) {
  expect(nan == CNNL_NOT_PROPAGATE_NAN, "CNNL_NOT_PROPAGATE_NAN, which is all that pooling has");
  expect(given.size[0] > 0 && given.size[1] > 0, text("a window, found the size ", given.size));
  check_window(given);
  *this = {pooling, given, rounds_up};
}

std::string extra_input(int mode, int64_t height, int64_t width) {
  expect(height > 0 && width > 0, "an output that is not empty");
  return mode == CNNL_POOLING_MAX ? "" : text("mode ", mode, " to ", Integers{height, width});
}

void write_extra_input(const Pool &how, const Tensor &y, void *host) {
  expect(y.rank() == 4, text("y of rank 4, found shape ", y.shape));
  std::string table = extra_input(how.mode, y.shape[1], y.shape[2]);
  memcpy(reach_host(host, table.size()), table.data(), table.size());
}

void pooled(Launch &op, Pool how, Argument given, Argument result,
            std::optional<const void *> extra) {
  op.layout = CNNL_LAYOUT_NHWC;
  auto pooling =
      pick({Pooling::maximum, Pooling::average_with_padding, Pooling::average}, how.mode);
  Operand x = channels_first(op.input(given, FLOATS));
  Operand y = slid_output(op, result, x, x.shape[1], how.window, how.ceiling);
  std::string table = extra ? extra_input(how.mode, y.shape[2], y.shape[3]) : "";
  op.run([=] {
    if (!table.empty()) {
      const uint8_t *found = reach_device(x.device, *extra, table.size());
      expect(!memcmp(found, table.data(), table.size()), "what cnnlInitPoolingExtraInput wrote");
    }
    Array image = x.values();
    if (pooling == Pooling::maximum) {
      image = map({[](double v) { return std::isnan(v) ? -INFINITY : v; }}, image);
    }
    store(y.view(), pool(pooling, image, how.window, y.shape));
  });
}

} // namespace standin
