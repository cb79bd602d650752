// Statuses, initialisation, devices and contexts.
#include <utility>

#include "runtime.h"

namespace standin {
namespace {

constexpr struct {
  Error error;
  int runtime, aclnn;
} STATUSES[] = {
    {Error::injected, ACL_ERROR_RT_INTERNAL_ERROR, ACLNN_ERR_RUNTIME_ERROR},
    {Error::invalid, ACL_ERROR_RT_PARAM_INVALID, ACLNN_ERR_PARAM_INVALID},
    {Error::null_argument, ACL_ERROR_INVALID_PARAM, ACLNN_ERR_PARAM_NULLPTR},
    {Error::unsupported, ACL_ERROR_RT_FEATURE_NOT_SUPPORT, ACLNN_ERR_INNER},
    {Error::not_initialised, ACL_ERROR_UNINITIALIZE, ACLNN_ERR_RUNTIME_ERROR},
    {Error::bad_device, ACL_ERROR_RT_INVALID_DEVICEID, ACLNN_ERR_RUNTIME_ERROR},
    {Error::no_context, ACL_ERROR_RT_CONTEXT_NULL, ACLNN_ERR_RUNTIME_ERROR},
    {Error::wrong_context, ACL_ERROR_RT_STREAM_CONTEXT, ACLNN_ERR_RUNTIME_ERROR},
    {Error::out_of_memory, ACL_ERROR_RT_MEMORY_ALLOCATION, ACLNN_ERR_RUNTIME_ERROR},
    {Error::kernel_fault, ACL_ERROR_RT_AICORE_EXCEPTION, ACLNN_ERR_RUNTIME_ERROR},
    {Error::capturing, ACL_ERROR_RT_STREAM_CAPTURED, ACLNN_ERR_RUNTIME_ERROR},
    {Error::not_capturing, ACL_ERROR_RT_STREAM_NOT_CAPTURED, ACLNN_ERR_RUNTIME_ERROR},
    {Error::blocked_by_capture, ACL_ERROR_RT_CAPTURE_MODE_BLOCK_ASYNC, ACLNN_ERR_RUNTIME_ERROR},
    {Error::capture_broken, ACL_ERROR_RT_STREAM_CAPTURE_INVALIDATED, ACLNN_ERR_RUNTIME_ERROR},
    {Error::wrong_thread, ACL_ERROR_RT_STREAM_CAPTURE_WRONG_THREAD, ACLNN_ERR_RUNTIME_ERROR},
};

bool initialised = false;
thread_local const void *current_context = nullptr;
thread_local std::string recent_error;

int status_of(const std::optional<Failure> &failure, bool aclnn) {
  if (!failure) return ACL_SUCCESS;
  recent_error = failure->message;
  for (const auto &row : STATUSES) {
    if (row.error == failure->error) return aclnn ? row.aclnn : row.runtime;
  }
  return failure->code;
}

void check_initialised() {
  if (!initialised) violate(Error::not_initialised, "aclInit has not been called");
}

void check_device(int device) {
  check_initialised();
  if (device < 0 || device >= device_count()) {
    refuse(Error::bad_device, text("no device ", device, " among ", device_count()));
  }
}

const void *default_context(int device) {
  for (const void *handle : handles_of(Context::kind)) {
    auto context = find<Context>(handle);
    if (context->device == device && context->users) return handle;
  }
  return nullptr;
}

void destroy_context(const void *context) {
  remove_handle(context);
  if (current_context == context) current_context = nullptr;
  for (const void *stream : handles_of(Stream::kind)) {
    if (find<Stream>(stream)->context == context) {
      violate(Error::invalid, "a context is destroyed before its streams");
    }
  }
}

std::string chip() { return setting("chip", "Ascend910B4"); }

} // namespace

int runtime_call(const char *name, const Work &body, OnInjection on_injection) {
  return status_of(call(name, on_injection, body), false);
}

int aclnn_call(const char *name, const Work &body, OnInjection on_injection) {
  return status_of(call(name, on_injection, body), true);
}

int current_device() {
  check_initialised();
  if (!current_context) violate(Error::no_context, "this thread has no context");
  return find<Context>(current_context)->device;
}

std::shared_ptr<Stream> own_stream(aclrtStream handle) {
  current_device();
  auto stream = find<Stream>(handle);
  if (stream->context != current_context) {
    violate(Error::wrong_context, "the stream is of another context");
  }
  return stream;
}

// "Ascend910B" with no digit after it is a bin of the first 910.
bool is_older_chip() {
  std::string name = chip();
  for (const char *older : {"Ascend910A", "Ascend910B", "Ascend910ProA", "Ascend910ProB"}) {
    if (name == older) return true;
  }
  return name.rfind("Ascend310", 0) == 0;
}

size_t padding_after(size_t bytes) { return round_up(bytes, 32) + 32 - bytes; }

} // namespace standin

using namespace standin;

aclError aclInit(const char *) {
  return runtime_call(__func__, [] {
    if (std::exchange(initialised, true)) {
      throw Failure{Error::vendor, "already initialised", ACL_ERROR_REPEAT_INITIALIZE};
    }
  });
}

aclError aclFinalize() {
  auto body = [] {
    if (!std::exchange(initialised, false)) {
      throw Failure{Error::vendor, "not initialised", ACL_ERROR_REPEAT_FINALIZE};
    }
    if (!handles_of(Context::kind).empty()) violate(Error::invalid, "a device is still in use");
  };
  return runtime_call(__func__, body, OnInjection::finish);
}

const char *aclGetRecentErrMsg() {
  thread_local std::string returned;
  returned = std::exchange(recent_error, "");
  return returned.empty() ? nullptr : returned.c_str();
}

const char *aclrtGetSocName() {
  thread_local std::string name;
  return runtime_call(__func__, [] { name = chip(); }) ? nullptr : name.c_str();
}

aclError aclrtGetDeviceCount(uint32_t *count) {
  return runtime_call(__func__, [&] {
    check_initialised();
    required(count) = device_count();
  });
}

aclError aclrtSetDevice(int32_t device) {
  return runtime_call(__func__, [&] {
    check_device(device);
    current_context = default_context(device);
    if (!current_context) current_context = create(Context{device, 0});
    find<Context>(current_context)->users++;
  });
}

aclError aclrtResetDevice(int32_t device) {
  auto body = [&] {
    check_device(device);
    const void *context = default_context(device);
    if (!context) violate(Error::invalid, "more resets than calls of aclrtSetDevice");
    if (--find<Context>(context)->users == 0) destroy_context(context);
  };
  return runtime_call(__func__, body, OnInjection::finish);
}

aclError aclrtCreateContext(aclrtContext *context, int32_t device) {
  return runtime_call(__func__, [&] {
    check_device(device);
    required(context);
    current_context = *context = create(Context{device, 0});
  });
}

aclError aclrtDestroyContext(aclrtContext context) {
  auto body = [&] {
    if (find<Context>(context)->users) violate(Error::invalid, "it is a default context");
    destroy_context(context);
  };
  return runtime_call(__func__, body, OnInjection::finish);
}

aclError aclrtSetCurrentContext(aclrtContext context) {
  return runtime_call(__func__, [&] {
    find<Context>(context);
    current_context = context;
  });
}

// Asking whether there is one breaks no rule.
aclError aclrtGetCurrentContext(aclrtContext *context) {
  return runtime_call(__func__, [&] {
    if (!is_live(Context::kind, current_context))
      refuse(Error::no_context, "this thread has no context");
    required(context) = const_cast<void *>(current_context);
  });
}

aclError aclrtCreateStream(aclrtStream *stream) {
  return runtime_call(__func__, [&] {
    required(stream);
    *stream = create(Stream{current_device(), current_context});
  });
}
