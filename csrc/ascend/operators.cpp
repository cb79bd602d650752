// The aclnn ops, a row each: its name, and the arguments of its first phase.
#include <dlfcn.h>

#include <type_traits>

#include "arguments.h"
#include "operator_headers.h"

namespace ascend {
namespace {

// The headers give only the types. Nothing is linked, so a toolkit may lack any op.
#define ROW(name, ...)                                                                          \
  Operator {                                                                                    \
    "aclnn" #name, [](void *planner, Arguments &a, uint64_t *workspace, aclOpExecutor **made) { \
      static_assert(std::is_same_v<decltype(&aclnn##name), Operator::Launcher>);                \
      using Planner = decltype(&aclnn##name##GetWorkspaceSize);                                 \
      return reinterpret_cast<Planner>(planner)(__VA_ARGS__, workspace, made);                  \
    }                                                                                           \
  }
#define UNARY(name) ROW(name, a.in(0), a.out())
#define BINARY(name) ROW(name, a.in(0), a.in(1), a.out())

constexpr bool kKeepDims = true;
[[maybe_unused]] constexpr int64_t kPreciseWithHiddenRows = 2;

const Operator kRows[] = {
    UNARY(Abs),
    UNARY(Acos),
    UNARY(Acosh),
    UNARY(Asin),
    UNARY(Asinh),
    UNARY(Atan),
    UNARY(Atanh),
    UNARY(BitwiseNot),
    UNARY(Ceil),
    UNARY(Cos),
    UNARY(Cosh),
    UNARY(Erf),
    UNARY(Exp),
    UNARY(Expm1),
    UNARY(Floor),
    UNARY(Log),
    UNARY(Log1p),
    UNARY(Neg),
    UNARY(Relu),
    UNARY(Round),
    UNARY(Rsqrt),
    UNARY(Sigmoid),
    UNARY(Sign),
    UNARY(Silu),
    UNARY(Sin),
    UNARY(Sinh),
    UNARY(Sqrt),
    UNARY(Tan),
    UNARY(Tanh),
    BINARY(BitwiseAndTensor),
    BINARY(BitwiseOrTensor),
    BINARY(BitwiseXorTensor),
    BINARY(Div),
    BINARY(EqTensor),
    BINARY(FloorDivide),
    BINARY(FmodTensor),
    BINARY(GeTensor),
    BINARY(GtTensor),
    BINARY(LeTensor),
    BINARY(LtTensor),
    BINARY(Maximum),
    BINARY(Minimum),
    BINARY(Mul),
    BINARY(NeTensor),
    BINARY(PowTensorTensor),
    ROW(Add, a.in(0), a.in(1), a.one(), a.out()),
    ROW(Sub, a.in(0), a.in(1), a.one(), a.out()),
    ROW(SWhere, a.in(0), a.in(1), a.in(2), a.out()),
    ROW(Cast, a.in(0), a.out_dtype(), a.out()),
    ROW(InplaceCopy, a.in(0), a.in(1)),
    ROW(InplaceFillScalar, a.in(0), a.element("value")),
    ROW(Flip, a.in(0), a.array("axes"), a.out()),
    ROW(ReduceSum, a.in(0), a.array("axes"), kKeepDims, a.out_dtype(), a.out()),
    ROW(Mean, a.in(0), a.array("axes"), kKeepDims, a.out_dtype(), a.out()),
    ROW(Amax, a.in(0), a.array("axes"), kKeepDims, a.out()),
    ROW(Amin, a.in(0), a.array("axes"), kKeepDims, a.out()),
    ROW(ProdDim, a.in(0), a.integer("axes"), kKeepDims, a.out_dtype(), a.out()),
    ROW(Cumsum, a.in(0), a.integer("axis"), a.out_dtype(), a.out()),
    ROW(Sort, a.in(0), /*stable=*/true, a.integer("axis"), a.integer("descending"), a.out(0),
        a.out(1)),
    ROW(Gather, a.in(0), a.integer("axis"), a.in(1), a.out()),
    ROW(GatherV2, a.in(0), a.integer("axis"), a.in(1), a.out()),
    ROW(InplaceIndexCopy, a.in(0), a.integer("axis"), a.in(1), a.in(2)),
    ROW(InplaceScatter, a.in(0), a.integer("axis"), a.in(1), a.in(2), a.integer("reduce")),
    ROW(Matmul, a.in(0), a.in(1), a.out(), a.cube_math_type()),
    ROW(Addmm, a.in(0), a.in(1), a.in(2), a.one(), a.one(), a.out(), a.cube_math_type()),
    ROW(Softmax, a.in(0), a.integer("axis"), a.out()),
    ROW(LogSoftmax, a.in(0), a.integer("axis"), a.out()),
    ROW(LayerNorm, a.in(0), a.shape_of(1), a.in(1), a.in(2), a.epsilon(), a.out(), /*mean=*/nullptr,
        /*rstd=*/nullptr),
    ROW(BatchNorm, a.in(0), a.in(1), a.in(2), a.in(3), a.in(4), /*training=*/false,
        /*momentum=*/0.0, a.epsilon(), a.out(0), a.out(1), a.out(2)),
    ROW(Convolution, a.in(0), a.in(1), a.integer("has_bias") ? a.in(2) : nullptr, a.array("stride"),
        a.array("padding"), a.array("dilation"), /*transposed=*/false, a.array("output_padding"),
        a.integer("groups"), a.out(), a.cube_math_type()),
    ROW(AvgPool2d, a.in(0), a.array("size"), a.array("stride"), a.array("padding"),
        /*ceilMode=*/false, a.integer("counts_padding"), /*divisorOverride=*/0, /*cubeMathType=*/0,
        a.out()),
#if __has_include(<aclnnop/aclnn_cumprod.h>)
    ROW(Cumprod, a.in(0), a.scalar("axis", OG_INT32), a.out_dtype(), a.out()),
#endif
#if __has_include(<aclnnop/aclnn_gelu_v2.h>)
    ROW(GeluV2, a.in(0), a.integer("approximate"), a.out()),
#endif
#if __has_include(<aclnnop/aclnn_left_shift.h>)
    BINARY(LeftShift),
#endif
#if __has_include(<aclnnop/aclnn_max_pool.h>)
    ROW(MaxPool, a.in(0), a.array("size"), a.array("stride"), /*autoPad=*/0, a.array("padding"),
        a.array("dilation"), /*ceilMode=*/0, a.out()),
#endif
#if __has_include(<aclnnop/aclnn_prompt_flash_attention_v3.h>)
    ROW(PromptFlashAttentionV3, a.in(0), a.in(1), a.in(2), /*pseShift=*/nullptr,
        a.integer("has_mask") ? a.in(3) : nullptr, /*lengths*/ nullptr, nullptr,
        /*quantisation*/ nullptr, nullptr, nullptr, nullptr, nullptr, a.size_of(0, 1), a.scale(),
        /*preTokens=*/INT32_MAX, /*nextTokens=*/INT32_MAX, const_cast<char *>("BNSD"),
        a.size_of(1, 1), /*sparseMode=*/0, kPreciseWithHiddenRows, a.out()),
#endif
#if __has_include(<aclnnop/aclnn_right_shift.h>)
    BINARY(RightShift),
#endif
#if __has_include(<aclnnop/aclnn_rms_norm.h>)
    ROW(RmsNorm, a.in(0), a.in(1), a.epsilon(), a.out(0), a.out(1)),
#endif
#if __has_include(<aclnnop/aclnn_rotary_position_embedding.h>)
    ROW(RotaryPositionEmbedding, a.in(0), a.in(1), a.in(2), a.integer("mode"), a.out()),
#endif
#if __has_include(<aclnnop/aclnn_swi_glu.h>)
    ROW(SwiGlu, a.in(0), a.integer("axis"), a.out()),
#endif
};

// One file in some toolkits, and split in either of two ways in others.
const char *const kLibraries[] = {
    "libopapi.so",           "libopapi_math.so",      "libopapi_nn.so",  "libopapi_transformer.so",
    "libaclnn_ops_infer.so", "libaclnn_ops_train.so", "libaclnn_math.so"};

} // namespace

Operators find_operators() {
  Operators found;
  std::string first_error;
  for (const char *file : kLibraries) {
    void *library = dlopen(file, RTLD_LAZY); // never closed: it registers itself with ACL
    if (!library && first_error.empty()) first_error = dlerror();
    if (!library) continue;
    for (Operator op : kRows) {
      op.planner = dlsym(library, (std::string(op.name) + "GetWorkspaceSize").c_str());
      op.launcher = reinterpret_cast<Operator::Launcher>(dlsym(library, op.name));
      if (op.planner && op.launcher) found.emplace(op.name + strlen("aclnn"), op);
    }
  }
  if (found.empty())
    throw Failure("no library of aclnn operators could be loaded (" + first_error +
                  "); install the CANN ops (kernels) package for this chip");
  return found;
}

} // namespace ascend
