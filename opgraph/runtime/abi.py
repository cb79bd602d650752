"""Python values as the structs of opgraph.h."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from opgraph.ir import dtypes
from opgraph.ir.dtypes import DTypeLike
from opgraph.runtime._native import ffi, lib

type AttributeValue = str | int | float | Sequence[int] | Sequence[float]

_DTYPE_CODES: dict[str, int] = {name: getattr(lib, f"OG_{name.upper()}") for name in dtypes.KINDS}


def dtype_code(dtype: DTypeLike) -> int:
    """The `og_dtype` of a dtype."""
    return _DTYPE_CODES[dtypes.name_of(dtypes.as_dtype(dtype))]


class Attributes:
    """An `og_attributes` as `value`, valid for as long as this object lives."""

    def __init__(self, values: Mapping[str, AttributeValue]) -> None:
        self._items = [self._encode(name, value) for name, value in values.items()]
        self._array = ffi.new("og_attribute[]", self._items)
        self.value = (self._array, len(values))

    @staticmethod
    def _encode(name: str, value: AttributeValue) -> dict[str, Any]:
        item: dict[str, Any] = {"name": ffi.new("char[]", name.encode())}
        if isinstance(value, str):
            return {**item, "text": ffi.new("char[]", value.encode())}
        numbers = list(value) if isinstance(value, Sequence) else [value]
        if any(isinstance(number, float) for number in numbers):
            return {**item, "count": len(numbers), "floats": ffi.new("double[]", numbers)}
        return {**item, "count": len(numbers), "integers": ffi.new("int64_t[]", numbers)}


def decode_attributes(attributes: Any) -> dict[str, Any]:
    """Text becomes a str, one number a number, and several a list."""
    values: dict[str, Any] = {}
    for item in (attributes.items[index] for index in range(attributes.count)):
        if item.text:
            values[text(item.name)] = text(item.text)
        else:
            numbers = ffi.unpack(item.integers or item.floats, item.count)
            values[text(item.name)] = numbers[0] if item.count == 1 else numbers
    return values


def text(pointer: Any) -> str:
    return str(ffi.string(pointer), errors="replace")


def address_of(pointer: Any) -> int:
    return int(ffi.cast("uintptr_t", pointer))


def on_collect(owner: object, release: Callable[..., object], *arguments: object) -> None:
    """Call `release` once `owner` is gone. `arguments` stay alive until then, which orders the
    releases even inside a reference cycle. Not at exit: other threads may still be running."""
    weakref.finalize(owner, release, *arguments).atexit = False
