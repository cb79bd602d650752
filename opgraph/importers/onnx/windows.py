"""Converters for convolution and pooling."""

from __future__ import annotations

from typing import Any

from opgraph import ops
from opgraph.errors import ModelFileError
from opgraph.importers.onnx.node import OnnxNode, converts
from opgraph.ir import dims
from opgraph.ir.desc import require_shape
from opgraph.ops import Value
from opgraph.ops.composing import require_choice
from opgraph.ops.quantization import centered
from opgraph.ops.windows import per_axis, slides_of, spatial_shape

_AUTO_PADS: dict[str, Any] = {"VALID": 0, "SAME_UPPER": "same", "SAME_LOWER": "same_lower"}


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
    options = _sliding(**sliding)
    if ceil_mode not in (0, 1):  # engines differ on what another number means
        raise ModelFileError(f"expected a ceil_mode of 0 or 1, found {ceil_mode}")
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
