"""Where each step of a plan runs and how long it takes, as data and as a trace."""

from __future__ import annotations

import itertools
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from opgraph.ir.dtypes import Array
from opgraph.pictures.text import short_name
from opgraph.runtime.fallback import Moved
from opgraph.runtime.plan import Plan
from opgraph.runtime.program import Program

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
    paths["trace_path"].write_text(json.dumps(_trace(plan.program.graph.name, steps)))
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


def _trace(name: str, steps: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Chrome's trace event format, in microseconds, with a track for each device."""
    tracks = {device: n for n, device in enumerate(dict.fromkeys(s["device"] for s in steps), 1)}
    events: list[dict[str, Any]] = [{"ph": "M", "name": "process_name", "args": {"name": name}}]
    events += [
        {"ph": "M", "name": "thread_name", "tid": track, "args": {"name": device}}
        for device, track in tracks.items()
    ]
    # In whole nanoseconds, as a viewer drops a slice that rounding makes overlap the one before.
    lengths = [round(step["ms"] * 1e6) for step in steps]
    starts = itertools.accumulate(lengths, initial=0)
    events += [
        {
            "ph": "X",
            "name": step["nodes"][-1] if step["nodes"] else step["op"],
            "cat": step["op"],
            "tid": tracks[step["device"]],
            "ts": start / 1e3,
            "dur": length / 1e3,
            "args": step,
        }
        for step, start, length in zip(steps, starts, lengths, strict=False)
    ]
    return {"traceEvents": [{"pid": 1, **event} for event in events]}
