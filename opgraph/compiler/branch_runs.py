"""Finding runs of steps that fall into many independent branches, as one for each feature does."""

from __future__ import annotations

import bisect
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from opgraph.compiler.placement import Buffer
from opgraph.compiler.schedule import Step
from opgraph.ops.identity import is_built_in

_FEWEST_BRANCHES = 8


class BranchRun(NamedTuple):
    steps: Sequence[Step]
    starts: Sequence[int]
    """Where each branch begins in `steps`. None reads what another writes."""


def find_branch_runs(steps: Sequence[Step], excluded: set[Step]) -> list[BranchRun]:
    readers = Counter(buffer for step in steps for buffer in {p.buffer for p in step.inputs})
    runs: list[BranchRun] = []
    starts: list[int] = []
    first_writes: dict[Buffer, int] = {}
    read: set[Buffer] = set()

    def end_run(end: int) -> None:
        if len(starts) >= _FEWEST_BRANCHES:
            runs.append(BranchRun(steps[starts[0] : end], [k - starts[0] for k in starts]))
        for collection in (starts, first_writes, read):
            collection.clear()

    for index, step in enumerate(steps):
        inputs, outputs = ({p.buffer for p in group} for group in (step.inputs, step.outputs))
        # What many steps read belongs before the branches, or it would tie them into one.
        if (
            step in excluded
            or not _may_run_again(step)
            or any(
                readers[buffer] >= _FEWEST_BRANCHES and buffer not in first_writes
                for buffer in outputs
            )
        ):
            end_run(index)
            continue
        earliest = min((first_writes.get(buffer, index) for buffer in inputs), default=index)
        kept = bisect.bisect_right(starts, earliest)
        if len(starts) - kept >= _FEWEST_BRANCHES - 1 or not read.isdisjoint(outputs):
            end_run(index)
            earliest = index
        if earliest == index:
            starts.append(index)
        else:
            del starts[kept:]
        read |= inputs
        for buffer in outputs:
            first_writes.setdefault(buffer, index)
    end_run(len(steps))
    return runs


def _may_run_again(step: Step) -> bool:
    is_in_place = step.operation.overwrites is not None
    writes_state = any(place.buffer.kind == "state" for place in step.outputs)
    return is_built_in(step.operation) and not is_in_place and not writes_state
