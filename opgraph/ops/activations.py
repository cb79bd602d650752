"""Activation functions. Each gives NaN for NaN, and its limit at either infinity."""

from __future__ import annotations

import math
from typing import Any, ClassVar, Literal

import attrs
import numpy as np

from opgraph.errors import ArgumentError
from opgraph.ir import dtypes
from opgraph.ir.desc import TensorDesc
from opgraph.ir.dtypes import Array
from opgraph.ir.origin import blame_call
from opgraph.ops.composing import like, rounded_once, widened
from opgraph.ops.elementwise import NUMBERS, Elementwise, clip, exp, per_element, where
from opgraph.ops.maths import expm1, log1p
from opgraph.ops.operation import Operation
from opgraph.ops.value import Value
from opgraph.ops.views import Split, split

GELU_TANH_SCALE = math.sqrt(2 / math.pi)
GELU_TANH_CUBIC = 0.044715


def _logistic(x: Array) -> Any:
    return np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x)))


def _gated(x: Array, gate: Array) -> Any:
    return np.where(gate == 0, -0.0, x * gate)


class Relu(Elementwise):
    kinds = NUMBERS

    @staticmethod
    def function(x: Array) -> Any:
        return np.maximum(x, 0)


class Sigmoid(Elementwise):
    function = _logistic


class Tanh(Elementwise):
    function = np.tanh


class Silu(Elementwise):
    """x * sigmoid(x)."""

    @staticmethod
    def function(x: Array) -> Any:
        return _gated(x, _logistic(x))


@attrs.frozen
class Gelu(Elementwise):
    """x times the normal distribution function of x: exact, or in the "tanh" approximation."""

    approximate: Literal["none", "tanh"] = "none"

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.approximate, str) or self.approximate not in ("none", "tanh"):
            with blame_call("gelu"):
                raise ArgumentError(
                    f"expected approximate to be 'none' or 'tanh', found {self.approximate!r}"
                )

    @property
    def name(self) -> str:
        return "gelu_tanh" if self.approximate == "tanh" else "gelu"

    def reference(self, *arrays: Array) -> Array:
        x = arrays[0].astype(np.float64)
        if self.approximate == "tanh":
            gate = _logistic(2 * GELU_TANH_SCALE * (x + GELU_TANH_CUBIC * x**3))
        else:
            gate = per_element(math.erfc)(-x / math.sqrt(2)) / 2
        return np.asarray(_gated(x, gate), arrays[0].dtype)

    def __str__(self) -> str:
        return self.name


@attrs.frozen
class SwiGlu(Operation):
    """silu(a) * b, where a and b are the first and second halves of x along `axis`."""

    axis: int = -1

    coarse: ClassVar[bool] = True

    def output_descs(self, x: TensorDesc) -> list[TensorDesc]:
        dtypes.require_kind(x.dtype, "float")
        return Split(2, self.axis).output_descs(x)[:1]

    def decompose(self, x: Value) -> Value:
        gate, up = map(widened, split(x, 2, self.axis))
        return (silu(gate) * up).astype(x.dtype)


relu, sigmoid, tanh, silu = Relu(), Sigmoid(), Tanh(), Silu()


def gelu(x: Value, approximate: Literal["none", "tanh"] = "none") -> Value:
    """GELU; see Gelu."""
    return Gelu(approximate)(x)


def swiglu(x: Value, axis: int = -1) -> Value:
    """silu of the first half of `x` along `axis`, times the second half."""
    result: Value = SwiGlu(axis)(x)
    return result


@rounded_once
def fast_gelu(x: Value) -> Value:
    """x * sigmoid(1.702 * x), which is also called quick GELU."""
    return clip(x, -1e30) * sigmoid(1.702 * x)


@rounded_once
def leaky_relu(x: Value, slope: Any = 0.01) -> Value:
    """x, or slope * x below zero. With a tensor as the slope it is PReLU."""
    return where(x < 0, x * like(x, slope), x)


@rounded_once
def elu(x: Value, alpha: float = 1.0) -> Value:
    """x, or alpha * (exp(x) - 1) below zero."""
    return where(x < 0, alpha * expm1(x), x)


@rounded_once
def selu(x: Value, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Value:
    """gamma * elu(x, alpha)."""
    return gamma * elu(x, alpha)


@rounded_once
def celu(x: Value, alpha: float = 1.0) -> Value:
    """x, or alpha * (exp(x / alpha) - 1) below zero."""
    return where(x < 0, alpha * expm1(x / alpha), x)


@rounded_once
def hard_sigmoid(x: Value, slope: float = 1 / 6, offset: float = 0.5) -> Value:
    """slope * x + offset, limited to [0, 1]."""
    return clip(x * slope + offset, 0, 1)


@rounded_once
def hard_swish(x: Value) -> Value:
    """x * hard_sigmoid(x)."""
    return clip(x, -3) * hard_sigmoid(x)


@rounded_once
def softplus(x: Value) -> Value:
    """log(1 + exp(x)), without overflow."""
    return relu(x) + log1p(exp(-abs(x)))


@rounded_once
def softsign(x: Value) -> Value:
    """x / (1 + |x|)."""
    finite = clip(x, -1e30, 1e30)
    return finite / (1 + abs(finite))


@rounded_once
def mish(x: Value) -> Value:
    """x * tanh(softplus(x))."""
    return clip(x, -1e30) * tanh(softplus(x))
