"""Reductions that are built from the basic ones."""

from __future__ import annotations

import math
from typing import ClassVar

import attrs

from opgraph.ir.desc import TensorDesc
from opgraph.ir.origin import blame_call
from opgraph.ops import reductions
from opgraph.ops.composing import rounded_once
from opgraph.ops.elementwise import exp, log, sqrt, where
from opgraph.ops.operation import Operation
from opgraph.ops.reductions import Axis
from opgraph.ops.sizes import positions
from opgraph.ops.value import Value
from opgraph.ops.views import Select, squeeze


def any(x: Value, axis: Axis = None, keepdims: bool = False) -> Value:
    """Whether any element is non-zero."""
    return reductions.max(x.astype("bool"), axis, keepdims)


def all(x: Value, axis: Axis = None, keepdims: bool = False) -> Value:
    """Whether every element is non-zero."""
    return reductions.min(x.astype("bool"), axis, keepdims)


@rounded_once
def var(x: Value, axis: Axis = None, keepdims: bool = False) -> Value:
    """The mean squared distance from the mean."""
    centered = x - x.mean(axis, keepdims=True)
    return (centered * centered).mean(axis, keepdims)


@rounded_once
def vector_norm(x: Value, axis: Axis = None, keepdims: bool = False, order: float = 2) -> Value:
    """sum(|x| ** order) ** (1 / order)."""
    if order == 1:
        return abs(x).sum(axis, keepdims)
    if order == 2:
        return sqrt((x * x).sum(axis, keepdims))
    return (abs(x) ** order).sum(axis, keepdims) ** (1 / order)


@rounded_once
def logsumexp(x: Value, axis: Axis = None, keepdims: bool = False) -> Value:
    """log(sum(exp(x))), without overflow."""
    top = x.max(axis, keepdims=True)
    shift = where(abs(top) < math.inf, top, 0)
    result = log(exp(x - shift).sum(axis, keepdims=True)) + shift
    return result if keepdims else result.sum(axis)  # drops the axes, which have size 1


@attrs.frozen
class ArgExtreme(Operation):
    """Where the first, or `last`, extreme lies along `axis`, which is kept. NaN beats all."""

    axis: int = -1
    last: bool = False

    extreme: ClassVar[type[reductions.Reduction]]

    def output_descs(self, x: TensorDesc) -> list[TensorDesc]:
        Select(self.axis, 0).output_descs(x)  # refuses an empty axis
        return [TensorDesc(self.extreme(self.axis, True).output_descs(x)[0].shape, "int64")]

    def decompose(self, x: Value) -> Value:
        found = (x == self.extreme(self.axis, True)(x)) | (x != x)
        if self.last:
            return where(found, positions(x, self.axis), -1).max(self.axis, keepdims=True)
        return where(found, positions(x, self.axis), 2**63 - 1).min(self.axis, keepdims=True)


class Argmax(ArgExtreme):
    extreme = reductions.Max


class Argmin(ArgExtreme):
    extreme = reductions.Min


@blame_call("argmax")
def argmax(x: Value, axis: int = -1, keepdims: bool = False, last: bool = False) -> Value:
    """The int64 index of the first, or `last`, largest element. NaN counts as largest."""
    places: Value = Argmax(axis, last)(x)
    return places if keepdims else squeeze(places, axis)


@blame_call("argmin")
def argmin(x: Value, axis: int = -1, keepdims: bool = False, last: bool = False) -> Value:
    """The int64 index of the first, or `last`, smallest element. NaN counts as smallest."""
    places: Value = Argmin(axis, last)(x)
    return places if keepdims else squeeze(places, axis)
