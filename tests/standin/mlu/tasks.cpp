// Launches of BANG C kernels, whose tasks run one after another.
#include <cstring>
#include <map>
#include <tuple>

#include "core.h"
#include "launch.h"

namespace standin {
namespace {

// What Cambricon's own kernels leave to the compiler for its stack and spills.
constexpr size_t RESERVED_NRAM = 128 << 10;

using CodeKey = std::tuple<const void *, std::string, std::string, int>;
using Codes = std::map<CodeKey, Code>;

Core *running = nullptr;

struct LastLaunch : std::string {};

CodeKey key_of(const Code &code, int architecture) {
  return {code.library, code.file, code.name, architecture};
}

// The clusters that one job of this type takes, which is 0 for Block.
int checked_clusters(cnrtDim3_t dim, cnrtFunctionType_t type) {
  if (!dim.x || !dim.y || !dim.z) violate(Error::invalid, "a launch has a dimension of 0");
  if (type == cnrtFuncTypeBlock) return 0;
  int clusters = type / CORES_PER_CLUSTER;
  if (!clusters || type & (type - 1)) violate(Error::invalid, text("unknown task type ", type));
  if (clusters > chip().largest_union) {
    violate(Error::invalid, text("Union", clusters, " needs more than the ", chip().largest_union,
                                 " clusters that one job may have"));
  }
  if (dim.x % type) {
    violate(Error::invalid,
            text("Union", clusters, " needs dim.x to be a multiple of ", type, ", found ", dim.x));
  }
  return clusters;
}

// Last first, since tasks have no order. Each cluster's memory core runs a Union kernel too.
std::vector<Place> places(int tasks, int clusters) {
  std::vector<Place> all;
  for (int task = tasks; task-- > 0;) {
    int cluster = clusters ? task / CORES_PER_CLUSTER % clusters : 0;
    int core = clusters ? task % CORES_PER_CLUSTER : 0;
    all.push_back({task, tasks, core, cluster, clusters});
    if (clusters && !core) all.push_back({task, tasks, MEMORY_CORE, cluster, clusters});
  }
  return all;
}

// Returns the bytes of its largest copy to GDRAM.
size_t run_task(Core core, const Kernel &kernel, const void *arguments) {
  std::shared_ptr<void> leave(nullptr, [](void *) { running = nullptr; });
  running = &core;
  kernel.run(arguments);
  core.intrinsic = "return";
  if (!core.pending.empty()) core.fail("an asynchronous copy is still pending");
  return core.largest_store;
}

} // namespace

Core &core() {
  if (!running) violate(Error::invalid, "device code is called from the host");
  return *running;
}

const Place &place() { return core().place; }

bool add_code(const Code &code) {
  locked([&] { forever<Codes>()[key_of(code, code.architecture)] = code; });
  return true;
}

const Code &begin_task(const Code &on_host) {
  const Code &code = forever<Codes>().at(key_of(on_host, core().chip.architecture));
  size_t bytes = code.nram_end - code.nram, room = core().chip.nram_bytes - RESERVED_NRAM;
  if (bytes > room) {
    violate(Error::kernel_fault, text("the kernel takes ", bytes, " bytes of NRAM, and ",
                                      core().chip.name(), " leaves it ", room));
  }
  if (bytes) core().nram = {memset(code.nram, POISON, bytes), bytes};
  return code;
}

} // namespace standin

using namespace standin;

// For tests. Of the last kernel that ran: its task type, dim.x, and its largest store in bytes.
extern "C" [[gnu::visibility("default")]] const char *standin_last_launch() {
  return forever<LastLaunch>().c_str();
}

// Its status goes to cnrtGetLastError.
void standin_launch(Kernel kernel, cnrtDim3_t dim, cnrtFunctionType_t type, cnrtQueue_t handle) {
  runtime_call("cnrtInvokeKernel", [&] {
    auto queue = own_queue(handle);
    Chip target = chip();
    if (!strstr(kernel.architectures, target.name().c_str())) {
      std::string message = text("built for ", kernel.architectures, ", not ", target.name());
      throw Failure{Error::vendor, message, cnrtErrorNoKernel};
    }
    int clusters = checked_clusters(dim, type), device = queue->device;
    std::vector<max_align_t> arguments(kernel.bytes / sizeof(max_align_t) + 1);
    memcpy(arguments.data(), kernel.arguments, kernel.bytes);
    queue->launch("a BANG C kernel", [=] {
      size_t largest = 0;
      for (Place place : places(dim.x * dim.y * dim.z, clusters)) {
        largest = std::max(largest, run_task({target, device, place}, kernel, arguments.data()));
      }
      forever<LastLaunch>().assign(text(type, " ", dim.x, " ", largest));
    });
  });
}
