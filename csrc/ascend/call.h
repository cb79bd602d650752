// One aclnn call, described without addresses.
#ifndef OPGRAPH_ASCEND_CALL_H
#define OPGRAPH_ASCEND_CALL_H

#include <acl/acl.h>
#include <aclnn/acl_meta.h>

#include <map>
#include <string>
#include <vector>

#include "opgraph_kit.h"

namespace ascend {

using Integers = std::vector<int64_t>;

constexpr size_t kMaxRank = 8;
constexpr int64_t kTensorAlignment = 32; // of the address that aclCreateTensor is given
constexpr int64_t kBufferAlignment = 64; // as from aclrtMalloc
// aclrtMalloc's 32 bytes, after the spare element that a written tensor declares.
constexpr int64_t kBufferPadding = 64;

struct View {
  int pointer;    // which of the binding's pointers it looks into
  int64_t offset; // in bytes, from that pointer
  og_dtype dtype;
  Integers shape, strides;
  aclFormat format = ACL_FORMAT_ND;

  int64_t item_size() const { return og_dtype_size(dtype); }
  bool is_dense() const { return strides == dense_strides(shape); }

  int64_t count() const {
    int64_t count = 1;
    for (int64_t size : shape) count *= size;
    return count;
  }

  // Of a dense view only.
  View reshaped(const Integers &sizes) const {
    return {pointer, offset, dtype, sizes, dense_strides(sizes)};
  }

  static Integers dense_strides(const Integers &shape) {
    Integers strides(shape.size(), 1);
    for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
    return strides;
  }
};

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
  double epsilon = 0;
};

} // namespace ascend

#endif
