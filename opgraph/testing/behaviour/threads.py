"""Every call may come from any thread, though an SDK's current device belongs to one."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from opgraph.testing.behaviour.workload import Workload, sample
from opgraph.testing.subject import Subject

_THREADS = 4


def _on_new_thread[Returned](function: Callable[[], Returned]) -> Returned:
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def check_run_on_new_thread(subject: Subject) -> None:
    workload = Workload(subject)
    workload.run("on the first thread", sample(1))
    _on_new_thread(lambda: workload.run("on a new thread", sample(2)))
    _on_new_thread(lambda: workload.run("with a new shape on a new thread", sample(3, 40)))


def check_compile_on_new_thread(subject: Subject) -> None:
    """One thread makes the program, another runs it, and a third releases it."""
    held = [_on_new_thread(lambda: Workload(subject))]
    held[0].run("after its thread has ended", sample(1))
    _on_new_thread(held.clear)
    Workload(subject).run("after a release on another thread", sample(2))


def check_several_at_once(subject: Subject) -> None:
    """They share a program and its kernels, and each also has a program of its own."""
    shared, barrier = Workload(subject), threading.Barrier(_THREADS)

    def work(thread: int) -> None:
        barrier.wait()
        own = Workload(subject)
        for step in range(24):
            x = sample(100 * thread + step, 200 + step // 12)
            (shared if step % 4 else own).run(f"run {step} of thread {thread}", x)

    with ThreadPoolExecutor(_THREADS) as pool:
        list(pool.map(work, range(_THREADS)))
