// The calls that make up one kernel, and CNNL's protocol. Descriptors are made and workspaces sized
// at setup; a launch only fills in the handle and the addresses.
#ifndef OPGRAPH_MLU_RECIPE_H
#define OPGRAPH_MLU_RECIPE_H

#include <functional>
#include <map>
#include <tuple>

#include "device.h"
#include "opgraph_views.h"

namespace mlu {

using og::Integers;
using og::View;

constexpr int64_t kAlignment = 64;
constexpr auto kPrecise = CNNL_COMPUTATION_HIGH_PRECISION;

// Arguments that stand for something else in a call. See `expand`.
struct Address {
  int pointer;
  int64_t offset;
};

struct Tensor {
  cnnlTensorDescriptor_t descriptor; // NULL for an operand that is left out
  Address address;
};

struct Workspace {
  Address address;
  size_t bytes;
};

struct HostScalar {
  int64_t bits; // MLU hosts are little-endian, so a narrower number is its start
};

struct Launch {
  cnrtQueue_t queue;
  cnnlHandle_t handle;
  void *const *pointers;

  void *operator[](Address at) const {
    return static_cast<char *>(pointers[at.pointer]) + at.offset;
  }

  auto expand(const Address &at) const { return std::tuple((*this)[at]); }
  auto expand(const Tensor &x) const {
    return std::tuple(x.descriptor, x.descriptor ? (*this)[x.address] : nullptr);
  }
  auto expand(const Workspace &x) const {
    return std::tuple(x.bytes ? (*this)[x.address] : nullptr, x.bytes);
  }
  auto expand(const HostScalar &x) const { return std::tuple(&x.bits); }
  auto expand(const std::vector<int> &x) const { return std::tuple(x.data(), int(x.size())); }
  template <typename Plain>
  auto expand(const Plain &x) const {
    return std::tuple(x);
  }
};

struct Kernel : og_kernel {
  std::vector<std::shared_ptr<void>> owned;
  std::vector<std::function<void(const Launch &)>> steps;
};

cnnlDataType_t cnnl_dtype(og_dtype dtype);

// A dense view, with leading axes of size 1 until it has as many as `other`.
inline View with_rank(const View &view, const View &other) {
  Integers shape = view.shape;
  shape.insert(shape.begin(), other.shape.size() - shape.size(), 1);
  return view.reshaped(shape);
}

// A dense view as [before, axis, after].
inline View around_axis(const View &view, size_t axis) {
  int64_t size = view.shape.at(axis), after = view.strides[axis];
  return view.reshaped({view.count() / (size * after), size, after});
}

class Recipe {
 public:
  Recipe(const og_device &device, const og_node &node, Kernel &kernel);

  const og_device &device;
  const cnnlHandle_t planner;
  std::vector<View> in, out;

  int integer(const char *name) const { return int(og_integer(attributes_, name, 0)); }
  float real(const char *name) const { return float(og_float(attributes_, name, 0)); }
  std::vector<int> integers(const char *name) const;
  HostScalar scalar(const char *name) const { return {og_integer(attributes_, name, 0)}; }

  Tensor tensor(const View &view, cnnlTensorLayout_t layout = CNNL_LAYOUT_ARRAY);
  Tensor bits(View view);      // for calls that only move it
  Tensor input(size_t number); // with as many axes as the result
  Tensor output() { return tensor(out[0]); }
  View scratch(og_dtype dtype, const Integers &shape);
  Workspace workspace(size_t bytes);

  template <typename Object>
  Object *own(std::shared_ptr<Object> object) {
    kernel_.owned.push_back(object);
    return object.get();
  }

  void add_step(std::function<void(const Launch &)> step) {
    kernel_.steps.push_back(std::move(step));
  }

  template <typename Function, typename... Arguments>
  void add_call(const char *name, Function function, Arguments... arguments) {
    add_step([=](const Launch &launch) {
      auto all = std::tuple_cat(std::tuple(launch.handle), launch.expand(arguments)...);
      check(std::apply(function, all), name);
    });
  }

  template <typename Function, typename... Arguments>
  size_t ask_size(const char *name, Function function, Arguments... arguments) {
    size_t bytes = 0;
    check(function(planner, described(arguments)..., &bytes), name);
    return bytes;
  }

  void add_copy(const View &from, const View &to);

 private:
  static cnnlTensorDescriptor_t described(Tensor tensor) { return tensor.descriptor; }
  template <typename Plain>
  static Plain described(Plain value) {
    return value;
  }

  og_attributes attributes_;
  Kernel &kernel_;
};

// These use a Recipe named `r`, and leave out the handle. In a call a Tensor is a descriptor and an
// address, and a Workspace an address and a size. In a question a Tensor is its descriptor.
#define CALL(function, ...) r.add_call(#function, function, __VA_ARGS__)
#define WORKSPACE(question, ...) r.workspace(r.ask_size(#question, question, __VA_ARGS__))
#define DESCRIPTOR(name) r.own(CREATED(cnnlCreate##name##Descriptor, cnnlDestroy##name##Descriptor))

#if CNNL_MAJOR >= 2
#define BY_MAJOR(in_1x, in_2x) in_2x
#else
#define BY_MAJOR(in_1x, in_2x) in_1x
#endif

// By the names that the Python half asks for.
using Table = std::map<std::string, void (*)(Recipe &)>;
#define MODE(function, mode) [](Recipe &r) { function(r, mode); }
const Table &elementwise_calls(), &axis_calls(), &layer_calls(), &bang_calls();

og_kernel *create_kernel(og_device &device, const og_node &node);

} // namespace mlu

#endif
