"""A program that checks each of its runs against the numpy reference."""

from __future__ import annotations

import functools
from collections.abc import Collection
from typing import Any

import attrs
import numpy as np

from opgraph.compiler import pipeline
from opgraph.errors import ArgumentError, VerificationError, reports_memory
from opgraph.ir import dtypes
from opgraph.ir.dtypes import Array, DType
from opgraph.ir.graph import Graph
from opgraph.ir.origin import Blame, describe
from opgraph.ir.precision import TOLERANCES as PRECISION_TOLERANCES
from opgraph.ops.reference import evaluate_graph
from opgraph.runtime import telemetry
from opgraph.runtime.bound import BoundProgram
from opgraph.runtime.device import Device
from opgraph.runtime.memory import MemoryManager
from opgraph.runtime.pending import PendingRun
from opgraph.runtime.program import Arrays, Program
from opgraph.runtime.settings import Settings

TOLERANCES = {"float64": 1e-9, "float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}
"""On the error's norm relative to the reference's. Other dtypes must be equal."""


class VerifyingProgram(Program):
    """Beside the real program it has one with the same nodes that returns every tensor."""

    @reports_memory
    def __init__(
        self,
        graph: Graph,
        device: Device,
        memory: MemoryManager | None,
        skip: Collection[str],
        settings: Settings,
    ) -> None:
        super().__init__(graph, device, memory, skip, settings)
        if exchange := next((n for n in self.graph.nodes if n.operation.has_effects), None):
            with Blame(*exchange.origins):
                raise ArgumentError("expected no exchange between ranks, as verify would repeat it")
        self._original, skip = graph, settings.skipped(skip)
        traced = attrs.evolve(graph, aliases={name: name for name in graph.origins})
        optimized = pipeline.optimize(traced, self._lowered.target, skip, self.precision)
        self._fused_origins = optimized.origins
        alive = {*self._fused_origins, *optimized.constants}
        self._survivors = {old: new for old, new in optimized.aliases.items() if new in alive}
        exposed = attrs.evolve(optimized, outputs=self._survivors, updates={})
        # Its passes have run already, but for packing.
        self._probe = Program(
            exposed, device, memory, {*pipeline.PASSES} - {"pack"} | {*skip}, settings.once_narrowed
        )

    @reports_memory
    def run(
        self,
        feeds: Arrays,
        *,
        out: Arrays | None = None,
        state: Arrays | None = None,
        resident: bool = False,
    ) -> dict[str, Any]:
        graph, expected = self._original, self._check_nodes(feeds, state)
        outputs = super().run(feeds, out=out, state=state, resident=resident)
        for results, names in ((outputs, graph.outputs), (state or {}, graph.updates)):
            for name, tensor in names.items():
                self._compare(tensor, np.asarray(results[name]), expected[tensor])
        return outputs

    @reports_memory
    def run_async(self, feeds: Arrays, **options: Any) -> PendingRun:
        self._check_nodes(feeds, options.get("state"))
        return super().run_async(feeds, **options)

    @reports_memory
    def bind(self, feeds: Arrays, **options: Any) -> BoundProgram:
        bound, state = super().bind(feeds, **options), options.get("state")
        bound.add_check(functools.partial(self._check_nodes, dict(feeds), state and dict(state)))
        return bound

    def _source(self) -> Graph:
        return self._original

    def _check_nodes(self, feeds: Arrays, state: Arrays | None) -> dict[str, Array]:
        """Returns every tensor of the reference."""
        graph, call = self._original, self.call(feeds, None, state)
        given = dict(zip(graph.inputs, map(np.copy, call.read), strict=True))
        given |= {name: np.array((state or {})[name]) for name in graph.states}
        expected = evaluate_graph(graph, given, call.plan.bindings)
        found = self._probe.run(feeds, state=state)
        for node in graph.nodes:
            for name in filter(found.__contains__, node.outputs):
                self._compare(name, found[name], expected[name])
        return expected

    def _compare(self, tensor: str, found: Array, expected: Array) -> None:
        error = relative_error(found, expected)
        allowed = tolerance(found.dtype, self.precision)
        if error <= allowed:
            return
        telemetry.flush()
        own = self._original.origins.get(tensor, ())
        others = [
            o for o in self._fused_origins.get(self._survivors.get(tensor, ""), ()) if o not in own
        ]
        with Blame(*own):
            raise VerificationError(
                f"the first to differ from the reference: expected a relative error up to "
                f"{allowed:g} at {self.precision} precision, found {error:.2g}"
                + (f"; it was fused with {describe(others)}" if others else "")
            )


def tolerance(dtype: DType, precision: str) -> float:
    if not dtypes.is_float(dtype):
        return 0
    return max(TOLERANCES[dtypes.name_of(dtype)], PRECISION_TOLERANCES[precision])


def relative_error(found: Array, expected: Array) -> float:
    if not dtypes.is_float(found.dtype):
        return float(np.mean(found != expected)) if found.size else 0.0
    found, expected = found.astype(dtypes.FLOAT64), expected.astype(dtypes.FLOAT64)
    finite = np.isfinite(expected)
    if not np.array_equal(found[~finite], expected[~finite], equal_nan=True):
        return np.inf
    scale = max(np.abs(expected[finite]).max(initial=0), 1e-30)  # or the squares could overflow
    difference = np.linalg.norm((found[finite] - expected[finite]) / scale)
    return float(difference / max(float(np.linalg.norm(expected[finite] / scale)), 1))
