"""Whether a batch fits in memory."""

from __future__ import annotations

from collections.abc import Mapping

from opgraph import ops
from opgraph.errors import OutOfMemoryError
from opgraph.formatting import format_bytes
from opgraph.ir.graph import Graph
from opgraph.runtime.host_memory import available_host_bytes
from opgraph.runtime.plan import Plan
from opgraph.runtime.program import Program
from opgraph.runtime.staging import StagingLayout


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
