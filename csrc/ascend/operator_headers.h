// The declarations of the ops in operators.cpp.
#ifndef OPGRAPH_ASCEND_OPERATOR_HEADERS_H
#define OPGRAPH_ASCEND_OPERATOR_HEADERS_H

#include <aclnnop/aclnn_abs.h>
#include <aclnnop/aclnn_acos.h>
#include <aclnnop/aclnn_acosh.h>
#include <aclnnop/aclnn_add.h>
#include <aclnnop/aclnn_addmm.h>
#include <aclnnop/aclnn_amax.h>
#include <aclnnop/aclnn_amin.h>
#include <aclnnop/aclnn_asin.h>
#include <aclnnop/aclnn_asinh.h>
#include <aclnnop/aclnn_atan.h>
#include <aclnnop/aclnn_atanh.h>
#include <aclnnop/aclnn_avgpool2d.h>
#include <aclnnop/aclnn_batch_norm.h>
#include <aclnnop/aclnn_bitwise_and_tensor.h>
#include <aclnnop/aclnn_bitwise_not.h>
#include <aclnnop/aclnn_bitwise_or_tensor.h>
#include <aclnnop/aclnn_bitwise_xor_tensor.h>
#include <aclnnop/aclnn_cast.h>
#include <aclnnop/aclnn_ceil.h>
#include <aclnnop/aclnn_convolution.h>
#include <aclnnop/aclnn_copy.h>
#include <aclnnop/aclnn_cos.h>
#include <aclnnop/aclnn_cosh.h>
#include <aclnnop/aclnn_cumsum.h>
#include <aclnnop/aclnn_div.h>
#include <aclnnop/aclnn_eq_tensor.h>
#include <aclnnop/aclnn_erf.h>
#include <aclnnop/aclnn_exp.h>
#include <aclnnop/aclnn_expm1.h>
#include <aclnnop/aclnn_fill_scalar.h>
#include <aclnnop/aclnn_flip.h>
#include <aclnnop/aclnn_floor.h>
#include <aclnnop/aclnn_floor_divide.h>
#include <aclnnop/aclnn_fmod_tensor.h>
#include <aclnnop/aclnn_gather.h>
#include <aclnnop/aclnn_gather_v2.h>
#include <aclnnop/aclnn_ge_tensor.h>
#include <aclnnop/aclnn_gt_tensor.h>
#include <aclnnop/aclnn_index_copy.h>
#include <aclnnop/aclnn_layer_norm.h>
#include <aclnnop/aclnn_le_tensor.h>
#include <aclnnop/aclnn_log.h>
#include <aclnnop/aclnn_log1p.h>
#include <aclnnop/aclnn_logsoftmax.h>
#include <aclnnop/aclnn_lt_tensor.h>
#include <aclnnop/aclnn_matmul.h>
#include <aclnnop/aclnn_maximum.h>
#include <aclnnop/aclnn_mean.h>
#include <aclnnop/aclnn_minimum.h>
#include <aclnnop/aclnn_mul.h>
#include <aclnnop/aclnn_ne_tensor.h>
#include <aclnnop/aclnn_neg.h>
#include <aclnnop/aclnn_pow_tensor_tensor.h>
#include <aclnnop/aclnn_prod.h>
#include <aclnnop/aclnn_reduce_sum.h>
#include <aclnnop/aclnn_relu.h>
#include <aclnnop/aclnn_round.h>
#include <aclnnop/aclnn_rsqrt.h>
#include <aclnnop/aclnn_s_where.h>
#include <aclnnop/aclnn_scatter.h>
#include <aclnnop/aclnn_sigmoid.h>
#include <aclnnop/aclnn_sign.h>
#include <aclnnop/aclnn_silu.h>
#include <aclnnop/aclnn_sin.h>
#include <aclnnop/aclnn_sinh.h>
#include <aclnnop/aclnn_softmax.h>
#include <aclnnop/aclnn_sort.h>
#include <aclnnop/aclnn_sqrt.h>
#include <aclnnop/aclnn_sub.h>
#include <aclnnop/aclnn_tan.h>
#include <aclnnop/aclnn_tanh.h>

// Older toolkits lack these.
#if __has_include(<aclnnop/aclnn_cumprod.h>)
#include <aclnnop/aclnn_cumprod.h>
#endif
#if __has_include(<aclnnop/aclnn_gelu_v2.h>)
#include <aclnnop/aclnn_gelu_v2.h>
#endif
#if __has_include(<aclnnop/aclnn_left_shift.h>)
#include <aclnnop/aclnn_left_shift.h>
#endif
#if __has_include(<aclnnop/aclnn_max_pool.h>)
#include <aclnnop/aclnn_max_pool.h>
#endif
#if __has_include(<aclnnop/aclnn_prompt_flash_attention_v3.h>)
#include <aclnnop/aclnn_prompt_flash_attention_v3.h>
#endif
#if __has_include(<aclnnop/aclnn_right_shift.h>)
#include <aclnnop/aclnn_right_shift.h>
#endif
#if __has_include(<aclnnop/aclnn_rms_norm.h>)
#include <aclnnop/aclnn_rms_norm.h>
#endif
#if __has_include(<aclnnop/aclnn_rotary_position_embedding.h>)
#include <aclnnop/aclnn_rotary_position_embedding.h>
#endif
#if __has_include(<aclnnop/aclnn_swi_glu.h>)
#include <aclnnop/aclnn_swi_glu.h>
#endif

#endif
