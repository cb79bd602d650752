// aclnn's two phases. A kernel only describes its calls; executors hold addresses, so they belong
// to its bindings.
#include "kernel.h"

#include <algorithm>

#include "arguments.h"
#include "recipe.h"

namespace ascend {
namespace {

// The result of a first phase, and the arguments that it refers to.
class Executor {
 public:
  Executor(const Call &call, std::vector<Address> addresses)
      : call_(call), addresses_(std::move(addresses)), arguments_(call, addresses_) {
    aclOpExecutor *made = nullptr;
    check(call.op.plan(call.op.planner, arguments_, &workspace_bytes, &made), call.op.name,
          "GetWorkspaceSize");
    native_.reset(made);
  }

  // It must follow the first phase at once. Whether aclnn agrees depends on the plan that it made.
  bool make_repeatable() {
    aclnnStatus status = aclSetAclOpExecutorRepeatable(native_.get());
    ignore(status);
    return is_repeatable_ = status == ACL_SUCCESS;
  }

  // A tensor's offset is fixed, so only addresses that differ by whole alignments will do.
  // Whether a NULL input uses up an index is not documented, so no call that has one is moved.
  bool can_move_to(const std::vector<Address> &addresses) const {
    if (call_.skips_an_input) return false;
    return std::equal(addresses.begin(), addresses.end(), addresses_.begin(),
                      [](Address a, Address b) { return a.shift == b.shift; });
  }

  void move_to(const std::vector<Address> &addresses) {
    size_t inputs = call_.inputs.size();
    for (size_t i = 0; i < inputs; i++)
      CHECKED(aclSetInputTensorAddr, native_.get(), i, arguments_.in(i), addresses[i].aligned);
    for (size_t i = 0; i < call_.outputs.size(); i++)
      CHECKED(aclSetOutputTensorAddr, native_.get(), i, arguments_.out(i),
              addresses[inputs + i].aligned);
    if (call_.outputs.empty())
      CHECKED(aclSetOutputTensorAddr, native_.get(), 0, arguments_.in(0), addresses[0].aligned);
  }

  // The second phase frees an executor that is not repeatable.
  void launch(void *workspace, aclrtStream stream) {
    aclOpExecutor *executor = is_repeatable_ ? native_.get() : native_.release();
    check(
        call_.op.launcher(workspace_bytes ? workspace : nullptr, workspace_bytes, executor, stream),
        call_.op.name);
  }

  uint64_t workspace_bytes = 0;

 private:
  const Call &call_;
  std::vector<Address> addresses_;
  Arguments arguments_;
  Owned<aclOpExecutor, aclDestroyAclOpExecutor> native_; // last, so that it goes first
  bool is_repeatable_ = false;
};

struct Kernel : og_kernel {
  std::vector<Call> calls;
  int workspace_pointer;
  uint64_t scratch_bytes;
};

struct Binding {
  struct Slot {
    std::unique_ptr<Executor> repeatable;
    bool was_refused = false;
  };
  void *const *pointers;
  std::vector<Slot> slots; // one for each call
};

std::vector<Address> addresses_of(const Call &call, void *const *pointers) {
  std::vector<Address> addresses;
  for (const auto *views : {&call.inputs, &call.outputs})
    for (const View &view : *views) {
      char *start = static_cast<char *>(pointers[view.pointer]) + view.offset;
      int64_t shift = reinterpret_cast<uintptr_t>(start) % kTensorAlignment;
      addresses.push_back({start - shift, shift});
    }
  return addresses;
}

// No address is known yet. The first phase reads through none, but it skips a copy between equal
// ones, so each tensor gets a made-up address of its own. An offset can change the plan too.
uint64_t workspace_needed(const Call &call, bool may_be_unaligned) {
  size_t count = call.inputs.size() + call.outputs.size();
  uint64_t most = 0;
  for (unsigned shifted = 0; shifted < (may_be_unaligned ? 1u << count : 1u); shifted++) {
    std::vector<Address> addresses;
    for (size_t i = 0; i < count; i++) {
      int64_t shift = shifted >> i & 1 ? kTensorAlignment - call.inputs[0].item_size() : 0;
      addresses.push_back({reinterpret_cast<void *>(uintptr_t(i + 1) << 40), shift});
    }
    Executor trial(call, addresses);
    trial.make_repeatable(); // destroying an executor is documented only for those
    most = std::max(most, trial.workspace_bytes);
  }
  return most;
}

void require_room(const Kernel &kernel, const Call &call, const Executor &executor) {
  uint64_t room = kernel.workspace_bytes - kernel.scratch_bytes;
  if (executor.workspace_bytes > room)
    throw Failure("expected " + std::string(call.op.name) + " to need the " + std::to_string(room) +
                  " bytes of workspace that it asked for at setup, found " +
                  std::to_string(executor.workspace_bytes) + "; align tensors to 32 bytes");
}

og_status bind(const og_kernel *base, void **state, void *const *pointers) {
  const Kernel &kernel = *static_cast<const Kernel *>(base);
  return guarded([&] {
    if (!*state) *state = new Binding{pointers, std::vector<Binding::Slot>(kernel.calls.size())};
    Binding &binding = *static_cast<Binding *>(*state);
    binding.pointers = pointers;
    for (size_t i = 0; i < kernel.calls.size(); i++) {
      const Call &call = kernel.calls[i];
      Binding::Slot &slot = binding.slots[i];
      if (slot.was_refused) continue;
      std::vector<Address> addresses = addresses_of(call, pointers);
      if (slot.repeatable && slot.repeatable->can_move_to(addresses)) {
        slot.repeatable->move_to(addresses);
        continue;
      }
      slot.repeatable.reset();
      auto executor = std::make_unique<Executor>(call, addresses);
      slot.was_refused = !executor->make_repeatable();
      require_room(kernel, call, *executor);
      if (!slot.was_refused) slot.repeatable = std::move(executor);
    }
  });
}

og_status launch(const og_kernel *base, void *state, og_stream *stream, int32_t) {
  const Kernel &kernel = *static_cast<const Kernel *>(base);
  Binding &binding = *static_cast<Binding *>(state);
  return guarded([&] {
    void *workspace =
        static_cast<char *>(binding.pointers[kernel.workspace_pointer]) + kernel.scratch_bytes;
    for (size_t i = 0; i < kernel.calls.size(); i++) {
      if (const auto &repeatable = binding.slots[i].repeatable) {
        repeatable->launch(workspace, stream->native);
        continue;
      }
      const Call &call = kernel.calls[i];
      Executor once(call, addresses_of(call, binding.pointers));
      require_room(kernel, call, once);
      once.launch(workspace, stream->native);
    }
  });
}

} // namespace

og_kernel *create_kernel(const Operators &operators, const og_node &node) {
  Recipe recipe(operators, node);
  uint64_t most = 0;
  for (size_t i = 0; i < std::min(recipe.calls.size(), recipe.distinct_calls); i++)
    most = std::max(most, workspace_needed(recipe.calls[i], recipe.may_be_unaligned));
  og_kernel table{sizeof table,
                  recipe.scratch_bytes + most,
                  bind,
                  launch,
                  [](const og_kernel *, void *state) { delete static_cast<Binding *>(state); },
                  [](og_kernel *kernel) { delete static_cast<Kernel *>(kernel); }};
  return new Kernel{table, std::move(recipe.calls), recipe.workspace_pointer, recipe.scratch_bytes};
}

} // namespace ascend
