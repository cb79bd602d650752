// Each family of CNNL operators: its descriptor, its documented checks and its kernel.
#pragma once

#include "launching.h"

namespace standin {

// The mode of a descriptor that has not been set.
constexpr int UNSET = -1;

// elementwise_operators.cpp

// Outside their documented domains these give garbage, or for angles only a few good bits.
extern const Unary LIMITED_LOG, LIMITED_LOG1P, LIMITED_SINE, LIMITED_COSINE;
extern const Binary LIMITED_POWER;

struct Trigon {
  static constexpr const char *kind = "trigon descriptor";
  int mode = UNSET, preference = CNNL_COMPUTATION_FAST;
};

// The defaults are not documented, so each is the less welcome one.
struct Activation {
  static constexpr const char *kind = "activation descriptor";
  int mode = UNSET, preference = CNNL_COMPUTATION_FAST, nan = CNNL_NOT_PROPAGATE_NAN;
  bool approximate = true;
};

struct OpTensor {
  static constexpr const char *kind = "op tensor descriptor";
  int mode = UNSET;
  DType compute = F32;
};

struct Division {
  static constexpr const char *kind = "div descriptor";
  int mode = UNSET;
};

void unary(Launch &, Types, Unary, Argument x, Argument y);
void binary(Launch &, Types, Binary, Argument a, Argument b, Argument y);
void trigonometric(Launch &, Trigon, Argument x, Argument y);
#if CNNL_MAJOR >= 2
void set_attribute(Activation &, cnnlActivationDescAttribute_t, const void *value, size_t bytes);
#endif
void activated(Launch &, Activation, Argument x, Argument y);
void converted(Launch &, Argument x, cnnlCastDataType_t, Argument y);
void combined(Launch &, OpTensor, const void *alpha1, Argument a, const void *alpha2, Argument b,
              const void *beta, Argument y);
void compared(Launch &, cnnlLogicOp_t, Argument a, Argument b, Argument y);
void selected(Launch &, Argument condition, Argument a, Argument b, Argument y);

// movement_operators.cpp

void copied(Launch &, Argument x, Argument y);
void flipped(Launch &, const Integers &axes, Argument x, Argument y);
void filled(Launch &, const void *value, Argument y);
void index_selected(Launch &, int axis, Argument x, Argument index, Argument y);
void gathered(Launch &, int axis, Argument x, Argument index, Argument y);
void index_copied(Launch &, int axis, bool deterministic, Argument x, Argument source,
                  Argument index, Argument y);
void scatter_added(Launch &, int axis, Argument x, Argument index, Argument source, Argument y);

// axis_operators.cpp

struct Reduction {
  static constexpr const char *kind = "reduce descriptor";
  int mode = UNSET;
  Integers axes = {};
};

struct Norm {
  static constexpr const char *kind = "norm descriptor";
};

void reduced(Launch &, Reduction, Argument x, Argument y);
void scanned(Launch &, Types, Binary, Argument x, int axis, bool exclusive_or_reverse, Argument y);
void top(Launch &, Argument x, int k, int axis, bool largest, bool stable, Argument y,
         Argument index);
void softened(Launch &, cnnlSoftmaxAlgorithm_t, cnnlSoftmaxMode_t, Argument x, Argument y);
// `saved` is the inverse deviation, and for LayerNorm then the mean.
void normalised(Launch &, Argument x, int axis, Argument weight, Argument bias, float epsilon,
                Argument y, const std::vector<Argument> &saved);

// product_operators.cpp

struct MatMul {
  static constexpr const char *kind = "matmul descriptor";
  bool transpose_a = false, transpose_b = false, tf32 = true;
  std::optional<DType> compute = {};

  void set(cnnlMatMulDescAttribute_t attribute, int32_t value);
};

// `problem` is what it was found for, as text.
struct Heuristic {
  static constexpr const char *kind = "heuristic result";
  std::string problem = {};
  size_t workspace = 0;
};

struct Algorithm {
  static constexpr const char *kind = "matmul algorithm";
  std::string problem = {};
};

struct Convolution {
  static constexpr const char *kind = "convolution descriptor";
  Window window = {};
  int groups = 0;
  bool tf32 = true;

  void set(int rank, const int *pad, const int *stride, const int *dilation, int group_count,
           cnnlDataType_t compute);
};

struct Pool {
  static constexpr const char *kind = "pooling descriptor";
  int mode = UNSET;
  Window window = {};
  bool ceiling = false;

  void set(cnnlPoolingMode_t, cnnlNanPropagation_t, const Window &, bool rounds_up);
};

void heuristic(cnnlHandle_t, bool batched, cnnlMatMulDescriptor_t, cnnlTensorDescriptor_t a,
               cnnlTensorDescriptor_t b, cnnlTensorDescriptor_t y, int wanted,
               cnnlMatMulHeuristicResult_t *results, int *found);
void choose_algorithm(cnnlMatMulHeuristicResult_t, cnnlMatMulAlgo_t, size_t *workspace);
void product(Launch &, bool batched, cnnlMatMulDescriptor_t, cnnlMatMulAlgo_t, const void *alpha,
             Argument a, Argument b, const void *beta, Argument y);
void convolved(Launch &, Convolution, Argument x, Argument weight, Argument bias, Argument y);
// The table that averaging needs on the device in CNNL 2. Its bytes only identify the problem.
std::string extra_input(int mode, int64_t height, int64_t width);
void write_extra_input(const Pool &, const Tensor &y, void *host);
void pooled(Launch &, Pool, Argument x, Argument y, std::optional<const void *> extra);

} // namespace standin
