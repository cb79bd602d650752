// Runs a grid, one block at a time. A block's threads run one after another up to a barrier, and
// then in the opposite order up to the next. Those that meet no barrier all use one stack.
#include <sys/mman.h>

#include <random>

#include "fibers.h"
#include "kernels.h"

standin::Machine standin_machine;

namespace standin {
namespace {

constexpr size_t STACK_BYTES = 256 << 10, GUARD_BYTES = 64 << 10;
constexpr int EXIT = 0; // in place of a barrier's line

struct Scheduler {
  const Launch *launch;
  Fiber host, fibers[MAX_THREADS];
  uint3 indices[MAX_THREADS];
  int thread, step; // the one that is running, and the way to the next
  unsigned arrived; // at `line`, in this round
  int line;
  bool first_round;
  std::optional<Failure> fault;
} scheduler;

Range map_stacks() {
  size_t bytes = MAX_THREADS * STACK_BYTES;
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  auto stacks = static_cast<char *>(mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, -1, 0));
  if (stacks == MAP_FAILED)
    refuse(Error::out_of_memory, "the host cannot map the GPU threads' stacks");
  for (size_t at = 0; at < bytes; at += STACK_BYTES) mprotect(stacks + at, GUARD_BYTES, PROT_NONE);
  return {uintptr_t(stacks), bytes};
}

uint3 index_at(uint64_t place, dim3 size) {
  return {unsigned(place % size.x), unsigned(place / size.x % size.y),
          unsigned(place / size.x / size.y)};
}

std::string show(uint3 index) { return standin::show(Integers{index.x, index.y, index.z}); }
std::string stop_at(int line) {
  return line == EXIT ? "the kernel's end" : text("the barrier on line ", line);
}

[[gnu::noinline]] void miss_barrier(int line) {
  check_in_kernel(musaErrorLaunchFailure, [&] {
    violate(Error::kernel_fault, text("some threads of a block are at ", stop_at(scheduler.line),
                                      ", and others at ", stop_at(line)));
  });
}

// Whether the running thread is the block's last to reach `line`.
bool arrive(int line) {
  if (scheduler.arrived++ && line != scheduler.line) miss_barrier(line);
  scheduler.line = line;
  return scheduler.arrived == standin_machine.threads;
}

void take_next_thread() {
  standin_machine.thread = scheduler.indices[scheduler.thread += scheduler.step];
}

[[noreturn]] void run_threads();

Fiber &start_fiber() {
  char *stack =
      reinterpret_cast<char *>(standin_machine.stacks.start) + scheduler.thread * STACK_BYTES;
  // Staggered, or the tops of all stacks would compete for a few lines of the cache.
  size_t bytes = STACK_BYTES - scheduler.thread % 256 * 320;
  scheduler.fibers[scheduler.thread].prepare(stack, bytes, run_threads);
  return scheduler.fibers[scheduler.thread];
}

void yield() {
  Fiber &own = scheduler.fibers[scheduler.thread];
  take_next_thread();
  own.switch_to(scheduler.first_round ? start_fiber() : scheduler.fibers[scheduler.thread]);
}

[[noreturn]] void leave_block() {
  scheduler.fibers[scheduler.thread].switch_to(scheduler.host);
  abort();
}

void run_threads() {
  for (;;) {
    scheduler.launch->run(scheduler.launch->arguments.data());
    if (arrive(EXIT)) leave_block();
    scheduler.first_round ? take_next_thread() : yield();
  }
}

void run_block(uint3 index, bool reversed) {
  poison_shared_memory();
  scheduler.thread = reversed ? standin_machine.threads - 1 : 0;
  scheduler.step = reversed ? -1 : 1;
  scheduler.arrived = 0;
  scheduler.first_round = true;
  standin_machine.block = index;
  standin_machine.thread = scheduler.indices[scheduler.thread];
  scheduler.host.switch_to(start_fiber());
  if (auto fault = std::exchange(scheduler.fault, std::nullopt)) throw *fault;
}

} // namespace

void run_grid(const Launch &launch) {
  Machine &machine = standin_machine;
  if (!machine.stacks.bytes) machine.stacks = map_stacks();
  machine.grid_size = launch.grid;
  machine.block_size = launch.block;
  machine.threads = launch.block.x * launch.block.y * launch.block.z;
  for (unsigned i = 0; i < machine.threads; i++) scheduler.indices[i] = index_at(i, launch.block);
  scheduler.launch = &launch;
  begin_accesses(launch);

  std::string order = setting("order", "mixed");
  bool mixed = order == "mixed", reversed = order == "reversed";
  auto is_reversed = [&] { return mixed ? forever<std::mt19937>()() & 1 : reversed; };
  bool last_first = is_reversed();
  uint64_t blocks = uint64_t{launch.grid.x} * launch.grid.y * launch.grid.z;
  for (uint64_t i = 0; i < blocks; i++) {
    run_block(index_at(last_first ? blocks - 1 - i : i, launch.grid), is_reversed());
  }
}

const Launch *running_launch() {
  auto [start, bytes] = standin_machine.stacks;
  return uintptr_t(__builtin_frame_address(0)) - start < bytes ? scheduler.launch : nullptr;
}

// An exception cannot cross a kernel's frames, so its stacks are abandoned.
void check_in_kernel(musaError_t status, const Work &check) {
  try {
    return check();
  } catch (const Failure &failure) {
    std::string place = text("block ", show(standin_machine.block), ", thread ",
                             show(standin_machine.thread), ": ");
    scheduler.fault = Failure{Error::kernel_fault, place + failure.message, status};
  }
  leave_block();
}

} // namespace standin

using namespace standin;

void standin_barrier(int line) {
  if (!arrive(line)) return yield();
  scheduler.arrived = 0;
  scheduler.step = -scheduler.step;
  scheduler.first_round = false;
}
