#include "planning.h"

namespace standin {

// Of the documented layouts, only SBND with tables of S11D is modelled.
void rotary(Plan &plan, In self, In cosines, In sines, int64_t mode, Out out) {
  expect(!is_older_chip(), "an A2 or A3 chip");
  expect(mode == 0 || mode == 1, "the mode 0 or 1, found ", mode);
  Operand x = plan.input("x", self, FLOATS, {4, 4});
  Operand cos = plan.input("cos", cosines, only(x.dtype), {4, 4});
  Operand sin = plan.input("sin", sines, only(x.dtype), {4, 4});
  Operand y = plan.output("out", out, only(x.dtype), x.shape);
  int64_t size = x.shape[3], heads = x.shape[1] * x.shape[2];
  Integers table = {x.shape[0], 1, 1, size};
  expect(size < 896 && size % 2 == 0, "an even D below 896, found ", size);
  expect(heads < 1000, "B * N below 1000, found ", heads);
  expect(cos.shape == table && sin.shape == table, "tables of ", table, ", found ", cos.shape);
  plan.kernel = [=](const Memory &memory) {
    Array values = cast(memory[x], F32), rotated = values;
    int64_t apart = mode ? 1 : size / 2;
    for (int64_t i = 0; i < values.size(); i++)
      rotated[i].real = i / apart % 2 ? values[i - apart].real : -values[i + apart].real;
    memory.put(y, map(ADD, map(MULTIPLY, values, cast(memory[cos], F32)),
                      map(MULTIPLY, rotated, cast(memory[sin], F32))));
  };
}

} // namespace standin
