"""A compiled model."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable, Mapping
from itertools import starmap
from operator import itemgetter
from typing import Any

import numpy as np

from opgraph import collector, logs
from opgraph.errors import (
    ArgumentError,
    OpGraphError,
    OutOfMemoryError,
    ShapeError,
    no_host_memory,
    reports_memory,
)
from opgraph.ir import dims, dtypes
from opgraph.ir.desc import TensorDesc
from opgraph.ir.dims import Bindings
from opgraph.ir.graph import Graph
from opgraph.ir.origin import blame_call
from opgraph.ir.signature import match_shapes
from opgraph.ir.text import printable
from opgraph.runtime import in_flight, telemetry
from opgraph.runtime._native import lib
from opgraph.runtime.bound import BoundProgram
from opgraph.runtime.call import Call, Shapes
from opgraph.runtime.device import Device, open_device
from opgraph.runtime.execution import Execution
from opgraph.runtime.fallback import Run
from opgraph.runtime.host_memory import release_freed_memory
from opgraph.runtime.lowering import LoweredProgram
from opgraph.runtime.memory import MemoryManager, memory_for
from opgraph.runtime.optimized import Optimized
from opgraph.runtime.pending import PendingRun
from opgraph.runtime.plan import Plan
from opgraph.runtime.runner import CACHED_PLANS, Runner
from opgraph.runtime.settings import Settings
from opgraph.runtime.tensor import Tensor, zero_tensor

Arrays = Mapping[str, Any]

_log = logs.Log(__name__)
_og_run, _MISMATCH = lib.og_run, lib.OG_MISMATCH
_queued_runs = in_flight.runs
_DEFAULTS = Settings()
_LARGE_WEIGHT_BYTES = 1 << 24


class Program:
    """Made by `Model.compile`. It keeps no data between runs, and many threads may run it."""

    @reports_memory
    def __init__(
        self,
        source: Graph | Optimized,
        device: Device,
        memory: MemoryManager | None = None,
        skip: Collection[str] = (),
        settings: Settings = _DEFAULTS,
    ) -> None:
        self.device, self.settings, self.precision = device, settings, settings.precision
        self._skip = skip = settings.skipped(skip)
        self.memory = memory_for(device, memory, settings.memory_coloring)
        host = None if settings.fallback is None else _open_fallback(settings.fallback)

        def build_on_host(region: Graph) -> Run:
            program: Program = Program(region, host or device, None, skip, settings.once_narrowed)
            return program.run

        with collector.paused():
            self._lowered = LoweredProgram(
                source, device, self.memory, skip, settings, host, build_on_host
            )
        graph = self._lowered.graph
        self.placement = self._lowered.placement
        """The nodes that run on the host, and the copies that they need."""
        if settings.fallback and self.placement.moved:
            _log.warning("%s: %s", graph.name, self.placement)
        self.graph = graph
        """The optimised graph, without its constants."""
        self.weight_bytes = self._lowered.weights.nbytes
        if self.weight_bytes >= _LARGE_WEIGHT_BYTES:
            release_freed_memory()  # the copies that were read and packed
        self.dump_folder = self._lowered.dump_folder
        """Where the graph was written after each pass, with `dump_graphdef`."""
        facts = len(self._lowered.launches), device.name, self.weight_bytes
        _log.info("%s: %d steps on %s, %d bytes of weights", printable(graph.name), *facts)
        self.inputs = {name: graph.descs[name] for name in graph.inputs}
        self.outputs = dict(self._lowered.outputs)
        self.states = {name: graph.descs[name] for name in graph.states}
        self._plans = functools.lru_cache(CACHED_PLANS)(functools.partial(_plan, self._lowered))
        self._idle: list[Runner] = []
        self._new_runner = functools.partial(Runner, device, self.memory, settings)
        self._pick_feeds, self._pick_outputs = _picker(self.inputs), _picker(self.outputs)
        self._pick_states = _picker(self.states)

    def run(
        self,
        feeds: Arrays,
        *,
        out: Arrays | None = None,
        state: Arrays | None = None,
        resident: bool = False,
    ) -> dict[str, Any]:
        """Compute the outputs: those given in `out`, or new arrays, or with `resident` new Tensors
        that stay on the device. `state` is updated in place."""
        runner = self._take_runner()
        try:
            # Assume that the shapes have not changed. C checks that, and all else that matters.
            while (execution := runner.recent) and not (resident or _queued_runs):
                try:
                    read = self._pick_feeds(feeds)
                    if out is None:
                        written = [*starmap(execution.plan.new_output, execution.plan.outputs)]
                    else:
                        written = list(self._pick_outputs(out))
                    if state is not None:
                        written += self._pick_states(state)
                except (LookupError, TypeError, MemoryError):
                    break
                status = _og_run(execution.native, id(read), id(written))
                if not status:
                    return dict(zip(self.outputs, written))  # noqa: B905
                if status != _MISMATCH:
                    execution.check(status)
                del written  # before the next outputs are made
                if not runner.recall(read):
                    if not (converted := self._converted(read)):
                        break
                    feeds = dict(zip(self.inputs, read, strict=True)) | converted
            call = self.call(feeds, out, state, resident)
            execution = self._attach(runner, call)
            execution.run()
            if execution.is_one_call and not (self.graph.host_inputs or call.has_residents):
                runner.remember(execution)
            return call.finish()
        except MemoryError as error:  # a decorator would slow the short path
            raise no_host_memory(error) from error
        finally:
            self._idle.append(runner)

    @reports_memory
    def run_async(
        self,
        feeds: Arrays,
        *,
        out: Arrays | None = None,
        state: Arrays | None = None,
        resident: bool = False,
    ) -> PendingRun:
        """Queue a run on a stream of its own. The feeds may be changed as soon as this returns."""
        call = self.call(feeds, out, state, resident)
        runner = self._take_runner()
        return PendingRun(call, runner, self._attach(runner, call), self._idle)

    @reports_memory
    def bind(
        self,
        feeds: Arrays,
        *,
        out: Arrays | None = None,
        state: Arrays | None = None,
        resident: bool = False,
    ) -> BoundProgram:
        """Fix the arrays once. Each run then reads and writes whatever they hold at that time."""
        bound = BoundProgram(self.call(feeds, out, state, resident), self._new_runner())
        bound.require_unchanged(self.graph.host_inputs, feeds)
        return bound

    def call(
        self, feeds: Arrays, out: Arrays | None, state: Arrays | None, resident: bool = False
    ) -> Call:
        """The checked arguments of a run, and their plan."""
        try:
            return Call(self.graph, self._plans, self.memory, feeds, out, state, resident)
        except BaseException:
            telemetry.flush()
            raise

    def new_state(self, /, **sizes: int) -> dict[str, Tensor]:
        """Zeroed state on the device. `sizes` gives values to the named sizes in its shapes."""
        with blame_call("new_state"):
            shapes = self._shapes(self.states.values(), sizes)
        return {
            name: zero_tensor(self.memory, TensorDesc(shape, desc.dtype))
            for (name, desc), shape in zip(self.states.items(), shapes, strict=True)
        }

    def plan(self, /, **sizes: int) -> Plan:
        """The plan for these named sizes, made now if it is not cached."""
        hosts = [TensorDesc(names) for names in self.graph.host_inputs.values()]
        with blame_call("plan"):
            shapes = self._shapes([*self.inputs.values(), *self.states.values()], sizes)
            values = self._shapes(hosts, sizes)
        return self._plans(shapes, values)

    @reports_memory
    def profile(self, feeds: Arrays, *, state: Arrays | None = None) -> list[tuple[str, float]]:
        """Run once, and return each step with its time in seconds."""
        call, runner = self.call(feeds, None, state), self._new_runner()
        seconds = self._attach(runner, call).run_timed()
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
        release_freed_memory()
        return self.memory.trim()

    def _take_runner(self) -> Runner:
        try:
            return self._idle.pop()
        except IndexError:
            return self._new_runner()

    def _converted(self, feeds: Iterable[Any]) -> dict[str, Any]:
        """Those that are arrays of another dtype, in their own."""
        try:
            return {
                name: dtypes.convert(feed, desc.dtype)
                for (name, desc), feed in zip(self.inputs.items(), feeds, strict=True)
                if type(feed) is np.ndarray and feed.dtype != desc.dtype
            }
        except OpGraphError:  # which a Call raises again, with the input's name
            return {}

    def _attach(self, runner: Runner, call: Call) -> Execution:
        try:
            return runner.attach(call)
        except OutOfMemoryError:
            if not self._idle:
                raise
        self._idle.clear()  # their arenas may be all that is in the way
        return runner.attach(call)

    def _shapes(self, descs: Collection[TensorDesc], sizes: Mapping[str, int]) -> Shapes:
        if unknown := sizes.keys() - self._lowered.symbols:
            known = sorted(self._lowered.symbols)
            raise ArgumentError(f"expected sizes among {known}, found {sorted(unknown)}")
        if missing := dims.symbols_of(dim for desc in descs for dim in desc.shape) - sizes.keys():
            raise ShapeError(
                f"expected a value for each named size, found none for {sorted(missing)}"
            )
        bindings = Bindings({name: dims.as_dim(size) for name, size in sizes.items()})
        return tuple(desc.substitute(bindings).static_shape for desc in descs)

    @reports_memory
    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (type(self), self._source(), self.device.name, self._skip, self.settings)

    def _source(self) -> Graph | Optimized:
        return self._lowered.recovered()

    @property
    def title(self) -> str:
        """Its name, its device, and whatever lowers its precision."""
        return f"{self.graph.name} on {self.device.name}, {self._lowered.arithmetic}"

    def __repr__(self) -> str:
        return f"<Program {self.title}: {self.inputs} -> {self.outputs}>"


def _reopen(
    kind: type[Program], source: Any, device: str, skip: Collection[str], settings: Settings
) -> Program:
    """Weights are packed anew, since the processor may be another."""
    with blame_call("unpickling a Program"):
        return kind(source, open_device(device, **dict(settings.for_backend)), None, skip, settings)


def _open_fallback(name: str) -> Device:
    with blame_call("compile"):
        host = open_device(name)
        if not host.host_memory:
            raise ArgumentError(f"expected a fallback that uses host memory, found {host.name}")
    return host


@reports_memory
def _plan(program: LoweredProgram, shapes: Shapes, host_values: Shapes) -> Plan:
    graph = program.graph
    known = {
        symbol: value
        for symbols, values in zip(graph.host_inputs.values(), host_values, strict=True)
        for symbol, value in zip(symbols, values, strict=True)
    }
    named = dict(zip((*graph.inputs, *graph.states), shapes, strict=True))
    plan = Plan(program, match_shapes(graph, named, known))
    facts = printable(graph.name), dict(plan.bindings.sizes), plan.arena_bytes
    _log.info("%s: a new plan for the sizes %s, with an arena of %d bytes", *facts)
    _log.debug("%s", plan)
    return plan


def _picker(names: Mapping[str, object]) -> Callable[[Arrays], tuple[Any, ...]]:
    """A fast way to a dict's values in the order of `names`. It raises if the keys differ."""
    count, keys = len(names), tuple(names)
    get = itemgetter(*keys) if count > 1 else lambda arrays: (arrays[keys[0]],) if keys else ()

    def pick(arrays: Arrays) -> tuple[Any, ...]:
        if len(arrays) != count:
            raise KeyError
        return get(arrays)

    return pick
