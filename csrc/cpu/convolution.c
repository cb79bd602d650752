/* The "convolution" kernel: a "matmul" whose left operand is the windows of a dense float32 image.
 *
 * It has matmul's operands and attributes, and "slides" and "groups". The weight is
 * [taps * channels / groups][outputs], and if it is packed each group's columns take
 * "matrix_bytes". With "balanced_word", winograd.c may compute it instead. */
#include "matmul.h"
#include "winograd.h"

enum { SLIDE_FIELDS = 5 };

og_desc with_channels_last(const og_node *node, int operand) {
  const og_desc *given = &node->descs[operand];
  og_desc desc = *given;
  for (int axis = 1; axis < desc.rank && og_integer(node->attributes, "planar", 0); axis++) {
    const int own = axis < desc.rank - 1 ? axis + 1 : 1;
    desc.shape[axis] = given->shape[own], desc.strides[axis] = given->strides[own];
  }
  return desc;
}

window_geometry describe_windows(const og_node *node) {
  const og_desc image = with_channels_last(node, 0);
  const og_desc result = with_channels_last(node, node->input_count);
  const int64_t *fields = og_find_attribute(node->attributes, "slides")->integers;
  slide slides[2] = {{.size = 1, .stride = 1, .dilation = 1, .length = 1, .count = 1}};
  for (int axis = 1; axis < image.rank - 1; axis++, fields += SLIDE_FIELDS)
    slides[axis + 3 - image.rank] =
        (slide){fields[0], fields[1],         fields[2],         fields[3],
                fields[4], image.shape[axis], result.shape[axis]};
  return (window_geometry){image.shape[0], image.shape[image.rank - 1],
                           og_integer(node->attributes, "groups", 1), slides[0], slides[1]};
}

/* From [..., outputs] to [groups, ..., outputs / groups], with `rank` axes after the first. */
static og_desc groups_first(const og_desc *desc, int rank, int64_t groups) {
  og_desc split = {.dtype = desc->dtype, .rank = rank + 1};
  for (int axis = 0; axis <= rank; axis++) {
    const int own = axis - split.rank + desc->rank;
    split.shape[axis] = own < 0 ? 1 : desc->shape[own];
    split.strides[axis] = own < 0 ? 0 : desc->strides[own];
  }
  if (split.shape[rank] > 1) {
    split.shape[0] = groups, split.shape[rank] /= groups;
    split.strides[0] = split.shape[rank] * split.strides[rank];
  }
  return split;
}

og_status setup_direct_convolution(const og_device *device, const og_node *node,
                                   og_kernel **kernel) {
  const int operands = node->input_count + node->output_count, rank = node->descs[A].rank;
  if (operands > MAX_OPERANDS)
    return og_fail(OG_FAILED, "expected at most %d operands", MAX_OPERANDS);
  const window_geometry windows = describe_windows(node);
  og_desc descs[MAX_OPERANDS];
  for (int k = B; k < operands; k++) descs[k] = groups_first(&node->descs[k], rank, windows.groups);
  const int64_t matrix_bytes = og_integer(node->attributes, "matrix_bytes", 0);
  if (matrix_bytes) descs[B].strides[0] = matrix_bytes / og_dtype_size(descs[B].dtype);
  /* The windows are found by their numbers, so they need no strides. */
  descs[A] = (og_desc){.dtype = OG_FLOAT32, .rank = rank + 1};
  memcpy(descs[A].shape, descs[operands - 1].shape, sizeof descs[A].shape);
  descs[A].shape[rank] = node->descs[B].shape[0];
  og_node product = *node;
  product.descs = descs;
  return setup_product(device, &product, &windows, kernel);
}

og_status setup_convolution(const og_device *device, const og_node *node, og_kernel **kernel) {
  return (suits_winograd(node) ? setup_winograd : setup_direct_convolution)(device, node, kernel);
}
