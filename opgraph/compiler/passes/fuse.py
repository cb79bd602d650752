"""Fuse connected element-wise nodes and row-wise reductions into programs.

Each node gets a level: the most unfusable edges on any path from it to a result. A path between
two nodes of one level has only fusable edges, so merging within a level cannot make a cycle.
Nodes are connected by such an edge, or by reading one tensor that fills their loop.
Nothing joins a node on the other side of a state's write, or an index check could wait for it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import attrs

from opgraph import ops
from opgraph.compiler.passes.ranges import nodes_after_writes
from opgraph.compiler.rewrite import Wiring, origins_of
from opgraph.compiler.target import Target, refusal
from opgraph.ir.dims import Shape
from opgraph.ir.graph import Graph, Node, order_nodes


def fuse_elementwise(graph: Graph, target: Target) -> Graph:
    wiring = Wiring(graph)
    replacement: dict[Node, Node | None] = {}
    for component in _components(wiring, _domains(wiring, target)):
        for members in _within_limits(component, target):
            if len(members) > 1 and not refusal(
                target, graph.descs, fused := _fuse(wiring, members)
            ):
                replacement.update(dict.fromkeys(members))
                replacement[members[-1]] = fused
    nodes = [kept for node in graph.nodes if (kept := replacement.get(node, node))]
    return attrs.evolve(graph, nodes=order_nodes(nodes, graph.given))


def _domains(wiring: Wiring, target: Target) -> dict[Node, Shape]:
    """The shape that each fusable node loops over. Work on a row's statistic joins that row's."""
    graph = wiring.graph
    domains: dict[Node, Shape] = {}
    for node in graph.nodes:
        if not isinstance(node.operation, ops.Elementwise | ops.Reduction):
            continue
        inputs = graph.descs_of(node.inputs)
        if not target.fuses(node.operation, inputs):
            continue
        if isinstance(node.operation, ops.Reduction):
            if node.operation.is_row_wise(inputs[0].rank):
                domains[node] = inputs[0].shape
            continue
        shape = domains[node] = graph.descs[node.outputs[0]].shape
        if shape[-1:] == (1,):
            for name, desc in zip(node.inputs, inputs, strict=True):
                if desc.shape == shape and wiring.writers.get(name) in domains:
                    domains[node] = domains[wiring.writers[name]]
                    break
    return domains


def _components(wiring: Wiring, domains: dict[Node, Shape]) -> Iterator[list[Node]]:
    late = nodes_after_writes(wiring.graph)
    loops = {node: (shape, node in late) for node, shape in domains.items()}
    levels: dict[Node, int] = {}
    neighbours: dict[Node, list[Node]] = {node: [] for node in domains}
    for node in reversed(wiring.graph.nodes):
        readers = {
            reader: node in loops and loops[node] == loops.get(reader)
            for name in node.outputs
            for reader in wiring.readers[name]
        }
        levels[node] = max((levels[r] + (not fusable) for r, fusable in readers.items()), default=0)
        for reader, fusable in readers.items():
            if fusable and levels[reader] == levels[node]:
                neighbours[node].append(reader)
                neighbours[reader].append(node)
    for name, all_readers in wiring.readers.items():
        shape = wiring.graph.descs[name].shape
        first_readers: dict[tuple[int, bool], Node] = {}
        for reader in all_readers:
            if domains.get(reader) == shape:
                sibling = first_readers.setdefault((levels[reader], reader in late), reader)
                neighbours[sibling].append(reader)
                neighbours[reader].append(sibling)
    while neighbours:
        first, pending = neighbours.popitem()
        component = [first]
        while pending:
            node = pending.pop()
            if node in neighbours:
                component.append(node)
                pending += neighbours.pop(node)
        yield sorted(component, key=wiring.position.__getitem__)


def _within_limits(component: Sequence[Node], target: Target) -> Iterator[list[Node]]:
    members: list[Node] = []
    tensors: set[str] = set()
    for node in component:
        input_count = len(tensors.union(node.inputs)) - len(members)
        if len(members) == target.max_fused_instructions or input_count > target.max_fused_inputs:
            yield members
            members, tensors = [], set()
        members.append(node)
        tensors.update(node.inputs, node.outputs)
    yield members


def _fuse(wiring: Wiring, members: Sequence[Node]) -> Node:
    inside = set(members)
    written = [node.outputs[0] for node in members]
    read = dict.fromkeys(name for node in members for name in node.inputs)
    inputs = [name for name in read if wiring.writers.get(name) not in inside]
    outputs = [name for name in written if wiring.escapes(name, inside) or name not in read]
    numbers = {name: number for number, name in enumerate([*inputs, *written])}
    instructions = tuple(
        ops.Instruction(node.operation, tuple(numbers[name] for name in node.inputs))
        for node in members
    )
    program = ops.Fused(instructions, tuple(numbers[name] for name in outputs))
    return Node(program, inputs, outputs, origins=origins_of(members))
