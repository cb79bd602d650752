"""Softmax and the norms. They compute in at least float32, whatever they are given."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import attrs

from opgraph.errors import ArgumentError, DTypeError
from opgraph.ir import dtypes
from opgraph.ir.desc import (
    TensorDesc,
    normalize_axis,
    product,
    require_broadcasts_to,
    require_shape,
)
from opgraph.ir.dims import Dim
from opgraph.ir.dtypes import DType
from opgraph.ir.origin import blame_call
from opgraph.ops.builder import natural_dtype
from opgraph.ops.composing import like, require_tensor, rounded_once, widened
from opgraph.ops.elementwise import exp, rsqrt, where
from opgraph.ops.maths import log1p
from opgraph.ops.operation import Operation, SameType
from opgraph.ops.shaping import pad
from opgraph.ops.statistics import vector_norm
from opgraph.ops.value import Value
from opgraph.ops.windows import Windows


@attrs.frozen
class Softmax(Operation):
    """exp(x) / sum(exp(x)) along `axis`. A row that is all -inf gives NaN."""

    axis: int = -1

    coarse: ClassVar[bool] = True

    def output_descs(self, x: TensorDesc) -> list[TensorDesc]:
        dtypes.require_kind(x.dtype, "float")
        normalize_axis(self.axis, x.rank)
        return [x]

    def decompose(self, x: Value) -> Value:
        wide = widened(x)
        weights = exp(wide - wide.max(self.axis, keepdims=True))
        return (weights * (1 / weights.sum(self.axis, keepdims=True))).astype(x.dtype)


class LogSoftmax(Softmax):
    """The logarithm of Softmax."""

    def decompose(self, x: Value) -> Value:
        wide = widened(x)
        shifted = wide - wide.max(self.axis, keepdims=True)
        # The largest term is exactly 1. Summed with it, small ones would be rounded away.
        is_top = shifted == 0
        ties = is_top.astype(wide.dtype).sum(self.axis, keepdims=True) - 1
        rest = where(is_top, 0, exp(shifted)).sum(self.axis, keepdims=True)
        return (shifted - log1p(rest + ties)).astype(x.dtype)


@attrs.frozen
class Norm(Operation):
    """Takes x, then optionally a weight and a bias. It normalises over the axes from `axis`."""

    eps: float = 1e-5
    axis: int = -1

    coarse: ClassVar[bool] = True
    centered: ClassVar[bool]

    def constant_dtype(self, position: int, value: Any, peers: Sequence[DType | None]) -> DType:
        if type(value) in (int, tuple):  # PyTorch's layer_norm has a shape in this place
            raise ArgumentError(f"expected an array as the weight or bias, found {value!r}")
        if peers[0] is None or not dtypes.is_float(peers[0]):
            return natural_dtype(value)
        is_exact = hasattr(value, "dtype") and value.dtype == peers[0]
        return peers[0] if is_exact else dtypes.accumulator_of(peers[0])

    def output_descs(self, x: TensorDesc, *affine: TensorDesc) -> list[TensorDesc]:
        dtypes.require_kind(x.dtype, "float")
        normalize_axis(self.axis, x.rank)
        if not (hasattr(self.eps, "__float__") and self.eps >= 0):
            raise ArgumentError(f"expected eps to be 0 or more, found {self.eps!r}")
        for what, desc in zip(("a weight", "a bias"), affine, strict=False):
            require_broadcasts_to(what, desc.shape, x.shape)
            wide = dtypes.accumulator_of(x.dtype)
            if not dtypes.is_float(desc.dtype) or desc.dtype.itemsize > wide.itemsize:
                raise DTypeError(f"expected {what} of floats up to {wide}, found {desc.dtype}")
        return [x]

    def decompose(self, x: Value, weight: Value | None = None, bias: Value | None = None) -> Value:
        axes = range(self.axis % x.ndim, x.ndim)
        y = widened(x)
        if self.centered:
            y = y - y.mean(axes, keepdims=True)
        y = y * rsqrt((y * y).mean(axes, keepdims=True) + self.eps)
        if weight is not None:
            y = y * weight.astype(y.dtype)
        if bias is not None:
            y = y + bias.astype(y.dtype)
        return y.astype(x.dtype)


class LayerNorm(Norm):
    """(x - mean) / sqrt(variance + eps) * weight + bias."""

    centered = True


class RmsNorm(Norm):
    """x / sqrt(mean(x * x) + eps) * weight + bias."""

    centered = False


def softmax(x: Value, axis: int = -1) -> Value:
    """Softmax along `axis`; see Softmax."""
    result: Value = Softmax(axis)(x)
    return result


def layer_norm(
    x: Value, weight: Any = None, bias: Any = None, eps: float = 1e-5, axis: int = -1
) -> Value:
    """LayerNorm over `axis` and all later axes."""
    if weight is None and bias is not None:
        weight = 1.0
    affine = [operand for operand in (weight, bias) if operand is not None]
    result: Value = LayerNorm(eps, axis)(x, *affine)
    return result


def rms_norm(
    x: Value, weight: Any = None, eps: float = 1e-5, axis: int = -1, weight_offset: float = 0
) -> Value:
    """RMSNorm over `axis` and all later axes. Gemma's has a `weight_offset` of 1."""
    if weight_offset and weight is not None:
        with blame_call("rms_norm"):
            weight = like(widened(require_tensor(x)), weight) + weight_offset
    result: Value = RmsNorm(eps, axis)(x, *([] if weight is None else [weight]))
    return result


@blame_call("add_rms_norm")
def add_rms_norm(
    x: Value,
    residual: Any,
    weight: Any = None,
    eps: float = 1e-5,
    axis: int = -1,
    weight_offset: float = 0,
) -> tuple[Value, Value]:
    """The `rms_norm` of x + residual, and that sum. A post-norm layer uses only the first."""
    total = require_tensor(x) + residual
    return rms_norm(total, weight, eps, axis, weight_offset), total


@blame_call("add_layer_norm")
def add_layer_norm(
    x: Value, residual: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5, axis: int = -1
) -> tuple[Value, Value]:
    """The `layer_norm` of x + residual, and that sum. A post-norm layer uses only the first."""
    total = require_tensor(x) + residual
    return layer_norm(total, weight, bias, eps, axis), total


@attrs.frozen
class BatchNorm(SameType):
    """Takes x [batch, channels, ...], and a weight, bias, mean and variance for each channel."""

    eps: float = 1e-5

    coarse: ClassVar[bool] = True

    def output_descs(self, x: TensorDesc, *statistics: TensorDesc) -> list[TensorDesc]:
        for desc in (x, *statistics):
            dtypes.require_kind(desc.dtype, "float")
        for desc in statistics:
            require_shape("a channel statistic", desc.shape, (x.shape[normalize_axis(1, x.rank)],))
        return [x]

    def factor(self, dtype: DType, weight: Value, variance: Value) -> Value:
        return weight.astype(dtype) * rsqrt(variance.astype(dtype) + self.eps)

    def decompose(
        self, x: Value, weight: Value, bias: Value, mean: Value, variance: Value
    ) -> Value:
        y = widened(x)
        y = (y - _per_channel(y, mean)) * _per_channel(y, self.factor(y.dtype, weight, variance))
        return (y + _per_channel(y, bias)).astype(x.dtype)


def _per_channel(x: Value, values: Any) -> Value:
    return like(x, values).reshape([x.shape[1], *[1] * (x.ndim - 2)])


def batch_norm(
    x: Value, weight: Any, bias: Any, mean: Any, variance: Any, eps: float = 1e-5
) -> Value:
    """(x - mean) / sqrt(variance + eps) * weight + bias, by channel. It folds into a `conv`."""
    result: Value = BatchNorm(eps)(x, weight, bias, mean, variance)
    return result


@rounded_once
def group_norm(
    x: Value, groups: Dim, weight: Any = None, bias: Any = None, eps: float = 1e-5
) -> Value:
    """Normalise each of `groups` groups of channels, then scale and shift each channel."""
    channels = x.shape[normalize_axis(1, x.ndim)]
    rows = x.reshape([x.shape[0], groups, channels // groups * product(x.shape[2:])])
    y = layer_norm(rows, eps=eps).reshape(x.shape)
    y = y if weight is None else y * _per_channel(y, weight)
    return y if bias is None else y + _per_channel(y, bias)


@blame_call("instance_norm")
def instance_norm(x: Value, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Value:
    """`group_norm` with a group for each channel."""
    return group_norm(x, x.shape[normalize_axis(1, x.ndim)], weight, bias, eps)


@rounded_once
def local_response_norm(
    x: Value, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Value:
    """x / (bias + alpha * m) ** beta, where m is the mean square over `size` nearby channels."""
    squares = pad(x * x, {1: ((size - 1) // 2, size // 2)})
    nearby: Value = Windows(1, size)(squares)
    return x / (bias + alpha * nearby.mean(-1)) ** beta


@rounded_once
def normalize(x: Value, axis: int = -1, order: float = 2) -> Value:
    """`x` divided by its `vector_norm` along `axis`. Where that is 0, the result is 0."""
    norm = vector_norm(x, axis, keepdims=True, order=order)
    return where(norm == 0, 0, x / norm)


def log_softmax(x: Value, axis: int = -1) -> Value:
    """log(softmax(x)), accurate both far below zero and close to it."""
    result: Value = LogSoftmax(axis)(x)
    return result
