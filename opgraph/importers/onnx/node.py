"""What a converter knows about its node, and the table that converters sign into."""

from __future__ import annotations

import math

import attrs
import onnx

from opgraph import ops
from opgraph.importers.converting import ConverterTable, FileNode
from opgraph.ir import dtypes
from opgraph.ir.dtypes import DType

CONVERTERS = ConverterTable()
"""Each takes an OnnxNode, the inputs (None where left out), then the attributes by ONNX's names.
One that returns NotImplemented leaves its node to the operator's function body."""
converts = CONVERTERS.converts

_DTYPE_NAMES = {"FLOAT": "float32", "DOUBLE": "float64"}


def type_name(code: int) -> str:
    known = code in onnx.TensorProto.DataType.values()
    name = onnx.TensorProto.DataType.Name(code) if known else f"dtype number {code}"
    return _DTYPE_NAMES.get(name, name.lower())


def dtype_of(code: int) -> DType:
    return dtypes.as_dtype(type_name(code))


@attrs.frozen
class OnnxNode(FileNode):
    """`version` is the opset in which the operator last changed, as of the model's own."""

    version: int
    wanted: tuple[bool, ...]
    """Which of its outputs have a name."""

    def scalar(self, x: ops.Value) -> ops.Value:
        """Exporters write some scalars with the shape [1]."""
        return x.reshape(()) if x.ndim else x


def is_given(operand: ops.Value | None) -> bool:
    """Older opsets leave an input out by passing an empty tensor."""
    return operand is not None and math.prod(s for s in operand.shape if isinstance(s, int)) != 0
