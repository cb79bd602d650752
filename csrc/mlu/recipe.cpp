// From a node to a kernel: whatever depends on sizes that the Python half knows only by name.
#include "recipe.h"

namespace mlu {
namespace {

// CNNL's ops disagree about empty tensors, so none is given one.
void add_without_input(Recipe &r) {
  if (r.integer("in_place")) return;
  const View &result = r.out[0];
  if (r.integer("has_bias")) return r.add_copy(r.in.at(2).spread(result.shape, 3), result);
  CALL(cnnlFill_v3, CNNL_POINTER_MODE_HOST, r.scalar("bits_when_empty"),
       r.bits(result.reshaped({result.count()})));
}

void add_named(Recipe &r, const std::string &name) {
  for (const Table *table : {&elementwise_calls(), &axis_calls(), &layer_calls(), &bang_calls()})
    if (auto row = table->find(name); row != table->end()) return row->second(r);
  throw Failure("expected the name of a kernel, found " + name +
                "; run `opgraph build-backend mlu` again");
}

og_status launch(const og_kernel *kernel, void *binding, og_stream *stream, int32_t) {
  return guarded([&] {
    auto queue = static_cast<cnrtQueue_t>(stream->native);
    Launch context{queue, handle_of(queue), static_cast<void *const *>(binding)};
    for (const auto &step : static_cast<const Kernel *>(kernel)->steps) step(context);
  });
}

} // namespace

cnnlDataType_t cnnl_dtype(og_dtype dtype) {
  switch (dtype) {
    case OG_BOOL: return CNNL_DTYPE_BOOL;
    case OG_UINT8: return CNNL_DTYPE_UINT8;
    case OG_INT8: return CNNL_DTYPE_INT8;
    case OG_INT16: return CNNL_DTYPE_INT16;
    case OG_INT32: return CNNL_DTYPE_INT32;
    case OG_INT64: return CNNL_DTYPE_INT64;
    case OG_FLOAT16: return CNNL_DTYPE_HALF;
    case OG_BFLOAT16: return CNNL_DTYPE_BFLOAT16;
    case OG_FLOAT32: return CNNL_DTYPE_FLOAT;
    case OG_FLOAT64: return CNNL_DTYPE_DOUBLE;
    default: throw Failure("expected a dtype that CNNL computes in, found an unsigned one");
  }
}

Recipe::Recipe(const og_device &device, const og_node &node, Kernel &kernel)
    : device(device),
      planner(static_cast<cnnlHandle_t>(device.planner.get())),
      attributes_(node.attributes),
      kernel_(kernel) {
  for (int operand = 0; operand < node.input_count + node.output_count; operand++)
    (operand < node.input_count ? in : out).push_back(og::view_of(node, operand));
}

std::vector<int> Recipe::integers(const char *name) const {
  const og_attribute *found = og_find_attribute(attributes_, name);
  if (!found || !found->integers) return {};
  return std::vector<int>(found->integers, found->integers + found->count);
}

Tensor Recipe::tensor(const View &view, cnnlTensorLayout_t layout) {
  auto descriptor = own(CREATED(cnnlCreateTensorDescriptor, cnnlDestroyTensorDescriptor));
  CHECKED(cnnlSetTensorDescriptorEx_v2, descriptor, layout, cnnl_dtype(view.dtype),
          int(view.shape.size()), view.shape.data(), view.strides.data());
  return {descriptor, {view.pointer, view.offset}};
}

Tensor Recipe::bits(View view) {
  view.dtype = og::signed_dtype(view.dtype);
  return tensor(view);
}

Tensor Recipe::input(size_t number) { return tensor(with_rank(in.at(number), out[0])); }

Workspace Recipe::workspace(size_t bytes) {
  Address start{int(in.size() + out.size()), int64_t(kernel_.workspace_bytes)};
  kernel_.workspace_bytes += (bytes + kAlignment - 1) / kAlignment * kAlignment;
  return {start, bytes};
}

View Recipe::scratch(og_dtype dtype, const Integers &shape) {
  View view{0, 0, dtype, shape, View::dense_strides(shape)};
  Address start = workspace(view.count() * view.item_size()).address;
  view.pointer = start.pointer;
  view.offset = start.offset;
  return view;
}

void Recipe::add_copy(const View &from, const View &to) {
  Recipe &r = *this;
  auto move = [&](const View &source, const View &target) {
    Tensor x = tensor(source), y = tensor(target);
    CALL(cnnlCopy_v2, x, y, WORKSPACE(cnnlGetCopyWorkspaceSize, x, y));
  };
  og::SplitCopy copy(from, to, true);
  if (copy.flipped.empty()) return copy.for_each_piece(move);
  // cnnlFlip is given only dense tensors.
  auto dense = [&](const View &view) {
    return view.is_dense() ? view : scratch(view.dtype, view.shape);
  };
  std::vector<int> axes(copy.flipped.begin(), copy.flipped.end());
  copy.for_each_piece([&](const View &source, const View &target) {
    View before = dense(source), after = dense(target);
    if (!source.is_dense()) move(source, before);
    CALL(cnnlFlip, axes, tensor(before), tensor(after));
    if (!target.is_dense()) move(after, target);
  });
}

og_kernel *create_kernel(og_device &device, const og_node &node) {
  auto kernel = std::make_unique<Kernel>();
  kernel->size = sizeof(og_kernel);
  kernel->bind = og_bind_pointers;
  kernel->launch = launch;
  kernel->destroy = [](og_kernel *made) { delete static_cast<Kernel *>(made); };
  std::lock_guard lock(device.planning);
  Recipe recipe(device, node, *kernel);
  auto is_empty = [](const View &view) { return view.count() == 0; };
  if (std::any_of(recipe.in.begin(), recipe.in.end(), is_empty)) add_without_input(recipe);
  else add_named(recipe, node.op);
  return kernel.release();
}

} // namespace mlu
