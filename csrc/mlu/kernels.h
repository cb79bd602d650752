// What the host gives the BANG C kernels. Both compilers read this file.
#ifndef OPGRAPH_MLU_KERNELS_H
#define OPGRAPH_MLU_KERNELS_H

#include <cnrt.h>
#include <stdint.h>

namespace mlu {

constexpr int kNramBytes = 360 * 1024; // the most that every chip has to spare
constexpr int kMaxInputs = 12, kMaxOutputs = 24, kMaxInstructions = 96, kMaxRegisters = 64;
constexpr int kShareGrain = 32; // a task's share starts at a multiple of so many elements

struct Grid {
  cnrtDim3_t size;
  cnrtFunctionType_t type;
};

// In the order of OPCODES in opgraph_mlu/chains.py.
enum Opcode : uint8_t {
  kSplat,
  kFromHalf,
  kToHalf,
  kFromBfloat16,
  kToBfloat16,
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kMaximum,
  kMinimum,
  kNegative,
  kAbs,
  kRelu,
  kExp,
  kSigmoid,
  kSilu,
  kGelu,
  kGeluTanh,
};

// On registers, each of which holds a tile. kSplat's `a` is an input, and its `b` the opcode that
// widens that, or kSplat.
struct Instruction {
  Opcode opcode;
  uint8_t result, a, b;
};

struct Operand {
  char *address;
  uint32_t period;          // after how many elements an input repeats, or 0 if it does not
  uint8_t item_size, place; // `place` is a register
  bool is_scalar;
};

// NRAM is cut into slots of one tile. The first few are the functions' own scratch. A register that
// is loaded or stored has two, so that one is in transit while the other is computed on.
struct Chain {
  int64_t count;
  uint32_t tile, slot_bytes;
  int32_t input_count, output_count, instruction_count;
  Operand inputs[kMaxInputs], outputs[kMaxOutputs];
  Instruction code[kMaxInstructions];
  uint8_t slots[2][kMaxRegisters];
};

// In the order of FUNCTIONS in opgraph_mlu/integers.py. The comparisons come last.
enum IntegerFunction : int32_t {
  kSum,
  kDifference,
  kProduct,
  kFloorQuotient,
  kShiftedLeft,
  kShiftedRight,
  kLarger,
  kSmaller,
  kEqual,
  kNotEqual,
  kLess,
  kLessEqual,
  kGreater,
  kGreaterEqual,
};

// On 64-bit integers. An operand is as long as the result, or one element.
struct IntegerMap {
  int64_t count;
  IntegerFunction function;
  bool is_signed, is_scalar[2];
  char *inputs[2], *output;
};

void launch_chain(const Chain &chain, Grid grid, cnrtQueue_t queue);
void launch_integers(const IntegerMap &map, Grid grid, cnrtQueue_t queue);

} // namespace mlu

#endif
