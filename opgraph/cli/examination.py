"""What `opgraph doctor` learns about one backend. It runs as a process of its own.

Each fact is written as soon as it is known, so that a crash loses none of those before it.
"""

from __future__ import annotations

import json
import os
import sys
import textwrap
from collections.abc import Iterator
from importlib.metadata import entry_points
from typing import Any

import numpy as np

from opgraph import ops
from opgraph.errors import BackendError, OpGraphError
from opgraph.formatting import format_bytes
from opgraph.model import Model
from opgraph.runtime import backend
from opgraph.runtime.device import Device, open_device
from opgraph.runtime.tables import BACKEND
from opgraph.runtime.vendor import VendorBackend

STATUS, BROKEN = "", "broken"  # no other fact has an empty label
MAX_DEVICES = 64
GROUP_TITLES = {
    "allocate_pinned": "pinned memory",
    "create_event": "events",
    "begin_capture": "capture",
    "enter": "enter and leave",
}

type Fact = tuple[str, str]


def examine(name: str) -> Iterator[Fact]:
    """Labelled facts, of which the last is the status."""
    packages = [
        f"{entry.dist.name} {entry.dist.version}"
        for entry in entry_points(group=backend.ENTRY_POINT_GROUP, name=name)
        if entry.dist
    ]
    yield "package", "; also claimed by ".join(packages)
    fix = f"reinstall {packages[0]}, with what it depends on"
    try:
        kind = backend.backend_class(name)
        yield from ((str(label), str(text)) for label, text in kind.diagnose().items())
        variable = backend.library_variable(name)
        if os.environ.get(variable):
            fix = f"rebuild the library that {variable} names, or unset that"
        elif issubclass(kind, VendorBackend):
            fix = f"run `opgraph build-backend {name}`"
            if verdict := _missing_part(name, kind, fix):
                yield from verdict
                return
        source = f" (from {variable})" if os.environ.get(variable) else ""
        yield "library", backend.library_path(name) + source
        yield "optional slots", _optional_slots(backend.load_backend(name)[1])
        fix = f"run `opgraph check-backend {name}`, and send its report to the backend's authors"
        yield from _examine_devices(name)
    except Exception as error:  # a plugin's code may raise anything
        yield "problem", str(error) if isinstance(error, OpGraphError) else repr(error)
        yield "fix", fix
        yield STATUS, BROKEN


def _missing_part(name: str, kind: type[VendorBackend], build: str) -> list[Fact]:
    """The verdict where only the SDK, a build against it or the driver is lacking."""
    try:
        backend.load_backend(name)  # a library that is already built may need no toolkit
    except BackendError as error:
        if not kind.sdk.find():
            return [("fix", kind.sdk.fix), (STATUS, "not usable: no SDK")]
        if not kind._installed_library().exists():
            return [("fix", build), (STATUS, "not usable: not built")]
        if "cannot open shared object file" in str(error):
            return [("problem", str(error)), (STATUS, "not usable: no driver")]
    return []


def _optional_slots(table: Any) -> str:
    offered = [first for first, *_ in BACKEND.optional if getattr(table, first)]
    return ", ".join(GROUP_TITLES.get(slot, slot) for slot in offered) or "none"


def _examine_devices(name: str) -> Iterator[Fact]:
    """The ABI has no count of devices: they end at the first index that does not open."""
    for index in range(MAX_DEVICES):
        try:
            device = open_device(f"{name}:{index}")
        except BackendError as error:
            if index > 0:
                break
            if name == "cpu":  # the default backend, whose device cannot be absent
                raise
            yield "problem", str(error)
            yield "fix", _device_fix(backend.backend_class(name))
            yield STATUS, "not usable: no device"
            return
        yield device.name, _describe(device)
    yield "trial", _trial(name)
    yield STATUS, "usable"


def _device_fix(kind: type[backend.Backend]) -> str:
    if issubclass(kind, VendorBackend) and not kind.sdk.find():
        return kind.sdk.fix
    return "mend that; if it names no cause, check the card, its driver and this user's access"


def _describe(device: Device) -> str:
    free, total = map(format_bytes, device.memory_info())
    lines = [f"{free} free of {total}"]
    for label, value in device.backend.properties.items():
        lines += textwrap.wrap(f"{label}: {value}", 76, subsequent_indent="  ")
    return "\n".join(lines)


def _trial(name: str) -> str:
    """A device can open and still run nothing, as when an SDK's kernels are not installed."""
    model = Model("trial")
    a, b = (model.input(operand, (3,), "float32") for operand in "ab")
    if reason := open_device(name).backend.declines(ops.Add(), [a.desc, b.desc]):
        return f"none, as it declines a float32 addition: {reason}"
    model.output("y", a + b)
    sums = model.compile(backend=name).run({"a": [1, 2, 3], "b": [10, 20, 30]})["y"]
    if not np.array_equal(sums, [11, 22, 33]):
        raise BackendError(f"expected [1 2 3] + [10 20 30] to give [11 22 33], found {sums}")
    return f"a float32 addition on {name}:0 gave the right result"


if __name__ == "__main__":
    with open(sys.argv[2], "w", buffering=1) as report:
        for fact in examine(sys.argv[1]):
            report.write(json.dumps(fact) + "\n")
