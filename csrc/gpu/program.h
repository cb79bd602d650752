// The "map" kernel interprets a program of element-wise functions and row-wise reductions.
//
// Its domain is rows of columns. A thread holds one or two packs of each register, in shared
// memory, where registers can be indexed; so an instruction is decoded once for several elements.
// A power of two of threads, the lanes, cover a tile of a row. A block takes as many rows as fit.
#ifndef OPGRAPH_GPU_PROGRAM_H
#define OPGRAPH_GPU_PROGRAM_H

#include <algorithm>

#include "nest.h"

namespace gpu {

constexpr int kPack = 4; // neighbouring columns
constexpr int kMaxPacks = 2;
constexpr int kLoadsAtOnce = 4;
constexpr int kGroupRows = 4;
constexpr int kMaxInstructions = 160;
constexpr int kMaxOperands = 32;
constexpr int kMaxStrides = 64; // beyond each operand's first two
constexpr int kMaxRegisters = 55;

// Beside its registers, a thread has one word through which reductions pass.
constexpr size_t shared_bytes_for(int packs, int threads, size_t word_bytes) {
  return (size_t(packs) * kPack + 1) * size_t(threads) * word_bytes;
}

// The backend declines a program of more, as its blocks would be too small.
constexpr int64_t most_registers(size_t word_bytes) {
  const int64_t words = int64_t(kMaxSharedBytes / (kFewestThreads * word_bytes));
  return std::min<int64_t>((words - 1) / kPack, kMaxRegisters);
}

// How a word is read. 16-bit floats are held as floats, and integers fill the whole word.
enum Class { FLOAT, DOUBLE, SIGNED, UNSIGNED, CLASSES };

constexpr int FLOATS = 1 << FLOAT | 1 << DOUBLE, INTEGERS = 1 << SIGNED | 1 << UNSIGNED;
constexpr int ANY = FLOATS | INTEGERS, WORDS = 1 << UNSIGNED;

enum class Function {
#define FUNCTION(name, ...) name##_,
#include "functions.def"
  count
};

// An opcode below END is a function's number times CLASSES, plus its arguments' class.
enum Opcode {
  END = int(Function::count) * CLASSES, // b: whether the last sweep visits every tile
  LOAD,                                 // operand a, of c bytes an element
  LOAD_PACKS,      // the same from aligned packs, along with the `extra` - 1 such loads that follow
  STORE,           // register b to operand a, of c bytes an element
  STORE_PACKS,     // the same to aligned packs
  PRODUCT,         // of operands 0 and 1, whose dtype is `extra`, class b and size c; one pack
  REDUCE,          // register a by the opcode b; c: whether to take the mean; `extra`: its number
  REDUCE_TO_PART,  // the same for one chunk of a row, into the workspace; this ends the program
  REDUCE_THE_PARTS // of all chunks, which an earlier launch left
};

// For a function, a to c are registers, and `extra` says that the result must be rounded.
struct alignas(8) Instruction {
  uint16_t opcode;
  uint8_t dtype, result, a, b, c, extra;
};

struct MapOperand {
  void *data;
  int64_t column_stride, row_stride; // the latter along the outermost axis
};

// Which way a tile's threads read aligned packs of b. With packs, those of a run along the depth.
enum Reading { ELEMENTS, COLUMN_PACKS, DEPTH_PACKS };

struct ProductArguments {
  int64_t depth, depth_strides[2];
  // The rest is for a product in tiles; see product.cuh.
  int32_t group_rows; // 1 or kGroupRows, or 0 if there are no tiles
  int32_t row_stride; // of a, within a group
  int32_t slice_shift, b_dtype;
  Reading reading;
};

struct MapArguments {
  const og_fault *fault;
  void *parts; // [reduction][row][chunk]
  int64_t rows, columns;
  int64_t tiles_per_chunk;
  Divider chunks; // blocks that share a row
  int32_t part_count, packs, inner_axes;
  int32_t lane_shift, row_shift; // a block's lanes and rows, as powers of two
  ProductArguments product;
  MapOperand operands[kMaxOperands];
  Divider inner_sizes[OG_MAX_RANK];   // of the rows' other axes, from the inside
  int64_t inner_strides[kMaxStrides]; // [operand][axis]
  Instruction code[kMaxInstructions];
};

struct MapLaunch {
  MapArguments arguments;
  int64_t blocks;
  int threads;
  size_t shared_bytes;
  bool is_wide; // whether words and indices have 64 bits, and not 32
};

void launch_map(const MapLaunch &launch, const Queue &queue);

inline bool is_product(const Instruction &line) { return line.opcode == PRODUCT; }
inline bool is_reduction(const Instruction &line) { return line.opcode == REDUCE; }

// What the Python half assembled.
struct Program {
  Program(og_attributes attributes, const std::string &prefix);
  Program(std::vector<Instruction> code, int registers) : code(code), registers(registers) {}

  bool has(bool (*kind)(const Instruction &)) const {
    return std::any_of(code.begin(), code.end(), kind);
  }

  std::vector<Instruction> code;
  int registers = 0;
};

Class class_of(og_dtype dtype);
int opcode_of(const std::string &function, og_dtype arguments);
Instruction transfer(Opcode opcode, og_dtype dtype, int operand, int held_in);

class Map : public Kernel {
 public:
  // `swept` has the same results for rows longer than a tile. Each reduction ends a sweep over the
  // row, and no register but a reduction's result is carried into the next.
  Map(const Facilities &facilities, const std::vector<og_desc> &descs, int input_count,
      const Program &program, const Program &swept, const Axis &depth = {0, {0, 0}});
  void run(void *const *pointers, const Queue &queue) const override;
  bool multiplies_in_tiles() const;

 private:
  void use_packs(MapArguments &arguments) const;
  void split(const std::vector<Instruction> &code, const MapLaunch &whole, bool ends_narrow);

  std::vector<int> pack_alignments_; // for each operand, in bytes; 0 if it has no packs
  std::vector<MapLaunch> launches_;
};

} // namespace gpu

#endif
