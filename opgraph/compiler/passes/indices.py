"""Make gathers and scatters safe for kernels that trust their indices, as vendors' do.

Each gets indices that are wrapped and then limited to the axis. The lowest and highest of the real
ones leave the graph as extra outputs, which the runtime checks once the run has ended.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import ClassVar

import attrs
import numpy as np

from opgraph import ops
from opgraph.compiler.rewrite import rewrite
from opgraph.ir import dtypes
from opgraph.ir.dims import Dim, Shape
from opgraph.ir.dtypes import Array
from opgraph.ir.graph import Graph, Node
from opgraph.ir.layout import Layout
from opgraph.ops.builder import GraphBuilder
from opgraph.ops.indexing import Indexed
from opgraph.ops.views import ExpectShape

_NEUTRAL_UPDATES = {"add": 0, "multiply": 1}


@attrs.frozen
class IndexCheck(ops.View):
    """Its input, marked as the lowest or highest index into an axis of `size`."""

    size: Dim
    is_highest: bool

    folds: ClassVar[bool] = False

    def layouts(self, source: Layout) -> Sequence[Layout]:
        return [source]

    def source_layout(self, shape: Shape, result: Layout) -> Layout:
        return result

    def reference(self, x: Array) -> Array:
        return x


def guard_indices(graph: Graph) -> Graph:
    guard = _Guard(protects_state=bool(graph.updates))
    guarded = rewrite(graph, guard)
    if guard.is_valid:
        guarded = _keep_states_on_failure(guarded, guard.is_valid)
    checks = {f"<check {name}>": name for name in guard.checks}
    return attrs.evolve(guarded, outputs={**guarded.outputs, **checks}) if checks else guarded


@attrs.define
class _Guard:
    """A device runs on after a bad index, so with state, nothing may be written from there on."""

    protects_state: bool
    checks: list[str] = attrs.field(factory=list)
    is_valid: str | None = None
    """The tensor that says whether all indices so far were in range."""

    def __call__(self, node: Node, builder: GraphBuilder) -> Sequence[str] | None:
        operation = node.operation
        if not isinstance(operation, Indexed):
            return None
        data, indices, *updates = (ops.Value(builder, name) for name in node.inputs)
        with builder.standing_for(node.origins):
            safe = self._safe(indices, data.shape[operation.axis])
            if isinstance(operation, ops.Scatter) and self.is_valid:
                unchanged = _neutral_update(operation, data, safe)
                updates = [ops.where(ops.Value(builder, self.is_valid), updates[0], unchanged)]
            return [operation(data, safe, *updates).name]

    def _safe(self, indices: ops.Value, size: Dim) -> ops.Value:
        builder = indices.builder
        known = builder.values_of(indices.name) if indices.name in builder.constants else None
        if known is not None and isinstance(size, int) and _are_within(known, size):
            wide = known.astype(dtypes.INT64)
            return builder.constant(np.where(wide < 0, wide + size, wide))
        wide_indices = indices.astype(dtypes.INT64)
        if dtypes.name_of(indices.dtype) == "uint64":  # a huge one must not pass as a negative one
            wide_indices = ops.where(wide_indices < 0, np.iinfo(np.int64).max, wide_indices)
        lowest, highest = wide_indices.min(), wide_indices.max()
        self.checks += [IndexCheck(size, False)(lowest).name, IndexCheck(size, True)(highest).name]
        if self.protects_state:
            earlier = [ops.Value(builder, self.is_valid)] if self.is_valid else []
            conditions = [*earlier, lowest >= -size, highest < size]
            self.is_valid = functools.reduce(operator.and_, conditions).name
        wrapped = ops.where(wide_indices < 0, wide_indices + size, wide_indices)
        return ops.maximum(ops.minimum(wrapped, size - 1), 0)


def _are_within(indices: Array, size: int) -> bool:
    return not indices.size or -size <= int(indices.min()) <= int(indices.max()) < size


def _neutral_update(operation: ops.Scatter, data: ops.Value, indices: ops.Value) -> ops.Value:
    if operation.combine in _NEUTRAL_UPDATES:
        return data.builder.constant(_NEUTRAL_UPDATES[operation.combine], data.dtype)
    read = ops.gather_elements if isinstance(operation, ops.ScatterElements) else ops.gather
    return read(data, indices, operation.axis)


def _keep_states_on_failure(graph: Graph, is_valid: str) -> Graph:
    """A state that scatters alone update is safe already, and stays in place."""
    builder = GraphBuilder.continuing(graph)
    builder.nodes, builder.aliases = list(graph.nodes), dict(graph.aliases)
    scattered = {name: name for name in graph.states}
    for node in graph.nodes:
        stays = isinstance(node.operation, ops.Scatter | ops.Reshape | ExpectShape)
        if stays and node.inputs[0] in scattered:
            scattered[node.outputs[0]] = scattered[node.inputs[0]]
    updates = dict(graph.updates)
    for state, tensor in graph.updates.items():
        if scattered.get(tensor) != state:
            with builder.standing_for(graph.origins.get(tensor) or graph.origins[state]):
                operands = (ops.Value(builder, name) for name in (is_valid, tensor, state))
                updates[state] = ops.where(*operands).name
    return builder.finish(graph.outputs, updates)
