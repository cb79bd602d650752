"""A model file, loaded and compiled for measuring."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs

from opgraph.benchmarking.feeds import Feeder
from opgraph.benchmarking.indices import index_limits
from opgraph.benchmarking.request import Request
from opgraph.benchmarking.timing import timed
from opgraph.errors import ArgumentError, UnsupportedError
from opgraph.importers import load
from opgraph.importers.variants import LoadedModel
from opgraph.ir import dims, dtypes
from opgraph.ir.dims import Dim
from opgraph.ir.graph import Graph
from opgraph.model import Model
from opgraph.runtime.plan import Plan
from opgraph.runtime.program import Program

_TENSORFLOW_SUFFIXES = (".spec", ".pb", ".pbtxt")


@attrs.frozen(eq=False)
class Compiled:
    """`reference` is the graph as it was loaded, if outputs are to be checked."""

    program: Program
    milliseconds: float
    limits: Mapping[str, set[Dim]]
    reference: Graph | None

    def plan(self, sizes: Mapping[str, int]) -> Plan:
        named = dims.symbols_of(dim for desc in self.program.inputs.values() for dim in desc.shape)
        return self.program.plan(**{name: sizes[name] for name in named})


class Subject:
    def __init__(self, path: Path, weights: Path | None, request: Request) -> None:
        self._request = request
        seed = request.seed if path.suffix.lower() in _TENSORFLOW_SUFFIXES else None
        read = functools.partial(load, inputs=request.inputs, outputs=request.outputs)
        model, self.load_ms = timed(lambda: read(path, seed=seed, weights=weights))
        self.file = model.file
        self.feeder = Feeder(model.inputs, model.unranked_inputs, request)
        self._current: LoadedModel | Compiled = model

    def compiled_for(self, batch: int) -> Compiled:
        """One program serves all batches, unless the feeds decide the graph itself."""
        if isinstance(self._current, Compiled):
            return self._current
        if self._current.is_decided:
            self._current = self._compile(self._current)  # which lets the model's weights go
            return self._current
        try:
            model = self._current.specialize(self.feeder.unchanged(batch), self.feeder.sizes(batch))
        except ArgumentError as error:
            error.add_note("the graph depends on it, so give it in --feeds")
            raise
        return self._compile(model)

    def describe_outputs(self, program: Program) -> list[dict[str, Any]]:
        return [
            {
                "name": name,
                "optype": self.file.outputs[name].op_type,
                "dtype": dtypes.name_of(desc.dtype),
                "shape_in_graph": self.file.outputs[name].shape
                or [dim if isinstance(dim, int) else None for dim in desc.shape],
            }
            for name, desc in program.outputs.items()
        ]

    def _compile(self, model: Model) -> Compiled:
        request, graph = self._request, model.graph
        try:
            program, milliseconds = timed(lambda: model.compile(request.device, **request.options))
        except UnsupportedError as error:
            if not request.options["fallback"]:
                error.add_note("here, that is --allow_soft_placement true")
            raise
        return Compiled(
            program, milliseconds, index_limits(graph), graph if request.checks else None
        )
