"""The nodes of a GraphDef by name, with function calls spliced in as a walk meets them."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import attrs

from opgraph.errors import ModelFileError
from opgraph.importers.file_info import PartialShape
from opgraph.importers.tensorflow.files import GraphFile, shape_of, type_name
from opgraph.ir.text import suggestion
from opgraph.ops.builder import MAX_NESTING

CALLS = ("PartitionedCall", "StatefulPartitionedCall")
_MOST_SPLICED_NODES = 200_000
_LAST_PRODUCER_WITHOUT_SCALARS = 21  # until then, an empty shape on a placeholder meant "unknown"
# A function's body names outputs, and these are the names that do not start at position 0.
_LATER_OUTPUTS = {"indices": 1, "batch_mean": 1, "batch_variance": 2}
_LATER_OUTPUTS |= {f"reserve_space_{n}": 2 + n for n in (1, 2, 3)}


class TensorName(NamedTuple):
    node: str
    position: int = 0

    @classmethod
    def parse(cls, text: str) -> TensorName:
        node, colon, position = text.rpartition(":")
        is_position = colon and position.isdecimal() and len(position) < 10
        return cls(node, int(position)) if is_position else cls(text)

    def __str__(self) -> str:
        return f"{self.node}:{self.position}"


@attrs.frozen(eq=False)
class GraphNode:
    name: str
    op: str
    inputs: tuple[TensorName, ...]
    controls: tuple[str, ...]
    attributes: Mapping[str, Any]
    """As protos."""
    depth: int = 0
    """How many calls it lies within."""

    def types(self) -> dict[str, str]:
        kinds = self.attributes.items()
        return {name: type_name(each.type) for name, each in kinds if each.HasField("type")}

    def output_shape(self, position: int) -> PartialShape:
        listed = self.attributes.get("_output_shapes")
        is_listed = listed is not None and position < len(listed.list.shape)
        return shape_of(listed.list.shape[position]) if listed and is_listed else None


class Graph:
    def __init__(self, file: GraphFile) -> None:
        self.label = file.label
        self.nodes: dict[str, GraphNode] = {}
        self.op_types: dict[str, str] = {}  # as in the file, so a call is still a call
        self._functions = {each.signature.name: each for each in file.graph.library.function}
        self._has_scalars = file.graph.versions.producer > _LAST_PRODUCER_WITHOUT_SCALARS
        self._most_nodes = len(file.graph.node) + _MOST_SPLICED_NODES
        for proto in file.graph.node:
            data, controls = _split_inputs(proto.input)
            inputs = tuple(map(TensorName.parse, data))
            self._add(GraphNode(proto.name, proto.op, inputs, controls, proto.attr))

    def node(self, name: str, wanted_by: str) -> GraphNode:
        """A call comes back as an IdentityN of its function's results."""
        if name not in self.nodes:
            hint = suggestion(name, self.nodes)
            raise ModelFileError(
                f"{self.label}: {wanted_by} names {name!r}, which is no node{hint}"
            )
        node = self.nodes[name]
        if function := self._function_of(node):
            node = self.nodes[name] = self._splice(node, function)
        return node

    def shapes(self, tensor: TensorName) -> Iterator[PartialShape]:
        """What the file says of a tensor's shape, the better source first."""
        node = self.nodes[tensor.node]
        yield node.output_shape(tensor.position)
        if "shape" in node.attributes:
            shape = shape_of(node.attributes["shape"].shape)
            yield shape if shape or self._has_scalars or node.op != "Placeholder" else None

    def ancestors(
        self, tensors: Iterable[TensorName], fed: Collection[TensorName], controls: bool = False
    ) -> list[GraphNode]:
        """The nodes that `tensors` need, writers first. With `controls`, in no useful order."""
        ordered: dict[str, GraphNode] = {}
        entered: set[str] = set()
        pending = [(t.node, "an output", False) for t in reversed([*tensors]) if t not in fed]
        while pending:
            name, reader, is_finished = pending.pop()
            if is_finished:
                ordered[name] = self.nodes[name]
            elif name not in entered:
                entered.add(name)
                node, place = self.node(name, reader), f"node {name!r}"
                sources = [tensor.node for tensor in node.inputs if tensor not in fed]
                sources += node.controls if controls else ()
                pending.append((name, reader, True))
                pending += [(source, place, False) for source in reversed(sources)]
        return list(ordered.values())

    def _add(self, node: GraphNode) -> None:
        if self.nodes.setdefault(node.name, node) is not node:
            raise ModelFileError(f"{self.label}: two nodes are called {node.name!r}")
        self.op_types[node.name] = node.op

    def _function_of(self, node: GraphNode) -> Any:
        is_indirect = node.op in CALLS and "f" in node.attributes
        return self._functions.get(node.attributes["f"].func.name if is_indirect else node.op)

    def _splice(self, call: GraphNode, function: Any) -> GraphNode:
        place, signature = f"{self.label}: node {call.name!r}", function.signature
        if call.depth >= MAX_NESTING or len(self.nodes) > self._most_nodes:
            raise ModelFileError(
                f"{place:.300}: expected calls nested at most {MAX_NESTING} deep, "
                f"that add at most {_MOST_SPLICED_NODES} nodes"
            )
        if len(signature.input_arg) != len(call.inputs):
            raise ModelFileError(
                f"{place}: expected {len(signature.input_arg)} inputs, found {len(call.inputs)}"
            )
        names = (argument.name for argument in signature.input_arg)
        arguments = dict(zip(names, call.inputs, strict=True))
        given = call.attributes["f"].func.attr if call.op in CALLS else call.attributes
        op_types = {proto.name: proto.op for proto in function.node_def}
        prefix = f"{call.name}/"
        while any(prefix + name in self.nodes for name in op_types):
            prefix += "_"

        def tensor(text: str) -> TensorName:
            if text in arguments:
                return arguments[text]
            named, position = TensorName.parse(text)
            node, _, output = named.partition(":")
            return TensorName(prefix + node, self._first(op_types.get(node), output) + position)

        for proto in function.node_def:
            data, controls = _split_inputs(proto.input)
            attributes = {
                name: given.get(each.placeholder, each) for name, each in proto.attr.items()
            }
            inputs, after = tuple(map(tensor, data)), tuple(tensor(c).node for c in controls)
            self._add(
                GraphNode(prefix + proto.name, proto.op, inputs, after, attributes, call.depth + 1)
            )
        results = tuple(tensor(function.ret.get(each.name, "")) for each in signature.output_arg)
        effects = tuple(prefix + name for name in function.control_ret.values())
        kept = {name: each for name, each in call.attributes.items() if name.startswith("_")}
        return GraphNode(call.name, "IdentityN", results, call.controls + effects, kept)

    def _first(self, op_type: str | None, output: str) -> int:
        """The position of the first tensor of an op's named output."""
        if function := self._functions.get(op_type):
            names = [argument.name for argument in function.signature.output_arg]
            return names.index(output) if output in names else len(names)
        return _LATER_OUTPUTS.get(output, 0)


def _split_inputs(inputs: Iterable[str]) -> tuple[list[str], tuple[str, ...]]:
    data = [name for name in inputs if not name.startswith("^")]
    return data, tuple(name[1:] for name in inputs if name.startswith("^"))
