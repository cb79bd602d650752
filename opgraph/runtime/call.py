"""Checking a caller's feeds, outputs and state, and staging those that kernels cannot use as is."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from opgraph.errors import ArgumentError, DTypeError, ShapeError
from opgraph.ir import dtypes
from opgraph.ir.desc import require_shape
from opgraph.ir.dtypes import Array, DType
from opgraph.ir.graph import Graph
from opgraph.ir.origin import Blame, blame_call, describe
from opgraph.runtime.execution import Execution
from opgraph.runtime.plan import Plan
from opgraph.runtime.tensor import Tensor, new_array

Shapes = tuple[tuple[int, ...], ...]
Planner = Callable[[Shapes, Shapes], Plan]
"""Takes the shapes of the inputs and states, and the values of the host inputs."""


class Call:
    """The arrays of one run, or of every run of a bound program."""

    def __init__(
        self,
        graph: Graph,
        planner: Planner,
        feeds: Mapping[str, Any],
        out: Mapping[str, Any] | None,
        state: Mapping[str, Any] | None,
    ) -> None:
        self._graph = graph
        out, state = {} if out is None else out, {} if state is None else state
        _check_names(graph, "feed", feeds, (*graph.inputs, *graph.host_inputs), all_needed=True)
        _check_names(graph, "output", out, graph.outputs, all_needed=False)
        _check_names(graph, "state", state, graph.states, all_needed=True)
        self._sources = [_unwrap(feeds[name]) for name in graph.inputs]
        self.read = list(map(self._as_feed, graph.inputs, self._sources))
        states = [self._as_state(name, state[name]) for name in graph.states]
        self.plan = planner(
            tuple([array.shape for array in self.read + states]),
            tuple([self._host_values(name, feeds[name]) for name in graph.host_inputs]),
        )
        self.outputs: dict[str, Any] = {}
        self._targets: list[Array] = []
        for name, (shape, dtype) in zip(graph.outputs, self.plan.outputs, strict=True):
            if name in out:
                with blame_call(f"output {name!r}"):
                    self._targets.append(_writable(out[name], dtype))
                    require_shape("an array", self._targets[-1].shape, shape)
            else:
                self._targets.append(new_array(shape, dtype, self.plan.new_output))
            self.outputs[name] = out.get(name, self._targets[-1])
        self._targets += states
        self.written = [_dense(target, target.dtype) for target in self._targets]
        self._staged_targets = [
            (target, staged)
            for target, staged in zip(self._targets, self.written, strict=True)
            if staged is not target
        ]

    @property
    def is_direct(self) -> bool:
        """Whether kernels use the caller's own memory throughout."""
        return not (self._staged_targets or self._staged_feeds())

    def own_staging(self) -> None:
        """Prepare for `refresh`, which must not write to memory that a conversion only borrowed."""
        feeds = zip(self._sources, self.read, strict=True)
        self.read = [array if array is source else array.copy() for source, array in feeds]

    def attach(self, execution: Execution) -> None:
        if execution.attach(self.read, self.written) and not self._staged_targets:
            return
        names = [*self._graph.outputs, *self._graph.states]
        for (first, a), (second, b) in itertools.combinations(
            zip(names, self._targets, strict=True), 2
        ):
            if np.shares_memory(a, b):
                raise ArgumentError(f"expected {first!r} and {second!r} not to share memory")
        # An output over a feed is fine once the feed has been set aside.
        for position, feed in enumerate(self.read):
            if any(np.may_share_memory(feed, array) for array in self.written):
                self.read[position] = feed.copy()
        is_attached = execution.attach(self.read, self.written)
        assert is_attached

    def refresh(self) -> None:
        """Stage again what the caller may have changed since."""
        for name, source, staged in self._staged_feeds():
            fresh = self._as_feed(name, source)
            with Blame(self._graph.declarations[name]):
                require_shape("a tensor", fresh.shape, staged.shape)
            staged[...] = fresh
        for target, staged in self._staged_targets:
            staged[...] = target

    def finish(self) -> dict[str, Any]:
        for target, staged in self._staged_targets:
            target[...] = staged
        return self.outputs.copy()

    def _staged_feeds(self) -> list[tuple[str, Any, Array]]:
        feeds = zip(self._graph.inputs, self._sources, self.read, strict=True)
        return [(name, source, staged) for name, source, staged in feeds if staged is not source]

    def _as_feed(self, name: str, value: object) -> Array:
        dtype = self._graph.descs[name].dtype
        with Blame(self._graph.declarations[name]):
            return _dense(dtypes.convert(value, dtype), dtype)

    def _as_state(self, name: str, value: object) -> Array:
        with Blame(self._graph.declarations[name]):
            return _writable(value, self._graph.descs[name].dtype)

    def _host_values(self, name: str, value: object) -> tuple[int, ...]:
        count = len(self._graph.host_inputs[name])
        with Blame(self._graph.declarations[name]):
            numbers = tuple(dtypes.convert(value, dtypes.INT64).ravel().tolist())
            if len(numbers) != count or min(numbers, default=0) < 0:
                raise ShapeError(f"expected {count} size(s) of 0 or more, found {value!r}")
        return numbers


def _check_names(
    graph: Graph, what: str, given: object, expected: Collection[str], all_needed: bool
) -> None:
    if not isinstance(given, Mapping):
        with blame_call(graph.name):
            raise ArgumentError(f"expected a dict of each {what}, found {type(given).__name__}")
    unknown = given.keys() - expected
    missing = [graph.declarations[name] for name in expected if all_needed and name not in given]
    if not unknown and not missing:
        return
    problems = [f"no {what} was given for {describe(missing)}"] if missing else []
    if missing and what == "state":
        problems.append("pass state=program.new_state()")
    if unknown:
        problems.append(
            f"expected {what} names among {list(expected)}, found {sorted(unknown, key=str)}"
        )
    with blame_call(graph.name):
        raise ArgumentError("; ".join(problems))


def _unwrap(value: Any) -> Any:
    return value.numpy() if isinstance(value, Tensor) else value


def _writable(value: object, dtype: DType) -> Array:
    array = _unwrap(value)
    if not isinstance(array, np.ndarray):
        raise ArgumentError(f"expected a numpy array or a Tensor, found {type(value).__name__}")
    if array.dtype != dtype:
        raise DTypeError(f"expected {dtype}, found {array.dtype}")
    if not array.flags.writeable:
        raise ArgumentError("expected a writable array, found a read-only one")
    return np.asarray(array)


def _dense(array: Array, dtype: DType) -> Array:
    """`array` itself if kernels can use it. numpy has two equal int64s with different codes."""
    dtype = dtypes.as_dtype(dtype)
    if array.flags.c_contiguous and array.flags.aligned and array.dtype.num == dtype.num:
        return array
    dense = new_array(array.shape, dtype)
    dense[...] = array
    return dense
