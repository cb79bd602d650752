// The "argsort" kernel, over the last axis. Attribute: "descending".
//
// Each pass has a thread for each entry, which works out where that belongs in a longer run.
#include "sort.h"

#include "functions.cuh"

namespace gpu {
namespace {

constexpr int64_t kFirstRun = 128;

struct Pass {
  const Entry *from;
  Entry *to;
  int64_t count;
  Divider length;
  int64_t run; // the length of the sorted runs that it makes: a power of two
  Ranking ranking;
};

// How many entries of a sorted run come before `key`.
DEVICE int64_t count_before(const Entry *run, int64_t length, uint64_t key, bool wins_ties) {
  int64_t low = 0, high = length;
  while (low < high) {
    const int64_t middle = (low + high) / 2;
    if (run[middle].key < key || (wins_ties && run[middle].key == key)) low = middle + 1;
    else high = middle;
  }
  return low;
}

KERNEL sort_kernel(const Pass pass) {
  int64_t row = thread_number();
  if (row >= pass.count) return;
  const int64_t own = take_remainder(row, pass.length), length = pass.length.divisor;
  const Entry *entries = pass.from + row * length, entry = entries[own];
  const int64_t start = own & -pass.run, end = smaller(start + pass.run, length);
  const int64_t middle = smaller(start + pass.run / 2, end);
  int64_t place = start;
  if (pass.run == kFirstRun) {
    for (int64_t other = start; other < end; other++)
      place += other < own ? entries[other].key <= entry.key : entries[other].key < entry.key;
  } else if (own < middle) {
    place = own + count_before(entries + middle, end - middle, entry.key, false);
  } else {
    place += own - middle + count_before(entries + start, middle - start, entry.key, true);
  }
  const Ranking &ranking = pass.ranking;
  if (!ranking.positions) pass.to[row * length + place] = entry;
  else if (place < ranking.count)
    ranking.positions[locate(ranking.rows, row).of[0] + place * ranking.stride] = entry.position;
}

struct Keying {
  const char *data;
  Entry *entries;
  Grid<1> elements;
  Divider length;
  int dtype, size;
  bool descending;
};

// Unsigned, and in the elements' order. Both zeros have one key, and every NaN has the last.
DEVICE uint64_t key_of(const char *element, int dtype, int size) {
  constexpr uint64_t kSign = uint64_t(1) << 63;
  if (dtype < OG_FLOAT16)
    return load_element<uint64_t>(element, dtype, size) ^ (is_signed(dtype) ? kSign : 0);
  const double value = load_double(element, dtype, size);
  const uint64_t bits = as_word<uint64_t>(value);
  return is_nan(value) ? ~uint64_t(0) : value < 0 ? ~bits : bits | kSign;
}

KERNEL key_kernel(const Keying job) {
  const int64_t number = thread_number();
  if (number >= job.elements.count) return;
  const char *element = job.data + locate(job.elements, number).of[0] * job.size;
  const uint64_t key = key_of(element, job.dtype, job.size);
  int64_t row = number;
  job.entries[number] = {job.descending ? ~key : key, take_remainder(row, job.length)};
}

class Argsort : public Kernel {
 public:
  explicit Argsort(const og_node &node) {
    const og_desc &data = node.descs[0];
    keying_.elements = Grid<1>(broadcast({data}));
    keying_.length = Divider(data.shape[data.rank - 1]);
    keying_.dtype = data.dtype, keying_.size = og_dtype_size(data.dtype);
    keying_.descending = og_integer(node.attributes, "descending", 0);
    Nest rows = broadcast({node.descs[1]});
    const Axis columns = take_last(rows);
    ranking_ = {nullptr, Grid<1>(rows), columns.size, columns.strides[0]};
    reserve(sort_workspace_bytes(ranking_.rows.count, keying_.length.divisor));
  }

  void run(void *const *pointers, const Queue &queue) const override {
    Keying keying = keying_;
    Ranking ranking = ranking_;
    keying.data = static_cast<const char *>(pointers[0]);
    ranking.positions = static_cast<int64_t *>(pointers[1]);
    keying.entries = static_cast<Entry *>(pointers[2]);
    launch_threads<Keying>(key_kernel, keying, queue, keying.elements.count);
    sort_rows(keying.entries, ranking.rows.count, keying.length.divisor, &ranking, queue);
  }

 private:
  Keying keying_ = {};
  Ranking ranking_ = {};
};

} // namespace

const Entry *sort_rows(Entry *entries, int64_t rows, int64_t length, const Ranking *ranking,
                       const Queue &queue) {
  Entry *spare = entries + rows * length;
  for (int64_t run = kFirstRun;; run *= 2) {
    Pass pass = {entries, spare, rows * length, Divider(length), run, {}};
    if (run >= length && ranking) pass.ranking = *ranking;
    launch_threads<Pass>(sort_kernel, pass, queue, pass.count);
    if (run >= length) return spare;
    std::swap(entries, spare);
  }
}

std::unique_ptr<Kernel> setup_argsort(const Facilities &, const og_node &node) {
  return std::make_unique<Argsort>(node);
}

} // namespace gpu
