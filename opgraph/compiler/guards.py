"""The shape checks that symbolic sizes leave open until a plan is made."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

from opgraph import ops
from opgraph.ir import dims
from opgraph.ir.desc import TensorDesc, product, require_shape, widest_shape
from opgraph.ir.dims import Bindings, Shape
from opgraph.ir.graph import Graph
from opgraph.ir.origin import Blame, Origin
from opgraph.ops.identity import key_of

_TAKE_ANY_SIZES = (ops.Transpose, ops.Gather, ops.Sum, ops.Mean, ops.Softmax, ops.LogSoftmax)


class Guard(NamedTuple):
    """One of the user's nodes, whose own shape rule is run again on the actual sizes."""

    operation: ops.Operation
    inputs: tuple[TensorDesc, ...]
    outputs: tuple[TensorDesc, ...]
    origins: tuple[Origin, ...]

    def check(self, bindings: Bindings) -> None:
        with Blame(*self.origins):
            operation = self.operation.substitute(bindings)
            actual = operation.infer_shape([desc.substitute(bindings) for desc in self.inputs])
            for found, promised in zip(actual, self.outputs, strict=True):
                require_shape("a result", found.shape, bindings.numbers(promised.shape))


def collect_guards(*graphs: Graph) -> list[Guard]:
    """A guard for each distinct node with a symbolic size. Layers repeat, so there are few.

    Pass the graph before and after the user's own operations are expanded.
    """
    guards: list[Guard] = []
    seen: set[Hashable] = set()
    for graph, node in ((each, node) for each in dict.fromkeys(graphs) for node in each.nodes):
        operation, inputs = node.operation, graph.descs_of(node.inputs)
        if _always_holds(operation, inputs) or _is_traced(operation):
            continue
        if (key := (key_of(operation), inputs)) in seen:
            continue
        seen.add(key)
        if operation.is_symbolic or not all(desc.is_static for desc in inputs):
            guards.append(Guard(operation, inputs, graph.descs_of(node.outputs), node.origins))
    return guards


def _always_holds(operation: ops.Operation, inputs: Sequence[TensorDesc]) -> bool:
    """Whether the named sizes leave nothing open, for the most common kinds of node."""
    if isinstance(operation, ops.Elementwise):
        return widest_shape([desc.shape for desc in inputs]) is not None
    if type(operation) is ops.Matmul:
        a, b = (desc.shape for desc in inputs)
        return a[-1:] == b[-2:-1] and widest_shape([a[:-2], b[:-2]]) is not None
    if type(operation) is ops.Reshape:
        sizes = operation.shape
        return _are_plain(sizes) and product(sizes) == product(inputs[0].shape)
    if type(operation) is ops.Sizes:
        return _are_plain(dims.as_dims(operation.sizes))
    return type(operation) in _TAKE_ANY_SIZES


def _are_plain(sizes: Shape) -> bool:
    """Whether each is a count or a name, and so has a value that is not negative."""
    return all(size >= 0 if isinstance(size, int) else dims.name_of(size) for size in sizes)


def _is_traced(operation: ops.Operation) -> bool:
    """Whether its only shape rule is its decomposition, whose nodes have their own guards."""
    kind, base = type(operation), ops.Operation
    return kind.infer_shape is base.infer_shape and kind.output_descs is base.output_descs
