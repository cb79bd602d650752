// Products, convolution and pooling, which run on the matrix ("cube") unit.
#include <algorithm>

#include "planning.h"

namespace standin {
namespace {

enum CubeMathType { KEEP_DTYPE, ALLOW_DOWN_PRECISION, USE_FP16, USE_HF32 };

// HF32's width is not published. It is about float16's, and this is that.
constexpr int HF32_BITS = 11;

// What the cube unit makes of an operand.
std::function<Array(Array)> narrowing(DType dtype, int8_t math) {
  bool single = dtype == F32, older = is_older_chip();
  bool allowed = math == KEEP_DTYPE ? !(single && older)
                 : math == USE_FP16 ? dtype != BF16
                 : math == USE_HF32 ? single && !older
                                    : math == ALLOW_DOWN_PRECISION;
  expect(allowed, "a cubeMathType that this chip has for ", dtype, ", found ", math);
  return [=](Array x) {
    if (!single || math == KEEP_DTYPE) return x;
    return older || math == USE_FP16 ? cast(x, F16) : shorten(x, HF32_BITS);
  };
}

Operand product_output(Plan &plan, const Operand &a, const Operand &b, Out out) {
  auto shape = matmul_shape(a.shape, b.shape);
  expect(shape.has_value(), "shapes that can be multiplied, found ", a.shape, " and ", b.shape);
  Operand y = plan.output("out", out, only(a.dtype), *shape);
  expect(y.is_dense(), "a contiguous out");
  return y;
}

// One number for each of `rank` axes, from a list that long or, if `shared`, from a single number.
Integers per_axis(const char *name, Integers given, size_t rank, int64_t least, bool shared) {
  if (shared && given.size() == 1) given.resize(rank, given[0]);
  expect(given.size() == rank, rank, " numbers for ", name, ", found ", given);
  expect(*std::min_element(given.begin(), given.end()) >= least, name, " of ", least,
         " or more, found ", given);
  return given;
}

Integers slid_shape(const Operand &x, const Window &window, bool ceiling) {
  Integers shape(x.shape.begin(), x.shape.end() - window.size.size());
  for (int64_t size : window.slide({x.shape.begin() + shape.size(), x.shape.end()}, ceiling)) {
    expect(size > 0, "a window that fits the padded input");
    shape.push_back(size);
  }
  return shape;
}

Window pooling_window(List size, List stride, List padding) {
  Integers pads = *find<IntArray>(padding);
  bool both_ends = pads.size() == 4;
  pads = per_axis("padding", pads, both_ends ? 4 : 2, 0, true);
  return {per_axis("the kernel", *find<IntArray>(size), 2, 1, true),
          per_axis("strides", *find<IntArray>(stride), 2, 1, true),
          {1, 1},
          {pads[0], pads[1]},
          {pads.end() - 2, pads.end()}};
}

} // namespace

void product(Plan &plan, In self, In other, Out out, int8_t math) {
  Operand a = plan.input("self", self, FLOATS, {1, 6});
  Operand b = plan.input("mat2", other, only(a.dtype), {1, 6});
  Operand y = product_output(plan, a, b, out);
  plan.kernel = [=, narrow = narrowing(a.dtype, math)](const Memory &memory) {
    memory.put(y, matmul(narrow(memory[a]), narrow(memory[b])));
  };
}

void biased_product(Plan &plan, In bias, In left, In right, Value beta, Value alpha, Out out,
                    int8_t math) {
  Operand c = plan.input("self", bias, FLOATS, {1, 2});
  Operand a = plan.input("mat1", left, only(c.dtype), {2, 2});
  Operand b = plan.input("mat2", right, only(c.dtype), {2, 2});
  Operand y = product_output(plan, a, b, out);
  expect(broadcast(c.shape, y.shape) == y.shape, c.shape, " to broadcast to ", y.shape);
  Array of_bias = cast(*find<Scalar>(beta), F32), of_product = cast(*find<Scalar>(alpha), F32);
  // Only a plain row is added before the product is rounded to its dtype.
  bool fused = of_bias[0].real == 1 && of_product[0].real == 1 && count(c.shape) == y.shape[1] &&
               c.shape.back() == y.shape[1];
  plan.kernel = [=, narrow = narrowing(a.dtype, math)](const Memory &memory) {
    Array result = matmul(narrow(memory[a]), narrow(memory[b]));
    result = map(MULTIPLY, cast(result, fused ? F32 : y.dtype), of_product);
    memory.put(y, map(ADD, result, map(MULTIPLY, memory[c], of_bias)));
  };
}

void convolution(Plan &plan, In self, In weight, In bias, List stride, List padding, List dilation,
                 bool transposed, List output_padding, int64_t groups, Out out, int8_t math) {
  expect(!transposed, "a plain convolution, since the transposed one is not modelled");
  find<IntArray>(output_padding);
  Operand x = plan.input("input", self, FLOATS, {3, 5});
  Operand w = plan.input("weight", weight, only(x.dtype), {x.rank(), x.rank()});
  auto b =
      bias ? std::optional(plan.input("bias", bias, only(x.dtype), {1, 1})) : plan.absent(true);
  int64_t filters = w.shape[0], rank = x.rank() - 2;
  expect(!b || b->shape[0] == filters, "a bias for each of ", filters, " filters");
  expect(
      groups >= 1 && groups <= 65535 && filters % groups == 0 && w.shape[1] * groups == x.shape[1],
      "groups that suit the shapes ", x.shape, " and ", w.shape, ", found ", groups);

  Integers pads = per_axis("padding", *find<IntArray>(padding), rank, 0, false);
  Window window = {{w.shape.begin() + 2, w.shape.end()},
                   per_axis("stride", *find<IntArray>(stride), rank, 1, false),
                   per_axis("dilation", *find<IntArray>(dilation), rank, 1, false),
                   pads,
                   pads};
  for (int64_t axis = rank == 3; axis < rank; axis++) {
    expect(pads[axis] <= 255, "padding of 255 or less, found ", pads);
    expect(rank < 3 || (window.stride[axis] <= 63 && window.dilation[axis] <= 255 &&
                        window.size[axis] <= 511),
           "a 3-D window within the cube unit's limits");
  }
  Integers shape = slid_shape(x, window, false), along(x.rank(), 1);
  shape[1] = along[1] = filters;
  Operand y = plan.output("output", out, only(x.dtype), shape);
  for (const Operand &operand : {x, w, y}) expect_channels_first(operand);

  plan.kernel = [=, narrow = narrowing(x.dtype, math)](const Memory &memory) {
    Array shift = b ? memory[*b] : Array(x.dtype, along);
    shift.shape = along;
    Array result = convolve(narrow(memory[x]), narrow(memory[w]), window, groups, shape);
    memory.put(y, map(ADD, result, shift));
  };
}

void average_pool(Plan &plan, In self, List size, List stride, List padding, bool ceiling,
                  bool count_padding, int64_t divisor, int8_t math, Out out) {
  expect(!divisor, "no divisorOverride, since that is not modelled");
  expect(find<IntArray>(padding)->size() <= 2, "one padding for both ends of an axis");
  Operand x = plan.input("self", self, FLOATS, {3, 4});
  bool lowers = math == ALLOW_DOWN_PRECISION && x.dtype == F32;
  expect(math != USE_HF32 && (!lowers || is_older_chip()), "a cubeMathType other than HF32");
  Window window = pooling_window(size, stride, padding);
  for (int axis : {0, 1}) {
    expect(2 * window.before[axis] <= window.size[axis], "padding of at most half the kernel");
  }
  Operand y = plan.output("out", out, only(x.dtype), slid_shape(x, window, ceiling));
  for (const Operand &operand : {x, y}) expect_channels_first(operand);
  Pooling pooling = count_padding ? Pooling::average_with_padding : Pooling::average;
  plan.kernel = [=, narrow = narrowing(x.dtype, math)](const Memory &memory) {
    memory.put(y, pool(pooling, narrow(memory[x]), window, y.shape));
  };
}

void max_pool(Plan &plan, In self, List size, List stride, int64_t auto_pad, List padding,
              List dilation, int64_t ceiling, Out out) {
  expect(!auto_pad, "0 for autoPad, found ", auto_pad);
  for (int64_t step : Integers(*find<IntArray>(dilation))) expect(step == 1, "no dilation");
  Operand x = plan.input("self", self, only(F16) | (is_older_chip() ? 0 : only(F32)), {3, 4});
  Window window = pooling_window(size, stride, padding);
  for (int axis : {0, 1}) {
    expect(window.before[axis] + window.after[axis] <= window.size[axis],
           "no more padding on an axis than the kernel's size");
  }
  Operand y = plan.output("out", out, only(x.dtype), slid_shape(x, window, ceiling));
  expect(x.format == y.format, "one format for self and out");
  plan.kernel = [=](const Memory &memory) {
    memory.put(y, pool(Pooling::maximum, memory[x], window, y.shape));
  };
}

} // namespace standin
