// The calls that make up one kernel. Most kernels are one call on the node's own operands.
#ifndef OPGRAPH_ASCEND_RECIPE_H
#define OPGRAPH_ASCEND_RECIPE_H

#include "call.h"

namespace ascend {

class Recipe {
 public:
  Recipe(const Operators &operators, const og_node &node);

  std::vector<Call> calls;
  size_t distinct_calls = SIZE_MAX; // any later ones repeat these at other offsets
  bool may_be_unaligned = false;    // only copies are given views that start anywhere
  int workspace_pointer;
  uint64_t scratch_bytes = 0; // the start of the workspace; aclnn gets the rest

 private:
  const Operator &find(const std::string &name) const;
  View scratch(og_dtype dtype, const Integers &shape);
  void add_call(Call call, const std::string &name);
  void add_without_input(const Call &call, og_attributes attributes);
  void add_copy(View from, View to, bool may_flip = false);

  const Operators &operators_;
};

} // namespace ascend

#endif
