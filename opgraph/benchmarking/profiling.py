"""Where each step of a plan runs and how long it takes, as data and as a trace."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from opgraph.ir.dtypes import Array
from opgraph.pictures.labels import short_name
from opgraph.runtime.fallback import Moved
from opgraph.runtime.plan import Plan
from opgraph.runtime.program import Program
from opgraph.tracing.perfetto import write_trace

HOST = "cpu:0"
_RUNS = 3
_SLOWEST_KEPT = 10


def placements(plan: Plan) -> list[dict[str, str]]:
    """The file's nodes that do work, in order, each with its device."""
    devices: dict[tuple[str, str, str], None] = {}
    for index, launch in enumerate(plan.launches):
        for origin in launch.step.origins:
            devices[origin.name, origin.kind, _device_of(plan, index)] = None
    return [{"node": node, "op": kind, "device": device} for node, kind, device in devices]


def profile(
    program: Program, plan: Plan, feeds: Mapping[str, Array], folder: Path
) -> dict[str, Any]:
    """Writes the steps of the median run into `folder`, and returns the slowest of them."""
    program.trim()  # a profile has an arena of its own
    runs = [[seconds * 1e3 for _, seconds in program.profile(feeds)] for _ in range(_RUNS)]
    times = sorted(runs, key=sum)[_RUNS // 2]
    steps = [_step(plan, index) | {"ms": time} for index, time in enumerate(times)]
    paths = {"steps_path": folder / "profile.json", "trace_path": folder / "trace.json"}
    paths["steps_path"].write_text(json.dumps(steps, indent=2))
    _write_trace(paths["trace_path"], plan.program.graph.name, steps)
    slowest = sorted(steps, key=lambda step: -step["ms"])[:_SLOWEST_KEPT]
    return {"steps": len(steps), "total_ms": sum(times), "slowest": slowest, **paths}


def _step(plan: Plan, index: int) -> dict[str, Any]:
    step = plan.launches[index].step
    return {
        "step": index,
        "op": "on_host" if isinstance(step.operation, Moved) else short_name(step.operation),
        "nodes": [origin.name for origin in step.origins],
        "device": _device_of(plan, index),
        "signature": plan.signature(index),
    }


def _device_of(plan: Plan, index: int) -> str:
    return plan.program.device.name if plan.kernels[index] else HOST


def _write_trace(path: Path, name: str, steps: Sequence[Mapping[str, Any]]) -> None:
    """The steps end to end, with a track for each device."""
    start = 0
    with write_trace(path) as trace:
        for step in steps:
            label, length = (step["nodes"] or [step["op"]])[-1], round(step["ms"] * 1e6)
            trace.slice(trace.track(name, step["device"]), label, step["op"], start, length, step)
            start += length
