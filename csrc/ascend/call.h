// One aclnn call, described without addresses.
#ifndef OPGRAPH_ASCEND_CALL_H
#define OPGRAPH_ASCEND_CALL_H

#include <acl/acl.h>
#include <aclnn/acl_meta.h>

#include <map>
#include <string>
#include <vector>

#include "opgraph_views.h"

namespace ascend {

using og::Integers;
using og::signed_dtype;
using og::View;

constexpr int64_t kTensorAlignment = 32; // of the address that aclCreateTensor is given
constexpr int64_t kBufferAlignment = 64; // as from aclrtMalloc
// aclrtMalloc's 32 bytes, after the spare element that a written tensor declares.
constexpr int64_t kBufferPadding = 64;

class Arguments;

// The two phases of an op. `plan` knows the first phase's signature, and calls `planner` by it.
struct Operator {
  using Launcher = aclnnStatus (*)(void *, uint64_t, aclOpExecutor *, aclrtStream);
  const char *name;
  aclnnStatus (*plan)(void *planner, Arguments &, uint64_t *workspace, aclOpExecutor **);
  void *planner = nullptr;
  Launcher launcher = nullptr;
};

// The ops that the installed toolkit has, by name without "aclnn".
using Operators = std::map<std::string, Operator>;
Operators find_operators();

// Tensors are in the order of the op's signature. An op that works in place has no outputs.
struct Call {
  Operator op;
  std::vector<View> inputs, outputs;
  std::map<std::string, Integers> integers = {};
  double epsilon = 0, scale = 1;
  bool skips_an_input = false; // an optional one, before another that is given
  bool has_channels = false;   // as axis 1 of its tensors, which their format must say
};

} // namespace ascend

#endif
