"""Checking a caller's feeds, outputs and state, and staging those that kernels cannot use as is."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from opgraph.errors import ArgumentError, DTypeError, ShapeError
from opgraph.ir import dtypes
from opgraph.ir.desc import TensorDesc, require_shape
from opgraph.ir.dtypes import Array, DType
from opgraph.ir.graph import Graph
from opgraph.ir.origin import Blame, blame_call, describe
from opgraph.runtime import in_flight
from opgraph.runtime.arrays import new_array
from opgraph.runtime.execution import Argument, Execution
from opgraph.runtime.memory import MemoryManager
from opgraph.runtime.plan import Plan
from opgraph.runtime.tensor import (
    DeviceTensor,
    Tensor,
    copy_tensor,
    empty_tensor,
    footprint_of,
    settle,
    span_of,
)

Shapes = tuple[tuple[int, ...], ...]
Planner = Callable[[Shapes, Shapes], Plan]
"""Takes the shapes of the inputs and states, and the values of the host inputs."""


class Call:
    """The arrays of one run, or of every run of a bound program.

    With `resident`, the outputs that `out` does not name are new Tensors on the device.
    """

    def __init__(
        self,
        graph: Graph,
        planner: Planner,
        memory: MemoryManager,
        feeds: Mapping[str, Any],
        out: Mapping[str, Any] | None,
        state: Mapping[str, Any] | None,
        resident: bool,
    ) -> None:
        self._graph, self._memory = graph, memory
        out, state = {} if out is None else out, {} if state is None else state
        _check_names(graph, "feed", feeds, (*graph.inputs, *graph.host_inputs), all_needed=True)
        _check_names(graph, "output", out, graph.outputs, all_needed=False)
        _check_names(graph, "state", state, graph.states, all_needed=True)
        settle(feeds.values(), itertools.chain(out.values(), state.values()))
        self._sources = [feeds[name] for name in graph.inputs]
        self.read = list(map(self._as_feed, graph.inputs, self._sources))
        states = [self._as_state(name, state[name]) for name in graph.states]
        self.plan = planner(
            tuple([array.shape for array in self.read + states]),
            tuple([self._host_values(name, feeds[name]) for name in graph.host_inputs]),
        )
        self.outputs: dict[str, Any] = {}
        self._targets: list[Any] = []
        for name, (shape, dtype) in zip(graph.outputs, self.plan.outputs, strict=True):
            if name in out:
                self.outputs[name] = out[name]
                with blame_call(f"output {name!r}"):
                    require_shape("an array", self._writable(out[name], dtype).shape, shape)
            elif resident:
                self.outputs[name] = empty_tensor(memory, TensorDesc(shape, dtype))
            else:
                self.outputs[name] = new_array(shape, dtype, self.plan.new_output)
            self._targets.append(_as_argument(self.outputs[name]))
        self._targets += states
        self.written = list(map(_dense, self._targets))
        self._staged_targets = [
            (target, staged)
            for target, staged in zip(self._targets, self.written, strict=True)
            if staged is not target
        ]

    @property
    def has_residents(self) -> bool:
        return DeviceTensor in map(type, self.read + self.written)

    def footprint(self) -> in_flight.Footprint:
        """What a queued run still uses. Its numpy feeds have been packed."""
        residents = [feed for feed in self.read if isinstance(feed, DeviceTensor)]
        return footprint_of(residents, self._targets)

    @property
    def is_direct(self) -> bool:
        """Whether the executor is given the caller's own arrays throughout."""
        return not (self._staged_targets or self._staged_feeds())

    def own_staging(self) -> None:
        """Prepare for `refresh`, which must not write to memory that a conversion only borrowed."""
        feeds = zip(map(_unwrap, self._sources), self.read, strict=True)
        self.read = [array if array is source else self._copy(array) for source, array in feeds]

    def attach(self, execution: Execution) -> None:
        if execution.attach(self.read, self.written) and not self._staged_targets:
            return
        names = [*self._graph.outputs, *self._graph.states]
        targets, spans = self._targets, [*map(span_of, self._targets)]
        for a, b in in_flight.overlapping(spans, spans):
            # Strided arrays may interleave.
            if a < b and (spans[a].device or np.shares_memory(targets[a], targets[b])):
                raise ArgumentError(f"expected {names[a]!r} and {names[b]!r} not to share memory")
        # An output over a feed is fine once the feed has been set aside.
        read, written = ([*map(span_of, group)] for group in (self.read, self.written))
        for position in {feed for feed, _ in in_flight.overlapping(read, written)}:
            self.read[position] = self._copy(self.read[position])
        is_attached = execution.attach(self.read, self.written)
        assert is_attached

    def refresh(self) -> None:
        """Stage again what the caller may have changed since."""
        settle(self._sources, self._targets)
        for name, source, staged in self._staged_feeds():
            fresh = self._as_feed(name, source)
            with Blame(self._graph.declarations[name]):
                require_shape("a tensor", fresh.shape, staged.shape)
            (staged if isinstance(staged, Tensor) else Tensor(staged)).copy_from(fresh)
        for target, staged in self._staged_targets:
            staged[...] = target

    def finish(self) -> dict[str, Any]:
        for target, staged in self._staged_targets:
            target[...] = staged
        return self.outputs.copy()

    def _staged_feeds(self) -> list[tuple[str, Any, Argument]]:
        feeds = zip(self._graph.inputs, map(_unwrap, self._sources), self.read, strict=True)
        return [(name, source, staged) for name, source, staged in feeds if staged is not source]

    def _copy(self, feed: Argument) -> Any:
        if isinstance(feed, DeviceTensor):
            return copy_tensor(self._memory, feed, feed.desc)
        return feed.copy()

    def _as_feed(self, name: str, value: object) -> Argument:
        dtype = self._graph.descs[name].dtype
        if type(value) is np.ndarray and value.dtype is dtype and value.flags.carray:
            return value
        with Blame(self._graph.declarations[name]):
            if isinstance(value, DeviceTensor):
                return self._resident(value, dtype)
            feed: Array = _dense(dtypes.convert(_unwrap(value), dtype))
            return feed

    def _as_state(self, name: str, value: object) -> Argument:
        with Blame(self._graph.declarations[name]):
            return self._writable(value, self._graph.descs[name].dtype)

    def _resident(self, tensor: DeviceTensor, dtype: DType) -> DeviceTensor:
        if tensor.device != (own := self._memory.device.name):
            raise ArgumentError(
                f"expected a tensor on {own}, found one on {tensor.device}; copy it with to()"
            )
        if tensor.dtype != dtype:
            raise DTypeError(f"expected {dtype}, found {tensor.dtype}")
        return tensor

    def _writable(self, value: object, dtype: DType) -> Argument:
        array = _unwrap(value)
        if isinstance(array, DeviceTensor):
            return self._resident(array, dtype)
        if not isinstance(array, np.ndarray):
            raise ArgumentError(f"expected a numpy array or a Tensor, found {type(value).__name__}")
        if array.dtype != dtype:
            raise DTypeError(f"expected {dtype}, found {array.dtype}")
        if not array.flags.writeable:
            raise ArgumentError("expected a writable array, found a read-only one")
        return np.asarray(array)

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
    if (
        type(given) is dict
        and len(given) == len(expected)
        and all(map(given.__contains__, expected))
    ):
        return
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
    is_on_host = isinstance(value, Tensor) and not isinstance(value, DeviceTensor)
    return value.numpy() if is_on_host else value


def _as_argument(value: Any) -> Argument:
    return value if isinstance(value, DeviceTensor) else np.asarray(_unwrap(value))


def _dense(array: Argument) -> Any:
    """`array` itself if kernels can use it. numpy has two equal int64s with different codes."""
    if isinstance(array, DeviceTensor):
        return array
    dtype, flags = dtypes.as_dtype(array.dtype), array.flags
    if flags.c_contiguous and flags.aligned and array.dtype.num == dtype.num:
        return array
    dense = new_array(array.shape, dtype)
    dense[...] = array
    return dense
