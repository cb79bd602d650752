"""Softmax and the norms. They compute in at least float32, whatever they are given."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import attrs

from opgraph.errors import ArgumentError, DTypeError
from opgraph.ir import dtypes
from opgraph.ir.desc import TensorDesc, normalize_axis, require_broadcasts_to
from opgraph.ir.dtypes import DType
from opgraph.ops.builder import natural_dtype
from opgraph.ops.elementwise import exp, rsqrt
from opgraph.ops.operation import Operation
from opgraph.ops.value import Value


def _widened(x: Value) -> Value:
    return x.astype(dtypes.accumulator_of(x.dtype))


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
        wide = _widened(x)
        weights = exp(wide - wide.max(self.axis, keepdims=True))
        return (weights * (1 / weights.sum(self.axis, keepdims=True))).astype(x.dtype)


@attrs.frozen
class Norm(Operation):
    """Takes x, then optionally a weight and a bias. It normalises over the axes from `axis`."""

    eps: float = 1e-5
    axis: int = -1

    coarse: ClassVar[bool] = True
    centered: ClassVar[bool]

    def constant_dtype(self, position: int, value: Any, peers: Sequence[DType | None]) -> DType:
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
        y = _widened(x)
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


def rms_norm(x: Value, weight: Any = None, eps: float = 1e-5, axis: int = -1) -> Value:
    """RMSNorm over `axis` and all later axes."""
    result: Value = RmsNorm(eps, axis)(x, *([] if weight is None else [weight]))
    return result
