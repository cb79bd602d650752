"""Evaluating operations and graphs in numpy, with no backend involved."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from opgraph.errors import ExecutionError, OpGraphError, no_host_memory
from opgraph.ir import dtypes
from opgraph.ir.desc import TensorDesc, require_shape
from opgraph.ir.dims import Bindings
from opgraph.ir.dtypes import Array
from opgraph.ir.graph import Graph
from opgraph.ir.origin import Blame
from opgraph.ops.builder import infer, trace
from opgraph.ops.operation import Operation


def evaluate_operation(operation: Operation, arrays: Sequence[Array]) -> list[Array]:
    """The outputs by the operation's numpy function, or else by its decomposition."""
    descs = [TensorDesc.of(array) for array in arrays]
    if operation.reference is None:
        if operation.decompose is None:
            raise ExecutionError(f"expected {type(operation).__name__} to define reference")
        graph = trace(operation, descs, operation.decompose)
        values = evaluate_graph(graph, dict(zip(graph.inputs, arrays, strict=True)), Bindings({}))
        return [values[name] for name in graph.outputs.values()]
    expected = infer(operation, descs)
    try:
        with np.errstate(all="ignore"):
            returned = operation.reference(*map(_read_only, arrays))
    except OpGraphError:
        raise
    except MemoryError as error:
        raise no_host_memory(error) from error
    except Exception as error:
        raise ExecutionError(f"its numpy function raised {error!r}") from error
    results = returned if isinstance(returned, list | tuple) else [returned]
    if len(results) != len(expected):
        raise ExecutionError(f"expected {len(expected)} result(s), found {len(results)}")
    converted = [dtypes.convert(r, desc.dtype) for r, desc in zip(results, expected, strict=True)]
    for array, desc in zip(converted, expected, strict=True):
        require_shape("a result", array.shape, desc.shape)
    return converted


def evaluate_graph(
    graph: Graph, given: Mapping[str, Array], bindings: Bindings
) -> dict[str, Array]:
    """Every tensor of `graph`, from its inputs and states."""
    values = {**{name: np.asarray(array) for name, array in graph.constants.items()}, **given}
    for node in graph.nodes:
        with Blame(*node.origins):
            operation = node.operation.substitute(bindings)
            results = evaluate_operation(operation, [values[name] for name in node.inputs])
        values.update(zip(node.outputs, results, strict=True))
    return values


def _read_only(array: Array) -> Array:
    view = array.view()
    view.flags.writeable = False
    return view
