"""Finding runs of steps in which a row of each result needs only that row of the earlier ones.

Rows lie along the first axis. Such a run can take a few rows at a time through all its steps.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import attrs

from opgraph import ops
from opgraph.compiler.placement import Buffer, Place
from opgraph.compiler.schedule import Step
from opgraph.ir.desc import product
from opgraph.ir.dims import Dim
from opgraph.ops.identity import is_built_in

_MAPS = (ops.Elementwise, ops.Fused, ops.CopyRows)
_PRODUCTS = (ops.Matmul, ops.QuantizedMatmul, ops.ByteMatmul)

# Every tile reads all the weights again, so they must be few beside the steps that are saved.
_LARGEST_WEIGHT_BYTES = 4 << 20
_WEIGHT_BYTES_PER_STEP = 64 << 10


@attrs.define(eq=False)
class RowRun:
    rows: Dim
    cuts: dict[Step, tuple[bool, ...]] = attrs.field(factory=dict)
    """Each step, with which of its places are cut into rows. The others are used whole."""
    weight_bytes: int = 0
    _written: set[Buffer] = attrs.field(factory=set)
    _read_across: set[Buffer] = attrs.field(factory=set)

    def admit(self, step: Step, cuts: tuple[bool, ...], weight_bytes: int) -> bool:
        """Add the step, unless one tile could then touch what another writes."""
        across = {
            place.buffer
            for place, is_cut in zip(step.places, cuts, strict=True)
            if not (is_cut and _keeps_to_its_row(place))
        }
        written = {place.buffer for place in step.outputs}
        if (
            step.outputs[0].layout.shape[0] != self.rows
            or not across.isdisjoint(self._written)
            or not written.isdisjoint(self._read_across)
            or not written.isdisjoint(across)
        ):
            return False
        self.cuts[step] = cuts
        self.weight_bytes += weight_bytes
        self._written |= written
        self._read_across |= across
        return True


def find_row_runs(steps: Sequence[Step], excluded: set[Step]) -> list[RowRun]:
    return [
        run
        for run in _longest_runs(steps, excluded)
        if len(run.cuts) > 1 and run.weight_bytes <= _WEIGHT_BYTES_PER_STEP * len(run.cuts)
    ]


def _longest_runs(steps: Sequence[Step], excluded: set[Step]) -> Iterator[RowRun]:
    run = None
    for step in steps:
        found = None if step in excluded else _cuts_and_weight_bytes(step)
        if found and run and run.admit(step, *found):
            continue
        if run:
            yield run
        run = RowRun(step.outputs[0].layout.shape[0]) if found else None
        if found and run and not run.admit(step, *found):
            run = None
    if run:
        yield run


def _keeps_to_its_row(place: Place) -> bool:
    layout = place.layout
    return bool(layout.shape[0] * layout.strides[0] == product(place.buffer.desc.shape))


def _cuts_and_weight_bytes(step: Step) -> tuple[tuple[bool, ...], int] | None:
    """None unless the step is row-wise. None writes a state, so a run can always start again."""
    operation, shape = step.operation, step.outputs[0].layout.shape
    if not is_built_in(operation) or shape[:1] in ((), (1,)):
        return None
    if any(place.buffer.kind == "state" for place in step.outputs):
        return None
    matmul = operation.matmul if isinstance(operation, ops.FusedMatmul) else operation
    cuts = [_is_cut(place, shape) for place in step.places]
    weight_bytes: Dim = 0
    if type(operation) is ops.Gather and operation.axis % len(step.inputs[0].layout.shape) == 0:
        if not step.inputs[1].layout.shape:
            return None
        cuts[:2] = False, True
    elif isinstance(matmul, _PRODUCTS) and len(shape) > 1:
        weights = step.inputs[1 : matmul.operand_count]
        if not all(w.buffer.kind == "constant" and len(w.layout.shape) == 2 for w in weights):
            return None
        cuts[1 : matmul.operand_count] = [False] * len(weights)
        weight_bytes = weights[0].desc.nbytes
    elif not _is_map(operation, len(shape)):
        return None
    if None in cuts or not all(cuts[len(step.inputs) :]):
        return None
    if not isinstance(weight_bytes, int) or weight_bytes > _LARGEST_WEIGHT_BYTES:
        return None
    return tuple(map(bool, cuts)), weight_bytes


def _is_map(operation: ops.Operation, rank: int) -> bool:
    if isinstance(operation, ops.Reduction):
        return rank > 1 and operation.is_row_wise(rank)
    reduces = isinstance(operation, ops.Fused) and operation.reduces
    return isinstance(operation, _MAPS) and (rank > 1 or not reduces)


def _is_cut(place: Place, result: Sequence[Dim]) -> bool | None:
    """Whether an operand that broadcasts to `result` has its rows; None if that is not known."""
    shape = place.layout.shape
    if len(shape) < len(result) or shape[0] == 1:
        return False
    return True if len(shape) == len(result) and shape[0] == result[0] else None
