// The two entry points of each operator.
#include <cmath>

#include "planning.h"

using namespace standin;

#define SPREAD(...) __VA_ARGS__
#define OPERATOR(name, header, parameters, ...)                                               \
  aclnnStatus aclnn##name##GetWorkspaceSize(SPREAD parameters, uint64_t *workspace_bytes,     \
                                            aclOpExecutor **executor) {                       \
    return first_phase(__func__, "aclnn" #name, workspace_bytes, executor,                    \
                       [&](Plan &plan) { __VA_ARGS__; });                                     \
  }                                                                                           \
  aclnnStatus aclnn##name(void *workspace, uint64_t workspace_bytes, aclOpExecutor *executor, \
                          aclrtStream stream) {                                               \
    return second_phase(__func__, workspace, workspace_bytes, executor, stream);              \
  }

#pragma GCC visibility push(default)
extern "C" {
#include "operators.def"
}
#pragma GCC visibility pop
