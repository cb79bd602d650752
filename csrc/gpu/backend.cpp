// The og_backend table, on the MUSA or CUDA runtime.
#include <map>
#include <utility>

#include "blas.h"
#include "current.h"
#include "program.h"

struct og_device {
  int index;
  gpu::Blas blas;
  gpu::Facilities facilities;
  std::string chip;
  std::map<std::string, int64_t> numbers;
  std::vector<og_attribute> properties;
};

namespace gpu {
namespace {

constexpr char kDriverFix[] = "; check that the " GPU_TITLE
                              " driver is installed and that `" DEVICE_LISTER "` lists a device";

int read_attribute(GPU(DeviceAttr) attribute, int index) {
  int value = 0;
  CHECKED(DeviceGetAttribute, &value, attribute, index);
  return value;
}

void require_device(int index) {
  int count = 0;
  check(GPU(GetDeviceCount)(&count), GPU_NAME "GetDeviceCount", kDriverFix);
  if (index < 0 || index >= count)
    throw Failure("expected a device index below " + std::to_string(count) + ", found " +
                  std::to_string(index) + kDriverFix +
                  ", and that " GPU_TITLE "_VISIBLE_DEVICES does not hide it");
}

void require_binary(int architecture, const std::string &chip) {
  std::string built;
  for (const int target : {OG_ARCHITECTURES}) {
    const bool is_older = target / 10 == architecture / 10 && target < architecture;
    if (target == architecture || (kRunsOlderMinorVersions && is_older)) return;
    built +=
        (built.empty() ? ARCHITECTURE_PREFIX : ", " ARCHITECTURE_PREFIX) + std::to_string(target);
  }
  const std::string found = ARCHITECTURE_PREFIX + std::to_string(architecture);
  throw Failure("expected a chip that the backend was built for (" + built + "), found " + found +
                " (" + chip + "); run `OPGRAPH_" GPU_TITLE "_ARCHITECTURES=" + found +
                " opgraph build-backend " GPU_NAME "`");
}

og_status open(int32_t index, og_attributes options, og_device **opened, og_device_facts *facts) {
  return guarded([&] {
    require_device(index);
    auto device = std::make_unique<og_device>();
    device->index = index;
    GPU(DeviceProp) described;
    CHECKED(GetDeviceProperties, &described, index);
    device->chip = described.name;
    const int major = read_attribute(GPU(DevAttrComputeCapabilityMajor), index);
    const int architecture = 10 * major + read_attribute(GPU(DevAttrComputeCapabilityMinor), index);
    require_binary(architecture, device->chip);
    int runtime_version = 0, driver_version = 0;
    CHECKED(RuntimeGetVersion, &runtime_version);
    CHECKED(DriverGetVersion, &driver_version);
    device->facilities = {read_attribute(GPU(DevAttrMultiProcessorCount), index),
                          og_integer(options, "enable_tf32", 0) != 0, &device->blas};
    device->numbers = {{"architecture", architecture},
                       {"multiprocessors", device->facilities.multiprocessors},
                       {"runtime_version", runtime_version},
                       {"driver_version", driver_version},
                       {"enable_tf32", device->facilities.enable_tf32},
                       {"max_instructions", kMaxInstructions - 1},
                       {"max_registers", most_registers(4)},
                       {"max_wide_registers", most_registers(8)},
                       {"max_operands", kMaxOperands},
                       {"max_strides", kMaxStrides}};
    device->properties = {{"chip", 0, nullptr, nullptr, device->chip.c_str()}};
    for (const auto &[name, number] : device->numbers)
      device->properties.push_back({name.c_str(), 1, &number, nullptr, nullptr});
    facts->alignment = kAlignment;
    facts->padding = 0;
    facts->host_memory = 0;
    facts->dlpack_type = kDlpackType;
    facts->properties = {device->properties.data(), int64_t(device->properties.size())};
    *opened = device.release();
  });
}

og_status enter(og_device *device, void **previous) {
  return guarded([&] { *previous = make_current(device->index); });
}

void leave(og_device *device, void *previous) { restore_current(device->index, previous); }

og_status memory_info(og_device *, uint64_t *free_bytes, uint64_t *total_bytes) {
  return guarded([&] { CHECKED(MemGetInfo, free_bytes, total_bytes); });
}

// Blocking calls use the default stream, and may return before it has finished with device memory.
void finish_blocking_calls() {
  const GPU(Error_t) code = GPU(StreamSynchronize)(nullptr);
  // A failed wait may have left work that uses the caller's buffers.
  if (code != GPU(Success)) forget(GPU(StreamSynchronize)(nullptr));
  check(code, GPU_NAME "StreamSynchronize");
}

og_status copy(og_device *, void *to, const void *from, uint64_t bytes, og_direction direction,
               og_stream *stream) {
  static const GPU(MemcpyKind)
      kinds[] = {GPU(MemcpyHostToDevice), GPU(MemcpyDeviceToHost), GPU(MemcpyDeviceToDevice)};
  return guarded([&] {
    if (!bytes) return;
    if (stream)
      return CHECKED(MemcpyAsync, to, from, bytes, kinds[direction], Stream(stream->native));
    CHECKED(Memcpy, to, from, bytes, kinds[direction]);
    finish_blocking_calls();
  });
}

// It does not wait for the default stream, nor that for it.
Stream new_stream() {
  Stream stream = nullptr;
  CHECKED(StreamCreateWithFlags, &stream, GPU(StreamNonBlocking));
  return stream;
}

og_status create_stream(og_device *, og_stream *stream) {
  return guarded([&] {
    static const og_fault none = {};
    OwnedMemory fault = allocate(sizeof none);
    CHECKED(Memcpy, fault.get(), &none, sizeof none, GPU(MemcpyHostToDevice));
    finish_blocking_calls();
    stream->native = new_stream();
    stream->fault = static_cast<og_fault *>(fault.release());
  });
}

og_status synchronize(og_device *, og_stream *stream) {
  return guarded([&] { CHECKED(StreamSynchronize, Stream(stream->native)); });
}

void destroy_stream(og_device *device, og_stream *stream) {
  forget(GPU(StreamSynchronize)(Stream(stream->native)));
  device->blas.retire(*stream);
  forget(GPU(StreamDestroy)(Stream(stream->native)));
  forget(GPU(Free)(stream->fault));
}

og_status setup(og_device *device, const og_node *node, og_kernel **kernel) {
  static const std::pair<std::string, Setup *> setups[] = {{"map", setup_map},
                                                           {"matmul", setup_matmul},
                                                           {"gather", setup_gather},
                                                           {"scatter", setup_scatter},
                                                           {"scan", setup_scan},
                                                           {"argsort", setup_argsort},
                                                           {"attention", setup_attention}};
  return guarded([&] {
    for (const auto &[name, make] : setups)
      if (name == node->op) return void(*kernel = make(device->facilities, *node).release());
    throw Failure(std::string("there is no kernel named '") + node->op + "'");
  });
}

og_status create_event(og_device *, void **event) {
  return guarded([&] {
    GPU(Event_t) made = nullptr;
    CHECKED(EventCreate, &made);
    *event = made;
  });
}

og_status record_event(og_device *, void *event, og_stream *stream) {
  return guarded([&] { CHECKED(EventRecord, GPU(Event_t)(event), Stream(stream->native)); });
}

og_status wait_event(og_device *, void *event, og_stream *stream) {
  return guarded([&] { CHECKED(StreamWaitEvent, Stream(stream->native), GPU(Event_t)(event), 0); });
}

og_status elapsed_seconds(og_device *, void *start, void *end, double *seconds) {
  return guarded([&] {
    float milliseconds = 0;
    CHECKED(EventSynchronize, GPU(Event_t)(end));
    CHECKED(EventElapsedTime, &milliseconds, GPU(Event_t)(start), GPU(Event_t)(end));
    *seconds = milliseconds / 1e3;
  });
}

// The relaxed mode leaves other threads free to allocate and copy meanwhile.
og_status begin_capture(og_device *, og_stream *stream) {
  Blas::count_captures(+1);
  const og_status status = guarded(
      [&] { CHECKED(StreamBeginCapture, Stream(stream->native), GPU(StreamCaptureModeRelaxed)); });
  if (status) Blas::count_captures(-1);
  return status;
}

// SDKs differ in this call's parameters, and overloads choose.
template <typename Executable>
auto instantiate(Executable *made, GPU(Graph_t) graph, int)
    -> decltype(GPU(GraphInstantiate)(made, graph, nullptr, nullptr, 0)) {
  return GPU(GraphInstantiate)(made, graph, nullptr, nullptr, 0);
}
template <typename Executable>
GPU(Error_t)
instantiate(Executable *made, GPU(Graph_t) graph, long) {
  return GPU(GraphInstantiate)(made, graph, 0);
}

// After a failed capture, a MUSA stream is unusable, and so is a device sync until it is destroyed.
void replace_stream(og_stream *stream) {
  forget(GPU(StreamDestroy)(Stream(std::exchange(stream->native, nullptr))));
  stream->native = new_stream();
}

og_status end_capture(og_device *, og_stream *stream, void **captured) {
  return guarded([&] {
    GPU(Graph_t) recorded = nullptr;
    const GPU(Error_t) code = GPU(StreamEndCapture)(Stream(stream->native), &recorded);
    Blas::count_captures(-1);
    const Owned<GPU(Graph_t), GPU(GraphDestroy)> graph(recorded);
    if (code != GPU(Success)) replace_stream(stream);
    check(code, GPU_NAME "StreamEndCapture");
    GPU(GraphExec_t) executable = nullptr;
    check(instantiate(&executable, recorded, 0), GPU_NAME "GraphInstantiate");
    *captured = executable;
  });
}

og_status replay(og_device *, void *captured, og_stream *stream) {
  return guarded([&] { CHECKED(GraphLaunch, GPU(GraphExec_t)(captured), Stream(stream->native)); });
}

og_backend make_table() {
  og_backend table{};
  table.size = sizeof table;
  table.abi_version = OG_ABI_VERSION;
  table.last_error = og_last_error;
  table.open = open;
  table.close = [](og_device *device) { delete device; };
  table.memory_info = memory_info;
  table.allocate = [](og_device *, uint64_t bytes, void **pointer) {
    return guarded([&] { *pointer = allocate(bytes).release(); });
  };
  table.release = [](og_device *, void *pointer, uint64_t) { forget(GPU(Free)(pointer)); };
  table.copy = copy;
  table.create_stream = create_stream;
  table.synchronize = synchronize;
  table.destroy_stream = destroy_stream;
  table.setup = setup;
  table.allocate_pinned = [](og_device *, uint64_t bytes, void **pointer) {
    return guarded([&] { CHECKED(MallocHost, pointer, bytes ? bytes : 1); });
  };
  table.release_pinned = [](og_device *, void *pointer) { forget(GPU(FreeHost)(pointer)); };
  table.create_event = create_event;
  table.record_event = record_event;
  table.wait_event = wait_event;
  table.elapsed_seconds = elapsed_seconds;
  table.destroy_event = [](og_device *, void *event) {
    forget(GPU(EventDestroy)(GPU(Event_t)(event)));
  };
  table.begin_capture = begin_capture;
  table.end_capture = end_capture;
  table.replay = replay;
  table.destroy_capture = [](og_device *, void *captured) {
    forget(GPU(GraphExecDestroy)(GPU(GraphExec_t)(captured)));
  };
  table.enter = enter;
  table.leave = leave;
  return table;
}

} // namespace
} // namespace gpu

OG_BACKEND_ENTRY {
  static const og_backend table = gpu::make_table();
  return &table;
}
