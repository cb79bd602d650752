// The interpreter of program.h.
#include "product.cuh"

namespace gpu {
namespace {

// One thread combines up to 16 totals between two barriers.
constexpr int kFanInShift = 4;

template <typename Word>
DEVICE void compute(const Thread<Word> &thread, const Instruction line) {
  Pack<Word> *const result = &thread.held(line.result, 0);
  const Pack<Word> *a = &thread.held(line.a, 0), *b = &thread.held(line.b, 0);
  const Pack<Word> *c = &thread.held(line.c, 0);
  const unsigned end = thread.given.packs * blockDim.x;
  with_function<Word>(line.opcode, [&](auto function) INLINED {
    unsigned at = 0;
#pragma unroll 1
    do {
      if constexpr (decltype(function)::loops) {
#pragma unroll 1
        for (int i = 0; i < kPack; i++)
          result[at].at[i] = function(a[at].at[i], b[at].at[i], c[at].at[i], line.dtype);
      } else {
        const Pack<Word> x = a[at], y = b[at], z = c[at];
        Pack<Word> words;
        EACH(i, kPack) words.at[i] = function(x.at[i], y.at[i], z.at[i], line.dtype);
        result[at] = words;
      }
    } while ((at += blockDim.x) < end);
  });
  if (line.extra) thread.round(line);
}

// Sums in short runs, which keeps long ones accurate. Surplus columns repeat the last one.
template <typename T, typename Bits, typename Word>
DEVICE void dot_products(const Thread<Word> &thread, const Instruction line) {
  using Index = typename Thread<Word>::Index;
  constexpr Index kRun = 32;
  const ProductArguments &given = thread.given.product;
  const Index depth = Index(given.depth), stride = thread.column_stride(1);
  const Bits *a = thread.template address<Bits>(0, 0);
  const Bits *b = thread.template address<Bits>(1, stride);
  const int last = thread.valid(0) - 1;
  Pack<Word> &sums = thread.held(line.result, 0);
  sums = {};
  for (Index start = 0; start < depth; start += kRun) {
    T run[kPack] = {};
    const Index end = smaller(start + kRun, depth);
#pragma unroll 1
    for (Index k = start; k < end; k++) {
      Word words[kPack + 1];
      const Bits *row = b + k * Index(given.depth_strides[1]);
      EACH(i, kPack) words[i] = row[smaller(i, last) * stride];
      words[kPack] = a[k * Index(given.depth_strides[0])];
      widen(words, line.extra);
      EACH(i, kPack) {
        const T left = as_number<T>(words[kPack]), right = as_number<T>(words[i]);
        if constexpr (is_float<T>) run[i] = math::fma(left, right, run[i]);
        else run[i] += left * right;
      }
    }
    EACH(i, kPack) sums.at[i] = as_word<Word>(as_number<T>(sums.at[i]) + run[i]);
  }
}

template <typename Word>
DEVICE void multiply(const Thread<Word> &thread, const Instruction line) {
  if (line.extra == OG_FLOAT32) dot_products<float, uint32_t>(thread, line);
  else if (line.b == FLOAT) dot_products<float, uint16_t>(thread, line);
  else if (line.b != DOUBLE)
    with_size<Word>(line.c,
                    [&](auto zero) INLINED { dot_products<Word, decltype(zero)>(thread, line); });
  else if constexpr (sizeof(Word) == 8) dot_products<double, Word>(thread, line);
  thread.round(line);
}

// The words are combined among themselves first, so that a total's error grows slowly.
template <typename Word>
DEVICE Word fold(int opcode, Word total, const Word *words, int count, int stride) {
  if (count <= 0) return total;
  with_combiner<Word>(opcode, [&](auto combine) INLINED {
    Word own = words[0];
#pragma unroll 1
    for (int i = 1; i < count; i++) own = combine(own, words[i * stride]);
    total = combine(total, own);
  });
  return total;
}

template <typename Word>
DEVICE Word fold_tile(const Thread<Word> &thread, const Instruction line, Word total) {
  with_combiner<Word>(line.b, [&](auto combine) INLINED {
    EACH_PACK(pack, thread) {
      const int count = thread.valid(pack);
      if (count <= 0) break;
      const Pack<Word> words = thread.held(line.a, pack);
      Word own = words.at[0];
      EACH(i, kPack) if (i > 0 && i < count) own = combine(own, words.at[i]);
      total = combine(total, own);
    }
  });
  return total;
}

template <typename Word>
DEVICE Word *parts_of(const Thread<Word> &thread, const Instruction line) {
  const MapArguments &given = thread.given;
  return static_cast<Word *>(given.parts) +
         (line.extra * given.rows + thread.row) * given.part_count;
}

template <typename Word>
DEVICE Word fold_parts(const Thread<Word> &thread, const Instruction line, Word total) {
  if (!thread.has_row()) return total;
  const int shift = thread.given.lane_shift, lanes = 1 << shift;
  const int count = (thread.given.part_count - thread.lane() + lanes - 1) >> shift;
  return fold(line.b, total, parts_of(thread, line) + thread.lane(), count, lanes);
}

// Every lane gets its row's total. The order is fixed, and so is the result.
template <typename Word>
DEVICE Word fold_lanes(const Thread<Word> &thread, int opcode, Word total) {
  if (thread.given.lane_shift == 0) return total;
  Word *const own = thread.scratch();
  *own = total;
  __syncthreads();
#pragma unroll 1
  for (int shift = thread.given.lane_shift; shift > 0; shift -= kFanInShift) {
    const int merged = smaller(shift, kFanInShift), survivors = 1 << (shift - merged);
    if (thread.lane() < survivors)
      *own = fold(opcode, *own, own + survivors, (1 << merged) - 1, survivors);
    __syncthreads();
  }
  total = own[-thread.lane()];
  __syncthreads();
  return total;
}

template <typename Word>
DEVICE Word mean_of(Word sum, int dtype, int64_t count) {
  if (sizeof(Word) == 8 && dtype == OG_FLOAT64)
    return as_word<Word>(as_number<double>(sum) / double(count));
  return as_word<Word>(as_number<float>(sum) / float(Word(count)));
}

// On a multiprocessor. Unless it is told, the compiler spills registers to make room for more.
template <typename Word, bool IS_EPILOGUE>
constexpr int kResidentBlocks = sizeof(Word) == 8 || IS_EPILOGUE ? 2 : 4;

// An epilogue is what follows a product in tiles. It has only functions, loads and stores.
template <typename Word, bool IS_EPILOGUE>
__global__ void __launch_bounds__(kMaxThreads, (kResidentBlocks<Word, IS_EPILOGUE>))
    map_kernel(const MapArguments given) {
  Thread<Word> thread(given);
  // After a fault nothing is stored, so that a state stays as it was.
  const int32_t fault = given.fault->code;
  if constexpr (IS_EPILOGUE) {
    multiply_together(thread);
    if (threadIdx.x >> (given.lane_shift + given.row_shift)) return;
  }
  [[maybe_unused]] Word total = 0;
  for (int next = IS_EPILOGUE, sweep = 0;;) {
    const Instruction line = given.code[next++];
    if (line.opcode < END) {
      if (thread.has_work()) compute(thread, line);
    } else if (line.opcode == END) {
      if (!line.b || !thread.advance()) return;
      next = sweep;
    } else if (line.opcode <= LOAD_PACKS) {
      if (thread.has_work()) thread.load(given.code + next - 1);
      next += line.extra - 1;
    } else if (line.opcode <= STORE_PACKS) {
      if (thread.has_work() && fault == OG_NO_FAULT) thread.store(line);
    } else if constexpr (IS_EPILOGUE) {
      return;
    } else if (line.opcode == PRODUCT) {
      if (thread.has_work()) multiply(thread, line);
    } else {
      if (thread.tile == 0) total = identity_of<Word>(line.b, line.dtype);
      if (line.opcode == REDUCE_THE_PARTS) total = fold_parts(thread, line, total);
      else {
        total = fold_tile(thread, line, total);
        if (thread.advance()) {
          next = sweep;
          continue;
        }
      }
      total = fold_lanes(thread, line.b, total);
      if (line.opcode == REDUCE_TO_PART) {
        if (thread.lane() == 0 && thread.has_row()) parts_of(thread, line)[thread.chunk] = total;
        return;
      }
      thread.fill(line.result, line.c ? mean_of(total, line.dtype, given.columns) : total);
      if (line.dtype < OG_FLOAT32) thread.round(line);
      thread.go_to(0);
      sweep = next;
    }
  }
}

} // namespace

void launch_map(const MapLaunch &launch, const Queue &queue) {
  auto kernel = launch.is_wide ? map_kernel<uint64_t, false> : map_kernel<uint32_t, false>;
  if (launch.arguments.product.group_rows) kernel = map_kernel<uint32_t, true>;
  launch_blocks<MapArguments>(kernel, launch.arguments, queue, launch.blocks, launch.threads,
                              launch.shared_bytes);
}

} // namespace gpu
