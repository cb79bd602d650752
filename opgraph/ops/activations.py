"""Activation functions. Each gives NaN for NaN, and its limit at either infinity."""

from __future__ import annotations

import math
from typing import Any, Literal

import attrs
import numpy as np

from opgraph.errors import ArgumentError
from opgraph.ir.dtypes import Array
from opgraph.ir.origin import blame_call
from opgraph.ops.elementwise import NUMBERS, Elementwise, per_element
from opgraph.ops.value import Value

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
        if self.approximate not in ("none", "tanh"):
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


relu, sigmoid, tanh, silu = Relu(), Sigmoid(), Tanh(), Silu()


def gelu(x: Value, approximate: Literal["none", "tanh"] = "none") -> Value:
    """GELU; see Gelu."""
    return Gelu(approximate)(x)
