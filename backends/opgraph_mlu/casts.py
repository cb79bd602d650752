"""Every cast from the few that CNNL has in all its versions, with no second rounding."""

from __future__ import annotations

from typing import Any

import numpy as np

import opgraph as og
from opgraph import ops
from opgraph.expansions import Obstacle, Remedy, retyping

_OFFERED = {
    "float32": ("bool", "int32", "int64", "float16", "bfloat16", "float64"),
    "int32": ("bool", "int8", "uint8", "int16"),
    "int64": ("int32",),
    **dict.fromkeys(("float16", "bfloat16", "float64"), ("float32",)),
}
"""The sources of each target. Floats become integers only within `retyping.saturate`."""


def find_obstacle(source: np.dtype[Any], target: np.dtype[Any]) -> Obstacle | None:
    if source.name in _OFFERED.get(target.name, ()):
        return None
    if source.name == "float64" or (target.name == "float64" and source.itemsize > 2):
        return Obstacle(
            f"the MLU converts {source.name} to {target.name} only through float32, which rounds; "
            "cast to float32 first if that will do"
        )
    return Obstacle("it takes several casts", _remedy(source, target))


def _remedy(source: np.dtype[Any], target: np.dtype[Any]) -> Remedy:
    if target.name == "bool":
        return lambda _, x: x != 0
    if retyping.is_float(source) and not retyping.is_float(target):
        return _saturate
    if target.name == "bfloat16" and source.kind in "iu" and source.itemsize >= 4:
        return _to_bfloat16
    if source.name in ("uint16", "uint32"):
        return _zero_extend
    if source.name == "uint64":
        return _from_uint64
    if source.name in _OFFERED["int32"]:
        way = "int32"
    else:
        way = "float32" if retyping.is_float(target) else "int64"
    return lambda operation, x: x.astype(way).astype(operation.dtype)


def _saturate(operation: ops.Cast, x: og.Value) -> og.Value:
    x = x.astype("float32")
    return retyping.saturate(operation, ops.where(x == x, x, 0))


def _to_bfloat16(operation: ops.Cast, x: og.Value) -> og.Value:
    """The bits that float32 would round away first become one sticky bit, far below a tie's."""
    size, low = abs(x.astype("float32")), ops.full(x, (), 0, x.dtype)
    for bits in range(14, 8 * x.dtype.itemsize - 10, 14):
        low = ops.where(size >= 2.0 ** (bits + 10), 2**bits - 1, low)
    return ((x | ((x & low) + low)) & ~low).astype("float32").astype(operation.dtype)


def _zero_extend(operation: ops.Cast, x: og.Value) -> og.Value:
    width = 8 * x.dtype.itemsize
    wide = ops.bitcast(x, f"int{width}").astype(f"int{2 * width}")
    return ops.bitwise_and(wide, 2**width - 1).astype(operation.dtype)


def _from_uint64(operation: ops.Cast, x: og.Value) -> og.Value:
    """One too large for int64 is halved. Its last bit is kept, since it can decide a tie."""
    signed, half = x.astype("int64"), (ops.right_shift(x, 1) | (x & 1)).astype("int64")
    result = ops.where(signed < 0, half.astype("float32") * 2, signed.astype("float32"))
    return result.astype(operation.dtype)
