"""Which runs of steps gain from being cut into tasks at a plan's sizes, and how finely."""

from __future__ import annotations

import bisect
import math
from itertools import pairwise
from typing import TYPE_CHECKING

from opgraph.compiler.branch_runs import BranchRun
from opgraph.compiler.free_list import round_up
from opgraph.compiler.placement import Place
from opgraph.compiler.row_runs import RowRun
from opgraph.runtime.tiling import Tiling

if TYPE_CHECKING:
    from opgraph.runtime.plan import Plan

_FEWEST_ELEMENTS = 1 << 14  # in all the run's results, to be worth waking threads
_TILE_BYTES = 512 << 10  # of the widest step's operands
_LARGEST_TILE_BYTES = 4 << 20
_STEP_ELEMENTS = 4096  # of an average result's tile: enough to hide a launch, and few for L1
_FEWEST_ROWS = 4
_STRIP_ROWS = 24  # a multiple of the rows that kernels take together
_BRANCH_STEP_ELEMENTS = 4096  # of an average result
_FEWEST_TASK_STEPS = 32
_TASKS_PER_THREAD = 4


def choose_tilings(plan: Plan) -> list[Tiling]:
    """Branches of small steps come first: unlike tiles of rows, they add no launches."""
    program = plan.program
    row_runs = [
        run for run in program.row_runs if plan.bindings.number(run.rows) >= 2 * _FEWEST_ROWS
    ]
    if not row_runs and not program.branch_runs:
        return []
    threads = program.device.backend.properties["threads"]
    free = {launch.step: index for index, launch in enumerate(plan.launches)}
    tilings = []
    for branches in program.branch_runs:
        if all(step in free for step in branches.steps) and (
            starts := _choose_starts(plan, branches, threads)
        ):
            first, *_ = map(free.pop, branches.steps)
            whole = {step: (False,) * len(step.places) for step in branches.steps}
            tilings.append(Tiling(plan, first, whole, starts))
    for run in row_runs:
        rows = plan.bindings.number(run.rows)
        if free.keys() >= run.cuts.keys() and (height := _choose_height(plan, run, rows, threads)):
            tilings.append(Tiling(plan, free[next(iter(run.cuts))], run.cuts, [0], rows, height))
    return sorted(tilings, key=lambda tiling: tiling.first)


def _elements(plan: Plan, place: Place) -> int:
    return math.prod(plan.bindings.numbers(place.layout.shape))


def _choose_starts(plan: Plan, run: BranchRun, threads: int) -> list[int] | None:
    """The first step of each task, which takes some whole branches."""
    count = len(run.steps)
    tasks = min(count // _FEWEST_TASK_STEPS, threads * _TASKS_PER_THREAD)
    if threads < 2 or tasks < 2:
        return None
    if sum(_elements(plan, step.outputs[0]) for step in run.steps) > _BRANCH_STEP_ELEMENTS * count:
        return None
    tasks -= tasks % threads if tasks > threads else 0
    shares = (bisect.bisect_right(run.starts, count * task // tasks) - 1 for task in range(tasks))
    starts = sorted({run.starts[share] for share in shares})
    longest = max(end - start for start, end in pairwise([*starts, count]))
    return starts if longest <= 2 * count // max(tasks, 3) else None


def _choose_height(plan: Plan, run: RowRun, rows: int, threads: int) -> int | None:
    elements = widest = 0
    for step, cuts in run.cuts.items():
        elements += _elements(plan, step.outputs[0])
        cut = {place for place, is_cut in zip(step.places, cuts, strict=True) if is_cut}
        size = sum(_elements(plan, place) * place.buffer.desc.dtype.itemsize for place in cut)
        widest = max(widest, size // rows)
    step_elements = elements // len(run.cuts)
    wanted = min(_TILE_BYTES // widest, _STEP_ELEMENTS * rows // step_elements)
    if run.weight_bytes:  # which each tile reads again
        wanted = max(wanted, _STRIP_ROWS, min(4 * _STRIP_ROWS, _LARGEST_TILE_BYTES // 2 // widest))
    wanted = max(wanted, 1)
    tiles = min(round_up(-(-rows // wanted), threads), rows // min(wanted, _FEWEST_ROWS))
    height = -(-rows // tiles)
    # With few tiles, steps that are large enough to use all the threads by themselves would lose.
    leaves_threads_idle = tiles < threads and step_elements > _FEWEST_ELEMENTS * tiles
    is_too_large = height * widest > _LARGEST_TILE_BYTES
    if tiles < 2 or elements < _FEWEST_ELEMENTS or leaves_threads_idle or is_too_large:
        return None
    is_one_of_many = tiles >= 8 * threads and wanted > _STRIP_ROWS
    return round_up(height, _STRIP_ROWS) if is_one_of_many else height
