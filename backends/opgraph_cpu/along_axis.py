"""Lowering what runs along any one axis in order: scans, sorts, and the search for an extreme."""

from __future__ import annotations

import opgraph as og
from opgraph import ops
from opgraph_cpu.registers import Line, encode

OPERATIONS = (ops.AlongAxis, ops.Argsort, ops.Sort, ops.Argmax, ops.Argmin)

_SEARCHED: tuple[str, ...] = ("float32", "float64", "int64")
_SORTED = (*_SEARCHED, "uint64")
_SCANNED = (*_SORTED, "int32")


def _unwrapped(operation: ops.Operation) -> ops.Operation:
    return operation.operation if isinstance(operation, ops.AlongAxis) else operation


def declines(operation: ops.Operation, x: og.TensorDesc) -> str | None:
    inner = _unwrapped(operation)
    if isinstance(inner, ops.ArgExtreme):
        verb, dtypes = "searches", _SEARCHED
    elif type(inner) in (ops.Argsort, ops.Sort):
        verb, dtypes = "sorts", _SORTED
    elif type(inner) in (ops.Cumsum, ops.Cumprod):
        verb, dtypes = "scans", _SCANNED
    else:
        return "there is no kernel for it"
    return None if x.dtype.name in dtypes else f"it {verb} only {', '.join(dtypes)}"


def expand(operation: ops.Operation, x: ops.Value) -> ops.Value | None:
    """The same operation in a wider dtype."""
    if x.dtype.itemsize == 8:
        return None
    result: ops.Value = operation(x.astype("float32" if "float" in x.dtype.name else "int64"))
    gives_indices = isinstance(_unwrapped(operation), ops.Argsort | ops.ArgExtreme)
    return result if gives_indices else result.astype(x.dtype)


def lower(operation: ops.Operation, x: og.TensorDesc) -> og.KernelCall:
    inner, axis = _unwrapped(operation), getattr(operation, "axis", -1) % x.rank - x.rank
    if isinstance(inner, ops.Argsort) and inner.count == 1 and x.dtype.name in _SEARCHED:
        if inner.descending:
            inner = ops.Argmax()
        elif x.dtype.kind != "f":  # argmin would find NaN, which sorts last
            inner = ops.Argmin()
    if isinstance(inner, ops.Argsort | ops.Sort):
        return og.KernelCall(inner.name, {"axis": axis, "descending": bool(inner.descending)})
    is_search = isinstance(inner, ops.ArgExtreme)
    prefix = "last_" if isinstance(inner, ops.ArgExtreme) and inner.last else ""
    line = Line(f"{prefix}{inner.name}.{x.dtype.name}", -1, (0,), one_column=is_search)
    code = encode([line], {-1: 1}, first_scratch=2)
    return og.KernelCall("map", {"axis": axis, "functions": line.function, "code": code})
