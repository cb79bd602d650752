// The "gather" (data, indices -> moved) and "scatter" (data, indices, moved -> data) kernels.
// Attributes: "axis" of the data; "by_element", if the indices have the moved elements' shape; and
// "combine", a function for a scatter to apply instead of replacing.
#include <algorithm>

#include "functions.cuh"
#include "sort.h"

namespace gpu {
namespace {

enum { DATA, INDICES, MOVED, OPERANDS };

constexpr int kReplace = -1;
constexpr int64_t kFewIndices = 16;

// Here, strides count bytes.
struct Indexing {
  char *pointers[OPERANDS];
  og_fault *fault;
  int32_t step;
  int index_dtype, index_size;
  int64_t limit, axis_stride;
};

// The index, counted from the start. If it is out of range, it is reported and the result is -1.
DEVICE int64_t read_index(const Indexing &job, int64_t offset) {
  int64_t index = int64_t(
      load_element<uint64_t>(job.pointers[INDICES] + offset, job.index_dtype, job.index_size));
  if (job.index_dtype == OG_UINT64 && index < 0) index = INT64_MAX;
  if (index >= -job.limit && index < job.limit) return index < 0 ? index + job.limit : index;
  if (atomicCAS(&job.fault->code, int(OG_NO_FAULT), int(OG_INDEX_OUT_OF_RANGE)) == OG_NO_FAULT)
    job.fault->step = job.step, job.fault->value = index, job.fault->limit = job.limit;
  return -1;
}

struct Gathering : Indexing {
  Grid<OPERANDS> pieces;
  int size; // of a piece: an element, or 16 bytes of them
};

KERNEL gather_kernel(const Gathering job) {
  if (thread_number() >= job.pieces.count) return;
  const Offsets<OPERANDS> offsets = locate(job.pieces, thread_number());
  const int64_t index = read_index(job, offsets.of[INDICES]);
  if (index < 0) return;
  const char *from = job.pointers[DATA] + offsets.of[DATA] + index * job.axis_stride;
  char *to = job.pointers[MOVED] + offsets.of[MOVED];
  using Piece = Pack<uint32_t>;
  if (job.size == sizeof(Piece))
    *reinterpret_cast<Piece *>(to) = *reinterpret_cast<const Piece *>(from);
  else store_bits(to, job.size, load_bits<uint64_t>(from, job.size));
}

// A fibre is a line of the data along the axis. Only one thread writes each of its elements, and
// takes the updates in order, so that the result does not depend on the threads' timing.
struct Scattering : Indexing {
  Grid<OPERANDS> fibres, positions;
  Divider fibre_count, length;
  int64_t lists; // of indices: one for each fibre, or one for all
  Entry *entries;
  const Entry *sorted;
  int dtype, size, combiner;
};

DEVICE void update(const Scattering &job, const Offsets<OPERANDS> &fibre, int64_t index,
                   int64_t position) {
  char *to = job.pointers[DATA] + fibre.of[DATA] + index * job.axis_stride;
  const char *from = job.pointers[MOVED] + fibre.of[MOVED];
  from += locate(job.positions, position).of[MOVED];
  if (job.combiner == kReplace)
    return store_bits(to, job.size, load_bits<uint64_t>(from, job.size));
  uint64_t value = load_element<uint64_t>(to, job.dtype, job.size);
  const uint64_t other = load_element<uint64_t>(from, job.dtype, job.size);
  with_combiner<uint64_t>(job.combiner,
                          [&](auto combine) INLINED { value = combine(value, other); });
  store_bits(to, job.size, value);
}

// With one short list, every thread can check it all before it writes.
KERNEL scatter_few_kernel(const Scattering job) {
  if (thread_number() >= job.fibres.count || job.fault->code != OG_NO_FAULT) return;
  const auto index_at = [&](int64_t position) INLINED {
    return read_index(job, locate(job.positions, position).of[INDICES]);
  };
  for (int64_t position = 0; position < job.positions.count; position++)
    if (index_at(position) < 0) return;
  const Offsets<OPERANDS> fibre = locate(job.fibres, thread_number());
  for (int64_t position = 0; position < job.positions.count; position++)
    update(job, fibre, index_at(position), position);
}

KERNEL list_indices_kernel(const Scattering job) {
  int64_t list = thread_number();
  if (list >= job.lists * job.positions.count) return;
  const int64_t position = take_remainder(list, job.length);
  const int64_t offset =
      locate(job.fibres, list).of[INDICES] + locate(job.positions, position).of[INDICES];
  job.entries[thread_number()] = {uint64_t(read_index(job, offset)), position};
}

// Equal indices are now neighbours. The last of them replaces, or the first combines them all.
KERNEL scatter_sorted_kernel(const Scattering job) {
  int64_t own = thread_number();
  const int64_t number = take_remainder(own, job.fibre_count), length = job.positions.count;
  if (own >= length || job.fault->code != OG_NO_FAULT) return;
  const Entry *list = job.sorted + (job.lists > 1 ? number * length : 0);
  const uint64_t index = list[own].key;
  const int64_t rival = job.combiner == kReplace ? own + 1 : own - 1;
  if (rival >= 0 && rival < length && list[rival].key == index) return;
  const Offsets<OPERANDS> fibre = locate(job.fibres, number);
  for (; own < length && list[own].key == index; own++)
    update(job, fibre, int64_t(index), list[own].position);
}

// The moved elements' axes, of which those from `first` to `last` count through a list of indices.
struct Movement {
  Movement(const og_node &node, Indexing &job)
      : first(int(og_integer(node.attributes, "axis", 0))),
        by_element(og_integer(node.attributes, "by_element", 0)) {
    const og_desc &data = node.descs[DATA], &indices = node.descs[INDICES];
    const og_desc &moved = node.descs[MOVED];
    const int size = og_dtype_size(data.dtype), index_size = og_dtype_size(indices.dtype);
    job.index_dtype = indices.dtype, job.index_size = index_size;
    job.limit = data.shape[first], job.axis_stride = data.strides[first] * size;
    for (int axis = 0; axis < data.rank; axis++) {
      const int64_t stride = axis == first ? 0 : data.strides[axis] * size;
      if (by_element)
        axes.push_back({indices.shape[axis], {stride, indices.strides[axis] * index_size, 0}});
      else if (axis != first) axes.push_back({data.shape[axis], {stride, 0, 0}});
      else
        for (int own = 0; own < indices.rank; own++)
          axes.push_back({indices.shape[own], {0, indices.strides[own] * index_size, 0}});
    }
    last = first + (by_element ? 1 : indices.rank);
    for (int own = 0; own < moved.rank; own++)
      if (moved.shape[own] != 1)
        axes[axes.size() - moved.rank + own].strides[MOVED] = moved.strides[own] * size;
  }

  Nest axes;
  int first, last;
  bool by_element;
};

template <typename Job>
Job addressed(Job job, void *const *pointers, const Queue &queue) {
  for (int k = 0; k < OPERANDS; k++) job.pointers[k] = static_cast<char *>(pointers[k]);
  job.fault = queue.fault, job.step = queue.step;
  return job;
}

class Gather : public Kernel {
 public:
  explicit Gather(const og_node &node) {
    Nest axes = simplified(Movement(node, elements_).axes);
    const int size = elements_.size = og_dtype_size(node.descs[DATA].dtype);
    elements_.pieces = Grid<OPERANDS>(axes);
    wide_ = elements_;
    if (axes.empty() || axes.back().strides != std::vector<int64_t>{size, 0, size}) return;
    const int64_t run = take_last(axes).size * size;
    int64_t distances = run | elements_.axis_stride;
    for (const Axis &axis : axes) distances |= axis.strides[DATA] | axis.strides[MOVED];
    if (distances % kWide) return;
    axes.push_back({run / kWide, {kWide, 0, kWide}});
    wide_.pieces = Grid<OPERANDS>(axes), wide_.size = kWide;
  }

  void run(void *const *pointers, const Queue &queue) const override {
    const bool is_aligned = (uintptr_t(pointers[DATA]) | uintptr_t(pointers[MOVED])) % kWide == 0;
    const Gathering job = addressed(is_aligned ? wide_ : elements_, pointers, queue);
    launch_threads<Gathering>(gather_kernel, job, queue, job.pieces.count);
  }

 private:
  static constexpr int kWide = sizeof(Pack<uint32_t>);
  Gathering elements_ = {}, wide_ = {};
};

class Scatter : public Kernel {
 public:
  explicit Scatter(const og_node &node) {
    Movement movement(node, job_);
    Nest &axes = movement.axes;
    const auto first = axes.begin() + movement.first, last = axes.begin() + movement.last;
    job_.positions = Grid<OPERANDS>(Nest(first, last));
    axes.erase(first, last);
    job_.fibres = Grid<OPERANDS>(axes);
    job_.fibre_count = Divider(job_.fibres.count), job_.length = Divider(job_.positions.count);
    job_.lists = movement.by_element ? job_.fibres.count : 1;
    const og_dtype dtype = node.descs[DATA].dtype;
    job_.dtype = dtype, job_.size = og_dtype_size(dtype);
    const std::string combine = og_text(node.attributes, "combine", "replace");
    job_.combiner = combine == "replace" ? kReplace : opcode_of(combine, dtype);
    sorts_ = movement.by_element || job_.positions.count > kFewIndices;
    if (sorts_) reserve(sort_workspace_bytes(job_.lists, job_.positions.count));
  }

  void run(void *const *pointers, const Queue &queue) const override {
    Scattering job = addressed(job_, pointers, queue);
    const int64_t fibres = job.fibres.count, length = job.positions.count;
    if (fibres == 0 || length == 0) return;
    if (!sorts_) return launch_threads<Scattering>(scatter_few_kernel, job, queue, fibres);
    job.entries = static_cast<Entry *>(pointers[OPERANDS + 1]); // after the output
    launch_threads<Scattering>(list_indices_kernel, job, queue, job.lists * length);
    job.sorted = sort_rows(job.entries, job.lists, length, nullptr, queue);
    launch_threads<Scattering>(scatter_sorted_kernel, job, queue, fibres * length);
  }

 private:
  Scattering job_ = {};
  bool sorts_;
};

} // namespace

std::unique_ptr<Kernel> setup_gather(const Facilities &, const og_node &node) {
  return std::make_unique<Gather>(node);
}

std::unique_ptr<Kernel> setup_scatter(const Facilities &, const og_node &node) {
  return std::make_unique<Scatter>(node);
}

} // namespace gpu
