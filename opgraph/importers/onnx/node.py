"""What a converter knows about its node, and the table that converters sign into."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeVar

import attrs
import numpy as np
import onnx

from opgraph import ops
from opgraph.errors import ModelFileError
from opgraph.importers.resolver import Resolver, UndecidedError
from opgraph.ir import dtypes
from opgraph.ir.dims import Dim
from opgraph.ir.dtypes import Array, DType
from opgraph.ops.builder import GraphBuilder
from opgraph.ops.symbolic import is_symbolic

Converter = Callable[..., Any]
"""Takes an OnnxNode, the inputs (None where left out), then the attributes by their ONNX names."""

CONVERTERS: dict[str, Converter] = {}

_Function = TypeVar("_Function", bound=Converter)
_DTYPE_NAMES = {"FLOAT": "float32", "DOUBLE": "float64"}


def converts(*op_types: str) -> Callable[[_Function], _Function]:
    def sign(converter: _Function) -> _Function:
        CONVERTERS.update(dict.fromkeys(op_types, converter))
        return converter

    return sign


def type_name(code: int) -> str:
    known = code in onnx.TensorProto.DataType.values()
    name = onnx.TensorProto.DataType.Name(code) if known else f"dtype number {code}"
    return _DTYPE_NAMES.get(name, name.lower())


def dtype_of(code: int) -> DType:
    return dtypes.as_dtype(type_name(code))


@attrs.frozen
class OnnxNode:
    """`version` is the opset in which the operator last changed, as of the model's own."""

    op_type: str
    version: int
    wanted: tuple[bool, ...]
    """Which of its outputs have a name."""
    builder: GraphBuilder
    resolver: Resolver

    def known(self, operand: Any) -> Array:
        """The values of an input, or of an attribute that a later opset made an input."""
        if operand is None:
            raise ModelFileError("expected an input or attribute that was left out")
        is_tensor = isinstance(operand, ops.Value)
        return self.resolver.resolve(operand) if is_tensor else np.asarray(operand)

    def dims(self, operand: Any) -> list[Dim]:
        return list(self.known(operand).ravel().tolist())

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

    def scalar(self, x: ops.Value) -> ops.Value:
        """Exporters write some scalars with the shape [1]."""
        return x.reshape(()) if x.ndim else x


def only(items: list[Any]) -> Any:
    if len(items) != 1:
        raise ModelFileError(f"expected one value, found {len(items)}")
    return items[0]


def is_given(operand: ops.Value | None) -> bool:
    """Older opsets leave an input out by passing an empty tensor."""
    return operand is not None and math.prod(s for s in operand.shape if isinstance(s, int)) != 0
