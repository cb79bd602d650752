"""What is wrong in a log."""

from __future__ import annotations

import attrs

from opgraph.tracing.events import Event, metadata, node_of


@attrs.define
class Finding:
    """All that is wrong in one way with one node. The rest describes the first time."""

    kind: str
    """One of leak, fragmentation, wait_without_record, event_destroyed_early, unordered_use,
    dirty_data and memory_corruption."""
    node: str
    """Empty if no node is at fault."""
    message: str
    count: int = 1
    location: str = ""
    timestamp_ns: int | None = None


class Findings:
    def __init__(self) -> None:
        self._found: dict[tuple[str, str, str], Finding] = {}

    def add(self, kind: str, culprit: Event, message: str, count: int = 1, key: str = "") -> None:
        """`key` keeps apart findings of one kind that have the same node, or none."""
        node, more = node_of(culprit), metadata(culprit)
        if known := self._found.get((kind, node, key)):
            known.count += count
        else:
            location = more.get("location") or (more.get("stack") or [""])[-1]
            time = culprit.get("timestamp_ns")
            self._found[kind, node, key] = Finding(kind, node, message, count, str(location), time)

    def as_list(self) -> list[Finding]:
        return list(self._found.values())
