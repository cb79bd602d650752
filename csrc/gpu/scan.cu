// The "scan" kernel, along the last axis. Attribute: "combine", which is "add" or "multiply".
//
// A block scans tiles. Where a row has several, their totals are scanned first, in the same way.
#include <algorithm>

#include "functions.cuh"

namespace gpu {
namespace {

enum { FROM, TO };

// Floats run in doubles, and integers wrap in 64 bits.
using Word = uint64_t;

constexpr size_t kSharedBytes = 2 * kMaxThreads * sizeof(Word);
static_assert(kSharedBytes <= kMaxSharedBytes);

struct Level {
  char *pointers[2];
  Word *totals;        // if set, only each tile's total is written, here
  const Word *carries; // if set, those totals, scanned
  Grid<2> rows;
  int64_t columns, strides[2];
  Divider tiles;
  int lane_shift, dtype, size;
};

DEVICE Word read(const Level &level, const char *from) {
  if (level.dtype < OG_FLOAT16) return load_element<Word>(from, level.dtype, level.size);
  return as_word<Word>(load_double(from, level.dtype, level.size));
}

DEVICE void write(const Level &level, char *to, Word total) {
  Word word[] = {total};
  const double value = as_number<double>(total);
  if (level.dtype == OG_FLOAT32) word[0] = as_word<Word>(float(value));
  else if (level.dtype >= OG_FLOAT16 && level.size == 2)
    word[0] = as_word<Word>(rounded_to_odd(value));
  narrow(word, level.dtype);
  store_bits(to, level.size, word[0]);
}

template <Function FUNCTION, int CLASS>
KERNEL scan_kernel(const Level level) {
  const Applied<Word, FUNCTION, CLASS> combine = {};
  const Word identity = identity_of<Word>(int(FUNCTION) * CLASSES + CLASS, level.dtype);
  const int lanes = 1 << level.lane_shift, lane = int(threadIdx.x) & (lanes - 1);
  const int64_t piece = thread_number() >> level.lane_shift;
  int64_t row = piece;
  const int64_t tile = take_remainder(row, level.tiles), column = (tile * lanes + lane) * kPack;
  const bool has_row = row < level.rows.count;
  const int64_t left = has_row ? level.columns - column : 0;
  const Offsets<2> starts = locate(level.rows, row);
  const auto address = [&](int end, int i) INLINED {
    return level.pointers[end] + (starts.of[end] + (column + i) * level.strides[end]) * level.size;
  };

  Word running[kPack], total = identity;
  EACH(i, kPack) running[i] = i < left ? read(level, address(FROM, i)) : identity;
  EACH(i, kPack) total = running[i] = combine(total, running[i]);

  // Two buffers take turns, so that a step needs one barrier.
  Word *const own = reinterpret_cast<Word *>(shared_memory) + threadIdx.x;
  Word before = identity;
  for (int step = 0; step < level.lane_shift; step++) {
    Word *const slot = own + step % 2 * kMaxThreads;
    *slot = total;
    __syncthreads();
    if (lane < 1 << step) continue;
    const Word earlier = slot[-(1 << step)];
    before = combine(earlier, before), total = combine(earlier, total);
  }
  if (!has_row) return;
  if (level.totals) {
    if (lane == lanes - 1) level.totals[piece] = total;
    return;
  }
  if (tile > 0) before = combine(level.carries[piece - 1], before);
  EACH(i, kPack) if (i < left) write(level, address(TO, i), combine(before, running[i]));
}

class Scan : public Kernel {
 public:
  explicit Scan(const og_node &node) {
    const bool adds = std::string(og_text(node.attributes, "combine", "add")) == "add";
    const bool is_float = node.descs[FROM].dtype >= OG_FLOAT16;
    if (is_float)
      kernel_ =
          adds ? scan_kernel<Function::add_, DOUBLE> : scan_kernel<Function::multiply_, DOUBLE>;
    else
      kernel_ =
          adds ? scan_kernel<Function::add_, UNSIGNED> : scan_kernel<Function::multiply_, UNSIGNED>;
    add_level(node.descs[FROM], node.descs[TO]);
    while (levels_.back().tiles.divisor > 1) {
      const Level &last = levels_.back();
      const og_desc totals =
          dense({is_float ? OG_FLOAT64 : OG_UINT64, 2, {last.rows.count, last.tiles.divisor}, {}});
      offsets_.push_back(reserve(og_element_count(&totals) * int64_t(sizeof(Word))));
      add_level(totals, totals);
    }
  }

  void run(void *const *pointers, const Queue &queue) const override {
    run_level(0, pointers[FROM], pointers[TO], static_cast<char *>(pointers[TO + 1]), queue);
  }

 private:
  void add_level(const og_desc &from, const og_desc &to) {
    Nest rows = broadcast({from, to});
    const Axis columns = take_last(rows);
    Level level = {};
    level.rows = Grid<2>(rows), level.columns = columns.size;
    std::copy_n(columns.strides.begin(), 2, level.strides);
    const int64_t packs = divide_up(columns.size, kPack);
    level.lane_shift = log2_up(std::min<int64_t>(packs, kMaxThreads));
    level.tiles = Divider(divide_up(packs, 1 << level.lane_shift));
    level.dtype = from.dtype, level.size = og_dtype_size(from.dtype);
    levels_.push_back(level);
  }

  void run_level(size_t depth, void *from, void *to, char *workspace, const Queue &queue) const {
    Level level = levels_[depth];
    level.pointers[FROM] = static_cast<char *>(from), level.pointers[TO] = static_cast<char *>(to);
    const int64_t threads = level.rows.count * level.tiles.divisor << level.lane_shift;
    const int64_t blocks = divide_up(threads, kMaxThreads);
    if (depth < offsets_.size()) {
      Word *const totals = level.totals = reinterpret_cast<Word *>(workspace + offsets_[depth]);
      launch_blocks(kernel_, level, queue, blocks, kMaxThreads, kSharedBytes);
      run_level(depth + 1, totals, totals, workspace, queue);
      level.totals = nullptr, level.carries = totals;
    }
    launch_blocks(kernel_, level, queue, blocks, kMaxThreads, kSharedBytes);
  }

  void (*kernel_)(Level);
  std::vector<Level> levels_;
  std::vector<int64_t> offsets_; // of each level's totals in the workspace
};

} // namespace

std::unique_ptr<Kernel> setup_scan(const Facilities &, const og_node &node) {
  return std::make_unique<Scan>(node);
}

} // namespace gpu
