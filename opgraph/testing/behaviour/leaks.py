"""Memory levels off over cycles of compiling, running and dropping a program."""

from __future__ import annotations

import gc
import time

from opgraph.runtime.memory import MemoryManager
from opgraph.testing.behaviour.workload import Workload, sample
from opgraph.testing.report import CheckFailedError, require
from opgraph.testing.subject import Subject

_CYCLES = 16
_ROWS = 1024  # 1 MiB a tensor, which even a coarse allocator's count of free bytes shows
_SMALLEST_LEAK = 1 << 20


def _cycle(subject: Subject, memory: MemoryManager) -> None:
    workload, x = Workload(subject, memory=memory), sample(1, _ROWS)
    for _ in range(2):  # enough to be captured
        workload.program.run({"x": x})
    del workload
    gc.collect()


def check_pool(subject: Subject) -> None:
    memory, reserved = MemoryManager(subject.device.name), []
    for _ in range(4):
        _cycle(subject, memory)
        stats = memory.stats()
        require(not stats.used, f"expected an empty pool, found {stats.used} bytes in use")
        reserved.append(stats.reserved)
    require(reserved[-1] <= reserved[1], f"expected the pool to level off, found {reserved} bytes")


def check_device(subject: Subject) -> None:
    """Other processes move the free bytes too, but not in step with these cycles.

    So a cycle counts as a leak only if a pause of the same length after it loses much less.
    """
    memory, losses = MemoryManager(subject.device.name), list[int]()
    for cycle in range(_CYCLES):
        start, before = time.perf_counter(), subject.device.memory_info()[0]
        _cycle(subject, memory)
        memory.trim()
        after = subject.device.memory_info()[0]
        time.sleep(time.perf_counter() - start)
        drift = abs(after - subject.device.memory_info()[0])
        if before - after >= _SMALLEST_LEAK + 2 * drift:
            losses.append(before - after)
        if cycle + 1 - len(losses) > _CYCLES // 4:
            return
    raise CheckFailedError(
        f"expected the device's free memory to level off, found that {len(losses)} of {_CYCLES} "
        f"cycles each lost {min(losses)} bytes or more"
    )
