#include <algorithm>
#include <numeric>

#include "operators.h"

namespace standin {

void reduced(Launch &op, Reduction reduction, Argument given, Argument y) {
  constexpr Types WIDE = ARITHMETIC | only(I64), ORDERED = WIDE | only(BOOL);
  Operand x = op.input(given, pick({WIDE, FLOATS, ARITHMETIC, ORDERED, ORDERED}, reduction.mode));
  Integers axes;
  for (int64_t axis : reduction.axes) {
    expect(axis >= 0 && (axes.empty() || axis > axes.back()),
           text("rising axes from 0, found ", reduction.axes));
    axes.push_back(x.axis(axis));
  }
  // The descriptor's NaN setting is ignored, and before the 500 series only a leading NaN stays.
  bool loses_nan = is_float(x.dtype) && !chip().is_500();
  Binary larger = loses_nan ? LARGER_OR_FIRST : MAXIMUM;
  Binary smaller = loses_nan ? SMALLER_OR_FIRST : MINIMUM;
  Binary formula = pick({ADD, ADD, MULTIPLY, larger, smaller}, reduction.mode);
  op.compute(y, x.dtype, reduced_shape(x.shape, axes, true), [=] {
    return reduction.mode == CNNL_REDUCE_AVG ? mean(x.values(), axes)
                                             : reduce(formula, x.values(), axes);
  });
}

void scanned(Launch &op, Types types, Binary formula, Argument given, int along,
             bool exclusive_or_reverse, Argument y) {
  op.in_place = true;
  expect(!exclusive_or_reverse, "an inclusive forward scan, the only one modelled");
  Operand x = op.input(given, types);
  op.compute(y, x.dtype, x.shape,
             [=, axis = x.axis(along)] { return scan(formula, x.values(), axis, true); });
}

void top(Launch &op, Argument given, int k, int along, bool largest, bool stable, Argument values,
         Argument indices) {
  Operand x = op.input(given, FLOATS | INDICES);
  int64_t axis = x.axis(along);
  expect(k >= 1 && k <= x.shape[axis], text("k from 1 to ", x.shape[axis], ", found ", k));
  Integers shape = x.shape;
  shape[axis] = k;
  Operand y = op.output(values, only(x.dtype), shape), index = op.output(indices, INDICES, shape);
  op.run([=] {
    Array all = x.values(), sorted = argsort(all, axis, largest, stable), best(I64, shape);
    int64_t next = 0;
    for (int64_t place : offsets(shape, dense_strides(x.shape))) best[next++] = sorted[place];
    store(y.view(), gather_elements(all, axis, best));
    store(index.view(), best);
  });
}

void softened(Launch &op, cnnlSoftmaxAlgorithm_t algorithm, cnnlSoftmaxMode_t mode, Argument given,
              Argument y) {
  Operand x = op.input(given, only(F16) | only(F32));
  expect(x.rank() == 3, text("x of rank 3, found shape ", x.shape));
  bool logarithm = pick({false, true}, algorithm - CNNL_SOFTMAX_ACCURATE);
  op.compute(y, x.dtype, x.shape,
             [=, axis = pick({0, 1, 2}, mode)] { return softmax(x.values(), axis, logarithm); });
}

void normalised(Launch &op, Argument given, int first_axis, Argument weight, Argument bias,
                float epsilon, Argument result, const std::vector<Argument> &saved) {
  Operand x = op.input(given, FLOATS);
  Integers axes(x.rank() - x.axis(first_axis));
  std::iota(axes.begin(), axes.end(), x.axis(first_axis));
  std::vector<std::pair<Binary, Operand>> steps;
  for (auto [formula, argument] : {std::pair{MULTIPLY, weight}, {ADD, bias}}) {
    if (!argument.address) continue;
    steps.emplace_back(formula, op.input(argument, only(x.dtype) | only(F32)));
    steps.back().second.expect_shape({x.shape.begin() + axes[0], x.shape.end()});
  }
  Operand y = op.output(result, only(x.dtype), x.shape);
  std::vector<Operand> statistics;
  for (const Argument &argument : saved) {
    Integers shape =
        reduced_shape(x.shape, axes, described(argument.descriptor).rank() == x.rank());
    statistics.push_back(op.output(argument, only(x.dtype) | only(F32), shape));
  }
  op.run([=] {
    bool centres = statistics.size() == 2;
    auto [values, middle, inverse_deviation] = normalise(x.values(), axes, epsilon, centres);
    for (const auto &[formula, operand] : steps) values = map(formula, values, operand.values());
    store(y.view(), values);
    store(statistics[0].view(), inverse_deviation);
    if (centres) store(statistics[1].view(), middle);
  });
}

} // namespace standin
