// Reading a program from a node's attributes: "functions" has a name for each instruction, and
// "code" has its arguments' dtype, its result's dtype, its result's register and three arguments.
#include "program.h"

#include <algorithm>
#include <sstream>

namespace gpu {
namespace {

constexpr int kNumbersPerLine = 6;

const std::pair<std::string, const char *> kReductions[] = {
    {"sum", "add"}, {"mean", "add"}, {"prod", "multiply"}, {"max", "maximum"}, {"min", "minimum"}};

Instruction decode(const std::string &name, const int64_t *numbers) {
  const og_dtype arguments = og_dtype(numbers[0]), dtype = og_dtype(numbers[1]);
  const auto byte = [&](int position) { return uint8_t(numbers[position]); };
  if (name == "load") return transfer(LOAD, dtype, byte(3), byte(2));
  if (name == "store") return transfer(STORE, dtype, byte(4), byte(3));
  Instruction line = {PRODUCT, byte(1), byte(2), byte(3), byte(4), byte(5), 0};
  if (name == "product") {
    line.b = class_of(arguments), line.c = og_dtype_size(arguments), line.extra = arguments;
    return line;
  }
  for (const auto &[reduction, combiner] : kReductions)
    if (name == reduction) {
      line.opcode = REDUCE, line.b = opcode_of(combiner, arguments), line.c = name == "mean";
      return line;
    }
  line.opcode = opcode_of(name, arguments);
  line.extra = dtype != OG_BOOL && dtype < OG_FLOAT32;
  return line;
}

} // namespace

Class class_of(og_dtype dtype) {
  if (dtype >= OG_FLOAT16) return dtype == OG_FLOAT64 ? DOUBLE : FLOAT;
  return dtype >= OG_INT8 && dtype <= OG_INT64 ? SIGNED : UNSIGNED;
}

int opcode_of(const std::string &function, og_dtype arguments) {
  static const std::pair<std::string, int> functions[] = {
#define FUNCTION(name, classes, ...) {#name, classes},
#include "functions.def"
  };
  for (const auto &row : functions) {
    const int kind = row.second == WORDS ? UNSIGNED : class_of(arguments);
    if (row.first == function && (row.second >> kind & 1))
      return int(&row - functions) * CLASSES + kind;
  }
  throw Failure("there is no function '" + function + "' of the dtype " +
                std::to_string(int(arguments)));
}

Instruction transfer(Opcode opcode, og_dtype dtype, int operand, int held_in) {
  return {uint16_t(opcode),
          uint8_t(dtype),
          uint8_t(held_in),
          uint8_t(operand),
          uint8_t(held_in),
          uint8_t(og_dtype_size(dtype)),
          1};
}

Program::Program(og_attributes attributes, const std::string &prefix) {
  const og_attribute *numbers = og_find_attribute(attributes, (prefix + "code").c_str());
  std::istringstream names(og_text(attributes, (prefix + "functions").c_str(), ""));
  int reductions = 0;
  for (std::string name; names >> name;) {
    const int64_t first = kNumbersPerLine * int64_t(code.size());
    if (!numbers || !numbers->integers || numbers->count < first + kNumbersPerLine)
      throw Failure("expected six integers in 'code' for each of 'functions'");
    Instruction line = decode(name, numbers->integers + first);
    if (line.opcode == REDUCE) line.extra = reductions++;
    registers = std::max(registers, line.result + 1);
    code.push_back(line);
  }
}

} // namespace gpu
