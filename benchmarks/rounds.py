"""Interleaved timing. Every contestant has its own process, and they take turns, a round each.

All but one are stopped meanwhile, so that no engine's spinning threads slow another.
"""

import multiprocessing
import os
import signal
import statistics
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx


class Task(NamedTuple):
    run: Callable[[], object]
    """What is timed. It returns only when the device has finished."""
    results: Callable[[], list[np.ndarray]]
    """The outputs of one more run."""


class WithdrawnError(Exception):
    """A contestant raised, crashed or gave no answer in time."""


def save_workload(path: Path, model: onnx.ModelProto, feeds: dict[str, np.ndarray]) -> None:
    onnx.save(model, path)
    np.savez(path.with_suffix(".npz"), **feeds)


def saved_feeds(path: Path) -> dict[str, np.ndarray]:
    return dict(np.load(path.with_suffix(".npz")))


def time_round(run: Callable[[], object], seconds: float) -> float:
    start, calls = time.perf_counter(), 0
    while time.perf_counter() - start < seconds / 4:  # to win back the caches
        run()
        calls += 1
    batch, samples = max(1, calls // 8), []
    while time.perf_counter() - start < seconds or len(samples) < 3:
        before = time.perf_counter()
        for _ in range(batch):
            run()
        samples.append((time.perf_counter() - before) / batch)
    return statistics.median(samples)


def serve(load: Callable[[], dict[str, Task]], connection: Connection) -> None:
    try:
        tasks = load()
        connection.send(list(tasks))
        while True:
            name, seconds = connection.recv()
            task = tasks[name]
            connection.send(time_round(task.run, seconds) if seconds else task.results())
    except Exception as error:  # an engine may raise anything
        connection.send(WithdrawnError("".join(traceback.format_exception_only(error)).strip()))


class Contestant:
    """It starts on `load` at once, which gives its tasks by name."""

    def __init__(self, load: Callable[[], dict[str, Task]]) -> None:
        self.tasks: list[str] = []
        self.rounds: dict[str, list[float]] = defaultdict(list)
        spawn = multiprocessing.get_context("spawn")
        self._connection, theirs = spawn.Pipe()
        self._process = spawn.Process(target=serve, args=(load, theirs))
        self._process.start()
        theirs.close()

    def wait_until_loaded(self, timeout: float | None = None) -> None:
        if not self._connection.poll(timeout):
            raise WithdrawnError("it was not ready in time")
        self.tasks = self._receive_and_stop()

    def seconds(self, task: str) -> float:
        return statistics.median(self.rounds[task])

    def play_round(self, task: str, seconds: float) -> None:
        self.rounds[task].append(self._ask(task, seconds))

    def results(self, task: str) -> list[np.ndarray]:
        return self._ask(task, None)

    def close(self) -> None:
        self._process.kill()
        self._process.join()

    def _ask(self, task: str, seconds: float | None) -> Any:
        os.kill(self._process.pid, signal.SIGCONT)
        self._connection.send((task, seconds))
        return self._receive_and_stop()

    def _receive_and_stop(self) -> Any:
        try:
            answer = self._connection.recv()
        except (EOFError, ConnectionError):
            self._process.join()
            raise WithdrawnError(f"its process ended with {self._process.exitcode}") from None
        if isinstance(answer, WithdrawnError):
            raise answer
        os.kill(self._process.pid, signal.SIGSTOP)
        return answer


def take_turns(field: Sequence[Contestant], rounds: int, seconds: float) -> None:
    """The order rotates, so that none always follows the same other."""
    entries = [(contestant, task) for contestant in field for task in contestant.tasks]
    for turn in range(rounds):
        first = turn % len(entries)
        for contestant, task in entries[first:] + entries[:first]:
            contestant.play_round(task, seconds)


def speed_up(ours: Sequence[float], theirs: Sequence[float]) -> list[float]:
    """The three quartiles of the rounds' ratios."""
    return statistics.quantiles([b / a for a, b in zip(ours, theirs, strict=True)], n=4)


def format_time(seconds: float) -> str:
    return f"{seconds * 1e6:.3g} us" if seconds < 0.9995e-3 else f"{seconds * 1e3:.3g} ms"
