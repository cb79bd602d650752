// From a node to its calls: whatever depends on sizes that the Python half knows only by name.
#include "recipe.h"

#include <algorithm>

#include "failure.h"

namespace ascend {

Recipe::Recipe(const Operators &operators, const og_node &node)
    : workspace_pointer(node.input_count + node.output_count), operators_(operators) {
  Call call{};
  for (int operand = 0; operand < workspace_pointer; operand++)
    (operand < node.input_count ? call.inputs : call.outputs).push_back(og::view_of(node, operand));
  for (int64_t i = 0; i < node.attributes.count; i++)
    if (const og_attribute &item = node.attributes.items[i]; item.integers)
      call.integers[item.name].assign(item.integers, item.integers + item.count);
  call.epsilon = og_float(node.attributes, "epsilon", 0);
  call.scale = og_float(node.attributes, "scale", 1);
  call.skips_an_input = og_integer(node.attributes, "has_mask", 0);

  std::string name = node.op;
  auto is_empty = [](const View &view) { return view.count() == 0; };
  if (name.rfind("Inplace", 0) == 0 && name != "InplaceCopy") call.outputs.clear();
  if (std::any_of(call.inputs.begin(), call.inputs.end(), is_empty)) {
    add_without_input(call, node.attributes);
  } else if (name == "InplaceCopy") {
    may_be_unaligned = true;
    add_copy(call.inputs.at(0), call.outputs.at(0), og_integer(node.attributes, "may_flip", 0));
  } else {
    add_call(std::move(call), name);
  }
}

const Operator &Recipe::find(const std::string &name) const {
  auto found = operators_.find(name);
  if (found == operators_.end())
    throw Failure("this CANN toolkit has no aclnn" + name + "; install a newer one");
  return found->second;
}

View Recipe::scratch(og_dtype dtype, const Integers &shape) {
  View view{workspace_pointer, int64_t(scratch_bytes), dtype, shape, View::dense_strides(shape)};
  int64_t bytes = view.count() * view.item_size() + kBufferPadding;
  scratch_bytes += (bytes + kBufferAlignment - 1) / kBufferAlignment * kBufferAlignment;
  return view;
}

void Recipe::add_call(Call call, const std::string &name) {
  call.op = find(name);
  std::vector<View> &in = call.inputs, &out = call.outputs;
  Integers shape = in.at(0).shape;
  if (call.integers.count("axes")) {
    for (int64_t axis : call.integers["axes"]) shape.at(axis) = 1;
    out[0] = out[0].reshaped(shape);
  } else if (name == "Cast" && in[0].dtype < OG_FLOAT16 && out[0].dtype != OG_BOOL &&
             out[0].dtype < OG_FLOAT16) {
    out[0].dtype = signed_dtype(out[0].dtype); // a negative number then wraps by definition
  } else if (name == "Addmm") {
    View weight = in[1];
    if (call.integers["transposed"].at(0)) {
      std::swap(weight.shape[0], weight.shape[1]);
      std::swap(weight.strides[0], weight.strides[1]);
    }
    in = {in[2].reshaped({in[2].count()}), in[0].as_rows(), weight};
    out[0] = out[0].as_rows();
  } else if (name == "RmsNorm") {
    std::fill(shape.end() - in[1].shape.size(), shape.end(), 1);
    out.push_back(scratch(OG_FLOAT32, shape));
  } else if (name == "BatchNorm") {
    for (int unused = 0; unused < 2; unused++) out.push_back(scratch(in[1].dtype, in[1].shape));
  } else if (name == "Sort") {
    View wanted = out[0], order = wanted.shape == shape ? wanted : scratch(OG_INT64, shape);
    out = {scratch(in[0].dtype, shape), order};
    calls.push_back(call);
    order.shape = wanted.shape;
    if (wanted.shape != shape) add_copy(order, wanted);
    return;
  }
  call.has_channels = name == "BatchNorm" || name == "Convolution" || name == "AvgPool2d";
  calls.push_back(call);
}

// aclnn's ops disagree about empty tensors, so none is given one.
void Recipe::add_without_input(const Call &call, og_attributes attributes) {
  if (call.outputs.empty()) return;
  View result = call.outputs[0];
  if (og_integer(attributes, "has_bias", 0)) {
    int64_t axis = og_integer(attributes, "bias_axis", 0);
    return add_copy(call.inputs.at(2).spread(result.shape, axis), result);
  }
  result.dtype = signed_dtype(result.dtype);
  int64_t bits = og_integer(attributes, "bits_when_empty", 0);
  calls.push_back(
      {find("InplaceFillScalar"), {result.reshaped({result.count()})}, {}, {{"value", {bits}}}});
}

void Recipe::add_copy(View from, View to, bool may_flip) {
  og::SplitCopy copy(from, to, may_flip);
  bool flips = !copy.flipped.empty();
  bool is_staged = flips && !copy.to.is_dense(); // aclnnFlip writes only dense tensors
  View stage = is_staged ? scratch(copy.to.dtype, copy.to.shape) : View{};
  copy.for_each_piece([&](const View &source, const View &target) {
    if (flips)
      calls.push_back(
          {find("Flip"), {source}, {is_staged ? stage : target}, {{"axes", copy.flipped}}});
    if (!flips || is_staged)
      calls.push_back({find("InplaceCopy"), {target, is_staged ? stage : source}, {}});
    distinct_calls = std::min(distinct_calls, calls.size());
  });
}

} // namespace ascend
