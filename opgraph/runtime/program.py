"""A compiled model."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import starmap
from operator import itemgetter
from typing import Any

import numpy as np

from opgraph.errors import ArgumentError
from opgraph.ir import dims
from opgraph.ir.desc import TensorDesc
from opgraph.ir.dims import Bindings
from opgraph.ir.graph import Graph
from opgraph.ir.origin import blame_call
from opgraph.ir.signature import match_shapes
from opgraph.runtime._native import lib
from opgraph.runtime.call import Call, Shapes
from opgraph.runtime.device import Device
from opgraph.runtime.lowering import LoweredProgram
from opgraph.runtime.memory import MemoryManager, memory_for
from opgraph.runtime.plan import Plan
from opgraph.runtime.runner import CACHED_PLANS, Runner
from opgraph.runtime.tensor import Tensor, new_array

Arrays = Mapping[str, Any]

_og_run, _og_execute, _MISMATCH = lib.og_run, lib.og_execute, lib.OG_MISMATCH


class Program:
    """Made by `Model.compile`. It keeps no data between runs, and many threads may run it."""

    def __init__(
        self,
        graph: Graph,
        device: Device,
        memory: MemoryManager | None = None,
        skip: Collection[str] = (),
    ) -> None:
        self.device = device
        self.memory = memory_for(device, memory)
        self._lowered = LoweredProgram(graph, device, self.memory, skip)
        self.graph = self._lowered.graph
        """The optimised graph, without its constants."""
        self.weight_bytes = self._lowered.weights.nbytes
        self.inputs = {name: graph.descs[name] for name in graph.inputs}
        self.outputs = {name: graph.descs[tensor] for name, tensor in graph.outputs.items()}
        self.states = {name: graph.descs[name] for name in graph.states}
        self._plans = functools.lru_cache(CACHED_PLANS)(functools.partial(_plan, self._lowered))
        self._idle: list[Runner] = []
        self._pick_feeds, self._pick_outputs = _picker(self.inputs), _picker(self.outputs)
        self._pick_states = _picker(self.states)

    def run(
        self, feeds: Arrays, *, out: Arrays | None = None, state: Arrays | None = None
    ) -> dict[str, Any]:
        """Compute the outputs: new arrays, or those given in `out`. `state` is updated in place."""
        try:
            runner = self._idle.pop()
        except IndexError:
            runner = Runner(self.device)
        try:
            execution = runner.recent
            if execution is not None:
                # Assume that the shapes have not changed. C checks that, and all else that matters.
                try:
                    read = self._pick_feeds(feeds)
                    if out is None:
                        written = [*starmap(execution.plan.new_output, execution.plan.outputs)]
                    else:
                        written = list(self._pick_outputs(out))
                    if state is not None:
                        written += map(Tensor.numpy, self._pick_states(state))
                except (LookupError, TypeError, AttributeError, MemoryError):
                    pass
                else:
                    status = _og_run(execution.native, id(read), id(written))
                    if not status:
                        return dict(zip(self.outputs, written))  # noqa: B905
                    if status != _MISMATCH:
                        execution.check(status)
            call = self.call(feeds, out, state)
            execution = runner.with_arena(call.plan)
            call.attach(execution)
            execution.run()
            if not call.plan.host_steps and not self.graph.host_inputs:
                runner.recent = execution
            return call.finish()
        finally:
            self._idle.append(runner)

    def bind(
        self, feeds: Arrays, *, out: Arrays | None = None, state: Arrays | None = None
    ) -> BoundProgram:
        """Fix the arrays once. Each run then reads and writes whatever they hold at that time."""
        bound = BoundProgram(self.call(feeds, out, state), Runner(self.device))
        bound.require_unchanged(self.graph.host_inputs, feeds)
        return bound

    def call(self, feeds: Arrays, out: Arrays | None, state: Arrays | None) -> Call:
        """The checked arguments of a run, and their plan."""
        return Call(self.graph, self._plans, feeds, out, state)

    def new_state(self, /, **sizes: int) -> dict[str, Tensor]:
        """Zeroed state. `sizes` gives values to the named sizes in its shapes."""
        with blame_call("new_state"):
            shapes = self._shapes(self.states.values(), sizes)
        return {
            name: Tensor(new_array(shape, desc.dtype, np.zeros))
            for (name, desc), shape in zip(self.states.items(), shapes, strict=True)
        }

    def plan(self, /, **sizes: int) -> Plan:
        """The plan for these named sizes, made now if it is not cached."""
        hosts = [TensorDesc(names) for names in self.graph.host_inputs.values()]
        with blame_call("plan"):
            shapes = self._shapes([*self.inputs.values(), *self.states.values()], sizes)
            values = self._shapes(hosts, sizes)
        return self._plans(shapes, values)

    def profile(self, feeds: Arrays, *, state: Arrays | None = None) -> list[tuple[str, float]]:
        """Run once, and return each step with its time in seconds."""
        call, runner = self.call(feeds, None, state), Runner(self.device)
        execution = runner.with_arena(call.plan)
        call.attach(execution)
        seconds = execution.run_timed()
        call.finish()
        return list(zip(call.plan.steps, seconds, strict=True))

    def plan_cache_info(self) -> Any:
        """Hits, misses and size, as from `functools.lru_cache`. A repeated shape skips it."""
        return self._plans.cache_info()

    def trim(self) -> int:
        """Drop plans, idle arenas and spare outputs, and trim the pool. Returns its bytes freed."""
        self._idle.clear()
        self._plans.cache_clear()
        self._lowered.recycler.spares.clear()
        return self.memory.trim()

    def _shapes(self, descs: Iterable[TensorDesc], sizes: Mapping[str, int]) -> Shapes:
        if unknown := sizes.keys() - self._lowered.symbols:
            known = sorted(self._lowered.symbols)
            raise ArgumentError(f"expected sizes among {known}, found {sorted(unknown)}")
        bindings = Bindings({name: dims.as_dim(size) for name, size in sizes.items()})
        return tuple(desc.substitute(bindings).static_shape for desc in descs)

    def __repr__(self) -> str:
        return f"<Program {self.graph.name} on {self.device.name}: {self.inputs} -> {self.outputs}>"


class BoundProgram:
    """A program with its arrays fixed and an arena of its own, for one thread at a time."""

    def __init__(self, call: Call, runner: Runner) -> None:
        self.outputs = call.outputs
        """The arrays that every run writes."""
        self._fixed: list[tuple[str, Any, Any]] = []
        self._call, self._runner = call, runner
        self._execution = runner.with_arena(call.plan)
        call.own_staging()
        call.attach(self._execution)
        self._native, self._step_count = self._execution.native, self._execution.step_count
        self._is_direct = call.is_direct and not call.plan.host_steps

    def run(self) -> dict[str, Any]:
        if not self._is_direct:
            for name, feed, planned_for in self._fixed:
                if not np.array_equal(feed, planned_for):
                    raise ArgumentError(f"expected {name!r} to keep its values; bind again")
            self._call.refresh()
            self._execution.run()
            return self._call.finish()
        if status := _og_execute(self._native, 0, self._step_count):
            self._execution.check(status)
        return self.outputs.copy()

    __call__ = run

    def require_unchanged(self, names: Iterable[str], feeds: Arrays) -> None:
        """Make a run raise if one of these feeds, which the plan depends on, has new values."""
        self._fixed += [(name, feeds[name], np.array(feeds[name])) for name in names]
        self._is_direct &= not self._fixed

    def cancel(self) -> None:
        """From any thread: make the run in progress, or else the next, raise at its next step."""
        self._native.cancel[0] = True


def _plan(program: LoweredProgram, shapes: Shapes, host_values: Shapes) -> Plan:
    graph = program.graph
    known = {
        symbol: value
        for symbols, values in zip(graph.host_inputs.values(), host_values, strict=True)
        for symbol, value in zip(symbols, values, strict=True)
    }
    named = dict(zip((*graph.inputs, *graph.states), shapes, strict=True))
    return Plan(program, match_shapes(graph, named, known))


def _picker(names: Mapping[str, object]) -> Callable[[Arrays], tuple[Any, ...]]:
    """A fast way to a dict's values in the order of `names`. It raises if the keys differ."""
    count, keys = len(names), tuple(names)
    get = itemgetter(*keys) if count > 1 else lambda arrays: (arrays[keys[0]],) if keys else ()

    def pick(arrays: Arrays) -> tuple[Any, ...]:
        if len(arrays) != count:
            raise KeyError
        return get(arrays)

    return pick
