#include "planning.h"

namespace standin {
namespace {

using Optional = std::optional<Operand>;

Optional optional_input(Plan &plan, const char *name, In handle, Types types,
                        const Integers &shape) {
  if (!handle) return plan.absent(true);
  Operand operand = plan.input(name, handle, types, {1});
  expect(operand.shape == shape, "the shape ", shape, " for ", name, ", found ", operand.shape);
  return operand;
}

Optional optional_output(Plan &plan, const char *name, Out handle, Types types,
                         const Integers &shape) {
  return handle ? Optional(plan.output(name, handle, types, shape)) : plan.absent(false);
}

Array value_or(const Memory &memory, const Optional &operand, double otherwise) {
  return operand ? memory[*operand] : Array(F64, {}, {otherwise});
}

// The last axes of `x`, which must have the sizes `shape`.
Integers trailing_axes(const Operand &x, const Integers &shape) {
  int64_t first = x.rank() - shape.size();
  expect(!shape.empty() && first >= 0 && Integers(x.shape.begin() + first, x.shape.end()) == shape,
         "the shape ", x.shape, " to end in ", shape);
  Integers axes;
  while (first < x.rank()) axes.push_back(first++);
  return axes;
}

} // namespace

void expect_channels_first(const Operand &x) {
  constexpr aclFormat BY_RANK[] = {ACL_FORMAT_NC, ACL_FORMAT_NCL, ACL_FORMAT_NCHW,
                                   ACL_FORMAT_NCDHW};
  aclFormat format = x.rank() <= 5 ? BY_RANK[x.rank() - 2] : ACL_FORMAT_ND;
  expect(x.format == format, "the format ", format, " for ", x.name, ", found ", x.format);
}

void softened(Plan &plan, bool logarithm, In self, int64_t dim, Out out) {
  Operand x = plan.input("self", self, REALS), y = plan.output("out", out, only(x.dtype), x.shape);
  int64_t axis = axis_of(x, dim);
  plan.kernel = [=](const Memory &memory) { memory.put(y, softmax(memory[x], axis, logarithm)); };
}

void layer_norm(Plan &plan, In self, List normalised, In weight, In bias, double epsilon, Out out,
                Out mean, Out rstd) {
  Operand x = plan.input("input", self, FLOATS, {1});
  Integers shape = *find<IntArray>(normalised), axes = trailing_axes(x, shape);
  Types types = only(x.dtype) | only(F32);
  Optional scale = optional_input(plan, "weight", weight, types, shape);
  Optional shift = optional_input(plan, "bias", bias, scale ? only(scale->dtype) : types, shape);
  Operand y = plan.output("out", out, only(x.dtype), x.shape);
  Integers reduced = reduced_shape(x.shape, axes, true);
  Optional middle = optional_output(plan, "meanOut", mean, only(x.dtype), reduced);
  Optional spread = optional_output(plan, "rstdOut", rstd, only(x.dtype), reduced);
  plan.kernel = [=](const Memory &memory) {
    Normalised result = normalise(memory[x], axes, epsilon, true);
    Array scaled = map(MULTIPLY, result.values, value_or(memory, scale, 1));
    memory.put(y, map(ADD, scaled, value_or(memory, shift, 0)));
    if (middle) memory.put(*middle, result.mean);
    if (spread) memory.put(*spread, result.inverse_deviation);
  };
}

void rms_norm(Plan &plan, In self, In weight, double epsilon, Out out, Out rstd) {
  Operand x = plan.input("x", self, FLOATS, {1});
  Operand scale = plan.input("gamma", weight, only(x.dtype) | only(F32), {1});
  Integers axes = trailing_axes(x, scale.shape);
  expect(!is_older_chip() || x.shape.back() * size_of(x.dtype) >= 32, "rows of 32 bytes or more");
  Operand y = plan.output("yOut", out, only(x.dtype), x.shape);
  Operand spread = plan.output("rstdOut", rstd, only(F32), reduced_shape(x.shape, axes, true));
  plan.kernel = [=](const Memory &memory) {
    Normalised result = normalise(memory[x], axes, epsilon, false);
    memory.put(y, map(MULTIPLY, result.values, memory[scale]));
    memory.put(spread, result.inverse_deviation);
  };
}

void batch_norm(Plan &plan, In self, std::array<In, 4> vectors, bool training, double epsilon,
                Out out, std::array<Out, 2> saved) {
  expect(!training, "inference, since training is not modelled");
  Operand x = plan.input("input", self, FLOATS, {2});
  Integers channels = {x.shape[1]}, along(x.rank(), 1);
  along[1] = x.shape[1];
  Optional weight = optional_input(plan, "weight", vectors[0], FLOATS, channels);
  Optional bias = optional_input(plan, "bias", vectors[1], FLOATS, channels);
  Optional mean = optional_input(plan, "runningMean", vectors[2], FLOATS, channels);
  Optional variance = optional_input(plan, "runningVar", vectors[3], FLOATS, channels);
  Operand y = plan.output("output", out, only(x.dtype), x.shape);
  for (Out statistic : saved)
    optional_output(plan, "a saved statistic", statistic, FLOATS, channels);
  expect_channels_first(x);
  expect_channels_first(y);
  plan.kernel = [=](const Memory &memory) {
    auto per_channel = [&](const Optional &operand, double otherwise) {
      Array vector = expand(value_or(memory, operand, otherwise), channels);
      vector.shape = along;
      return vector;
    };
    Array rstd = map(RSQRT, map(ADD, per_channel(variance, 1), Array(F64, {}, {epsilon})));
    Array normal = map(MULTIPLY, map(SUBTRACT, memory[x], per_channel(mean, 0)), rstd);
    memory.put(y, map(ADD, map(MULTIPLY, normal, per_channel(weight, 1)), per_channel(bias, 0)));
  };
}

} // namespace standin
