"""Allocating and copying."""

from __future__ import annotations

import contextlib
import itertools

import numpy as np

from opgraph.errors import OutOfMemoryError
from opgraph.runtime._native import ffi, lib
from opgraph.runtime.device import Stream
from opgraph.testing.behaviour.workload import Workload, require_equal, sample
from opgraph.testing.guards import POISONS, Block
from opgraph.testing.report import require, require_error
from opgraph.testing.subject import Subject

_SIZES = (1, 3, 64, 1000, 4097, (1 << 20) + 5)


def check_facts(subject: Subject) -> None:
    alignment, (free, total) = subject.device.alignment, subject.device.memory_info()
    require(alignment.bit_count() == 1, f"expected a power of two as alignment, found {alignment}")
    require(0 < free <= total, f"expected 0 < free <= total bytes, found {free} and {total}")


def check_alignment(subject: Subject) -> None:
    device, blocks = subject.device, []
    with contextlib.ExitStack() as stack:
        for size in _SIZES * 2:
            address = device.allocate(size)
            stack.callback(device.release, address, size)
            blocks.append((address, address + size))
            require(
                address and address % device.alignment == 0,
                f"expected {size} bytes aligned to {device.alignment}, found them at {address:#x}",
            )
    for (_, end), (start, _) in itertools.pairwise(sorted(blocks)):
        require(end <= start, f"expected separate blocks, found two that share {start:#x}")


def _round_trips(subject: Subject, stream: Stream | None) -> None:
    """Up, across and down, between guard bands on the device and on the host."""
    for size in _SIZES:
        sent = np.random.default_rng(size).integers(0, 256, size, np.uint8)
        received = np.full(size + 2, POISONS[1], np.uint8)
        first, second = Block(subject.guarded, size), Block(subject.guarded, size)
        for to, source, direction in (
            (first.address, sent.ctypes.data, lib.OG_HOST_TO_DEVICE),
            (second.address, first.address, lib.OG_DEVICE_TO_DEVICE),
            (received[1:].ctypes.data, second.address, lib.OG_DEVICE_TO_HOST),
        ):
            ends = ffi.cast("void *", to), ffi.cast("void *", source)
            subject.device.call(
                "copy", *ends, size, direction, stream.native if stream else ffi.NULL
            )
        if stream:
            stream.synchronize()
        require_equal("the download", received, np.pad(sent, 1, constant_values=POISONS[1]))
        for block in (first, second):
            require_equal("the copy", block.read("a copy's destination"), sent)


def check_blocking_copies(subject: Subject) -> None:
    _round_trips(subject, None)


def check_queued_copies(subject: Subject) -> None:
    _round_trips(subject, Stream(subject.device))


def check_out_of_memory(subject: Subject) -> None:
    device, size = subject.device, 1 << 50
    require_error(
        f"allocating {size} bytes",
        OutOfMemoryError,
        lambda: device.release(device.allocate(size), size),
    )
    Workload(subject).run("after running out of memory", sample(1))
