"""One process's memory over time: peaks, leaks and fragmentation."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable

import attrs

from opgraph.tracing.events import Event, device_of, metadata, node_of
from opgraph.tracing.findings import Findings
from opgraph.tracing.pools import Gaps, find_gaps, merged
from opgraph.tracing.streams import Span

_OWNED_BY_OBJECTS = ("weight", "tensor")


@attrs.define
class Usage:
    """Of one device, in bytes."""

    allocations: int = 0
    frees: int = 0
    peak: int = 0
    """Of the tensors alive at once."""
    peak_node: str = ""
    alive_at_end: Counter[str] = attrs.field(factory=Counter)
    """By the tensors' role."""
    peak_reserved: int = 0
    """What pools held from the device."""
    fragmentation: float | None = None
    """The worst of a pool, when it took or gave back a segment and where the log ends."""


@attrs.define
class _Pool:
    device: str
    segments: dict[int, int] = attrs.field(factory=dict)
    blocks: dict[int, Event] = attrs.field(factory=dict)
    has_changed: bool = False


class Memory:
    def __init__(self, findings: Findings, usage: defaultdict[str, Usage]) -> None:
        self._findings, self._usage = findings, usage
        self._is_complete = True
        self._places: dict[Hashable, Span] = {}
        self._tensors: dict[Hashable, tuple[str, Event]] = {}
        self._keys_by_address: dict[tuple[str, int], Hashable] = {}
        self._alive: defaultdict[str, int] = defaultdict(int)
        self._reserved: defaultdict[str, int] = defaultdict(int)
        self._pools: dict[tuple[str, str], _Pool] = {}
        self._unpooled: defaultdict[str, set[Span]] = defaultdict(set)
        self._taken: dict[tuple[str, str], tuple[Event, set[int], int]] = {}

    def places(self, tensor_ids: Iterable[int]) -> list[Span]:
        """A tensor that was not seen allocated gets a place of its own, below all addresses."""
        known = self._places
        return [
            span
            for each in tensor_ids
            if each and (span := known.get(each) or (-each - 1, -each))[0] < span[1]
        ]

    def tensor_allocate(self, event: Event) -> None:
        device, size = device_of(event), event.get("memory_size", 0)
        start = int(event.get("memory_addr", "0"), 16)
        key = event.get("tensor_id") or (device, start)
        if key in self._tensors:
            self._release(key)
        self._places[key], self._tensors[key] = (start, start + size), (device, event)
        if "role" not in metadata(event):
            self._keys_by_address[device, start] = key
            self._unpooled[device].add((start, start + size))
        self._alive[device] = alive = self._alive[device] + size
        usage = self._usage[device]
        usage.allocations += 1
        if alive > usage.peak:
            usage.peak, usage.peak_node = alive, node_of(event)

    def tensor_free(self, event: Event) -> None:
        device, key = device_of(event), event.get("tensor_id")
        self._usage[device].frees += 1
        if self._keys_by_address:
            at_address = self._keys_by_address.pop((device, _address(event)), None)
            key = key or at_address
        if key in self._tensors:
            self._release(key)

    def segment_allocate(self, event: Event) -> None:
        pool, size = self._pool(event), event.get("memory_size", 0)
        self._measure(pool)
        pool.segments[_address(event)] = size
        self._reserved[pool.device] += size
        usage = self._usage[pool.device]
        usage.peak_reserved = max(usage.peak_reserved, self._reserved[pool.device])

    def segment_free(self, event: Event) -> None:
        pool, start = self._pool(event), _address(event)
        self._measure(pool)
        size = pool.segments.pop(start, 0)
        self._reserved[pool.device] -= size
        pool.blocks = {at: each for at, each in pool.blocks.items() if not 0 <= at - start < size}

    def block_allocate(self, event: Event) -> None:
        self._pool(event).blocks[_address(event)] = event

    def block_free(self, event: Event) -> None:
        pool = self._pool(event)
        pool.blocks.pop(_address(event), None)
        pool.has_changed = True

    def device_memory(self, event: Event) -> None:
        key, taken = (device_of(event), node_of(event)), metadata(event).get("taken_bytes", 0)
        first, runs, total = self._taken.get(key) or (event, set(), 0)
        if taken > 0:
            runs.add(event.get("run_id", 0))
        self._taken[key] = first, runs, total + taken

    def lose_events(self) -> None:
        """Whatever is alive may have been freed unseen, so only later allocations count."""
        self._is_complete = False
        for known in (self._places, self._tensors, self._keys_by_address, self._taken):
            known.clear()
        for totals in (self._alive, self._reserved, self._pools, self._unpooled):
            totals.clear()

    def close(self, open_runs: Collection[int]) -> None:
        leaked: defaultdict[tuple[str, str, str], list[Event]] = defaultdict(list)
        for device, event in self._tensors.values():
            role = metadata(event).get("role", "")
            self._usage[device].alive_at_end[role or "tensor"] += event.get("memory_size", 0)
            if _is_leak(role, event.get("run_id"), open_runs):
                leaked[device, node_of(event), "allocations"].append(event)
        for pool in self._pools.values():
            self._measure(pool, always=True)
            for event in pool.blocks.values():
                if metadata(event).get("purpose") == "user" and "before_start" not in metadata(
                    event
                ):
                    leaked[pool.device, "", "blocks from allocate_block"].append(event)
        for device, spans in self._unpooled.items():
            alive = [self._places[k] for k, (own, _) in self._tensors.items() if own == device]
            self._report(device, find_gaps(merged(spans), merged(alive)))
        for (device, _, what), events in leaked.items():
            total = sum(event.get("memory_size", 0) for event in events)
            first = events[0].get("memory_addr", "0x0")
            message = f"{total:,} bytes of {what} on {device} are never freed, the first at {first}"
            self._findings.add("leak", events[0], message, len(events), key=device + what)
        for (device, _), (event, runs, total) in self._taken.items():
            if len(runs) > 1 and total > 0:  # once may be a library's own cache
                message = f"{device} lost {total:,} bytes over {len(runs)} runs of this kernel"
                self._findings.add("leak", event, message, len(runs), key=device)

    def _release(self, key: Hashable) -> None:
        start, stop = self._places.pop(key)
        self._alive[self._tensors.pop(key)[0]] -= stop - start

    def _pool(self, event: Event) -> _Pool:
        key = device_of(event), str(metadata(event).get("pool"))
        return self._pools.get(key) or self._pools.setdefault(key, _Pool(key[0]))

    def _measure(self, pool: _Pool, always: bool = False) -> None:
        if pool.has_changed or always:
            pool.has_changed = False
            sizes = {start: event.get("memory_size", 0) for start, event in pool.blocks.items()}
            self._report(pool.device, find_gaps(pool.segments, sizes))

    def _report(self, device: str, gaps: Gaps) -> None:
        if not self._is_complete:
            return
        usage = self._usage[device]
        usage.fragmentation = max(usage.fragmentation or 0.0, gaps.fragmentation)
        if gaps.is_alarming:
            message = (
                f"{device} is {gaps.fragmentation:.0%} fragmented: {gaps.free:,} of "
                f"{gaps.reserved:,} bytes are free, and the largest gap has {gaps.largest:,}"
            )
            self._findings.add("fragmentation", {"event_type": ""}, message, key=device)


def _is_leak(role: str, run: int | None, open_runs: Collection[int]) -> bool:
    """For a tensor that is alive where the log ends."""
    if role == "plugin":  # outside a run, it is a kernel's own state
        return run is not None and run not in open_runs
    return not role or (role not in _OWNED_BY_OBJECTS and not open_runs)


def _address(event: Event) -> int:
    return int(event.get("memory_addr", "0"), 16)
