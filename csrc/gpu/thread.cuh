// A thread of the "map" kernel: its place in the domain, its registers, and its loads and stores.
#ifndef OPGRAPH_GPU_THREAD_CUH
#define OPGRAPH_GPU_THREAD_CUH

#include "functions.cuh"

#define EACH_PACK(pack, thread) \
  _Pragma("unroll 1") for (int pack = 0; pack < (thread).given.packs; pack++)

namespace gpu {

// Words and indices both have 32 bits, or both 64.
template <typename Word>
struct Thread {
  using Index = std::make_signed_t<Word>;

  DEVICE explicit Thread(const MapArguments &arguments) : given(arguments) {
    Index row_block = Index(blockIdx.x);
    chunk = take_remainder(row_block, given.chunks);
    first_row = row_block << given.row_shift;
    row = first_row + Index(threadIdx.x >> given.lane_shift);
    go_to(0);
  }

  DEVICE int lane() const { return int(threadIdx.x) & ((1 << given.lane_shift) - 1); }
  DEVICE bool has_row() const { return row < Index(given.rows); }
  DEVICE bool has_work() const { return left >= 0; }

  // Neighbouring lanes hold neighbouring packs, so a thread's own lie this many columns apart.
  DEVICE int gap() const { return kPack << given.lane_shift; }
  // How many of a pack's columns exist.
  DEVICE int valid(int pack) const { return int(smaller<Index>(left - pack * gap(), kPack)); }
  DEVICE bool is_full() const { return valid(given.packs - 1) == kPack; }

  DEVICE void go_to(Index new_tile) {
    tile = new_tile;
    column = (chunk * Index(given.tiles_per_chunk) + tile) * given.packs * gap() + lane() * kPack;
    left = Index(given.columns) - column;
    // An empty row still has its statistics, for its first thread to work out.
    if (!has_row() || (left == 0 && column > 0)) left = -1;
  }

  DEVICE bool advance() {
    if (tile + 1 >= Index(given.tiles_per_chunk)) return false;
    go_to(tile + 1);
    return true;
  }

  DEVICE Word *scratch() const { return reinterpret_cast<Word *>(shared_memory) + threadIdx.x; }

  DEVICE Pack<Word> &held(unsigned number, unsigned pack) const {
    Word *const registers = reinterpret_cast<Word *>(shared_memory) + blockDim.x;
    return reinterpret_cast<Pack<Word> *>(
        registers)[threadIdx.x + number * (given.packs * blockDim.x) + pack * blockDim.x];
  }

  DEVICE void hold(const Instruction line, int pack, Pack<Word> bits) const {
    widen(bits.at, line.dtype);
    held(line.result, pack) = bits;
  }

  DEVICE void round(const Instruction line) const {
    EACH_PACK(pack, *this) {
      Pack<Word> words = held(line.result, pack);
      narrow(words.at, line.dtype);
      hold(line, pack, words);
    }
  }

  DEVICE void fill(int number, Word word) const {
    Pack<Word> words;
    EACH(i, kPack) words.at[i] = word;
    EACH_PACK(pack, *this) held(number, pack) = words;
  }

  DEVICE Index row_offset(int operand, Index rest) const {
    const MapOperand &own = given.operands[operand];
    Index offset = 0;
#pragma unroll 1
    for (int axis = 0; axis < given.inner_axes; axis++)
      offset += take_remainder(rest, given.inner_sizes[axis]) *
                Index(given.inner_strides[operand * given.inner_axes + axis]);
    return offset + rest * Index(own.row_stride);
  }

  // Of the thread's first element, in an operand that has this column stride.
  template <typename Bits>
  DEVICE Bits *address(int operand, Index stride) const {
    return static_cast<Bits *>(given.operands[operand].data) +
           (row_offset(operand, row) + column * stride);
  }

  DEVICE Index column_stride(int operand) const {
    return Index(given.operands[operand].column_stride);
  }

  template <typename Bits>
  DEVICE void load_elements(const Instruction line) const {
    const Index stride = column_stride(line.a);
    const Bits *from = address<Bits>(line.a, stride);
    if (stride == 0) {
      Word word[] = {*from};
      widen(word, line.dtype);
      return fill(line.result, word[0]);
    }
    EACH_PACK(pack, *this) {
      Pack<Word> words = {};
      EACH(i, kPack) if (i < valid(pack)) words.at[i] = from[(pack * gap() + i) * stride];
      hold(line, pack, words);
    }
  }

  // Nothing waits for memory until all of the group's loads are on their way. A loop would leave
  // parts of an array unset, and the compiler would keep registers for those all the time.
  template <typename Bits, int ROOM = kLoadsAtOnce>
  DEVICE void load_packs(const Instruction *lines, int count) const {
    using Raw = std::conditional_t<sizeof(Bits) == 1, uint32_t,
                                   std::conditional_t<sizeof(Bits) == 2, uint64_t, Pack<Bits>>>;
    const auto settle = [&](int pack, const Raw &raw) INLINED {
      Pack<Word> words;
      EACH(i, kPack) {
        if constexpr (sizeof(Bits) >= 4) words.at[i] = raw.at[i];
        else words.at[i] = Bits(raw >> 8 * sizeof(Bits) * i);
      }
      if constexpr (sizeof(Bits) == sizeof(Word)) held(lines->result, pack) = words;
      else hold(*lines, pack, words);
    };
    static_assert(kMaxPacks == 2);
    const int last_pack = given.packs - 1;
    const Raw *from = reinterpret_cast<const Raw *>(address<Bits>(lines->a, 1));
    const Raw first = from[0], last = from[last_pack << given.lane_shift];
    if constexpr (ROOM > 1)
      if (count > 1) load_packs<Bits, ROOM - 1>(lines + 1, count - 1);
    settle(0, first);
    settle(last_pack, last);
  }

  DEVICE void load(const Instruction *lines) const {
    with_size<Word>(lines->c, [&](auto zero) INLINED {
      using Bits = decltype(zero);
      if (lines->opcode == LOAD_PACKS && is_full()) return load_packs<Bits>(lines, lines->extra);
#pragma unroll 1
      for (int k = 0; k < lines->extra; k++) load_elements<Bits>(lines[k]);
    });
  }

  DEVICE void store(const Instruction line) const {
    const Index stride = column_stride(line.a);
    with_size<Word>(line.c, [&](auto zero) INLINED {
      using Bits = decltype(zero);
      Bits *to = address<Bits>(line.a, stride);
      EACH_PACK(pack, *this) {
        Pack<Word> words = held(line.b, pack);
        if constexpr (sizeof(Bits) == 2) narrow(words.at, line.dtype);
        Pack<Bits> bits;
        EACH(i, kPack) bits.at[i] = Bits(words.at[i]);
        if (line.opcode == STORE_PACKS && valid(pack) == kPack) {
          reinterpret_cast<Pack<Bits> *>(to)[pack << given.lane_shift] = bits;
          continue;
        }
        const int count = stride ? valid(pack) : column == 0 && pack == 0;
        EACH(i, kPack) if (i < count) to[(pack * gap() + i) * stride] = bits.at[i];
      }
    });
  }

  const MapArguments &given;
  Index first_row; // of the block
  Index row, chunk, tile;
  Index column, left; // the first of its columns in this tile, and how many the row has from there
};

} // namespace gpu

#endif
