// The first phase of each family of operators: its documented checks, and its kernel.
// The real operators also promote mixed dtypes. That is not modelled, so it is refused.
#pragma once

#include <array>

#include "arithmetic.h"
#include "executor.h"

namespace standin {

constexpr Types FLOATS = only(F16) | only(BF16) | only(F32);
constexpr Types REALS = FLOATS | only(F64);
constexpr Types REALS_BUT_BF16 = REALS & ~only(BF16);
constexpr Types INDICES = only(I32) | only(I64);
constexpr Types INTEGERS = INDICES | only(I8) | only(I16) | only(U8);
constexpr Types WIDE_UNSIGNED = only(U16) | only(U32) | only(U64);
constexpr Types BITS = INTEGERS | only(BOOL);
constexpr Types NUMBERS = REALS | INTEGERS;
constexpr Types USUAL = NUMBERS | only(BOOL);
constexpr Types EVERY = USUAL | WIDE_UNSIGNED;

using In = const aclTensor *;
using Out = const aclTensor *;
using Value = const aclScalar *;
using List = const aclIntArray *;

// elementwise_operators.cpp

void unary(Plan &, Types, std::function<Array(Array)> function, In self, Out, Ranks = {});
void unary(Plan &, Types, Unary, In self, Out, Ranks = {});
// Sine and its like, which only float64 computes for angles beyond `limit`.
void periodic(Plan &, double (*function)(double), double limit, In self, Out);
void binary(Plan &, Types, Binary, In self, In other, Out);
void scaled(Plan &, Binary, In self, In other, Value alpha, Out);
void comparison(Plan &, Types, int outcomes, In self, In other, Out);
void shifted(Plan &, bool left, In self, In counts, Out);
void gelu(Plan &, In self, int64_t approximate, Out);
void swiglu(Plan &, In self, int64_t axis, Out);
void where(Plan &, In condition, In self, In other, Out);
void converted(Plan &, In self, aclDataType, Out);
void copied(Plan &, Out self, In source);
void filled(Plan &, Out self, Value);

// attention_operator.cpp

struct AttentionOptions {
  bool has_other_operands;
  int64_t heads;
  double scale;
  int64_t before, after;
  const char *layout;
  int64_t shared_heads, sparse_mode, precision;
};
void flash_attention(Plan &, std::array<In, 3> qkv, In mask, const AttentionOptions &, Out);

// axis_operators.cpp

// An axis that may count from the end, as one that does not.
int64_t axis_of(const Operand &, int64_t axis);
int64_t int32_of(Value);
void flipped(Plan &, In self, List axes, Out);
void summed(Plan &, In self, List axes, bool keep, aclDataType, Out);
void averaged(Plan &, In self, List axes, bool keep, aclDataType, Out);
void multiplied(Plan &, In self, int64_t axis, bool keep, aclDataType, Out);
void extreme(Plan &, Binary, In self, List axes, bool keep, Out);
void scanned(Plan &, Types, Binary, In self, int64_t axis, aclDataType, Out);
void sorted(Plan &, In self, bool stable, int64_t axis, bool descending, Out values, Out indices);
void gathered(Plan &, In self, int64_t axis, In index, Out);
void gathered_elements(Plan &, In self, int64_t axis, In index, Out);
void index_copied(Plan &, Out self, int64_t axis, In index, In source);
void scattered(Plan &, Out self, int64_t axis, In index, In source, int64_t combine);

// norm_operators.cpp

// The format that convolution, pooling and BatchNorm require at the operand's rank.
void expect_channels_first(const Operand &);
void softened(Plan &, bool logarithm, In self, int64_t axis, Out);
void layer_norm(Plan &, In self, List shape, In weight, In bias, double epsilon, Out, Out mean,
                Out rstd);
void rms_norm(Plan &, In self, In weight, double epsilon, Out, Out rstd);
void batch_norm(Plan &, In self, std::array<In, 4> weight_bias_mean_variance, bool training,
                double epsilon, Out, std::array<Out, 2> saved);

// rotary_operator.cpp

void rotary(Plan &, In self, In cos, In sin, int64_t mode, Out);

// cube_operators.cpp. `math` is the cubeMathType.

void product(Plan &, In self, In other, Out, int8_t math);
void biased_product(Plan &, In bias, In left, In right, Value beta, Value alpha, Out, int8_t math);
void convolution(Plan &, In self, In weight, In bias, List stride, List padding, List dilation,
                 bool transposed, List output_padding, int64_t groups, Out, int8_t math);
void average_pool(Plan &, In self, List size, List stride, List padding, bool ceiling,
                  bool count_padding, int64_t divisor, int8_t math, Out);
void max_pool(Plan &, In self, List size, List stride, int64_t auto_pad, List padding,
              List dilation, int64_t ceiling, Out);

} // namespace standin
