"""A graph of nodes that is itself an operation, so that graphs nest."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from opgraph.errors import DTypeError, GraphError, require_type
from opgraph.ir.dims import Bindings
from opgraph.ir.dtypes import DType
from opgraph.ir.graph import Graph, Node, as_names, order_nodes
from opgraph.ir.origin import Blame, blame_call
from opgraph.ir.signature import match_shapes
from opgraph.ops.builder import MAX_NESTING, GraphBuilder, builder_of, require_node_count
from opgraph.ops.operation import Operation
from opgraph.ops.value import Value
from opgraph.ops.views import expect_shape


class GraphOperation(Operation):
    """Nodes over named tensors, in any order. Tensors that are not inputs or outputs are internal.

    It is spliced into whatever graph uses it, so nesting costs nothing when the model runs.
    """

    def __init__(
        self,
        name: str,
        inputs: Iterable[str],
        outputs: Iterable[str],
        nodes: Iterable[Node],
        constants: Mapping[str, Any] | None = None,
    ) -> None:
        (self._name,) = as_names([name])
        self.inputs, self.outputs = as_names(inputs), as_names(outputs)
        self.source: Graph | None = None
        """The model's graph, if it came from one. Its inputs then have declared shapes."""
        with blame_call(f"graph {name!r}"):
            owner = GraphBuilder(name)
            self.constants = {
                key: value if _is_number(value) else owner.constants[owner.constant(value).name]
                for key, value in (constants or {}).items()
            }
            require_type(nodes, Iterable, "a list of Nodes")
            self.nodes = self._check_wiring(list(nodes))
            nested = [n.operation for n in self.nodes if isinstance(n.operation, GraphOperation)]
            self._depth: int = 1 + max((graph._depth for graph in nested), default=0)
            if self._depth > MAX_NESTING:
                raise GraphError(f"expected graphs nested at most {MAX_NESTING} deep")
            self._size: int = len(self.nodes) + sum(graph._size for graph in nested)
            require_node_count(self._size)

    @classmethod
    def from_graph(cls, graph: Graph) -> GraphOperation:
        if graph.states or graph.host_inputs:
            found = ", ".join(map(repr, (*graph.states, *graph.host_inputs)))
            raise GraphError(f"expected a model without state or host inputs, found {found}")
        operation = cls(
            graph.name, graph.inputs, graph.outputs.values(), graph.nodes, graph.constants
        )
        operation.source = graph
        return operation

    @property
    def name(self) -> str:
        return self._name

    @property
    def input_count(self) -> range:
        return range(len(self.inputs), len(self.inputs) + 1)

    @property
    def internal_tensors(self) -> tuple[str, ...]:
        written = (name for node in self.nodes for name in node.outputs)
        return tuple(name for name in written if name not in self.outputs)

    def constant_dtype(self, position: int, value: Any, peers: Sequence[DType | None]) -> DType:
        if self.source is None:
            return super().constant_dtype(position, value, peers)
        return self.source.descs[self.inputs[position]].dtype

    def decompose(self, *inputs: Value) -> tuple[Value, ...]:
        return self.expand(builder_of(self, inputs), inputs, "")

    def expand(
        self, builder: GraphBuilder, inputs: Sequence[Value], prefix: str
    ) -> tuple[Value, ...]:
        """Add the nodes to `builder`, with `prefix` before their names."""
        values: dict[str, Any] = dict(zip(self.inputs, inputs, strict=True))
        bindings = self._match_declared(values)
        for name, array in self.constants.items():
            values[name] = (
                array if _is_number(array) else builder.constant(array, name=prefix + name)
            )
        for node in self.nodes:
            origins = tuple(o._replace(name=prefix + o.name) for o in node.origins)
            operands = [values[name] for name in node.inputs]
            with builder.standing_for(origins):
                operation = node.operation.substitute(bindings)
                results = builder.apply(operation, operands, prefix + node.name)
                if len(results) != len(node.outputs):
                    raise GraphError(
                        f"expected {len(results)} output name(s), found {len(node.outputs)}"
                    )
            values.update(zip(node.outputs, results, strict=True))
        outputs = [values[name] for name in self.outputs]
        return tuple(builder.constant(x) if _is_number(x) else x for x in outputs)

    def _check_wiring(self, nodes: list[Node]) -> tuple[Node, ...]:
        given = [*self.inputs, *self.constants]
        if len(set(given)) < len(given):
            twice = next(name for name in given if given.count(name) > 1)
            raise GraphError(f"expected each input once, found {twice!r} twice")
        for node in nodes:
            if not isinstance(node, Node):
                raise GraphError(f"expected a Node, found {node!r}")
            with Blame(*node.origins):
                node.operation.check_arity(len(node.inputs))
        ordered = order_nodes(nodes, set(given))
        known = {*given, *(name for node in nodes for name in node.outputs)}
        for name in self.outputs:
            if name not in known:
                raise GraphError(f"the output {name!r} is never written")
        if not self.outputs:
            raise GraphError("expected at least one output, found none")
        return ordered

    def _match_declared(self, inputs: dict[str, Value]) -> Bindings:
        if self.source is None:
            return Bindings({})
        for name, value in inputs.items():
            expected = self.source.descs[name].dtype
            if value.dtype != expected:
                origin = self.source.declarations[name]
                raise DTypeError(f"{origin}: expected {expected}, found {value.dtype}")
        bindings = match_shapes(self.source, {name: v.shape for name, v in inputs.items()}, {})
        for name, value in inputs.items():
            with value.builder.standing_for((self.source.declarations[name],)):
                declared = self.source.descs[name].substitute(bindings)
                inputs[name] = expect_shape(value, declared.shape)
        return bindings

    def __repr__(self) -> str:
        return (
            f"<GraphOperation {self.name}: {', '.join(self.inputs)} -> {', '.join(self.outputs)}>"
        )


def _is_number(value: object) -> bool:
    """A Python number stays one, so that it takes the dtype of whatever it meets."""
    return type(value) in (int, float)
