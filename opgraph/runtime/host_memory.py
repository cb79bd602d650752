"""How much of the host's memory is free, and how much this process uses."""

from __future__ import annotations

import contextlib
import ctypes
import re
from collections.abc import Iterator
from pathlib import Path

from opgraph.runtime.cgroups import cgroup_folders

ROOT = Path("/")
# By cgroup version: the limit, the use, and the prefix of the cache within that use.
_CGROUP_NAMES = {
    1: ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
    2: ("memory.max", "memory.current", ""),
}


def available_host_bytes() -> int:
    """What this process can still take without swapping. File caches count as free."""
    return max(0, min([_fields(ROOT / "proc/meminfo")["MemAvailable"] << 10, *_cgroup_rooms()]))


def host_use() -> dict[str, int]:
    """The bytes that this process has resident, now and at most since it started."""
    status = _fields(Path("/proc/self/status"))
    return {"host_bytes": status["VmRSS"] << 10, "peak_host_bytes": status["VmHWM"] << 10}


def release_freed_memory() -> None:
    """glibc keeps freed blocks of up to 32 MiB resident. musl does not, and has no such call."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(ctypes.c_size_t(0))


def _cgroup_rooms() -> Iterator[int]:
    for version, folder in cgroup_folders("memory", ROOT):
        *names, prefix = _CGROUP_NAMES[version]
        with contextlib.suppress(OSError, ValueError):  # no such group, or its limit is "max"
            limit, used = (int((folder / name).read_text()) for name in names)
            counts = _fields(folder / "memory.stat")
            cached = sum(counts.get(f"{prefix}{age}_file", 0) for age in ("active", "inactive"))
            yield limit - used + cached


def _fields(path: Path) -> dict[str, int]:
    pairs = re.findall(rb"^(\w+):?\s+(\d+)", path.read_bytes(), re.MULTILINE)
    return {name.decode(): int(number) for name, number in pairs}
