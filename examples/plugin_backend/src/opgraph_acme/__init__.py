"""The Python half of the acme backend: which nodes it takes, and with which kernel."""

import importlib.util
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

import opgraph as og
from opgraph import ops

DTYPES = ("bool", "int32", "int64", "float32", "float64")  # those of csrc/backend.h

# Each folds a row with one of the element-wise functions.
FOLDS: dict[type, str] = {
    ops.Sum: "add",
    ops.Mean: "add",
    ops.Prod: "multiply",
    ops.Max: "maximum",
    ops.Min: "minimum",
    ops.Cumsum: "add",
    ops.Cumprod: "multiply",
}
KERNELS: dict[type, str] = {
    ops.Copy: "copy",
    ops.Bitcast: "copy",
    ops.Where: "where",
    ops.Matmul: "matmul",
    ops.Gather: "gather",
    ops.GatherElements: "gather",
    ops.Scatter: "scatter",
    ops.ScatterElements: "scatter",
    ops.Argsort: "sort",
    ops.Gelu: "gelu",
    **{kind: "scan" if issubclass(kind, ops.Scan) else "reduce" for kind in FOLDS},
}


class AcmeBackend(og.Backend):
    def __init__(self, properties: Mapping[str, Any]) -> None:
        super().__init__(properties)
        # The C half lists its element-wise functions, under the names of opgraph's operations.
        names = properties["functions"].split(", ")
        self.functions = {name: code for code, name in enumerate(names)}

    @classmethod
    def library(cls) -> str:
        spec = importlib.util.find_spec("opgraph_acme._kernels")
        if spec is None or spec.origin is None:
            raise og.BackendError("the acme kernels are not built; install opgraph-acme with pip")
        return spec.origin

    def kernel_name(self, operation: ops.Operation) -> str | None:
        # By exact class: a user's operation may have a built-in name and another meaning.
        kind = type(operation)
        if kind is getattr(ops, kind.__name__, None) and operation.name in self.functions:
            return "map"
        return KERNELS.get(kind)

    def declines(self, operation: ops.Operation, inputs: Sequence[og.TensorDesc]) -> str | None:
        """A declined node goes to `expand`, and then to the operation's own decomposition."""
        if self.kernel_name(operation) is None:
            return "there is no kernel for it"
        for dtype in computed_dtypes(operation, inputs):
            if dtype.name not in DTYPES:
                return f"it computes in {', '.join(DTYPES)}, not in {dtype}"
        match operation:
            case ops.Reduction() if not operation.is_row_wise(inputs[0].rank):
                return "it reduces only the last axis"
            case ops.Matmul() if min(desc.rank for desc in inputs) < 2:
                return "it multiplies only matrices"
            case ops.Scatter() if inputs[2].shape != operation.selected_shape(*inputs[:2]):
                return "it does not broadcast updates"
            case ops.Gelu() if inputs[0].dtype != np.float32:
                return "its GELU takes only float32"
        return None

    def expand(self, operation: ops.Operation, inputs: Sequence[og.Value]) -> og.Value | None:
        """Some declined nodes, in terms of those that it takes."""
        if type(operation) is ops.Clip:
            x, low, high = inputs
            return ops.minimum(ops.maximum(x, low), high)
        if type(operation) is ops.BitwiseNot:
            return ops.bitwise_xor(inputs[0], ~np.zeros((), inputs[0].dtype))
        if isinstance(operation, ops.Scatter):
            data, indices, updates = inputs
            shape = operation.selected_shape(data.desc, indices.desc)
            if updates.shape != shape:
                result: og.Value = operation(data, indices, ops.broadcast_to(updates, shape))
                return result
        return None

    def takes_layout(self, operation: ops.Operation, position: int, layout: og.Layout) -> bool:
        """The primitives follow any strides. GELU gets a dense copy of a view."""
        return type(operation) is not ops.Gelu

    def lower(
        self, operation: ops.Operation, inputs: Sequence[og.Operand], outputs: Sequence[og.Operand]
    ) -> og.KernelCall:
        name, first = self.kernel_name(operation), inputs[0].desc
        assert name is not None
        attributes: dict[str, int | float] = {}
        match operation:
            case ops.Reduction() | ops.Scan():
                function = FOLDS[type(operation)]
                attributes["function"] = self.functions[function]
                attributes["initial"] = identity(function, first.dtype)
                attributes["averages"] = isinstance(operation, ops.Mean)
            case ops.Gather() | ops.Scatter():
                attributes["axis"] = operation.axis % first.rank
                attributes["by_element"] = isinstance(
                    operation, ops.GatherElements | ops.ScatterElements
                )
                if combiner := combiner_of(operation):
                    attributes["function"] = self.functions[combiner]
            case ops.Argsort():
                attributes["descending"] = operation.descending
            case ops.Gelu():
                attributes["tanh"] = operation.approximate == "tanh"
            case _ if name == "map":
                attributes["function"] = self.functions[operation.name]
        return og.KernelCall(name, attributes)


def combiner_of(operation: ops.Operation) -> str | None:
    """The function with which a scatter merges its updates, unless it replaces."""
    if isinstance(operation, ops.Scatter) and operation.combine != "replace":
        return operation.combine
    return None


def computed_dtypes(operation: ops.Operation, inputs: Sequence[og.TensorDesc]) -> list[np.dtype]:
    """The dtypes that a kernel must understand. Others it only moves, as bytes."""
    match operation:
        case ops.Copy() | ops.Bitcast() | ops.Where():
            return []
        case ops.Gather() | ops.Scatter() if not combiner_of(operation):
            return [inputs[1].dtype]
        case ops.Cast():
            return [inputs[0].dtype, operation.dtype]
    return [desc.dtype for desc in inputs]


def identity(function: str, dtype: np.dtype) -> int | float:
    """What a fold gives for an empty row: a float for floats, and otherwise an integer."""
    if dtype.kind == "f":
        return {"add": 0.0, "multiply": 1.0, "maximum": -np.inf, "minimum": np.inf}[function]
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return {"add": 0, "multiply": 1, "maximum": low, "minimum": high}[function]
