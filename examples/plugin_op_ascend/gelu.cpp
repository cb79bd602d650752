// GELU through aclnn's two phases: the first plans on the host and gives an executor, and the
// second queues that executor on a stream. opgraph makes the device current around every call here.
#include <new>

#include "acl/acl.h"
#include "aclnnop/aclnn_gelu.h"
#include "aclnnop/aclnn_gelu_v2.h"
#include "opgraph_kit.h"

namespace {

constexpr int64_t PLAIN_GELU = -1; // selects aclnnGelu; 0 and 1 are aclnnGeluV2's own values

struct Kernel {
  og_kernel base;
  int64_t count; // the operands are dense, so one axis describes any shape
  aclDataType dtype;
  int64_t approximate;
};

// opgraph adds the node and its shapes to the message.
og_status check(const char *call, aclnnStatus code) {
  if (code == 0) return OG_OK;
  const char *message = aclGetRecentErrMsg();
  return og_fail(OG_FAILED, "%s returned %d: %s", call, code, message ? message : "no message");
}
#define CALL(function, ...) check(#function, function(__VA_ARGS__))

// An executor holds addresses, so each concurrent run has its own, in the kernel's binding.
class Execution {
 public:
  explicit Execution(const Kernel &kernel) : kernel_(kernel) {}
  Execution(const Execution &) = delete;
  ~Execution() { clear(); }

  uint64_t workspace_bytes() const { return workspace_bytes_; }

  // Phase 1.
  og_status plan(void *x, void *y) {
    clear();
    if (!(x_ = describe(x)) || !(y_ = describe(y)))
      return og_fail(OG_FAILED, "aclCreateTensor returned NULL");
    aclOpExecutor *made = nullptr;
    const og_status status = kernel_.approximate == PLAIN_GELU
                                 ? CALL(aclnnGeluGetWorkspaceSize, x_, y_, &workspace_bytes_, &made)
                                 : CALL(aclnnGeluV2GetWorkspaceSize, x_, kernel_.approximate, y_,
                                        &workspace_bytes_, &made);
    if (status != OG_OK) return status;
    executor_ = made;
    // This must come straight after phase 1. A refusal only means planning before each launch.
    is_repeatable_ = aclSetAclOpExecutorRepeatable(executor_) == 0;
    if (!is_repeatable_) aclGetRecentErrMsg(); // reading clears it, so no later error quotes it
    return OG_OK;
  }

  og_status bind(void *const *pointers) {
    pointers_ = pointers;
    if (!executor_) return OG_OK;
    const og_status status = CALL(aclSetInputTensorAddr, executor_, 0, x_, pointers[0]);
    return status != OG_OK ? status : CALL(aclSetOutputTensorAddr, executor_, 0, y_, pointers[1]);
  }

  // Phase 2. It frees an executor that is not repeatable.
  og_status launch(aclrtStream stream) {
    if (!executor_) {
      if (const og_status status = plan(pointers_[0], pointers_[1])) return status;
      if (workspace_bytes_ > kernel_.base.workspace_bytes) {
        clear();
        return og_fail(OG_FAILED, "aclnn asks for more workspace than it did at setup");
      }
    }
    aclOpExecutor *executor = executor_;
    if (!is_repeatable_) executor_ = nullptr;
    return kernel_.approximate == PLAIN_GELU
               ? CALL(aclnnGelu, pointers_[2], workspace_bytes_, executor, stream)
               : CALL(aclnnGeluV2, pointers_[2], workspace_bytes_, executor, stream);
  }

 private:
  aclTensor *describe(void *data) const {
    const int64_t *shape = &kernel_.count, stride = 1;
    return aclCreateTensor(shape, 1, kernel_.dtype, &stride, 0, ACL_FORMAT_ND, shape, 1, data);
  }

  void clear() {
    if (executor_) aclDestroyAclOpExecutor(executor_);
    if (x_) aclDestroyTensor(x_);
    if (y_) aclDestroyTensor(y_);
    executor_ = nullptr;
    x_ = y_ = nullptr;
  }

  const Kernel &kernel_;
  void *const *pointers_ = nullptr; // the input, the output and the workspace
  aclTensor *x_ = nullptr, *y_ = nullptr;
  aclOpExecutor *executor_ = nullptr;
  uint64_t workspace_bytes_ = 0;
  bool is_repeatable_ = false;
};

og_status bind(const og_kernel *kernel, void **binding, void *const *pointers) {
  if (!*binding) *binding = new (std::nothrow) Execution(*reinterpret_cast<const Kernel *>(kernel));
  if (!*binding) return og_fail(OG_OUT_OF_MEMORY, "no memory for a binding");
  return static_cast<Execution *>(*binding)->bind(pointers);
}

og_status launch(const og_kernel *, void *binding, og_stream *stream, int32_t) {
  return static_cast<Execution *>(binding)->launch(stream->native);
}

void unbind(const og_kernel *, void *binding) { delete static_cast<Execution *>(binding); }

og_status setup(const og_node *node, og_kernel **made) {
  if (const og_status status = og_new_kernel(sizeof(Kernel), launch, made)) return status;
  Kernel &kernel = *reinterpret_cast<Kernel *>(*made);
  const og_desc &x = node->descs[0];
  kernel.base.bind = bind;
  kernel.base.unbind = unbind;
  kernel.count = og_element_count(&x);
  kernel.dtype = x.dtype == OG_FLOAT32 ? ACL_FLOAT : x.dtype == OG_FLOAT16 ? ACL_FLOAT16 : ACL_BF16;
  kernel.approximate = og_integer(node->attributes, "approximate", PLAIN_GELU);

  // There are no addresses yet, and the workspace's size needs none.
  Execution trial(kernel);
  const og_status status = trial.plan(nullptr, nullptr);
  kernel.base.workspace_bytes = trial.workspace_bytes();
  return status;
}

const og_kernel_library table = {sizeof table, OG_ABI_VERSION, og_last_error, setup};

} // namespace

OG_KERNELS_ENTRY { return &table; }
