"""Running the nodes that a device declines on the CPU, for a user who asks for that."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import attrs

from opgraph import ops
from opgraph.compiler.regions import Region, find_regions
from opgraph.compiler.rewrite import origins_of
from opgraph.ir.dims import Bindings
from opgraph.ir.dtypes import Array
from opgraph.ir.graph import Graph, Node, order_nodes
from opgraph.ir.origin import Origin

Run = Callable[[Mapping[str, Any]], Mapping[str, Array]]

_SIZES = "<sizes>"


@attrs.frozen(eq=False)
class Moved(ops.Operation):
    """A region of the graph as one step, which runs a program of its own."""

    region: Region
    symbols: tuple[str, ...]
    program: Run

    def run(self, inputs: Sequence[Array], bindings: Bindings) -> list[Array]:
        feeds: dict[str, Any] = dict(zip(self.region.inputs, inputs, strict=True))
        if self.symbols:
            feeds[_SIZES] = [bindings.sizes[symbol] for symbol in self.symbols]
        return list(self.program(feeds).values())

    def __str__(self) -> str:
        return f"on_host<{' '.join(node.operation.name for node in self.region.nodes)}>"


def move_nodes(
    graph: Graph, nodes: Collection[Node], symbols: Sequence[str], build: Callable[[Graph], Run]
) -> Graph:
    """`graph` with `nodes` in as few Moved steps as their dependencies allow."""
    regions = find_regions(graph, nodes)
    inside = {node for region in regions for node in region.nodes}
    kept = [node for node in graph.nodes if node not in inside]
    for region in regions:
        operation = Moved(region, tuple(symbols), build(_graph_of(region, graph, tuple(symbols))))
        kept.append(
            Node(operation, region.inputs, region.outputs, origins=origins_of(region.nodes))
        )
    return attrs.evolve(graph, nodes=order_nodes(kept, graph.given))


def _graph_of(region: Region, whole: Graph, symbols: tuple[str, ...]) -> Graph:
    used = dict.fromkeys(name for node in region.nodes for name in (*node.inputs, *node.outputs))
    location = region.nodes[0].origins[0].location
    return Graph(
        name=whole.name,
        inputs=region.inputs,
        states=(),
        host_inputs={_SIZES: symbols} if symbols else {},
        declarations={name: Origin(name, "input", location) for name in (*region.inputs, _SIZES)},
        constants={name: whole.constants[name] for name in used if name in whole.constants},
        descs={name: whole.descs[name] for name in used},
        nodes=region.nodes,
        outputs={name: name for name in region.outputs},
        updates={},
        aliases={},
    )
