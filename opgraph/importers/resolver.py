"""Working out, while a model is being read, the tensors whose values decide a shape."""

from __future__ import annotations

from opgraph import ops
from opgraph.ir.dtypes import Array
from opgraph.ir.graph import Node
from opgraph.ops.builder import GraphBuilder
from opgraph.ops.reference import evaluate_operation
from opgraph.ops.symbolic import evaluate_sizes, is_symbolic


class UndecidedError(Exception):
    """Reading cannot go on without the values of `inputs` or, if there are none, actual shapes."""

    def __init__(self, *inputs: str) -> None:
        self.inputs = inputs


class Resolver:
    """Evaluates only what is asked for. A result with named sizes is an object array of dims."""

    def __init__(self, builder: GraphBuilder) -> None:
        self._builder = builder
        self._writers: dict[str, Node] = {}
        self._indexed = 0
        self._known: dict[str, Array] = {}

    def resolve(self, value: ops.Value) -> Array:
        builder = self._builder
        for node in builder.nodes[self._indexed :]:
            self._writers.update(dict.fromkeys(node.outputs, node))
        self._indexed = len(builder.nodes)
        pending = [value.name]
        while pending:
            name = pending[-1]
            if name in builder.constants:
                self._known[name] = builder.values_of(name)
            if name in self._known:
                pending.pop()
            elif name not in self._writers:
                raise UndecidedError(name)
            elif missing := [n for n in self._writers[name].inputs if n not in self._known]:
                pending += missing
            else:
                self._evaluate(self._writers[name])
        return self._known[value.name]

    def _evaluate(self, node: Node) -> None:
        arrays = [self._known[name] for name in node.inputs]
        results: list[Array] | None
        if node.operation.is_symbolic or any(map(is_symbolic, arrays)):
            descs = [self._builder.descs[name] for name in node.outputs]
            results = evaluate_sizes(node.operation, arrays, descs)
        else:
            results = evaluate_operation(node.operation, arrays)
        if results is None:
            raise UndecidedError
        self._known.update(zip(node.outputs, results, strict=True))
