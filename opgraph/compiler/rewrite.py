"""The driver that the passes share, and the one legality check for replacing several nodes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cached_property

import attrs

from opgraph import logs, ops
from opgraph.ir.graph import Graph, Node
from opgraph.ir.origin import Origin
from opgraph.ir.text import printable
from opgraph.ops.builder import GraphBuilder

Rule = Callable[[Node, GraphBuilder], Sequence[str] | None]
"""Returns the tensors that stand for a node's outputs, or None to keep the node."""


def rewrite(graph: Graph, rule: Rule) -> Graph:
    """Offer each node to `rule`, in order. Returns `graph` itself if nothing changed."""
    builder = GraphBuilder.continuing(graph)
    renamed: dict[str, str] = {}
    for node in graph.nodes:
        if not renamed.keys().isdisjoint(node.inputs):
            inputs = [renamed.get(name, name) for name in node.inputs]
            node = Node(node.operation, inputs, node.outputs, origins=node.origins)
        replacements = rule(node, builder)
        if replacements is None:
            builder.nodes.append(node)
        else:
            renamed.update(zip(node.outputs, replacements, strict=True))
    if not renamed:
        return graph
    builder.aliases = {name: renamed.get(tensor, tensor) for name, tensor in graph.aliases.items()}
    return builder.finish(
        {name: renamed.get(tensor, tensor) for name, tensor in graph.outputs.items()},
        {name: renamed.get(tensor, tensor) for name, tensor in graph.updates.items()},
    )


def origins_of(nodes: Iterable[Node]) -> tuple[Origin, ...]:
    return tuple(dict.fromkeys(origin for node in nodes for origin in node.origins))


class Wiring:
    """Who writes and who reads each tensor of a graph. A pass pays only for what it asks."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._results = set(graph.results)

    @cached_property
    def position(self) -> dict[Node, int]:
        return {node: index for index, node in enumerate(self.graph.nodes)}

    @cached_property
    def writers(self) -> dict[str, Node]:
        return {name: node for node in self.graph.nodes for name in node.outputs}

    @cached_property
    def readers(self) -> dict[str, list[Node]]:
        readers = defaultdict(list)
        for node in self.graph.nodes:
            for name in node.inputs:
                readers[name].append(node)
        return readers

    def escapes(self, tensor: str, members: Collection[Node]) -> bool:
        """Whether anything but `members` needs `tensor`."""
        return tensor in self._results or any(n not in members for n in self.readers[tensor])

    def collapse(
        self, members: Collection[Node], operation: ops.Operation, inputs: Sequence[str]
    ) -> Node | None:
        """One node that does the work of `members`, or None if that would change the graph."""
        if self.obstacle(members, operation, inputs):
            return None
        *interior, last = sorted(set(members), key=self.position.__getitem__)
        return Node(operation, inputs, last.outputs, origins=origins_of([*interior, last]))

    def obstacle(
        self, members: Collection[Node], operation: ops.Operation, inputs: Sequence[str]
    ) -> str | None:
        """Collapsing is legal if only the last member's outputs are used elsewhere, and if the
        operation gives them the same shapes and dtypes, so that no broadcast or cast is lost."""
        members = set(members)
        *interior, last = sorted(members, key=self.position.__getitem__)
        for name in (name for node in interior for name in node.outputs):
            if self.escapes(name, members):
                return f"{name!r} is needed outside it"
        if any(self.writers.get(name) in members for name in inputs):
            return "one of its inputs is made inside it"
        descs = operation.infer_shape(self.graph.descs_of(inputs))
        if tuple(descs) != self.graph.descs_of(last.outputs):
            return "its result would get another shape or dtype"
        return None


Match = tuple[Collection[Node], ops.Operation, Sequence[str]]
"""The nodes of a pattern, and the operation and inputs that would replace them."""


def replace_matches(graph: Graph, matches: Callable[[Wiring, Node], Iterable[Match]]) -> Graph:
    """Collapse the first legal match that ends at each node. The last, and so longest, wins."""
    wiring, log = Wiring(graph), logs.Log(matches.__module__)
    absorbed: set[Node] = set()
    nodes = []
    for node in reversed(graph.nodes):
        if node in absorbed:
            continue
        for members, operation, inputs in matches(wiring, node):
            if replacement := wiring.collapse(members, operation, inputs):
                absorbed.update(members)
                node = replacement
                break
            if log.shows(logs.DEBUG):
                obstacle = wiring.obstacle(members, operation, inputs)
                log.debug("%s", printable(f"left a {operation.name} at {node}: {obstacle}"))
        nodes.append(node)
    return attrs.evolve(graph, nodes=tuple(reversed(nodes))) if absorbed else graph
