// The og_backend table, on CNRT.
#include <map>
#include <shared_mutex>

#include "kernels.h"
#include "recipe.h"

namespace mlu {
namespace {

constexpr char kDriverFix[] =
    "; check that the Cambricon driver is installed and that `cnmon` lists a device";
constexpr int64_t kCompilerNram = 148 * 1024; // what Cambricon's own kernels leave to cncc

// What a stream owns. They are destroyed from the last to the first.
struct Queue {
  std::shared_ptr<void> fault, native, handle;
};

// A kernel is given only the queue. Never destroyed: at exit, CNRT may be gone first.
auto &queues = *new std::map<void *, Queue>;
std::shared_mutex queues_lock;

cnrtQueue_t queue_of(og_stream *stream) { return static_cast<cnrtQueue_t>(stream->native); }
cnrtNotifier_t notifier_of(void *event) { return static_cast<cnrtNotifier_t>(event); }

int make_current(int index) {
  int previous = 0;
  CHECKED(cnrtGetDevice, &previous);
  CHECKED(cnrtSetDevice, index); // also if it is the same: a new thread reports 0, and has none
  return previous;
}

void restore(int index, int previous) {
  if (previous != index) ignore(cnrtSetDevice(previous));
}

void require_device(int32_t index) {
  int major = 0, minor = 0, patch = 0;
  cnnlGetLibVersion(&major, &minor, &patch);
  if (major != CNNL_MAJOR)
    throw Failure("expected CNNL " + std::to_string(CNNL_MAJOR) + ".x, as at build time, found " +
                  std::to_string(major) + ".x; run `opgraph build-backend mlu` again");
  unsigned count = 0;
  check(cnrtGetDeviceCount(&count), "cnrtGetDeviceCount", kDriverFix);
  if (index < 0 || unsigned(index) >= count)
    throw Failure("expected a device index below " + std::to_string(count) + ", found " +
                  std::to_string(index) + kDriverFix +
                  ", and that CN_VISIBLE_DEVICES does not hide it");
}

void require_built_for(int64_t isa) {
  static const int built[] = {OG_ARCHITECTURES};
  std::string names, found = std::to_string(isa);
  for (int arch : built) {
    if (arch == isa) return;
    names += (names.empty() ? "mtp_" : ", mtp_") + std::to_string(arch);
  }
  throw Failure(
      "expected a chip that the backend was built for (" + names + "), found mtp_" + found + "; " +
      (isa < 372 ? "opgraph needs an MLU370 or later"
                 : "run `OPGRAPH_MLU_ARCHITECTURES=" + found + " opgraph build-backend mlu`"));
}

void describe(og_device &device, og_attributes options) {
  auto report = [&](const char *name, int64_t &field, int64_t value) {
    field = value;
    device.properties.push_back({name, 1, &field, nullptr, nullptr});
  };
  auto attribute = [&](auto which) {
    int value = 0;
    CHECKED(cnrtDeviceGetAttribute, &value, which, device.index);
    return value;
  };
  report("isa", device.isa, attribute(cnrtAttrISAVersion));
  report("clusters", device.clusters, attribute(cnrtAttrClusterCount));
  report("cores_per_cluster", device.cores_per_cluster, attribute(cnrtAttrMcorePerCluster));
  report("max_union_clusters", device.max_union_clusters,
         attribute(cnrtAttrMaxClusterPerUnionLimitTask));
  report("nram_bytes", device.nram_bytes,
         std::min<int64_t>(kNramBytes, attribute(cnrtAttrNramSizePerMcore) - kCompilerNram));
  report("enable_tf32", device.enable_tf32, og_integer(options, "enable_tf32", 0));
  report("bang", device.bang, og_integer(options, "bang", 1));
  report("tile", device.tile, og_integer(options, "tile", 0));
  report("tasks", device.tasks, og_integer(options, "tasks", 0));
  report("union_clusters", device.union_clusters, og_integer(options, "union_clusters", -1));
}

og_status open(int32_t index, og_attributes options, og_device **opened, og_device_facts *facts) {
  return guarded([&] {
    require_device(index);
    struct Visit {
      int index, previous;
      ~Visit() { restore(index, previous); }
    } visit{index, make_current(index)};
    auto device = std::make_unique<og_device>();
    device->index = index;
    describe(*device, options);
    require_built_for(device->isa);
    device->planner = CREATED(cnnlCreate, cnnlDestroy);
    facts->alignment = kAlignment;
    facts->padding = 0;
    facts->host_memory = 0;
    facts->dlpack_type = 0; // DLPack has no code for the MLU
    facts->properties = {device->properties.data(), int64_t(device->properties.size())};
    *opened = device.release();
  });
}

og_status enter(og_device *device, void **previous) {
  return guarded(
      [&] { *previous = reinterpret_cast<void *>(intptr_t(make_current(device->index))); });
}

void leave(og_device *device, void *previous) {
  restore(device->index, int(reinterpret_cast<intptr_t>(previous)));
}

void close(og_device *device) {
  void *previous = nullptr;
  bool has_entered = enter(device, &previous) == OG_OK;
  device->planner.reset();
  if (has_entered) leave(device, previous);
  delete device;
}

og_status copy(og_device *, void *to, const void *from, uint64_t bytes, og_direction direction,
               og_stream *stream) {
  static const cnrtMemTransDir_t kinds[] = {cnrtMemcpyHostToDev, cnrtMemcpyDevToHost,
                                            cnrtMemcpyDevToDev};
  return guarded([&] {
    void *source = const_cast<void *>(from);
    if (!bytes) return;
    if (!stream) return CHECKED(cnrtMemcpy, to, source, bytes, kinds[direction]);
    CHECKED(cnrtMemcpyAsync, to, source, bytes, queue_of(stream), kinds[direction]);
  });
}

og_status create_stream(og_device *, og_stream *stream) {
  return guarded([&] {
    auto fault = device_memory(sizeof(og_fault));
    CHECKED(cnrtMemset, fault.get(), 0, sizeof(og_fault));
    auto queue = CREATED(cnrtQueueCreate, cnrtQueueDestroy);
    auto handle = CREATED(cnnlCreate, cnnlDestroy);
    CHECKED(cnnlSetQueue, handle.get(), queue.get());
    std::unique_lock lock(queues_lock);
    queues[queue.get()] = {fault, queue, handle};
    *stream = {queue.get(), static_cast<og_fault *>(fault.get())};
  });
}

void destroy_stream(og_device *, og_stream *stream) {
  ignore(cnrtQueueSync(queue_of(stream)));
  std::unique_lock lock(queues_lock);
  auto owned = queues.extract(stream->native);
  lock.unlock(); // freeing memory may wait for other queues
}

og_status elapsed_seconds(og_device *, void *start, void *end, double *seconds) {
  return guarded([&] {
    float milliseconds = 0; // cnrtNotifierDuration would count only kernels
    CHECKED(cnrtWaitNotifier, notifier_of(end));
    CHECKED(cnrtNotifierElapsedTime, notifier_of(start), notifier_of(end), &milliseconds);
    *seconds = milliseconds / 1e3;
  });
}

og_status create_event(og_device *, void **event) {
  return guarded([&] {
    cnrtNotifier_t notifier = nullptr;
    CHECKED(cnrtNotifierCreate, &notifier);
    *event = notifier;
  });
}

og_status end_capture(og_device *, og_stream *stream, void **captured) {
  return guarded([&] {
    cnrtTaskTopo_t made = nullptr;
    CHECKED(cnrtQueueEndCapture, queue_of(stream), &made);
    std::shared_ptr<void> topo(made,
                               [](cnrtTaskTopo_t each) { ignore(cnrtTaskTopoDestroy(each)); });
    cnrtTaskTopoEntity_t entity = nullptr;
    CHECKED(cnrtTaskTopoInstantiate, &entity, made, nullptr, nullptr, 0);
    *captured = entity;
  });
}

// A slot that is one CNRT call.
#define SLOT(parameters, ...) [] parameters { return guarded([&] { CHECKED(__VA_ARGS__); }); }

og_backend make_table() {
  og_backend table{};
  table.size = sizeof table;
  table.abi_version = OG_ABI_VERSION;
  table.last_error = og_last_error;
  table.open = open;
  table.close = close;
  table.enter = enter;
  table.leave = leave;
  table.copy = copy;
  table.setup = [](og_device *device, const og_node *node, og_kernel **kernel) {
    return guarded([&] { *kernel = create_kernel(*device, *node); });
  };

  table.memory_info =
      SLOT((og_device *, uint64_t * unused, uint64_t * all), cnrtMemGetInfo, unused, all);
  table.allocate =
      SLOT((og_device *, uint64_t bytes, void **made), cnrtMalloc, made, bytes ? bytes : 1);
  table.release = [](og_device *, void *pointer, uint64_t) { ignore(cnrtFree(pointer)); };
  table.allocate_pinned =
      SLOT((og_device *, uint64_t bytes, void **made), cnrtHostMalloc, made, bytes ? bytes : 1);
  table.release_pinned = [](og_device *, void *pointer) { ignore(cnrtFreeHost(pointer)); };

  table.create_stream = create_stream;
  table.synchronize = SLOT((og_device *, og_stream * stream), cnrtQueueSync, queue_of(stream));
  table.destroy_stream = destroy_stream;

  table.create_event = create_event;
  table.record_event = SLOT((og_device *, void *event, og_stream *stream), cnrtPlaceNotifier,
                            notifier_of(event), queue_of(stream));
  table.wait_event = SLOT((og_device *, void *event, og_stream *stream), cnrtQueueWaitNotifier,
                          notifier_of(event), queue_of(stream), 0);
  table.elapsed_seconds = elapsed_seconds;
  table.destroy_event = [](og_device *, void *event) {
    ignore(cnrtNotifierDestroy(notifier_of(event)));
  };

  // The global mode would make other threads' allocations and waits fail, and CNRT has no mode for
  // one thread. Nothing that the relaxed one lets through happens in a launch.
  table.begin_capture = SLOT((og_device *, og_stream * stream), cnrtQueueBeginCapture,
                             queue_of(stream), cnrtQueueCaptureModeRelaxed);
  table.end_capture = end_capture;
  table.replay = SLOT((og_device *, void *captured, og_stream *stream), cnrtTaskTopoEntityInvoke,
                      static_cast<cnrtTaskTopoEntity_t>(captured), queue_of(stream));
  table.destroy_capture = [](og_device *, void *captured) {
    ignore(cnrtTaskTopoEntityDestroy(static_cast<cnrtTaskTopoEntity_t>(captured)));
  };
  return table;
}

} // namespace

cnnlHandle_t handle_of(cnrtQueue_t queue) {
  std::shared_lock lock(queues_lock);
  return static_cast<cnnlHandle_t>(queues.at(queue).handle.get());
}

} // namespace mlu

OG_BACKEND_ENTRY {
  static const og_backend table = mlu::make_table();
  return &table;
}
