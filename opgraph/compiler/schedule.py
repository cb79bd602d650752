"""Turning a graph into steps over buffers. Sizes stay symbolic, so this happens once."""

from __future__ import annotations

import math
from typing import NamedTuple

import attrs

from opgraph import ops
from opgraph.compiler.passes.indices import IndexCheck
from opgraph.compiler.placement import (
    Buffer,
    BufferKind,
    Place,
    as_short_rows,
    concat_parts,
    internal_place,
    wanted_places,
)
from opgraph.compiler.target import Target, refusal
from opgraph.ir.desc import product
from opgraph.ir.graph import Graph, Node, order_nodes
from opgraph.ir.origin import Origin


@attrs.frozen(eq=False)
class Step:
    """One kernel launch or numpy call. An overwritten input is also the first output."""

    operation: ops.Operation
    inputs: tuple[Place, ...]
    outputs: tuple[Place, ...]
    origins: tuple[Origin, ...]

    @property
    def places(self) -> tuple[Place, ...]:
        return self.inputs + self.outputs


class Schedule(NamedTuple):
    """`external` lists the caller's buffers: inputs, outputs, then states."""

    steps: tuple[Step, ...]
    external: tuple[Buffer, ...]
    sizes: dict[tuple[Buffer, ...], Node]
    """The buffers that a plan fills from its named sizes."""
    checks: dict[Buffer, Node]
    """The outputs that are no caller's, each with its IndexCheck."""
    places: dict[str, Place]
    ready: dict[str, int]
    """How many steps have run when each tensor is whole in its place."""


def schedule(graph: Graph, target: Target) -> Schedule:
    # An in-place write waits until it is needed, so that readers of the old value come first.
    postponed = sorted(graph.nodes, key=lambda node: node.operation.overwrites is not None)
    ordered = attrs.evolve(graph, nodes=order_nodes(postponed, graph.given))
    return _Scheduler(ordered, target).run()


class _Scheduler:
    def __init__(self, graph: Graph, target: Target) -> None:
        self.graph, self.target = graph, target
        self.steps: list[Step] = []
        self.sizes: dict[tuple[Buffer, ...], Node] = {}
        given: dict[BufferKind, tuple[str, ...]] = {
            "input": graph.inputs,
            "state": graph.states,
            "constant": tuple(graph.constants),
        }
        self.places = {
            name: Buffer(name, kind, graph.descs[name]).whole
            for kind, names in given.items()
            for name in names
        }
        self.outputs = {
            name: Buffer(name, "output", graph.descs[tensor])
            for name, tensor in graph.outputs.items()
        }
        self.wanted = wanted_places(graph, self.outputs)
        self.owners, self.last_reads = _find_last_reads(graph)
        self.overwritable = set(graph.updates)
        self.reshaped: dict[str, str] = {}  # views of all of a tensor, and that tensor
        self.origins = graph.origins

    def run(self) -> Schedule:
        graph = self.graph
        ready = dict.fromkeys(self.places, 0)
        for position, node in enumerate(graph.nodes):
            before = len(self.steps)
            self.places.update(zip(node.outputs, self._place_outputs(node, position), strict=True))
            waited = max(map(ready.__getitem__, node.inputs), default=0)
            count = len(self.steps) if len(self.steps) > before else waited
            ready.update(dict.fromkeys(node.outputs, count))
        for name, tensor in graph.outputs.items():
            self._copy(self.places[tensor], self.outputs[name].whole, self.origins.get(tensor, ()))
        self._update_states()
        inputs, states = ([self.places[n].buffer for n in g] for g in (graph.inputs, graph.states))
        checking = {n.outputs[0]: n for n in graph.nodes if isinstance(n.operation, IndexCheck)}
        checks = {self.outputs[n]: checking[t] for n, t in graph.outputs.items() if t in checking}
        outputs = [buffer for buffer in self.outputs.values() if buffer not in checks]
        external = (*inputs, *outputs, *states)
        return Schedule(tuple(self.steps), external, self.sizes, checks, self.places, ready)

    def _place_outputs(self, node: Node, position: int) -> list[Place]:
        operation = node.operation
        inputs = [self.places[name] for name in node.inputs]
        if isinstance(operation, ops.View):
            return self._view(operation, node)
        if isinstance(operation, ops.PlanConstant):
            buffers = tuple(Buffer(name, "sizes", self.graph.descs[name]) for name in node.outputs)
            self.sizes[buffers] = node
            return [buffer.whole for buffer in buffers]
        outputs = [self._output_place(node, name) for name in node.outputs]
        if isinstance(operation, ops.Concat):
            self._join(node, operation.axis, inputs, outputs[0])
            return outputs
        for index, place in enumerate(inputs):
            if index != operation.overwrites and not self._is_usable(node, index, place):
                dense = internal_place(self.graph, node.inputs[index])
                inputs[index] = self._copy(place, dense, node.origins)
        if (target := operation.overwrites) is not None:
            if self._may_overwrite(node, node.inputs[target], position):
                outputs[0] = inputs[target]
            inputs[target] = self._copy(inputs[target], outputs[0], node.origins)
        self.steps.append(Step(operation, tuple(inputs), tuple(outputs), node.origins))
        self.overwritable.update(
            name
            for name, place in zip(node.outputs, outputs, strict=True)
            if place is not self.wanted.get(name)
        )
        return outputs

    def _join(self, node: Node, axis: int, sources: list[Place], whole: Place) -> None:
        """A step for each narrow part would cost more than its copy, so they share steps."""
        narrow, most = [], self.target.max_copied_parts
        for source, part in zip(sources, concat_parts(self.graph, node, whole), strict=True):
            is_candidate = most > 1 and not source.coincides(part)
            rows, into = (as_short_rows(p, axis) if is_candidate else None for p in (source, part))
            if rows and into:
                narrow.append((rows, into))
            else:
                self._copy(source, part, node.origins)
        for start in range(0, len(narrow), most):
            inputs, outputs = zip(*narrow[start : start + most], strict=True)
            operation = ops.CopyRows() if len(inputs) > 1 else ops.Copy()
            self.steps.append(Step(operation, inputs, outputs, node.origins))

    def _output_place(self, node: Node, tensor: str) -> Place:
        wanted = self.wanted.get(tensor)
        is_product = isinstance(node.operation, ops.Matmul | ops.QuantizedMatmul | ops.FusedMatmul)
        if wanted and is_product and self.graph.descs[node.inputs[1]].rank == 2:
            # Cutting one tall product into many short ones would cost more than a copy.
            *rows, columns = wanted.layout.shape
            if wanted.layout.reshaped((product(rows), columns)) is None:
                wanted = None
        position = len(node.inputs) + node.outputs.index(tensor)
        if wanted and self._is_usable(node, position, wanted):
            return wanted
        return internal_place(self.graph, tensor)

    def _is_usable(self, node: Node, position: int, place: Place) -> bool:
        return (
            (place.layout.offset == 0 and place.layout.is_dense)
            or isinstance(node.operation, ops.Copy | ops.Concat)
            or refusal(self.target, self.graph.descs, node) is not None  # it runs on the host
            or self.target.takes_layout(node.operation, position, place.layout)
        )

    def _view(self, operation: ops.View, node: Node) -> list[Place]:
        source = self.places[node.inputs[0]]
        layouts = operation.layouts(source.layout)
        if layouts is None:
            wanted = self.wanted.get(node.outputs[0])
            if wanted and (landing := operation.source_layout(source.layout.shape, wanted.layout)):
                self._copy(source, Place(wanted.buffer, landing), node.origins)
                return [wanted]
            dense = Buffer(node.outputs[0], "internal", source.desc).whole
            source = self._copy(source, dense, node.origins)
            layouts = operation.layouts(source.layout)
            assert layouts is not None
        elif isinstance(operation, ops.Reshape):
            self.reshaped[node.outputs[0]] = self.reshaped.get(node.inputs[0], node.inputs[0])
        return [Place(source.buffer, layout) for layout in layouts]

    def _may_overwrite(self, node: Node, tensor: str, position: int) -> bool:
        """Whether `tensor` has a buffer to itself, which nothing else reads from here on."""
        tensor = self.reshaped.get(tensor, tensor)
        sharing = [name for name in node.inputs if self.owners.get(name, name) == tensor]
        is_last_read = self.last_reads[tensor] == position
        return tensor in self.overwritable and is_last_read and len(sharing) == 1

    def _update_states(self) -> None:
        moves = []
        for state, tensor in self.graph.updates.items():
            source, origins = self.places[tensor], self.origins[state]
            # States change together, so one that feeds another is set aside first.
            if source.buffer.kind == "state" and not source.coincides(self.places[state]):
                source = self._copy(source, internal_place(self.graph, tensor), origins)
            moves.append((source, self.places[state], origins))
        for move in moves:
            self._copy(*move)

    def _copy(self, source: Place, destination: Place, origins: tuple[Origin, ...]) -> Place:
        if not source.coincides(destination):
            self.steps.append(Step(ops.Copy(), (source,), (destination,), origins))
        return destination


def _find_last_reads(graph: Graph) -> tuple[dict[str, str], dict[str, float]]:
    """The tensor that each view looks into, and the last node that reads it or a view of it."""
    owners: dict[str, str] = {}
    last_reads: dict[str, float] = {}
    for position, node in enumerate(graph.nodes):
        sources = [owners.get(name, name) for name in node.inputs]
        last_reads.update(dict.fromkeys([*node.inputs, *sources], position))
        if isinstance(node.operation, ops.View):
            owners.update(dict.fromkeys(node.outputs, sources[0]))
    last_reads.update(dict.fromkeys((owners.get(name, name) for name in graph.results), math.inf))
    return owners, last_reads
