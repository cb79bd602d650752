"""Which of the user's tensors a plan puts in memory, and which nodes lie between them."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence

import attrs
import numpy as np

from opgraph import ops
from opgraph.compiler.placement import Place
from opgraph.compiler.rewrite import Wiring
from opgraph.ir import dtypes
from opgraph.ir.graph import Graph, Node
from opgraph.ops.caching import CacheWrite
from opgraph.ops.elementwise import Comparison
from opgraph.runtime.plan import Plan

MOVES = (ops.View, ops.Concat, ops.Gather, ops.Scatter, CacheWrite)


@attrs.frozen(eq=False)
class Watched:
    """A tensor that is whole after `step`. The user's `nodes` make it from the tensors `sources`,
    which were in memory before it, and from constants."""

    name: str
    place: Place
    step: int
    nodes: tuple[Node, ...]
    sources: tuple[str, ...]
    earliest: int
    """The position of the first of `nodes` in the user's graph."""
    inner: tuple[str, ...]
    """What `nodes` make on the way, and whose bad values this tensor need not show."""


class Watch:
    def __init__(self, plan: Plan) -> None:
        assert plan.program.original
        self.graph = graph = plan.program.original
        self.wiring, self.bindings = Wiring(graph), plan.bindings
        self.by_step: dict[int, list[Watched]] = defaultdict(list)
        self.last_reader: dict[str, Watched] = {}
        self.results = set(graph.results)
        self.passed_on = {
            name for node in graph.nodes for name in node.outputs if self._is_passed_on(name, node)
        }
        """Those whose bad values, unless a node drops them, show in a later tensor."""
        known = {*graph.inputs, *graph.states}
        for name, place, step in self._located(plan):
            watched = self._watched(name, place, step, known)
            self.by_step[step].append(watched)
            self.last_reader.update(dict.fromkeys(watched.sources, watched))
            known.add(name)
        self.caches = {*graph.states} | {
            node.inputs[0]
            for node in graph.nodes
            if isinstance(node.operation, ops.Scatter | CacheWrite)
        }.intersection(graph.inputs)
        steps = range(len(plan.launches), 0, -1)
        firsts = [min((w.earliest for w in self.by_step[s]), default=self.end) for s in steps]
        self.earliest_after = [*itertools.accumulate(firsts, min)][::-1]
        """For each step, the position of the first node that later steps stand for."""

    def label(self, tensor: str) -> str:
        """Its name in the file that the model came from, if any."""
        names = (alias for alias, own in self.graph.aliases.items() if own == tensor)
        return repr(next(names, tensor))

    @property
    def end(self) -> int:
        return len(self.graph.nodes)

    def _located(self, plan: Plan) -> list[tuple[str, Place, int]]:
        graph, schedule, aliases = self.graph, plan.program.schedule, plan.program.graph.aliases
        launched = {launch.step for launch in plan.launches}
        counts = [0, *itertools.accumulate(step in launched for step in schedule.steps)]
        found = {}
        for name in (name for node in graph.nodes for name in node.outputs):
            tensor = aliases.get(name, "")
            count = counts[schedule.ready.get(tensor, 0)]
            if count and 0 not in plan.bindings.numbers(graph.descs[name].shape):
                found[name] = schedule.places[tensor], count - 1
        # A result that was folded, or is only copied, is whole once the run ends.
        results = (*graph.outputs.values(), *map(graph.updates.get, graph.states))
        for result, buffer in zip(results, schedule.external[plan.input_count :], strict=True):
            if result and 0 not in plan.bindings.numbers(buffer.desc.shape):
                found.setdefault(result, (buffer.whole, len(plan.launches) - 1))
        return sorted(((name, *where) for name, where in found.items()), key=lambda each: each[2])

    def _watched(self, name: str, place: Place, step: int, known: set[str]) -> Watched:
        writers, position = self.wiring.writers, self.wiring.position
        nodes: set[Node] = set()
        sources: dict[str, None] = {}
        pending = [name]
        while pending:
            tensor = pending.pop()
            if tensor in known:
                sources[tensor] = None
            elif (node := writers.get(tensor)) and node not in nodes:
                nodes.add(node)
                pending += node.inputs
        ordered = tuple(sorted(nodes, key=position.__getitem__))
        earliest = position[ordered[0]] if ordered else 0
        return Watched(
            name, place, step, ordered, tuple(sources), earliest, self._inner(ordered, sources)
        )

    def _inner(self, nodes: Sequence[Node], sources: Iterable[str]) -> tuple[str, ...]:
        """Those of constants alone are left out, as they can be a model's weights."""
        varying, inner = set(sources), []
        for node in nodes[:-1]:
            if not varying.isdisjoint(node.inputs):
                varying.update(node.outputs)
                inner += [name for name in node.outputs if name not in self.passed_on]
        return tuple(name for name in inner if dtypes.is_float(self.graph.descs[name].dtype))

    def _is_passed_on(self, name: str, writer: Node) -> bool:
        """So `where(x > 0, log(x), 0)` is no alarm, whether or not a backend fuses it."""
        # A file's node can be several of ours, and what lies between is not the user's.
        readers = [each for each in self.wiring.readers[name] if each.origins != writer.origins]
        return name not in self.results and all(_passes_on(self.graph, each) for each in readers)


def _tests_for_bad_values(graph: Graph, comparison: Node) -> bool:
    """As `x != x` and `abs(x) < inf` do."""
    bounds = (graph.constants[name] for name in comparison.inputs if name in graph.constants)
    return isinstance(comparison.operation, ops.Equal | ops.NotEqual) or any(
        np.isinf(np.asarray(bound)).all() for bound in bounds
    )


def _passes_on(graph: Graph, reader: Node) -> bool:
    if isinstance(reader.operation, Comparison):
        return _tests_for_bad_values(graph, reader)
    return isinstance(reader.operation, (ops.Elementwise, *MOVES)) and all(
        dtypes.is_float(graph.descs[name].dtype) for name in reader.outputs
    )
