// CNNL's element-wise calls.
#include "recipe.h"

namespace mlu {
namespace {

#define UNARY(function) [](Recipe &r) { CALL(function, r.input(0), r.output()); }
#define PRECISE(function) [](Recipe &r) { CALL(function, kPrecise, r.input(0), r.output()); }
#define EXTREME(name)                                                                        \
  [](Recipe &r) {                                                                            \
    Tensor y = r.output();                                                                   \
    CALL(cnnl##name, r.input(0), r.input(1), y, WORKSPACE(cnnlGet##name##WorkspaceSize, y)); \
  }

void arithmetic(Recipe &r, decltype(CNNL_OP_TENSOR_ADD) mode) {
  auto descriptor = DESCRIPTOR(OpTensor);
  CHECKED(cnnlSetOpTensorDescriptor, descriptor, mode, cnnl_dtype(r.out[0].dtype),
          CNNL_NOT_PROPAGATE_NAN);
  static const float one = 1;
  static const int32_t integer_one = 1, zero = 0;
  const void *alpha = r.out[0].dtype == OG_INT32 ? static_cast<const void *>(&integer_one) : &one;
  Tensor a = r.input(0), b = r.input(1), y = r.output();
  CALL(cnnlOpTensor, descriptor, alpha, a, alpha, b,
       WORKSPACE(cnnlGetOpTensorWorkspaceSize, a, b, y), &zero, y);
}

void divide(Recipe &r) {
  Tensor a = r.input(0), b = r.input(1), y = r.output();
#if CNNL_MAJOR >= 2
  auto descriptor = DESCRIPTOR(Div);
  auto mode = CNNL_DIV_TRUE;
  CHECKED(cnnlSetDivDescAttr, descriptor, CNNL_DIV_MODE, &mode, sizeof mode);
  CALL(cnnlDiv_v3, descriptor, a, b, WORKSPACE(cnnlGetDivWorkspaceSize_v2, descriptor, a, b, y), y);
#else
  CALL(cnnlDiv_v2, kPrecise, a, b, WORKSPACE(cnnlGetDivWorkspaceSize, a, b, y), y);
#endif
}

void power(Recipe &r) {
  Tensor a = r.input(0), b = r.input(1), y = r.output();
  Workspace room = WORKSPACE(cnnlGetPowWorkspaceSize, a, b, y);
  BY_MAJOR(CALL(cnnlPow, kPrecise, a, b, room, y), CALL(cnnlPow_v2, a, b, room, y));
}

void logarithm(Recipe &r) {
  Tensor x = r.input(0), y = r.output();
  BY_MAJOR(CALL(cnnlLog_v2, kPrecise, CNNL_LOG_E, x, y), CALL(cnnlLog, CNNL_LOG_E, x, y));
}

void trigonometry(Recipe &r, decltype(CNNL_TRIGON_TAN) mode) {
  auto descriptor = DESCRIPTOR(Trigon);
  CHECKED(cnnlSetTrigonDescriptor_v2, descriptor, mode, kPrecise);
  CALL(cnnlTrigonForward, descriptor, r.input(0), r.output());
}

// Which form of GELU is the default is not documented, so it is always set.
void activation(Recipe &r, decltype(CNNL_ACTIVATION_RELU) mode) {
  auto descriptor = DESCRIPTOR(Activation);
  bool approximate = r.integer("approximate");
#if CNNL_MAJOR >= 2
  auto set = [&](auto attribute, auto value) {
    CHECKED(cnnlSetActivationDescAttr, descriptor, attribute, &value, sizeof value);
  };
  set(CNNL_ACTIVATION_MODE, mode);
  set(CNNL_ACTIVATION_PREFERENCE, kPrecise);
  set(CNNL_ACTIVATION_NAN_PROP, CNNL_PROPAGATE_NAN);
  set(CNNL_ACTIVATION_APPROXIMATE, approximate);
#else
  CHECKED(cnnlSetActivationDescriptor_v6, descriptor, mode, CNNL_ACTIVATION_HIGH_PRECISION,
          CNNL_PROPAGATE_NAN, 0.0f, 0, 0.0f, 0.0f, false, approximate);
#endif
  CALL(cnnlActivationForward, descriptor, nullptr, r.input(0), nullptr, r.output());
}

void compare(Recipe &r, decltype(CNNL_LOGIC_OP_EQ) mode) {
  Tensor a = r.input(0), b = r.input(1), y = r.output();
  CALL(cnnlLogicOp, mode, a, b, WORKSPACE(cnnlGetLogicOpWorkspaceSize, a, b, y), y);
}

Tensor input_bits(Recipe &r, size_t number) { return r.bits(with_rank(r.in.at(number), r.out[0])); }

void bitwise(Recipe &r, decltype(CNNL_CYCLE_BAND_OP) mode) {
  Tensor a = input_bits(r, 0), b = input_bits(r, 1), y = r.bits(r.out[0]);
  CALL(cnnlBitCompute_v2, mode, a, b, y, WORKSPACE(cnnlGetBitComputeWorkspaceSize, a, b, y));
}

void select(Recipe &r) {
  Tensor condition = r.input(0), a = input_bits(r, 1), b = input_bits(r, 2);
  CALL(cnnlSelectV2, condition, a, b, WORKSPACE(cnnlGetSelectV2WorkspaceSize, condition, a, b),
       r.bits(r.out[0]));
}

void cast(Recipe &r) {
  static const std::map<std::pair<og_dtype, og_dtype>, cnnlCastDataType_t> kinds = {
      {{OG_FLOAT16, OG_FLOAT32}, CNNL_CAST_HALF_TO_FLOAT},
      {{OG_BFLOAT16, OG_FLOAT32}, CNNL_CAST_BFLOAT16_TO_FLOAT},
      {{OG_FLOAT64, OG_FLOAT32}, CNNL_CAST_DOUBLE_TO_FLOAT},
      {{OG_INT32, OG_FLOAT32}, CNNL_CAST_INT32_TO_FLOAT},
      {{OG_INT64, OG_FLOAT32}, CNNL_CAST_INT64_TO_FLOAT},
      {{OG_BOOL, OG_FLOAT32}, CNNL_CAST_BOOL_TO_FLOAT},
      {{OG_FLOAT32, OG_FLOAT16}, CNNL_CAST_FLOAT_TO_HALF},
      {{OG_FLOAT32, OG_BFLOAT16}, CNNL_CAST_FLOAT_TO_BFLOAT16},
      {{OG_FLOAT32, OG_FLOAT64}, CNNL_CAST_FLOAT_TO_DOUBLE},
      {{OG_FLOAT32, OG_INT32}, CNNL_CAST_FLOAT_TO_INT32},
      {{OG_FLOAT32, OG_INT64}, CNNL_CAST_FLOAT_TO_INT64},
      {{OG_BOOL, OG_INT32}, CNNL_CAST_BOOL_TO_INT32},
      {{OG_INT8, OG_INT32}, CNNL_CAST_INT8_TO_INT32},
      {{OG_UINT8, OG_INT32}, CNNL_CAST_UINT8_TO_INT32},
      {{OG_INT16, OG_INT32}, CNNL_CAST_INT16_TO_INT32},
      {{OG_INT32, OG_INT64}, CNNL_CAST_INT32_TO_INT64},
  };
  CALL(cnnlCastDataType, r.input(0), kinds.at({r.in[0].dtype, r.out[0].dtype}), r.output());
}

} // namespace

const Table &elementwise_calls() {
  static const Table table = {
      {"copy", [](Recipe &r) { r.add_copy(r.in.at(0), r.out[0]); }},
      {"cast", cast},
      {"where", select},
      {"add", MODE(arithmetic, CNNL_OP_TENSOR_ADD)},
      {"subtract", MODE(arithmetic, CNNL_OP_TENSOR_SUB)},
      {"multiply", MODE(arithmetic, CNNL_OP_TENSOR_MUL)},
      {"divide", divide},
      {"power", power},
      {"maximum", EXTREME(Maximum)},
      {"minimum", EXTREME(Minimum)},
      {"equal", MODE(compare, CNNL_LOGIC_OP_EQ)},
      {"not_equal", MODE(compare, CNNL_LOGIC_OP_NE)},
      {"less", MODE(compare, CNNL_LOGIC_OP_LT)},
      {"less_equal", MODE(compare, CNNL_LOGIC_OP_LE)},
      {"greater", MODE(compare, CNNL_LOGIC_OP_GT)},
      {"greater_equal", MODE(compare, CNNL_LOGIC_OP_GE)},
      {"bitwise_and", MODE(bitwise, CNNL_CYCLE_BAND_OP)},
      {"bitwise_or", MODE(bitwise, CNNL_CYCLE_BOR_OP)},
      {"bitwise_xor", MODE(bitwise, CNNL_CYCLE_BXOR_OP)},
      {"abs", UNARY(cnnlAbs)},
      {"negative", UNARY(cnnlNegTensor)},
      {"sign", UNARY(cnnlSign)},
      {"floor", UNARY(cnnlFloor)},
      {"ceil", UNARY(cnnlCeil)},
      {"round", UNARY(cnnlRound)},
      {"erf", PRECISE(cnnlErf_v2)},
      {"exp", BY_MAJOR(PRECISE(cnnlExp_v2), UNARY(cnnlExp))},
      {"expm1", BY_MAJOR(PRECISE(cnnlExpm1), UNARY(cnnlExpm1_v2))},
      {"log", logarithm},
      {"log1p", BY_MAJOR(PRECISE(cnnlLog1p), UNARY(cnnlLog1p_v2))},
      {"sqrt", BY_MAJOR(PRECISE(cnnlSqrt_v2), UNARY(cnnlSqrt))},
      {"rsqrt", BY_MAJOR(PRECISE(cnnlRsqrt_v2), UNARY(cnnlRsqrt))},
      {"sin", BY_MAJOR(PRECISE(cnnlSin_v2), UNARY(cnnlSin))},
      {"cos", BY_MAJOR(PRECISE(cnnlCos_v2), UNARY(cnnlCos))},
      {"tan", MODE(trigonometry, CNNL_TRIGON_TAN)},
      {"asin", MODE(trigonometry, CNNL_TRIGON_ASIN)},
      {"acos", MODE(trigonometry, CNNL_TRIGON_ACOS)},
      {"atan", MODE(trigonometry, CNNL_TRIGON_ATAN)},
      {"sinh", MODE(trigonometry, CNNL_TRIGON_SINH)},
      {"cosh", MODE(trigonometry, CNNL_TRIGON_COSH)},
      {"asinh", MODE(trigonometry, CNNL_TRIGON_ASINH)},
      {"acosh", MODE(trigonometry, CNNL_TRIGON_ACOSH)},
      {"atanh", MODE(trigonometry, CNNL_TRIGON_ATANH)},
      {"relu", MODE(activation, CNNL_ACTIVATION_RELU)},
      {"gelu", MODE(activation, CNNL_ACTIVATION_GELU)},
      {"silu", MODE(activation, CNNL_ACTIVATION_SILU)},
      {"sigmoid", MODE(activation, CNNL_ACTIVATION_SIGMOID)},
      {"tanh", MODE(activation, CNNL_ACTIVATION_TANH)},
  };
  return table;
}

} // namespace mlu
