"""Converters for ops on images and channels, in either data format."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs

from opgraph import ops
from opgraph.errors import ModelFileError
from opgraph.importers.converting import move_blocks
from opgraph.importers.tensorflow.node import TensorFlowNode, converts, require_rank
from opgraph.importers.tensorflow.tensors import pairs_of
from opgraph.ir.desc import product
from opgraph.ops import Value
from opgraph.ops.composing import like, require_choice, widened
from opgraph.ops.views import expect_shape
from opgraph.ops.windows import channels_first, channels_last, slides_of


@attrs.frozen
class _Format:
    """Our ops take the channels first. The transposes around them are views, and cancel."""

    is_last: bool

    @classmethod
    def of(cls, name: str) -> _Format:
        require_choice("a data_format", name, "NHWC", "NCHW", "NDHWC", "NCDHW")
        return cls(name.endswith("C"))

    def enter(self, x: Value) -> Value:
        return channels_first(x) if self.is_last else x

    def leave(self, y: Value) -> Value:
        return channels_last(y) if self.is_last else y

    def spatial(self, what: str, values: Sequence[Any], neutral: Any = 1) -> list[Any]:
        """An attribute's entries without those for the batch and the channels."""
        _, *inner = values
        if (values[0], inner.pop(-1 if self.is_last else 0)) != (neutral, neutral):
            raise ModelFileError(f"expected {what} over the spatial axes only, found {values}")
        return inner

    def sliding(
        self,
        *,
        strides: Sequence[int],
        padding: str,
        explicit_paddings: Sequence[int] = (),
        dilations: Sequence[int] = (),
    ) -> dict[str, Any]:
        """The options that convolutions and pools share, by our names."""
        require_choice("a padding", padding, "SAME", "VALID", "EXPLICIT")
        widths: Any = "same" if padding == "SAME" else 0
        if padding == "EXPLICIT":
            widths = self.spatial("padding", pairs_of(explicit_paddings), (0, 0))
        return {
            "stride": self.spatial("strides", strides),
            "padding": widths,
            "dilation": self.spatial("dilations", dilations) if dilations else 1,
        }


@converts("BiasAdd", "BiasAddV1")
def _bias_add(node: TensorFlowNode, x: Value, bias: Value, *, data_format: str = "NHWC") -> Value:
    require_rank(1, bias)
    require_rank(2, x, or_more=True)
    axis = x.ndim - 1 if _Format.of(data_format).is_last else 1
    x = expect_shape(x, (*x.shape[:axis], *bias.shape, *x.shape[axis + 1 :]))
    return x + (bias if axis == x.ndim - 1 else ops.expand_dims(bias, range(1, x.ndim - 1)))


def _kernel(node: TensorFlowNode, weight: Value) -> Value:
    """From [..., in, out] to [out, in, ...]."""
    for size in weight.shape:
        node.static(size)
    return weight.transpose([weight.ndim - 1, weight.ndim - 2, *range(weight.ndim - 2)])


@converts("Conv2D", "Conv3D", "DepthwiseConv2dNative")
def _conv(
    node: TensorFlowNode, x: Value, weight: Value, *, data_format: str = "NHWC", **sliding: Any
) -> Value:
    require_rank(5 if node.op_type == "Conv3D" else 4, x, weight)
    layout = _Format.of(data_format)
    x = layout.enter(x)
    if node.op_type == "DepthwiseConv2dNative":
        x = expect_shape(x, (x.shape[0], weight.shape[2], *x.shape[2:]))
        weight = weight.reshape([*weight.shape[:2], 1, product(weight.shape[2:])])
    groups = node.static(x.shape[1]) // node.static(weight.shape[-2])
    return layout.leave(
        ops.conv(x, _kernel(node, weight), groups=groups, **layout.sliding(**sliding))
    )


@converts("Conv2DBackpropInput")
def _conv_transpose(
    node: TensorFlowNode,
    sizes: Value,
    weight: Value,
    x: Value,
    *,
    data_format: str = "NHWC",
    **sliding: Any,
) -> Value:
    require_rank(4, x, weight)
    layout, shape = _Format.of(data_format), tuple(node.dims(sizes))
    options, x, kernel = layout.sliding(**sliding), layout.enter(x), _kernel(node, weight)
    lengths = shape if len(shape) == 2 else shape[1:3] if layout.is_last else shape[2:]
    slides = slides_of(lengths, kernel.shape[2:], **options)
    counts = [slide.count(length) for slide, length in zip(slides, lengths, strict=True)]
    x = expect_shape(x, (*x.shape[:2], *counts))
    options["padding"] = [
        (s.before, (count - 1) * s.stride + s.windows(0).span - s.before - length)
        for s, count, length in zip(slides, counts, lengths, strict=True)
    ]
    y = layout.leave(ops.conv_transpose(x, kernel, **options))
    return y if len(shape) == 2 else expect_shape(y, shape)


@converts("MaxPool", "MaxPool3D", "AvgPool", "AvgPool3D")
def _pool(
    node: TensorFlowNode,
    x: Value,
    *,
    ksize: Sequence[int],
    data_format: str = "NHWC",
    **sliding: Any,
) -> Value:
    require_rank(5 if node.op_type.endswith("3D") else 4, x)
    layout = _Format.of(data_format)
    pool = ops.max_pool if node.op_type.startswith("Max") else ops.avg_pool
    size = layout.spatial("a window", ksize)
    return layout.leave(pool(layout.enter(x), size, **layout.sliding(**sliding)))


@converts("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def _batch_norm(
    node: TensorFlowNode,
    x: Value,
    scale: Value,
    offset: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-4,
    data_format: str = "NHWC",
    is_training: bool = True,
    exponential_avg_factor: float = 1.0,
) -> Value:
    """Only the first output. Keras writes LayerNorm in training mode, with a batch of one."""
    layout = _Format.of(data_format)
    require_rank(len(data_format), x)
    x = layout.enter(x)
    if not is_training:
        return layout.leave(ops.batch_norm(x, scale, offset, mean, variance, epsilon))
    is_single, channels = x.shape[0] == 1, x.shape[1]
    by_channel = x if is_single else ops.swapaxes(x, 0, 1)
    rows = widened(by_channel.reshape([channels, x.shape[0] * product(x.shape[2:])]))
    scale, offset = (expect_shape(each, (channels,))[:, None] for each in (scale, offset))
    y = ops.layer_norm(rows, eps=epsilon) * like(rows, scale) + like(rows, offset)
    y = y.astype(x.dtype).reshape(by_channel.shape)
    return layout.leave(y if is_single else ops.swapaxes(y, 0, 1))


@converts("LRN")
def _local_response_norm(
    node: TensorFlowNode,
    x: Value,
    *,
    depth_radius: int = 5,
    bias: float = 1.0,
    alpha: float = 1.0,
    beta: float = 0.5,
) -> Value:
    require_rank(4, x)
    size = 2 * depth_radius + 1
    return channels_last(ops.local_response_norm(channels_first(x), size, alpha * size, beta, bias))


@converts("DepthToSpace", "SpaceToDepth")
def _move_blocks(
    node: TensorFlowNode, x: Value, *, block_size: int, data_format: str = "NHWC"
) -> Value:
    layout = _Format.of(data_format)
    return layout.leave(move_blocks(node, layout.enter(x), block_size))


@converts("ResizeBilinear", "ResizeNearestNeighbor")
def _resize(
    node: TensorFlowNode,
    x: Value,
    size: Value,
    *,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
) -> Value:
    require_rank(4, x)
    lengths = dict(zip((1, 2), node.dims(size), strict=True))
    is_linear = node.op_type == "ResizeBilinear"
    centred = "half_pixel" if is_linear else "tf_half_pixel_for_nn"
    coordinates = (
        "align_corners" if align_corners else centred if half_pixel_centers else "asymmetric"
    )
    if is_linear:
        return ops.resize(x.astype("float32"), lengths, mode="linear", coordinates=coordinates)
    rounding = "round_prefer_ceil" if align_corners else "floor"
    return ops.resize(x, lengths, coordinates=coordinates, nearest_mode=rounding)
