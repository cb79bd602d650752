"""An opened device, and the native objects that belong to it."""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any

from opgraph.errors import ArgumentError, BackendError, OutOfMemoryError
from opgraph.runtime import abi
from opgraph.runtime._native import ffi, lib
from opgraph.runtime.backend import load_backend


class Device:
    def __init__(self, backend: str, index: int, options: Mapping[str, Any]) -> None:
        kind, self.table = load_backend(backend)
        self.name = f"{backend}:{index}"
        handle = ffi.new("og_device **")
        facts = ffi.new("og_device_facts *", {"size": ffi.sizeof("og_device_facts")})
        encoded = abi.Attributes(options)
        self.check(self.table.open(index, encoded.value, handle, facts))
        self.handle = handle[0]
        abi.on_collect(self, self.table.close, self.handle)
        self.alignment: int = facts.alignment
        self.padding: int = facts.padding
        self.host_memory = bool(facts.host_memory)
        self.backend = kind(abi.decode_attributes(facts.properties))

    def check(self, status: int) -> None:
        if status != lib.OG_OK:
            kind = OutOfMemoryError if status == lib.OG_OUT_OF_MEMORY else BackendError
            raise kind(f"{self.name}: {abi.text(self.table.last_error())}")

    def memory_info(self) -> tuple[int, int]:
        """Free and total bytes."""
        sizes = ffi.new("uint64_t[2]")
        self.check(self.table.memory_info(self.handle, sizes, sizes + 1))
        return sizes[0], sizes[1]

    def allocate(self, size: int) -> int:
        pointer = ffi.new("void **")
        self.check(self.table.allocate(self.handle, size, pointer))
        return abi.address_of(pointer[0])

    def release(self, address: int, size: int) -> None:
        self.table.release(self.handle, ffi.cast("void *", address), size)


class Stream:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.native = ffi.new("og_stream *")
        device.check(device.table.create_stream(device.handle, self.native))
        abi.on_collect(self, self._destroy, device, self.native)

    def synchronize(self) -> None:
        self.device.check(self.device.table.synchronize(self.device.handle, self.native))

    @staticmethod
    def _destroy(device: Device, native: Any) -> None:
        device.table.destroy_stream(device.handle, native)


class Kernel:
    """`descs` holds an `og_desc` initialiser for each input, then each output."""

    def __init__(
        self,
        device: Device,
        name: str,
        attributes: abi.Attributes,
        descs: Sequence[tuple[Any, ...]],
        input_count: int,
    ) -> None:
        op, array = ffi.new("char[]", name.encode()), ffi.new("og_desc[]", descs)
        fields = (op, attributes.value, array, input_count, len(descs) - input_count)
        made = ffi.new("og_kernel **")
        status = device.table.setup(device.handle, ffi.new("og_node *", fields), made)
        self.native = made[0]
        if self.native:
            abi.on_collect(self, self._destroy, self.native, device)
        device.check(status)
        self.workspace_bytes: int = self.native.workspace_bytes

    @staticmethod
    def _destroy(native: Any, device: Device) -> None:
        native.destroy(native)


def open_device(name: str, **options: Any) -> Device:
    """The device called "backend" or "backend:index". An option that is None is not given."""
    parts = re.fullmatch(r"([\w.-]+)(?::(\d{1,9}))?", name) if isinstance(name, str) else None
    if parts is None:
        raise ArgumentError(f"expected a backend such as 'cpu' or 'ascend:1', found {name!r}")
    given = {key: value for key, value in options.items() if value is not None}
    checked = load_backend(parts[1])[0].device_options(given)
    return _open_once(parts[1], int(parts[2] or 0), tuple(checked.items()))


@functools.cache
def _open_once(backend: str, index: int, options: tuple[tuple[str, Any], ...]) -> Device:
    device = Device(backend, index, dict(options))
    if not device.host_memory:
        raise BackendError(f"{device.name}: the runtime needs memory that the host can address")
    return device
