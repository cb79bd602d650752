// The host's side of the BANG C kernels: how many tasks of which type, and how long a tile.
#include "kernels.h"
#include "recipe.h"

namespace mlu {
namespace {

constexpr int64_t kElementsPerTask = 1024; // fewer are not worth another core
constexpr int64_t kTilesPerTask = 4;       // enough for most copies to overlap the computing

int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

// Work for every core is a Union1 task, which starts whole clusters at once. Less is a Block task,
// which can start on whichever cores are free. The Python half has checked the options.
Grid choose_grid(const og_device &device, int64_t count) {
  static const std::map<int64_t, cnrtFunctionType_t> types = {{0, cnrtFuncTypeBlock},
                                                              {1, cnrtFuncTypeUnion1},
                                                              {2, cnrtFuncTypeUnion2},
                                                              {4, cnrtFuncTypeUnion4},
                                                              {8, cnrtFuncTypeUnion8}};
  int64_t cores = device.clusters * device.cores_per_cluster, clusters = device.union_clusters;
  int64_t tasks = device.tasks ? device.tasks : std::min(cores, divide_up(count, kElementsPerTask));
  if (clusters < 0) clusters = tasks == cores && device.max_union_clusters > 0;
  int64_t group = clusters ? clusters * device.cores_per_cluster : 1;
  return {{unsigned(divide_up(tasks, group) * group), 1, 1}, types.at(clusters)};
}

// A launch has no result, so it is asked for, after anything older has been cleared.
template <typename Arguments>
void start(void (*launch)(const Arguments &, Grid, cnrtQueue_t), const Arguments &arguments,
           Grid grid, cnrtQueue_t queue) {
  cnrtGetLastError();
  launch(arguments, grid, queue);
  check(cnrtGetLastError(), "cnrtInvokeKernel");
}

template <typename Item, size_t size, typename Source>
int fill(Item (&to)[size], const std::vector<Source> &from) {
  if (from.size() > size) throw Failure("expected a chain within the kernel's limits");
  std::copy(from.begin(), from.end(), to);
  return int(from.size());
}

std::vector<Operand> operands(const std::vector<View> &views, const std::vector<int> &places,
                              int64_t count) {
  std::vector<Operand> made;
  for (size_t i = 0; i < views.size(); i++) {
    int64_t own = views[i].count();
    made.push_back({nullptr, uint32_t(own == count ? 0 : own), uint8_t(views[i].item_size()),
                    uint8_t(std::max(places.at(i), 0)), places[i] < 0});
  }
  return made;
}

void chain(Recipe &r) {
  Chain made{};
  made.count = r.out[0].count();
  made.input_count = fill(made.inputs, operands(r.in, r.integers("inputs"), made.count));
  made.output_count = fill(made.outputs, operands(r.out, r.integers("outputs"), made.count));
  fill(made.slots[0], r.integers("even_slots"));
  fill(made.slots[1], r.integers("odd_slots"));
  std::vector<int> numbers = r.integers("code");
  std::vector<Instruction> code;
  for (size_t i = 0; i + 3 < numbers.size(); i += 4)
    code.push_back({Opcode(numbers[i]), uint8_t(numbers[i + 1]), uint8_t(numbers[i + 2]),
                    uint8_t(numbers[i + 3])});
  made.instruction_count = fill(made.code, code);

  Grid grid = choose_grid(r.device, made.count);
  int64_t wanted = divide_up(made.count, grid.size.x * kTilesPerTask * kShareGrain) * kShareGrain;
  int64_t fitting =
      std::min<int64_t>(std::max(wanted, kElementsPerTask), r.integer("largest_tile"));
  made.tile = uint32_t(r.device.tile ? r.device.tile : fitting);
  made.slot_bytes = uint32_t(divide_up(made.tile * sizeof(float), kAlignment) * kAlignment);
  r.add_step([made, grid](const Launch &launch) {
    Chain bound = made;
    void *const *pointer = launch.pointers;
    for (int i = 0; i < made.input_count; i++)
      bound.inputs[i].address = static_cast<char *>(*pointer++);
    for (int i = 0; i < made.output_count; i++)
      bound.outputs[i].address = static_cast<char *>(*pointer++);
    start(launch_chain, bound, grid, launch.queue);
  });
}

void integers(Recipe &r) {
  IntegerMap made{};
  made.count = r.out[0].count();
  made.function = IntegerFunction(r.integer("function"));
  made.is_signed = r.in[0].dtype == OG_INT64;
  for (int i = 0; i < 2; i++) made.is_scalar[i] = r.in.at(i).count() == 1;
  r.add_step([made, grid = choose_grid(r.device, made.count)](const Launch &launch) {
    IntegerMap bound = made;
    for (int i = 0; i < 2; i++) bound.inputs[i] = static_cast<char *>(launch.pointers[i]);
    bound.output = static_cast<char *>(launch.pointers[2]);
    start(launch_integers, bound, grid, launch.queue);
  });
}

} // namespace

const Table &bang_calls() {
  static const Table table = {{"chain", chain}, {"integers", integers}};
  return table;
}

} // namespace mlu
