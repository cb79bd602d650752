"""Converters for softmax, the normalisations and rotary embedding."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from opgraph import ops
from opgraph.errors import ModelFileError
from opgraph.importers.onnx.node import OnnxNode, converts, dtype_of
from opgraph.importers.onnx.tensors import flatten
from opgraph.ir.desc import normalize_axis
from opgraph.ops import Value
from opgraph.ops.composing import like, widened
from opgraph.ops.rotation import Style
from opgraph.ops.views import expect_shape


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


@converts("RotaryEmbedding")
def _rotary(
    node: OnnxNode,
    x: Value,
    cos: Value,
    sin: Value,
    position_ids: Value | None = None,
    *,
    interleaved: int,
    rotary_embedding_dim: int,
    num_heads: int = 0,
) -> Value:
    if x.ndim != 4 and (x.ndim != 3 or num_heads < 1):
        raise ModelFileError(f"expected 4 axes, or 3 and num_heads, found {x.desc}")
    heads = x if x.ndim == 4 else x.reshape([*x.shape[:2], num_heads, x.shape[2] // num_heads])
    pairs = (rotary_embedding_dim or heads.shape[-1]) // 2

    def table(cache: Value) -> Value:
        rows = cache if position_ids is None else ops.gather(cache, position_ids)
        return ops.expand_dims(rows[..., :pairs], -3 if x.ndim == 4 else -2)

    tables = [expect_shape(each, (*each.shape[:-1], pairs)) for each in map(table, (cos, sin))]
    style: Style = "interleaved" if interleaved else "halves"
    return ops.rotary(heads, tables[0], tables[1], style).reshape(x.shape)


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
