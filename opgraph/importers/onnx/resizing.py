"""Converters for Resize and Upsample."""

from __future__ import annotations

import math
from typing import Any

from opgraph import ops
from opgraph.importers.onnx.node import OnnxNode, converts, is_given
from opgraph.ops import Value
from opgraph.ops.composing import require_choice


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
