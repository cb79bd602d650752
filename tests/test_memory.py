"""The block manager, the planner and its checker."""

import contextlib
import itertools
import random
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

import opgraph as og
from opgraph.compiler.checker import Access, check_arena
from opgraph.compiler.planner import Arena, Lifetime, plan_arena
from support import build, memory_at, noise

MIB = 1 << 20


def test_blocks_split_and_merge():
    memory = og.MemoryManager()
    blocks = [memory.allocate_block(MIB // 2) for _ in range(4)]
    pointers = [memory.get_block_ptr(block) for block in blocks]
    assert [b - a for a, b in itertools.pairwise(pointers)] == [MIB // 2] * 3
    for block in (blocks[0], blocks[2], blocks[1]):
        memory.free_block(block)
    assert memory.get_block_ptr(memory.allocate_block(3 * MIB // 2)) == pointers[0]
    stats = memory.stats()
    assert (stats.used, stats.blocks, stats.device_allocations) == (2 * MIB, 2, 1)


def test_the_pool_grows_to_its_limit_and_trims():
    memory = og.MemoryManager(limit=9 * MIB)
    first, second = memory.allocate_block(4 * MIB), memory.allocate_block(4 * MIB)
    with pytest.raises(og.OutOfMemoryError, match=f"test_memory.py.*limit is {9 * MIB}"):
        memory.allocate_block(MIB + 1)
    memory.free_block(first)
    assert 4 * MIB <= memory.trim() == memory.stats().reserved < 4.2 * MIB
    memory.free_block(second)
    memory.allocate_block(9 * MIB)
    assert memory.stats().peak_used == 9 * MIB


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_the_pool_survives_interrupts():
    """As from Ctrl-C, or from a server's timeout. They land all over its code."""
    memory, chance, live = og.MemoryManager(), random.Random(0), {}

    def churn():
        while is_armed:
            size = chance.randrange(1, 2000) * 64
            live[memory.allocate_block(size)] = size
            while len(live) > 8:
                block = chance.choice(list(live))
                del live[block]
                memory.free_block(block)

    def interrupt(*_):
        nonlocal is_armed
        is_armed = False
        raise KeyboardInterrupt

    previous = signal.signal(signal.SIGALRM, interrupt)
    try:
        for _ in range(1000):
            is_armed = True
            with contextlib.suppress(KeyboardInterrupt):
                signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-5, 2e-4))
                churn()
            assert not memory._lock.locked()
            spans = sorted((memory.get_block_ptr(block), size) for block, size in live.items())
            assert all(a + size <= b for (a, size), (b, _) in itertools.pairwise(spans))
            for lost in memory._blocks.keys() - live:  # their ids never reached the caller
                memory.free_block(lost)
            assert memory.stats().used == sum(live.values())
    finally:
        signal.signal(signal.SIGALRM, previous)
    other = threading.Thread(target=lambda: [*map(memory.free_block, live)], daemon=True)
    other.start()  # which any lock that this thread still holds would stop
    other.join(60)
    assert not other.is_alive()
    memory.trim()
    assert memory.stats().reserved == 0


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_an_interrupt_leaks_no_tensor_or_arena():
    """One lands on each line in turn, from taking a lease to dropping it."""
    memory = og.MemoryManager()
    memory.allocate_block(64)  # so that the segment stays

    def interrupt(frame, event, _):
        if event == "line" and frame.f_code.co_name != "holding" and next(lines) == chosen:
            raise KeyboardInterrupt
        return interrupt

    for chosen in itertools.count():
        lines, previous = itertools.count(), sys.gettrace()
        with contextlib.suppress(KeyboardInterrupt):
            try:
                sys.settrace(interrupt)
                memory.lease(1000)
            finally:
                sys.settrace(previous)
        assert memory.stats().blocks == 1
        if next(lines) <= chosen:
            break
    assert chosen > 50


def test_sizes_past_4_gib():
    memory, size = og.MemoryManager(), (4 << 30) + 100
    if memory.device.memory_info()[1] < 2 * size:
        pytest.skip("needs more than 8 GiB of memory")
    large, small = memory.allocate_block(size), memory.allocate_block(1)
    start = memory.get_block_ptr(large)
    assert memory.get_block_ptr(small) == start + (4 << 30) + 128
    memory_at(start + size - 1, 1)[0] = 1


def test_stale_and_unknown_blocks_are_errors():
    memory = og.MemoryManager()
    block = memory.allocate_block(0)
    memory.free_block(block)
    memory.allocate_block(0)
    for method in (memory.free_block, memory.get_block_ptr):
        with pytest.raises(og.PoolError, match="was freed"):
            method(block)
        with pytest.raises(og.PoolError, match="never existed"):
            method(99)
    with pytest.raises(og.ArgumentError, match="-1"):
        memory.allocate_block(-1)
    with pytest.raises(og.OutOfMemoryError, match="device's memory"):
        memory.allocate_block(2**70)


def test_threads_never_get_the_same_bytes():
    memory = og.MemoryManager()

    def churn(mark):
        choose, held = random.Random(mark), []
        for _ in range(500):
            size = choose.randint(1, 100_000)
            block = memory.allocate_block(size)
            held.append((block, memory_at(memory.get_block_ptr(block), size)))
            held[-1][1][:] = mark
            while len(held) > choose.randint(0, 10):
                block, contents = held.pop(choose.randrange(len(held)))
                assert (contents == mark).all()
                memory.free_block(block)
        return len(held)

    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(churn, range(6))) == memory.stats().blocks


lifetimes = st.builds(
    lambda size, first, length: Lifetime(size * 64, first, first + length),
    st.integers(0, 50),
    st.integers(0, 20),
    st.integers(0, 10),
)


@given(st.lists(lifetimes, max_size=60))
def test_planned_buffers_never_overlap(buffers):
    arena = plan_arena(buffers)
    placed = list(zip(buffers, arena.offsets, strict=True))
    assert all(offset + buffer.size <= arena.size for buffer, offset in placed)
    for (a, at), (b, bt) in itertools.combinations(placed, 2):
        if a.first <= b.last and b.first <= a.last and a.size and b.size:
            assert at + a.size <= bt or bt + b.size <= at


def test_the_checker_measures_the_peak_and_finds_faults():
    accesses = [Access("a", "a", 0, 0, 10), Access("b", "b", 1, 10, 30), Access("a", "a", 1, 0, 4)]
    assert check_arena([*accesses, Access("c", "c", 2, 0, 25)], 30) == 30
    with pytest.raises(og.PoolError, match="'a' and 'c' overlap at step 1"):
        check_arena([*accesses, Access("c", "c", 1, 9, 10)], 30)
    with pytest.raises(og.PoolError, match="outside the arena"):
        check_arena(accesses, 29)


def test_the_checker_catches_a_broken_planner(monkeypatch):
    monkeypatch.setattr(
        "opgraph.runtime.plan.plan_arena", lambda items: Arena([0] * len(items), MIB)
    )
    plan = build(lambda x: x @ x @ x @ x, noise(8, 8))[0].compile().plan()
    with pytest.raises(og.PoolError, match="overlap"):
        plan.check()
