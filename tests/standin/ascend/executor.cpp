#include "executor.h"

#include <cstdlib>
#include <cstring>
#include <utility>

namespace standin {
namespace {

// The executor that this thread's latest aclnn call made, if that was a first phase.
thread_local const void *just_planned = nullptr;

size_t storage_bytes(const Tensor &tensor) { return tensor.storage * size_of(tensor.dtype); }

bool repeats_an_element(const Tensor &tensor) {
  for (int64_t axis = 0; axis < tensor.rank(); axis++) {
    if (tensor.shape[axis] > 1 && !tensor.strides[axis]) return true;
  }
  return count(tensor.shape) > tensor.span();
}

bool ends_its_storage(const Tensor &tensor) {
  return tensor.is_dense() && tensor.offset + tensor.span() == tensor.storage;
}

// The AI Core has no float64, and sorts only floats. Plans for the AI CPU are never repeatable.
bool runs_on_ai_cpu(const Plan &plan) {
  for (const Operand &operand : plan.operands)
    if (operand.dtype == F64 && plan.name != "aclnnInplaceCopy") return true;
  return plan.name == "aclnnSort" && !is_float(plan.operands[0].dtype);
}

// Older chips write whole blocks. So a dense result that has neighbours is copied into place.
bool holds_a_copy(const Plan &plan) {
  for (const Operand &operand : plan.operands) {
    bool has_neighbours = operand.is_output && operand.is_dense() && !ends_its_storage(operand);
    if (has_neighbours && is_older_chip()) return true;
  }
  return plan.is_copy;
}

uint64_t workspace_for(const Plan &plan) {
  uint64_t bytes = plan.is_elementwise ? 0 : 1024;
  for (const Operand &operand : plan.operands) {
    if (!operand.is_dense()) bytes += round_up(count(operand.shape) * size_of(operand.dtype), 512);
  }
  return number_setting("workspace_bytes", bytes);
}

bool is_refused_by_switch(const std::string &name) {
  std::string names = setting("refuse_repeatable");
  return names == "all" || ("," + names + ",").find("," + name + ",") != std::string::npos;
}

// Strided views may interleave without touching, so only dense ones are judged.
void check_overlap(const Plan &plan, const Operand &output, const Operand &other) {
  if (&output == &other || !output.is_dense() || !other.is_dense()) return;
  auto extent = [](const Tensor &tensor) {
    uintptr_t start = uintptr_t(tensor.data) + tensor.offset * size_of(tensor.dtype);
    return std::pair(start, start + tensor.span() * size_of(tensor.dtype));
  };
  auto first = extent(output), second = extent(other);
  if (std::max(first.first, second.first) >= std::min(first.second, second.second)) return;
  if (plan.is_elementwise && first == second && output.span() == other.span()) return;
  violate(Error::invalid, text(output.name, " overlaps ", other.name));
}

uint8_t *reach_storage(int device, const Tensor &tensor) {
  size_t bytes = storage_bytes(tensor);
  return reach_device(device, tensor.data, bytes, padding_after(bytes));
}

void run(const Plan &plan, void *workspace) {
  auto scribble = [&] {
    if (!plan.workspace) return;
    memset(reach_device(plan.device, workspace, plan.workspace), POISON, plan.workspace);
  };
  Memory memory;
  for (const Operand &operand : plan.operands) {
    uint8_t *start = operand.span() ? reach_storage(plan.device, operand) : nullptr;
    memory.views.push_back(
        {operand, start ? start + operand.offset * size_of(operand.dtype) : start});
  }
  scribble();
  plan.kernel(memory);
  scribble();
  // The padding is the kernel's to use, when its result reaches that far.
  for (const Operand &operand : plan.operands) {
    if (!operand.is_output || !operand.span() || !ends_its_storage(operand)) continue;
    size_t bytes = storage_bytes(operand);
    memset(reach_storage(plan.device, operand) + bytes, POISON, padding_after(bytes));
  }
}

// Real executors are of two kinds: one finds the tensor by its index, and the other reads the
// aclTensor at each launch. A caller cannot tell which it has, so it must satisfy both.
void check_operands(const Plan &plan) {
  for (const Operand &operand : plan.operands) {
    if (!operand.handle) continue;
    if (find<Tensor>(operand.handle)->data != operand.data) {
      violate(Error::invalid, text("the address of ", operand.name,
                                   " was changed through another index or executor"));
    }
    if (operand.span()) reach_storage(plan.device, operand);
    if (!operand.is_output) continue;
    for (const Operand &other : plan.operands) check_overlap(plan, operand, other);
  }
}

// `counts` says whether the index is among the inputs or the outputs.
void rebind(aclOpExecutor *executor, bool Operand::*counts, size_t index, const aclTensor *handle,
            void *data) {
  auto plan = find<Plan>(executor);
  auto tensor = find<Tensor>(handle);
  if (!plan->repeatable) violate(Error::invalid, "the executor is not repeatable");
  check_aligned(data);
  std::vector<Operand *> counted;
  for (Operand &operand : plan->operands) {
    if (operand.*counts) counted.push_back(&operand);
  }
  if (index >= counted.size() || counted[index]->handle != handle) {
    violate(Error::invalid, text("the tensor is not at index ", index, " of ", plan->name));
  }
  counted[index]->data = tensor->data = data;
}

} // namespace

Operand Plan::input(const char *parameter, const aclTensor *handle, Types types, Ranks ranks) {
  if (!handle) refuse(Error::null_argument, text(parameter, " is NULL"));
  Tensor tensor = *find<Tensor>(handle);
  if (is_older_chip()) types &= ~only(BF16);
  expect(types & only(tensor.dtype), "another dtype for ", parameter, ", found ", tensor.dtype);
  expect(tensor.rank() >= ranks.least && tensor.rank() <= ranks.most, "a rank of ", ranks.least,
         " to ", ranks.most, " for ", parameter, ", found ", tensor.rank());
  return operands.emplace_back(Operand{tensor, parameter, handle, operands.size(), true, false});
}

Operand Plan::in_place(const char *parameter, const aclTensor *handle, Types types, Ranks ranks) {
  expect(!repeats_an_element(input(parameter, handle, types, ranks)), "the elements of ", parameter,
         " not to overlap");
  operands.back().is_output = true;
  return operands.back();
}

Operand Plan::output(const char *parameter, const aclTensor *handle, Types types,
                     const Integers &shape) {
  Integers found = in_place(parameter, handle, types).shape;
  expect(found == shape, "the shape ", shape, " for ", parameter, ", found ", found);
  operands.back().is_input = false;
  return operands.back();
}

std::nullopt_t Plan::absent(bool is_input) {
  Tensor empty{{F32, {0}, {1}}, ACL_FORMAT_ND, 0, 0, nullptr};
  operands.push_back({empty, "NULL", nullptr, operands.size(), is_input, !is_input});
  return std::nullopt;
}

aclnnStatus first_phase(const char *function, const char *name, uint64_t *workspace_bytes,
                        aclOpExecutor **executor, const std::function<void(Plan &)> &planning) {
  just_planned = nullptr;
  return aclnn_call(function, [&] {
    Plan plan{name, current_device()};
    if (!getenv("ASCEND_OPP_PATH")) {
      throw Failure{Error::vendor, "ASCEND_OPP_PATH is not set",
                    ACLNN_ERR_INNER_OPP_PATH_NOT_FOUND};
    }
    planning(plan);
    required(executor);
    required(workspace_bytes) = plan.workspace = workspace_for(plan);
    just_planned = *executor = static_cast<aclOpExecutor *>(create(std::move(plan)));
  });
}

aclnnStatus second_phase(const char *name, void *workspace, uint64_t workspace_bytes,
                         aclOpExecutor *executor, aclrtStream handle) {
  just_planned = nullptr;
  aclnnStatus status = aclnn_call(name, [&] {
    auto stream = own_stream(handle);
    Plan plan = *find<Plan>(executor);
    if (plan.name != name) violate(Error::invalid, "the executor is of " + plan.name);
    if (plan.device != stream->device) {
      violate(Error::wrong_context, "the executor is of another device");
    }
    if (workspace_bytes < plan.workspace) {
      violate(Error::invalid,
              text("expected a workspace of ", plan.workspace, " bytes, found ", workspace_bytes));
    }
    if (workspace_bytes) {
      check_aligned(workspace);
      reach_device(plan.device, workspace, workspace_bytes);
    }
    check_operands(plan);
    stream->launch(name, [plan, workspace] { run(plan, workspace); });
  });
  // A one-shot executor is gone after this call, whether or not it succeeded.
  locked([&] {
    if (is_live(Plan::kind, executor) && !find<Plan>(executor)->repeatable) remove_handle(executor);
  });
  return status;
}

} // namespace standin

using namespace standin;

aclnnStatus aclSetAclOpExecutorRepeatable(aclOpExecutor *executor) {
  return aclnn_call(__func__, [&] {
    auto plan = find<Plan>(executor);
    if (executor != just_planned) {
      violate(Error::invalid, "it must directly follow the executor's first phase, on its thread");
    }
    if (holds_a_copy(*plan) || runs_on_ai_cpu(*plan) || is_refused_by_switch(plan->name)) {
      refuse(Error::unsupported, "this plan of " + plan->name + " cannot be repeated");
    }
    plan->repeatable = true;
  });
}

aclnnStatus aclDestroyAclOpExecutor(aclOpExecutor *executor) {
  return aclnn_call(
      __func__, [&] { destroy<Plan>(executor); }, OnInjection::finish);
}

aclnnStatus aclSetInputTensorAddr(aclOpExecutor *executor, size_t index, aclTensor *tensor,
                                  void *data) {
  return aclnn_call(__func__, [&] { rebind(executor, &Operand::is_input, index, tensor, data); });
}

aclnnStatus aclSetOutputTensorAddr(aclOpExecutor *executor, size_t index, aclTensor *tensor,
                                   void *data) {
  return aclnn_call(__func__, [&] { rebind(executor, &Operand::is_output, index, tensor, data); });
}
