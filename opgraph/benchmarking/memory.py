"""How much memory there is, how much is in use, and whether a batch fits."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from opgraph import ops
from opgraph.errors import OutOfMemoryError
from opgraph.ir.graph import Graph
from opgraph.pictures.text import format_bytes
from opgraph.runtime.plan import Plan
from opgraph.runtime.program import Program
from opgraph.runtime.staging import StagingLayout

ROOT = Path("/")
# By a line's controllers in /proc/self/cgroup: the limit, the use, and the cache within that use.
_CGROUP_NAMES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def available_host_bytes() -> int:
    """What this process can still take without swapping. File caches count as free."""
    return max(0, min([_fields(ROOT / "proc/meminfo")["MemAvailable"] << 10, *_cgroup_rooms()]))


def host_use() -> dict[str, int]:
    """The bytes that this process has resident, now and at most since it started."""
    status = _fields(Path("/proc/self/status"))
    return {"host_bytes": status["VmRSS"] << 10, "peak_host_bytes": status["VmHWM"] << 10}


def require_host_room(subject: str, parts: Mapping[str, int]) -> None:
    _require(subject, parts, "the host", available_host_bytes())


def require_room(program: Program, plan: Plan, feed_bytes: int, reference: Graph | None) -> None:
    """Refuse a plan that cannot run. `reference` is a graph that numpy will evaluate too."""
    subject, number, device = "the batch", plan.bindings.number, program.device
    outputs = sum(number(desc.nbytes) for desc in program.graph.descs_of(program.graph.results))
    on_host = {"feeds": feed_bytes, "outputs": outputs}
    if device.host_memory:
        on_host["arena"] = plan.arena_bytes
    else:
        staged = StagingLayout(plan, [True] * len(plan.arrays)).end
        pool = program.memory.stats()
        room = device.memory_info()[0] + pool.reserved - pool.used
        _require(
            subject, {"feeds and outputs": staged, "arena": plan.arena_bytes}, device.name, room
        )
        on_host["staging"] = staged
        on_host["moved nodes"] = sum(number(copy.desc.nbytes) for copy in program.placement.copies)
    if reference:
        computed = (node for node in reference.nodes if not isinstance(node.operation, ops.View))
        descs = reference.descs_of(name for node in computed for name in node.outputs)
        on_host["the reference's tensors"] = sum(number(desc.nbytes) for desc in descs)
    require_host_room(subject, on_host)


def _require(subject: str, parts: Mapping[str, int], place: str, room: int) -> None:
    if (total := sum(parts.values())) > room:
        listed = ", ".join(f"{name} {format_bytes(size)}" for name, size in parts.items() if size)
        raise OutOfMemoryError(
            f"{subject} does not fit on {place}: expected room for {format_bytes(total)} "
            f"({listed}), found {format_bytes(room)} available"
        )


def _cgroup_rooms() -> Iterator[int]:
    for line in (ROOT / "proc/self/cgroup").read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers not in _CGROUP_NAMES:
            continue
        *names, prefix = _CGROUP_NAMES[controllers]
        own = Path(group.lstrip("/"))
        for level in (own, *own.parents):
            folder = ROOT / "sys/fs/cgroup" / controllers / level
            with contextlib.suppress(OSError, ValueError):  # no such group, or its limit is "max"
                limit, used = (int((folder / name).read_text()) for name in names)
                counts = _fields(folder / "memory.stat")
                cached = sum(counts.get(f"{prefix}{age}_file", 0) for age in ("active", "inactive"))
                yield limit - used + cached


def _fields(path: Path) -> dict[str, int]:
    pairs = re.findall(rb"^(\w+):?\s+(\d+)", path.read_bytes(), re.MULTILINE)
    return {name.decode(): int(number) for name, number in pairs}
