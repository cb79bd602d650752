"""Following bad values back through the user's nodes, to the first that made them."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

import attrs
import numpy as np

from opgraph import ops
from opgraph.compiler.rewrite import origins_of
from opgraph.ir.dtypes import Array
from opgraph.ir.graph import Node
from opgraph.ir.origin import Origin
from opgraph.runtime.checks.replaying import evaluate, has_numpy, replay
from opgraph.runtime.checks.watching import MOVES, Watch, Watched

Cause = Literal["node", "kernel", "given", "infinity"]
_HARMLESS = 0.5  # in the domain of every function


@attrs.define(eq=False)
class Sighting:
    """A tensor as the device held it. While it is a suspect, it keeps those that it came from."""

    values: Array
    memory: tuple[int, int] = (0, 0)
    """The address and the bytes of the tensor that the step wrote."""
    watched: Watched | None = None
    sources: Mapping[str, Sighting] = attrs.field(factory=dict)
    earliest: float = math.inf
    """The position of the first node that could be to blame."""

    def suspect(self, watched: Watched, sources: Mapping[str, Sighting]) -> None:
        self.watched, self.sources = watched, sources
        self.earliest = min([watched.earliest, *(each.earliest for each in sources.values())])

    def dismiss(self) -> None:
        self.watched, self.sources, self.earliest = None, {}, math.inf


@attrs.frozen(eq=False)
class Culprit:
    """`tensor` is bad at `where` because its "node" made it so from finite values, or from
    "infinity"; because only the "kernel" did, and not numpy; or because it was "given" so."""

    cause: Cause
    position: int
    origins: tuple[Origin, ...]
    tensor: str
    where: Array
    kind: str
    first_nan: Node | None = None
    """The node at which an infinity that it made became NaN."""


class Search:
    """Only the elements that lead to the bad ones of `start` are followed."""

    def __init__(self, watch: Watch, start: str, sighting: Sighting) -> None:
        self._watch, self._start = watch, start
        self._writers, self._position = watch.wiring.writers, watch.wiring.position
        self.values = {start: sighting.values}
        self._sightings = {start: sighting}
        self._suspects = {start: _bad(sighting.values)}
        self.seen_in: dict[str, Sighting] = {}
        """For each tensor that was replayed, the one that it led to in the same step."""
        self._readers: dict[str, Node] = {}
        self._found: list[Culprit] = []
        self._was_computed = self._meets_cache = False

    def first_culprit(self) -> Culprit | None:
        """None if the values are meant: a given infinity, or space in a cache."""
        while self._suspects:
            name = max(self._suspects, key=self._position_of)
            where = self._suspects.pop(name)
            if name in self._writers:
                self._question(name, where)
            else:
                self._question_given(name, where)
        ranked = sorted(self._found, key=self._rank)
        may_be_masked = self._meets_cache and not self._is_computed_output()
        if not ranked or (ranked[0].cause == "infinity" and may_be_masked):
            return None
        turned = next((each for each in ranked[1:] if each.cause == "infinity"), None)
        if turned and ranked[0].kind == "infinity":
            return attrs.evolve(ranked[0], first_nan=self._writers[turned.tensor])
        return ranked[0]

    def _rank(self, culprit: Culprit) -> tuple[bool, bool, int]:
        """One that made only -inf may have made a mask, so any other comes first."""
        is_mask = bool((self.values[culprit.tensor][culprit.where] == -math.inf).all())
        return culprit.cause == "infinity", is_mask, culprit.position

    def _is_computed_output(self) -> bool:
        return self._was_computed and self._start in self._watch.graph.outputs.values()

    def _position_of(self, name: str) -> int:
        return self._position[self._writers[name]] if name in self._writers else -1

    def _question(self, name: str, where: Array) -> None:
        if sighting := self._sightings.get(name):
            if sighting.watched is None:
                return  # it has been explained already
            where = self._replay(sighting, sighting.watched, where)
        node = self._writers[name]
        self._was_computed |= not isinstance(node.operation, MOVES)
        inputs = [self.values[each] for each in node.inputs]
        bad, nans = [*map(_bad, inputs)], [*map(_nan, inputs)]
        if isinstance(node.operation, ops.Elementwise):
            if isinstance(node.operation, ops.Where):
                used = [np.False_, inputs[0], ~inputs[0]]
                bad, nans = ([a & b for a, b in zip(m, used, strict=True)] for m in (bad, nans))
            made, has_nan = where & ~_either(bad), _either(nans)
            bad = [_reduced(b & where, x.shape) for b, x in zip(bad, inputs, strict=True)]
        else:
            made, has_nan = where & self._made_anyway(node, name, bad), _either(map(np.any, nans))
            bad = bad if (where & ~made).any() else []
        self._accuse("node", [node], name, made)
        self._accuse("infinity", [node], name, where & ~made & _nan(self.values[name]) & ~has_nan)
        for source, elements in zip(node.inputs, bad, strict=False):
            if elements.any():
                self._suspects[source] = self._suspects.get(source, np.False_) | elements
                self._readers[source] = node

    def _question_given(self, name: str, where: Array) -> None:
        graph, reader = self._watch.graph, self._readers.get(name)
        if name in self._watch.caches:
            self._meets_cache = True
            if not self._is_computed_output():
                return
        if (where := where & _nan(self.values[name])).any():
            declared = graph.declarations.get(name)
            origins = (declared,) if declared else reader.origins if reader else ()
            position = self._position[reader] if reader else self._watch.end
            self._found.insert(0, Culprit("given", position, origins, name, where, "NaN"))

    def _replay(self, sighting: Sighting, watched: Watched, where: Array) -> Array:
        """Fill in the values between its sources and it. Returns where numpy finds it bad too."""
        self._sightings.update(sighting.sources)
        self.values.update({name: source.values for name, source in sighting.sources.items()})
        for node in watched.nodes:
            self.seen_in.update(dict.fromkeys((*node.inputs, *node.outputs), sighting))
        for name, expected in replay(self._watch, watched, self.values):
            if name == watched.name:
                agreed = np.where(_nan(sighting.values), _nan(expected), _bad(expected))
                self._accuse("kernel", watched.nodes, name, where & ~agreed)
                return np.asarray(where & agreed)
        return where

    def _made_anyway(self, node: Node, name: str, bad: Sequence[Array]) -> Array:
        """Where the result is bad even if the inputs are not."""
        is_clean = not any(map(np.any, bad))
        if is_clean or not has_numpy(node) or isinstance(node.operation, ops.View):
            return np.asarray(is_clean)
        inputs = [self.values[each] for each in node.inputs]
        cleaned = [
            np.where(b, x.dtype.type(_HARMLESS), x) for b, x in zip(bad, inputs, strict=True)
        ]
        return _bad(evaluate(self._watch, node, cleaned)[node.outputs.index(name)])

    def _accuse(self, cause: Cause, nodes: Sequence[Node], name: str, where: Array) -> None:
        if where.any():
            kind = "NaN" if (where & _nan(self.values[name])).any() else "infinity"
            nodes = [n for n in nodes if not isinstance(n.operation, ops.View)] or nodes
            position = self._position[nodes[-1]]
            self._found.append(Culprit(cause, position, origins_of(nodes), name, where, kind))


def _bad(values: Array) -> Array:
    with np.errstate(invalid="ignore"):
        return np.asarray(~np.isfinite(values))


def _nan(values: Array) -> Array:
    with np.errstate(invalid="ignore"):
        return np.asarray(np.isnan(values))


def _either(masks: Iterable[Any]) -> Array:
    return np.asarray(functools.reduce(np.logical_or, masks, np.False_))


def _reduced(mask: Array, shape: tuple[int, ...]) -> Array:
    """Undo a broadcast from `shape`."""
    added = mask.ndim - len(shape)
    axes = (*range(added), *(added + axis for axis, size in enumerate(shape) if size == 1))
    return np.asarray(mask.any(axis=axes)).reshape(shape)
