"""Asynchronous runs, and the optional slots: pinned memory, events and capture."""

from __future__ import annotations

import time
from typing import Any

from opgraph.runtime._native import ffi
from opgraph.runtime.device import Event, Stream
from opgraph.testing.behaviour.workload import Workload, sample
from opgraph.testing.report import require
from opgraph.testing.subject import Subject

_PAUSE_SECONDS = 0.02


def _overwrite_feeds(subject: Subject, **options: Any) -> None:
    """Several runs are in flight from one array, which changes as soon as each is queued."""
    workload, feed = Workload(subject, **options), sample(0, 300)
    for first in (1, 5, 9):
        pending = {}
        for seed in range(first, first + 4):
            feed[...] = sample(seed, len(feed))
            pending[seed] = workload.program.run_async({"x": feed})
            feed[...] = 0
        for seed, run in reversed(pending.items()):
            workload.require_right(f"run {seed}", sample(seed, len(feed)), run.wait()["y"])


def check_pageable_feeds(subject: Subject) -> None:
    _overwrite_feeds(subject, pinned_feed=False, copy_stream=False)


def check_pinned_feeds(subject: Subject) -> None:
    subject.need("pinned")
    _overwrite_feeds(subject, pinned_feed=True, copy_stream=False)


def check_copy_stream(subject: Subject) -> None:
    subject.need("events")
    _overwrite_feeds(subject, copy_stream=True)


def check_sync_each_node(subject: Subject) -> None:
    Workload(subject, sync_each_node=True).run("the run", sample(1))


def check_capture(subject: Subject) -> None:
    """A replay computes from what the buffers hold now."""
    subject.need("capture")
    workload = Workload(subject, capture=True, sync_each_node=False)
    x, y = subject.tensor(sample(0)), subject.tensor(sample(0))
    bound = workload.program.bind({"x": x}, out={"y": y})
    for seed in range(1, 6):
        x.copy_from(sample(seed))
        bound.run()
        workload.require_right(f"run {seed}", sample(seed), y)
    require(bound.is_captured, "expected two adds to be captured, found plain launches")


def check_event_timing(subject: Subject) -> None:
    """Two events around a pause must measure about that pause, in seconds."""
    subject.need("events")
    device, stream, seconds = subject.device, Stream(subject.device), ffi.new("double *")
    events, start = (Event(device), Event(device)), time.perf_counter()
    for event in events:
        device.call("record_event", event.native, stream.native)
        stream.synchronize()
        time.sleep(_PAUSE_SECONDS)
    longest = time.perf_counter() - start
    device.call("elapsed_seconds", *(event.native for event in events), seconds)
    require(
        _PAUSE_SECONDS / 2 <= seconds[0] <= longest,
        f"expected {_PAUSE_SECONDS} to {longest:.3g} seconds, found {seconds[0]:.3g}",
    )
