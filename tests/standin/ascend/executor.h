// aclnn's two phases. In the first an operator checks its arguments and fills in a Plan, and in
// the second the plan's kernel is queued.
#pragma once

#include "arguments.h"

namespace standin {

// A set of dtypes, one bit each.
using Types = unsigned;
constexpr Types only(DType dtype) { return 1u << dtype; }

struct Ranks {
  int64_t least = 0, most = 8;
};

// A tensor as phase 1 saw it.
struct Operand : Tensor {
  const char *name;
  const aclTensor *handle;
  size_t index; // in Plan::operands
  bool is_input, is_output;
};

// The operands' memory, while a kernel runs.
struct Memory {
  std::vector<View> views;

  const View &view(const Operand &operand) const { return views[operand.index]; }
  Array operator[](const Operand &operand) const { return load(view(operand)); }
  void put(const Operand &operand, const Array &array) const { store(view(operand), array); }
};

struct Plan {
  static constexpr const char *kind = "executor";
  std::string name;
  int device;
  std::vector<Operand> operands = {};
  std::function<void(const Memory &)> kernel = {};
  bool is_elementwise = false; // it needs no scratch space, and an output may be one of its inputs
  bool is_copy = false;        // it is one device-to-device copy, which cannot be repeated
  uint64_t workspace = 0;
  bool repeatable = false;

  // Each is called in the order of the operator's parameters, which gives the tensors' indices.
  Operand input(const char *parameter, const aclTensor *handle, Types types, Ranks ranks = {});
  Operand output(const char *parameter, const aclTensor *handle, Types types,
                 const Integers &shape);
  Operand in_place(const char *parameter, const aclTensor *handle, Types types, Ranks ranks = {});
  // An optional tensor that is NULL, which uses up an index all the same.
  std::nullopt_t absent(bool is_input);
};

// Phase 1's ordinary refusal of an argument. It is no violation, since a caller may ask and see.
template <class... Parts>
void expect(bool holds, const Parts &...parts) {
  if (!holds) refuse(Error::invalid, text("expected ", parts...));
}

aclnnStatus first_phase(const char *function, const char *name, uint64_t *workspace_bytes,
                        aclOpExecutor **executor, const std::function<void(Plan &)> &planning);
aclnnStatus second_phase(const char *name, void *workspace, uint64_t workspace_bytes,
                         aclOpExecutor *executor, aclrtStream stream);

} // namespace standin
