"""Reductions that are built from the basic ones."""

from __future__ import annotations

import math

from opgraph.ir.desc import normalize_axis
from opgraph.ir.origin import blame_call
from opgraph.ops import reductions
from opgraph.ops.composing import rounded_once
from opgraph.ops.elementwise import exp, log, sqrt, where
from opgraph.ops.reductions import Axis
from opgraph.ops.sizes import positions
from opgraph.ops.value import Value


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


@blame_call("argmax")
def argmax(x: Value, axis: int = -1, keepdims: bool = False, last: bool = False) -> Value:
    """The int64 index of the first, or `last`, largest element. NaN counts as largest."""
    return _position_of(x, x.max(axis, keepdims=True), axis, keepdims, last)


@blame_call("argmin")
def argmin(x: Value, axis: int = -1, keepdims: bool = False, last: bool = False) -> Value:
    """The int64 index of the first, or `last`, smallest element. NaN counts as smallest."""
    return _position_of(x, x.min(axis, keepdims=True), axis, keepdims, last)


def _position_of(x: Value, extreme: Value, axis: int, keepdims: bool, last: bool) -> Value:
    axis = normalize_axis(axis, x.ndim)
    x[(slice(None),) * axis + (0,)]  # refuses an empty axis, also once its size is known
    found = (x == extreme) | (x != x)
    if last:
        return where(found, positions(x, axis), -1).max(axis, keepdims)
    return where(found, positions(x, axis), 2**63 - 1).min(axis, keepdims)
