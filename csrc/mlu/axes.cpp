// CNNL's calls along an axis: reductions, scans, sorting, gathers and scatters.
#include "recipe.h"

namespace mlu {
namespace {

void reduce(Recipe &r, decltype(CNNL_REDUCE_ADD) mode) {
  std::vector<int> axes = r.integers("axes");
  Integers kept = r.in[0].shape;
  for (int axis : axes) kept.at(axis) = 1;
  Tensor x = r.tensor(r.in[0]), y = r.tensor(r.out[0].reshaped(kept));
  auto descriptor = DESCRIPTOR(Reduce);
  auto dtype = cnnl_dtype(r.in[0].dtype);
#if CNNL_MAJOR >= 2
  CHECKED(cnnlSetReduceDescriptor_v2, descriptor, axes.data(), int(axes.size()), mode, dtype,
          CNNL_NOT_PROPAGATE_NAN, CNNL_REDUCE_NO_INDICES, CNNL_32BIT_INDICES, 0.0f);
  Workspace room = WORKSPACE(cnnlGetReduceOpWorkspaceSize_v2, x, y, nullptr, descriptor);
  CALL(cnnlReduce_v2, descriptor, x, nullptr, nullptr, room, y, Tensor{});
#else
  CHECKED(cnnlSetReduceDescriptor, descriptor, axes.data(), int(axes.size()), mode, dtype,
          CNNL_NOT_PROPAGATE_NAN, CNNL_REDUCE_NO_INDICES, CNNL_32BIT_INDICES);
  Workspace room = WORKSPACE(cnnlGetReduceOpWorkspaceSize, x, y, descriptor);
  CALL(cnnlReduce, descriptor, room, nullptr, x, size_t{0}, nullptr, nullptr, y);
#endif
}

void cumsum(Recipe &r) {
  Tensor x = r.tensor(r.in[0].as_rows()), y = r.tensor(r.out[0].as_rows());
  CALL(cnnlCumsum_v2, x, 1, false, false, CNNL_NOT_PROPAGATE_NAN, y,
       WORKSPACE(cnnlGetCumsumWorkspaceSize, x, 1));
}

void cumprod(Recipe &r) {
  Tensor x = r.tensor(r.in[0].as_rows()), y = r.tensor(r.out[0].as_rows());
  CALL(cnnlCumprod_v2, x, 1, false, false, y, WORKSPACE(cnnlGetCumprodWorkspaceSize, x, 1));
}

void argsort(Recipe &r) {
  View rows = r.out[0].as_rows();
  Tensor x = r.tensor(r.in[0].as_rows()), order = r.tensor(rows);
  Tensor values = r.tensor(r.scratch(r.in[0].dtype, rows.shape));
  int count = int(rows.shape[1]);
  bool largest = r.integer("descending"), sorted = true, lower_index_first = true;
  Workspace room = WORKSPACE(cnnlGetTopKTensorWorkspaceSize, x, count, 1, largest, values, order);
  CALL(cnnlTopKTensor_v3, x, count, 1, largest, sorted, lower_index_first, room, values, order);
}

void gather(Recipe &r) {
  View data = around_axis(r.in[0], r.integer("axis")),
       indices = r.in[1].reshaped({r.in[1].count()});
  View result = r.out[0].reshaped({data.shape[0], indices.count(), data.shape[2]});
  CALL(cnnlIndexSelect, 1, r.bits(data), r.tensor(indices), r.bits(result));
}

void gather_elements(Recipe &r) {
  Tensor data = r.bits(r.in[0]), indices = r.tensor(r.in[1]), y = r.bits(r.out[0]);
  int axis = r.integer("axis");
  CALL(cnnlGather_v2, axis, data, indices,
       WORKSPACE(cnnlGetGatherWorkspaceSize, data, indices, y, axis), y);
}

void scatter(Recipe &r) {
  Tensor data = r.bits(r.out[0]), indices = r.tensor(r.in[1]), updates = r.bits(r.in[2]);
  int axis = r.integer("axis");
  Workspace room =
      BY_MAJOR(WORKSPACE(cnnlGetIndexCopyWorkspaceSize, indices),
               WORKSPACE(cnnlGetIndexCopyWorkspaceSize_v2, axis, data, updates, indices, data));
  CALL(cnnlIndexCopy, axis, false, data, updates, indices, room, data);
}

void scatter_add(Recipe &r) {
  Tensor data = r.output(), indices = r.input(1);
  CALL(cnnlScatter_v2, 0, data, indices, r.input(2),
       WORKSPACE(cnnlGetScatterWorkspaceSize, indices), data, CNNL_SCATTER_ADD);
}

} // namespace

const Table &axis_calls() {
  static const Table table = {
      {"sum", MODE(reduce, CNNL_REDUCE_ADD)},
      {"mean", MODE(reduce, CNNL_REDUCE_AVG)},
      {"prod", MODE(reduce, CNNL_REDUCE_MUL)},
      {"max", MODE(reduce, CNNL_REDUCE_MAX)},
      {"min", MODE(reduce, CNNL_REDUCE_MIN)},
      {"cumsum", cumsum},
      {"cumprod", cumprod},
      {"argsort", argsort},
      {"gather", gather},
      {"gather_elements", gather_elements},
      {"scatter", scatter},
      {"scatter_add", scatter_add},
  };
  return table;
}

} // namespace mlu
