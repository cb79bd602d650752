"""What the converters of every format share: their table, their node, and their errors."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import attrs
import numpy as np

from opgraph import ops
from opgraph.errors import ModelFileError
from opgraph.importers.resolver import Resolver, UndecidedError
from opgraph.importers.source import MOST_HOST_ELEMENTS
from opgraph.ir import dtypes
from opgraph.ir.desc import normalize_axis, product
from opgraph.ir.dims import Dim
from opgraph.ir.dtypes import Array
from opgraph.ops import Value
from opgraph.ops.builder import GraphBuilder
from opgraph.ops.symbolic import is_symbolic

Converter = Callable[..., Any]

# What a converter raises when a file's attributes or inputs make no sense for its operator.
_MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)


class ConverterTable(dict[str, Converter]):
    """By operator. A converter takes a FileNode, the inputs, then the attributes by name."""

    def converts[Function: Converter](self, *op_types: str) -> Callable[[Function], Function]:
        def sign(converter: Function) -> Function:
            self.update(dict.fromkeys(op_types, converter))
            return converter

        return sign

    def add_plain(self, functions: Mapping[str, Converter]) -> None:
        """Add converters that take no node."""
        for op_type, function in functions.items():
            self[op_type] = functools.partial(_without_node, function)


def _without_node(function: Converter, node: FileNode, /, *inputs: Any, **attributes: Any) -> Any:
    return function(*inputs, **attributes)


@attrs.frozen
class FileNode:
    """What a converter knows about its node."""

    op_type: str
    builder: GraphBuilder
    resolver: Resolver

    def known(self, operand: Any) -> Array:
        """The values of an input, or of an attribute that later versions made an input."""
        if operand is None:
            raise ModelFileError("expected an input or attribute that was left out")
        is_tensor = isinstance(operand, ops.Value)
        return self.resolver.resolve(operand) if is_tensor else np.asarray(operand)

    def dims(self, operand: Any) -> list[Dim]:
        array = self.known(operand)
        if array.size and not is_symbolic(array):
            dtypes.require_kind(array.dtype, "integer")
        return list(array.ravel().tolist())

    def numbers(self, operand: Any) -> list[Any]:
        array = self.known(operand)
        if is_symbolic(array):
            raise UndecidedError
        return list(
            array.astype(float if array.dtype.name == "bfloat16" else array.dtype).ravel().tolist()
        )

    def number(self, operand: Any) -> Any:
        return only(self.numbers(operand))

    def static(self, dim: Dim) -> int:
        if not isinstance(dim, int):
            raise UndecidedError
        return dim


def only(items: list[Any]) -> Any:
    if len(items) != 1:
        raise ModelFileError(f"expected one value, found {len(items)}")
    return items[0]


@contextmanager
def converting(builder: GraphBuilder, inputs: Sequence[Value | None]) -> Iterator[None]:
    """Makes a ModelFileError of what a converter raises for a node that cannot be read."""
    try:
        yield
    except UndecidedError as undecided:
        for name in undecided.inputs:
            desc = builder.descs[name]
            if desc.size > MOST_HOST_ELEMENTS if isinstance(desc.size, int) else desc.rank > 1:
                raise ModelFileError(
                    f"a data-dependent shape or branch: it needs the values of {name!r}, {desc}"
                ) from None
        raise
    except _MALFORMED as error:
        found = ", ".join(str(x.desc) for x in inputs if x is not None)
        raise ModelFileError(f"its attributes or inputs ({found}) are invalid: {error}") from error


def divide(a: Value, b: Value) -> Value:
    """Integers round toward zero."""
    return a / b if dtypes.is_float(a.dtype) else ops.trunc_divide(a, b)


def mean(x: Value, axes: Any, keepdims: bool) -> Value:
    if dtypes.is_float(x.dtype):
        return x.mean(axes, keepdims)
    count = (
        x.desc.size if axes is None else product(x.shape[normalize_axis(a, x.ndim)] for a in axes)
    )
    wide = x if x.dtype.itemsize == 8 else x.astype("int64")
    return ops.trunc_divide(wide.sum(axes, keepdims), count).astype(x.dtype)


def arange(node: FileNode, start: Value, limit: Value, delta: Value) -> Value:
    read = node.numbers if dtypes.is_float(start.dtype) else node.dims
    return ops.arange(node, only(read(start)), only(read(limit)), node.number(delta), start.dtype)


def move_blocks(node: FileNode, x: Value, side: int, mode: str = "DCR") -> Value:
    """SpaceToDepth or DepthToSpace, with the channels first."""
    batch, channels, height, width = x.shape
    if node.op_type == "SpaceToDepth":
        blocks = x.reshape(batch, channels, height // side, side, width // side, side)
        order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
        return blocks.transpose(order).reshape(
            batch, channels * side**2, height // side, width // side
        )
    left = channels // side**2
    depths = (side, side, left) if mode == "DCR" else (left, side, side)
    order = (0, 3, 4, 1, 5, 2) if mode == "DCR" else (0, 1, 4, 2, 5, 3)
    blocks = x.reshape(batch, *depths, height, width)
    return blocks.transpose(order).reshape(batch, left, height * side, width * side)
