// The og_backend table, on the ACL runtime.
#include <sys/stat.h>

#include <memory>

#include "failure.h"
#include "kernel.h"

#ifdef OG_ASCEND_CAPTURE
// Weak, so that a library built with a newer toolkit still loads with an older one.
#pragma weak aclmdlRICaptureBegin
#pragma weak aclmdlRICaptureEnd
#pragma weak aclmdlRIExecuteAsync
#pragma weak aclmdlRIDestroy
#endif

struct og_device {
  aclrtContext context;
  ascend::Operators operators;
  std::string chip, operator_names;
  int64_t reduced_precision;
  og_attribute properties[3];
};

namespace ascend {
namespace {

constexpr char kDriverFix[] =
    "; check that the Ascend driver is installed and that `npu-smi info` lists a device";

// NULL on a thread that has none yet.
aclrtContext current_context() {
  aclrtContext context = nullptr;
  aclError status = aclrtGetCurrentContext(&context);
  if (status != ACL_ERROR_RT_CONTEXT_NULL) check(status, "aclrtGetCurrentContext");
  ignore(status);
  return status == ACL_SUCCESS ? context : nullptr;
}

// ACL cannot take a thread's context away again, so a thread that had none keeps the device's.
void restore_context(aclrtContext previous) {
  if (previous) ignore(aclrtSetCurrentContext(previous));
}

void require_kernel_package() {
  const char *path = getenv("ASCEND_OPP_PATH");
  struct stat found;
  if (!path || stat(path, &found) != 0 || !S_ISDIR(found.st_mode))
    throw Failure(std::string("expected ASCEND_OPP_PATH to name the toolkit's opp folder, found ") +
                  (path ? path : "it unset") + "; source the toolkit's set_env.sh");
}

// The device's default context, which other libraries in the process share. So nothing here ever
// resets a device or finalizes ACL: either would destroy their streams and memory.
aclrtContext default_context(int32_t index) {
  aclError status = aclInit(nullptr);
  if (status != ACL_ERROR_REPEAT_INITIALIZE) check(status, "aclInit", "", kDriverFix);
  ignore(status);
  uint32_t count = 0;
  check(aclrtGetDeviceCount(&count), "aclrtGetDeviceCount", "", kDriverFix);
  if (index < 0 || uint32_t(index) >= count)
    throw Failure("expected a device index below " + std::to_string(count) + ", found " +
                  std::to_string(index) + kDriverFix +
                  ", and that ASCEND_RT_VISIBLE_DEVICES does not hide it");
  std::unique_ptr<void, decltype(&restore_context)> previous(current_context(), restore_context);
  CHECKED(aclrtSetDevice, index);
  aclrtContext context = nullptr;
  CHECKED(aclrtGetCurrentContext, &context);
  return context;
}

og_status open(int32_t index, og_attributes options, og_device **opened, og_device_facts *facts) {
  return guarded([&] {
    require_kernel_package();
    auto device = std::make_unique<og_device>();
    device->context = default_context(index);
    const char *chip = aclrtGetSocName();
    if (!chip) throw Failure("aclrtGetSocName returned NULL" + take_vendor_text());
    device->chip = chip;
    device->operators = find_operators();
    for (const auto &[name, op] : device->operators) device->operator_names += name + " ";
    device->reduced_precision = og_integer(options, "reduced_precision", 0);
    device->properties[0] = {"chip", 0, nullptr, nullptr, device->chip.c_str()};
    device->properties[1] = {"operators", 0, nullptr, nullptr, device->operator_names.c_str()};
    device->properties[2] = {"reduced_precision", 1, &device->reduced_precision, nullptr, nullptr};
    facts->alignment = kBufferAlignment;
    facts->padding = kBufferPadding;
    facts->host_memory = 0;
    facts->dlpack_type = 0; // DLPack has no code for Ascend
    facts->properties = {device->properties, int64_t(std::size(device->properties))};
    *opened = device.release();
  });
}

og_status enter(og_device *device, void **previous) {
  return guarded([&] {
    *previous = current_context();
    if (*previous != device->context) CHECKED(aclrtSetCurrentContext, device->context);
  });
}

void leave(og_device *device, void *previous) {
  if (previous != device->context) restore_context(previous);
}

og_status memory_info(og_device *, uint64_t *free_bytes, uint64_t *total_bytes) {
  return guarded([&] { CHECKED(aclrtGetMemInfo, ACL_HBM_MEM, free_bytes, total_bytes); });
}

og_status allocate(og_device *, uint64_t bytes, void **pointer) {
  return guarded(
      [&] { CHECKED(aclrtMalloc, pointer, bytes ? bytes : 1, ACL_MEM_MALLOC_HUGE_FIRST); });
}

og_status allocate_pinned(og_device *, uint64_t bytes, void **pointer) {
  return guarded([&] { CHECKED(aclrtMallocHost, pointer, bytes ? bytes : 1); });
}

og_status copy(og_device *, void *to, const void *from, uint64_t bytes, og_direction direction,
               og_stream *stream) {
  static const aclrtMemcpyKind kinds[] = {ACL_MEMCPY_HOST_TO_DEVICE, ACL_MEMCPY_DEVICE_TO_HOST,
                                          ACL_MEMCPY_DEVICE_TO_DEVICE};
  return guarded([&] {
    if (!bytes) return;
    if (stream)
      return CHECKED(aclrtMemcpyAsync, to, bytes, from, bytes, kinds[direction], stream->native);
    CHECKED(aclrtMemcpy, to, bytes, from, bytes, kinds[direction]);
  });
}

og_status create_stream(og_device *, og_stream *stream) {
  return guarded([&] {
    void *word = nullptr;
    CHECKED(aclrtMalloc, &word, sizeof(og_fault), ACL_MEM_MALLOC_HUGE_FIRST);
    Owned<void, aclrtFree> fault(word);
    CHECKED(aclrtMemset, word, sizeof(og_fault), 0, sizeof(og_fault));
    CHECKED(aclrtCreateStream, &stream->native);
    stream->fault = static_cast<og_fault *>(fault.release());
  });
}

og_status synchronize(og_device *, og_stream *stream) {
  return guarded([&] { CHECKED(aclrtSynchronizeStream, stream->native); });
}

void destroy_stream(og_device *, og_stream *stream) {
  ignore(aclrtSynchronizeStream(stream->native));
  ignore(aclrtDestroyStream(stream->native));
  ignore(aclrtFree(stream->fault));
}

og_status setup(og_device *device, const og_node *node, og_kernel **kernel) {
  return guarded([&] { *kernel = create_kernel(device->operators, *node); });
}

// Unlike those of aclrtCreateEvent, these can be recorded again without a reset.
og_status create_event(og_device *, void **event) {
  return guarded(
      [&] { CHECKED(aclrtCreateEventExWithFlag, event, ACL_EVENT_SYNC | ACL_EVENT_TIME_LINE); });
}

og_status record_event(og_device *, void *event, og_stream *stream) {
  return guarded([&] { CHECKED(aclrtRecordEvent, event, stream->native); });
}

og_status wait_event(og_device *, void *event, og_stream *stream) {
  return guarded([&] { CHECKED(aclrtStreamWaitEvent, stream->native, event); });
}

og_status elapsed_seconds(og_device *, void *start, void *end, double *seconds) {
  return guarded([&] {
    float milliseconds = 0;
    CHECKED(aclrtSynchronizeEvent, end);
    CHECKED(aclrtEventElapsedTime, &milliseconds, start, end);
    *seconds = milliseconds / 1e3;
  });
}

void offer_capture([[maybe_unused]] og_backend &table) {
#ifdef OG_ASCEND_CAPTURE
  if (!aclmdlRICaptureBegin || !aclmdlRICaptureEnd || !aclmdlRIExecuteAsync || !aclmdlRIDestroy)
    return;
  // The global mode would make the blocking copies of other threads fail.
  table.begin_capture = [](og_device *, og_stream *stream) {
    return guarded([&] {
      CHECKED(aclmdlRICaptureBegin, stream->native, ACL_MODEL_RI_CAPTURE_MODE_THREAD_LOCAL);
    });
  };
  table.end_capture = [](og_device *, og_stream *stream, void **captured) {
    return guarded([&] { CHECKED(aclmdlRICaptureEnd, stream->native, captured); });
  };
  table.replay = [](og_device *, void *captured, og_stream *stream) {
    return guarded([&] { CHECKED(aclmdlRIExecuteAsync, captured, stream->native); });
  };
  table.destroy_capture = [](og_device *, void *captured) { ignore(aclmdlRIDestroy(captured)); };
#endif
}

og_backend make_table() {
  og_backend table{};
  table.size = sizeof table;
  table.abi_version = OG_ABI_VERSION;
  table.last_error = og_last_error;
  table.open = open;
  table.close = [](og_device *device) { delete device; };
  table.memory_info = memory_info;
  table.allocate = allocate;
  table.release = [](og_device *, void *pointer, uint64_t) { ignore(aclrtFree(pointer)); };
  table.copy = copy;
  table.create_stream = create_stream;
  table.synchronize = synchronize;
  table.destroy_stream = destroy_stream;
  table.setup = setup;
  table.allocate_pinned = allocate_pinned;
  table.release_pinned = [](og_device *, void *pointer) { ignore(aclrtFreeHost(pointer)); };
  table.create_event = create_event;
  table.record_event = record_event;
  table.wait_event = wait_event;
  table.elapsed_seconds = elapsed_seconds;
  table.destroy_event = [](og_device *, void *event) { ignore(aclrtDestroyEvent(event)); };
  table.enter = enter;
  table.leave = leave;
  offer_capture(table);
  return table;
}

} // namespace
} // namespace ascend

OG_BACKEND_ENTRY {
  static const og_backend table = ascend::make_table();
  return &table;
}
