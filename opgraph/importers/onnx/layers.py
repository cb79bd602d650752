"""Converters for normalisation, convolution, pooling, resizing and quantisation."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from opgraph import ops
from opgraph.errors import ModelFileError
from opgraph.importers.onnx.node import OnnxNode, converts, dtype_of, is_given
from opgraph.importers.onnx.tensors import flatten
from opgraph.ir import dims, dtypes
from opgraph.ir.desc import normalize_axis, require_shape
from opgraph.ops import Value
from opgraph.ops.composing import like, require_choice, widened
from opgraph.ops.quantization import centered
from opgraph.ops.windows import per_axis, slides_of, spatial_shape

_AUTO_PADS: dict[str, Any] = {"VALID": 0, "SAME_UPPER": "same", "SAME_LOWER": "same_lower"}


def _hardmax(x: Value, axis: int) -> Value:
    return ops.one_hot(ops.argmax(x, axis), x.shape[axis], axis, True, False).astype(x.dtype)


@converts("Softmax", "LogSoftmax", "Hardmax")
def _softmax(node: OnnxNode, x: Value, *, axis: int) -> Value:
    functions: dict[str, Any] = {
        "Softmax": ops.softmax,
        "LogSoftmax": ops.log_softmax,
        "Hardmax": _hardmax,
    }
    function: Callable[[Value, int], Value] = functions[node.op_type]
    if node.version < 13 and normalize_axis(axis, x.ndim) < x.ndim - 1:  # it took later axes too
        return function(flatten(node, x, axis=axis), 1).reshape(x.shape)
    return function(x, axis)


@converts("LayerNormalization")
def _layer_norm(
    node: OnnxNode,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    axis: int,
    epsilon: float,
    stash_type: int,
) -> Any:
    y = ops.layer_norm(x, weight, bias, epsilon, axis)
    if not any(node.wanted[1:]):
        return y
    axes, wide = range(axis % x.ndim, x.ndim), widened(x)
    statistics = wide.mean(axes, keepdims=True), ops.rsqrt(ops.var(wide, axes, True) + epsilon)
    return y, *(statistic.astype(dtype_of(stash_type)) for statistic in statistics)


@converts("RMSNormalization")
def _rms_norm(
    node: OnnxNode, x: Value, weight: Value, *, axis: int, epsilon: float, stash_type: int
) -> Value:
    if weight.dtype == x.dtype:
        return ops.rms_norm(x, weight, epsilon, axis)
    return ops.rms_norm(x, None, epsilon, axis).astype(weight.dtype) * weight


@converts("BatchNormalization")
def _batch_norm(
    node: OnnxNode,
    x: Value,
    *statistics: Value,
    epsilon: float,
    momentum: float,
    training_mode: int = 0,
    spatial: int = 1,
) -> Any:
    weight, bias, mean, variance = statistics
    if not training_mode and any(node.wanted[1:]):
        raise ModelFileError("expected inference, found the outputs of training")
    if not spatial or x.ndim == 1:  # statistics for each element, or for one channel
        rows = ops.BatchNorm(epsilon)(
            flatten(node, x, axis=1), *(s.reshape(-1) for s in statistics)
        )
        return rows.reshape(x.shape)
    if not training_mode:
        return ops.batch_norm(x, weight, bias, mean, variance, epsilon)
    axes = [0, *range(2, x.ndim)]
    current = widened(x).mean(axes), ops.var(widened(x), axes)
    running = [
        old * momentum + like(old, new) * (1 - momentum)
        for old, new in zip((mean, variance), current, strict=True)
    ]
    return ops.batch_norm(x, weight, bias, *current, epsilon), *running


@converts("InstanceNormalization")
def _instance_norm(
    node: OnnxNode, x: Value, weight: Value, bias: Value, *, epsilon: float
) -> Value:
    return ops.instance_norm(x, weight, bias, epsilon)


@converts("GroupNormalization")
def _group_norm(
    node: OnnxNode, x: Value, *affine: Value, num_groups: int, epsilon: float, stash_type: int = 1
) -> Value:
    if node.version < 21:  # one weight and bias for each group
        shape = (num_groups, x.shape[1] // num_groups)
        affine = tuple(ops.broadcast_to(values[:, None], shape).reshape(-1) for values in affine)
    weight, bias = affine
    return ops.group_norm(x, num_groups, weight, bias, epsilon)


@converts("LpNormalization")
def _lp_norm(node: OnnxNode, x: Value, *, axis: int, p: int) -> Value:
    return ops.normalize(x, axis, p)


@converts("LRN")
def _lrn(node: OnnxNode, x: Value, **attributes: Any) -> Value:
    return ops.local_response_norm(x, **attributes)


def _sliding(
    *, auto_pad: str, pads: list[int] | None = None, strides: Any = 1, dilations: Any = 1
) -> dict[str, Any]:
    """The options that convolutions and pools share, by our names."""
    require_choice("auto_pad", auto_pad or "NOTSET", "NOTSET", *_AUTO_PADS)
    half = len(pads or ()) // 2
    widths = list(zip(pads[:half], pads[half:], strict=True)) if pads else 0
    return {"stride": strides, "dilation": dilations, "padding": _AUTO_PADS.get(auto_pad, widths)}


@converts("Conv")
def _conv(
    node: OnnxNode,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    group: int,
    kernel_shape: list[int] | None = None,
    **sliding: Any,
) -> Value:
    taps = tuple(map(node.static, weight.shape[2:]))
    require_shape("a kernel", taps, tuple(kernel_shape or taps))
    return ops.conv(x, weight, bias, groups=group, **_sliding(**sliding))


@converts("ConvInteger")
def _conv_integer(
    node: OnnxNode,
    x: Value,
    weight: Value,
    x_zero: Value | None = None,
    weight_zero: Value | None = None,
    **attributes: Any,
) -> Value:
    if weight_zero is not None:
        weight_zero = weight_zero.reshape([-1, *[1] * (weight.ndim - 1)])
    return _conv(node, centered(x, x_zero), centered(weight, weight_zero), **attributes)


@converts("ConvTranspose")
def _conv_transpose(
    node: OnnxNode,
    x: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    group: int,
    kernel_shape: list[int] | None = None,
    output_padding: Any = 0,
    output_shape: list[int] | None = None,
    **sliding: Any,
) -> Value:
    options, lengths = _sliding(**sliding), spatial_shape(x.shape)
    for size in weight.shape:
        node.static(size)
    if output_shape is not None or isinstance(options["padding"], str):
        slides = slides_of(lengths, weight.shape[2:], options["stride"], options["dilation"], 0)
        extras = per_axis("output_padding", output_padding, len(lengths))
        options["padding"] = []
        for axis, (slide, length) in enumerate(zip(slides, lengths, strict=True)):
            wanted = output_shape[axis - len(lengths)] if output_shape else length * slide.stride
            total = slide.stride * (length - 1) + extras[axis] + slide.windows(0).span - wanted
            # An output larger than the input reaches is filled out at its end.
            before = dims.maximum(total + (sliding["auto_pad"] != "SAME_UPPER"), 0) // 2
            options["padding"].append((before, total - before))
    return ops.conv_transpose(
        x, weight, bias, groups=group, output_padding=output_padding, **options
    )


@converts("MaxPool", "AveragePool", "LpPool")
def _pool(
    node: OnnxNode,
    x: Value,
    *,
    kernel_shape: list[int],
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    storage_order: int = 0,
    p: int = 2,
    **sliding: Any,
) -> Value:
    if any(node.wanted[1:]):
        raise ModelFileError("its output of indices is not supported")
    options = _sliding(**sliding)
    options["ceil_mode"] = bool(ceil_mode) and sliding["auto_pad"] not in _AUTO_PADS
    if node.op_type == "AveragePool":
        if count_include_pad and options["ceil_mode"] and set(sliding.get("dilations", [1])) != {1}:
            raise ModelFileError(
                "dilations with both ceil_mode and count_include_pad have no agreed meaning: "
                "ONNX's reference and ONNX Runtime divide the last window differently"
            )
        return ops.avg_pool(x, kernel_shape, count_padding=bool(count_include_pad), **options)
    if node.op_type == "LpPool":
        return ops.lp_pool(x, kernel_shape, order=p, **options)
    return ops.max_pool(x, kernel_shape, **options)


@converts("GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool")
def _global_pool(node: OnnxNode, x: Value, *, p: int = 2) -> Value:
    axes = range(2, x.ndim)
    if node.op_type == "GlobalLpPool":
        return ops.vector_norm(x, axes, True, p)
    return (ops.max if node.op_type == "GlobalMaxPool" else ops.mean)(x, axes, True)


@converts("Upsample")
def _upsample(node: OnnxNode, x: Value, scales: Any, *, mode: str) -> Value:
    factors = dict(zip(range(x.ndim), node.numbers(scales), strict=True))
    for axis, factor in factors.items():
        rounding = "floor" if factor >= 1 else "ceil"
        x = ops.resize(
            x,
            scales={axis: factor},
            mode=mode.replace("bilinear", "linear"),
            coordinates="asymmetric",
            nearest_mode=rounding,
        )
    return x


@converts("Resize")
def _resize(
    node: OnnxNode,
    x: Value,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    **attributes: Any,
) -> Value:
    if node.version < 11:
        return _upsample(node, x, roi, **attributes)
    axes = attributes.pop("axes", range(x.ndim))
    policy = attributes.pop("keep_aspect_ratio_policy", "stretch")
    require_choice("a policy", policy, "stretch", "not_larger", "not_smaller")
    attributes["coordinates"] = attributes.pop("coordinate_transformation_mode")
    attributes["cubic_coefficient"] = attributes.pop("cubic_coeff_a")
    if attributes["coordinates"] == "tf_crop_and_resize":
        ends = node.numbers(roi)
        pairs = zip(ends[: len(axes)], ends[len(axes) :], strict=True)
        attributes["regions"] = dict(zip(axes, pairs, strict=True))
    if not is_given(sizes):
        return ops.resize(
            x, scales=dict(zip(axes, node.numbers(scales), strict=True)), **attributes
        )
    lengths = dict(zip(axes, node.dims(sizes), strict=True))
    if policy == "stretch":
        return ops.resize(x, lengths, **attributes)
    old = {axis: node.static(x.shape[axis]) for axis in axes}
    scale = (min if policy == "not_larger" else max)(node.static(lengths[a]) / old[a] for a in axes)
    kept = {axis: math.floor(scale * old[axis] + 0.5) for axis in axes}
    return ops.resize(x, kept, dict.fromkeys(axes, scale), **attributes)


@converts("QuantizeLinear")
def _quantize(
    node: OnnxNode,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    x = x.astype(
        dtype_of(precision)
        if precision
        else scale.dtype
        if dtypes.is_float(scale.dtype)
        else "float64"
    )
    dtype = zero.dtype if zero is not None else dtype_of(output_dtype) if output_dtype else "uint8"
    return ops.quantize(x, scale, 0 if zero is None else zero, dtype, axis, block_size)


@converts("DequantizeLinear")
def _dequantize(
    node: OnnxNode,
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Value:
    dtype = dtype_of(output_dtype) if output_dtype else scale.dtype
    return ops.dequantize(x, scale, 0 if zero is None else zero, dtype, axis, block_size)


@converts("DynamicQuantizeLinear")
def _dynamic_quantize(node: OnnxNode, x: Value) -> Any:
    return ops.dynamic_quantize(x)
