"""An opened device, and the native objects that belong to it."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import re
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from opgraph.errors import ArgumentError, BackendError, OutOfMemoryError
from opgraph.ir.dtypes import Array
from opgraph.runtime import abi, telemetry
from opgraph.runtime._native import ffi, lib
from opgraph.runtime.backend import load_backend

_COPIES = {
    lib.OG_HOST_TO_DEVICE: "H2D",
    lib.OG_DEVICE_TO_HOST: "D2H",
    lib.OG_DEVICE_TO_DEVICE: "D2D",
}
_numbers: dict[str, int] = {}
_new_numbers = itertools.count()
_opened: weakref.WeakSet[Device] = weakref.WeakSet()


class Device:
    def __init__(self, backend: str, index: int, options: Mapping[str, Any]) -> None:
        kind, self.table = load_backend(backend)
        self.backend_name, self.index, self.name = backend, index, f"{backend}:{index}"
        self.number = _numbers.setdefault(self.name, next(_new_numbers))
        """The same for all that share their memory, whatever their options."""
        self.is_inherited = ffi.new("int32_t *")
        """Set in the child of a fork. No vendor's runtime survives one, for any of its devices."""
        if any(each.backend_name == backend and each.is_inherited[0] for each in _opened):
            raise self.inherited_error()
        handle = ffi.new("og_device **")
        facts = ffi.new("og_device_facts *", {"size": ffi.sizeof("og_device_facts")})
        encoded = abi.Attributes(options)
        self.check(self.table.open(index, encoded.value, handle, facts))
        self.handle = handle[0]
        abi.on_collect(self, self.table.close, self.handle)
        self.alignment: int = max(facts.alignment, ffi.alignof("double"))
        self.padding: int = facts.padding
        self.host_memory = bool(facts.host_memory)
        self.dlpack_type: int = facts.dlpack_type
        _opened.add(self)
        self.backend = kind(abi.decode_attributes(facts.properties))

    @property
    def rounding_options(self) -> list[str]:
        """The options in force that let float32 products round their operands, as to TF32."""
        exact, *others = self.backend.precision_modes.values()
        return sorted(
            {
                name
                for mode in others
                for name, value in mode.items()
                if value != exact.get(name) and value == self.backend.properties.get(name)
            }
        )

    def offers(self, slot: str) -> bool:
        """Whether the backend fills this optional slot, and so its whole group."""
        return bool(getattr(self.table, slot))

    def error(self, status: int, text: str) -> BackendError | OutOfMemoryError:
        kind = OutOfMemoryError if status == lib.OG_OUT_OF_MEMORY else BackendError
        return kind(f"{self.name}: {text}")

    def inherited_error(self) -> BackendError:
        return BackendError(
            f"{self.name}: expected the process that opened {self.backend_name}, found a fork of "
            'it; start workers with "spawn" or "forkserver", or fork before compiling'
        )

    def check(self, status: int) -> None:
        if status != lib.OG_OK:
            raise self.error(status, abi.text(self.table.last_error()))

    def entered(self) -> contextlib.AbstractContextManager[None]:
        """Make the device this thread's current one, for calls through `table`."""
        if self.is_inherited[0]:
            raise self.inherited_error()
        return self._entering() if self.table.enter else telemetry.blaming(self)

    @contextlib.contextmanager
    def _entering(self) -> Iterator[None]:
        with telemetry.blaming(self):
            previous = ffi.new("void **")
            self.check(self.table.enter(self.handle, previous))
            try:
                yield
            finally:
                self.table.leave(self.handle, previous[0])

    def call(self, slot: str, *arguments: Any) -> None:
        with self.entered():
            self.check(getattr(self.table, slot)(self.handle, *arguments))

    def create(self, slot: str, *arguments: Any) -> Any:
        """Call a slot that gives a pointer through its last parameter."""
        made = ffi.new("void **")
        self.call(slot, *arguments, made)
        return made[0]

    def dispose(self, destroy: Callable[..., object], *arguments: Any) -> None:
        """A failure to enter is retried once, since giving up would leak."""
        for _ in range(2):
            with contextlib.suppress(BackendError, OutOfMemoryError), self.entered():
                destroy(*arguments)
                return

    def dispose_with(self, owner: object, slot: str, native: Any) -> None:
        abi.on_collect(owner, self.dispose, getattr(self.table, slot), self.handle, native)

    def memory_info(self) -> tuple[int, int]:
        """Free and total bytes."""
        sizes = ffi.new("uint64_t[2]")
        self.call("memory_info", sizes, sizes + 1)
        return sizes[0], sizes[1]

    def allocate(self, size: int) -> int:
        return abi.address_of(self.create("allocate", size))

    def release(self, address: int, size: int) -> None:
        self.dispose(self.table.release, self.handle, ffi.cast("void *", address), size)

    def upload(self, address: int, array: Array) -> None:
        """Like the other copies, it is finished on return and waits for no stream."""
        dense = np.ascontiguousarray(array)
        self._copy(address, dense.ctypes.data, dense.nbytes, lib.OG_HOST_TO_DEVICE)

    def download(self, address: int, dense: Array) -> None:
        self._copy(dense.ctypes.data, address, dense.nbytes, lib.OG_DEVICE_TO_HOST)

    def copy_within(self, destination: int, source: int, size: int) -> None:
        self._copy(destination, source, size, lib.OG_DEVICE_TO_DEVICE)

    def dlpack_device(self) -> tuple[int, int]:
        if not self.dlpack_type:
            raise BackendError(f"DLPack has no device type for {self.name}; copy with numpy()")
        return self.dlpack_type, self.index

    def _copy(self, destination: int, source: int, size: int, direction: int) -> None:
        if size:
            ends = (ffi.cast("void *", destination), ffi.cast("void *", source))
            if telemetry.wants_copies():
                self._log_copy(destination, source, size, _COPIES[direction])
            self.call("copy", *ends, size, direction, ffi.NULL)

    def _log_copy(self, destination: int, source: int, size: int, way: str) -> None:
        written, read = (
            lib.og_tensor_id_at(self.number, at) or None for at in (destination, source)
        )
        telemetry.emit(
            f"memcpy_{way.lower()}",
            self,
            memory_addr=destination,
            memory_size=size,
            tensor_id=read if way == "D2H" else written,
            op_name=f"Memcpy{way}",
            metadata={"src_addr": source, "src_tensor_id": read if way == "D2D" else None},
        )


class Stream:
    def __init__(self, device: Device) -> None:
        self.device = device
        self.native = ffi.new("og_stream *")
        self.id = abi.address_of(self.native)
        """Its `stream_id` in the telemetry log."""
        self.may_fault = ffi.new("int32_t *")
        """Set by the first plan that could write the fault word: a fault may outlast a run."""
        device.call("create_stream", self.native)
        device.dispose_with(self, "destroy_stream", self.native)

    def synchronize(self) -> None:
        self.device.call("synchronize", self.native)
        telemetry.emit("stream_sync", self.device, stream_id=self.id)


class Event:
    def __init__(self, device: Device) -> None:
        self.native = device.create("create_event")
        self._device = device
        abi.on_collect(self, self._destroy, device, self.native)

    def record(self, stream: Stream) -> None:
        self._device.call("record_event", self.native, stream.native)
        telemetry.emit(
            "event_record",
            self._device,
            stream_id=stream.id,
            event_handle=abi.address_of(self.native),
            op_name="EventRecord",
        )

    def seconds_since(self, earlier: Event) -> float:
        """Both have been recorded, and their stream has been waited for."""
        seconds = ffi.new("double *")
        self._device.call("elapsed_seconds", earlier.native, self.native, seconds)
        return float(seconds[0])

    @staticmethod
    def _destroy(device: Device, native: Any) -> None:
        telemetry.emit("event_destroy", device, event_handle=abi.address_of(native))
        device.dispose(device.table.destroy_event, device.handle, native)


class Kernel:
    """`descs` holds an `og_desc` initialiser for each input, then each output.

    `library` is the `og_kernel_library` of a kernel that is not the backend's own.
    """

    def __init__(
        self,
        device: Device,
        library: Any,
        name: str,
        attributes: abi.Attributes,
        descs: Sequence[tuple[Any, ...]],
        input_count: int,
        signature: Callable[[], str],
    ) -> None:
        op, array = ffi.new("char[]", name.encode()), ffi.new("og_desc[]", descs)
        fields = (op, attributes.value, array, input_count, len(descs) - input_count)
        node, made = ffi.new("og_node *", fields), ffi.new("og_kernel **")
        self.last_error = (library or device.table).last_error
        setup = library.setup if library else functools.partial(device.table.setup, device.handle)
        with device.entered():
            status = setup(node, made)
            if status != lib.OG_OK:
                error = device.error(status, f"{signature()}: {abi.text(self.last_error())}")
                if made[0]:
                    made[0].destroy(made[0])
                raise error
            self.native = _complete(device, name, made[0])
            abi.on_collect(self, device.dispose, self.native.destroy, self.native)
        self.workspace_bytes: int = self.native.workspace_bytes


def _complete(device: Device, name: str, kernel: Any) -> Any:
    for slot in ("bind", "launch", "destroy"):
        if not (kernel and getattr(kernel, slot)):
            raise BackendError(f"{device.name}: the kernel {name!r} lacks the slot {slot!r}")
    return kernel


def open_device(name: str, /, **options: Any) -> Device:
    """The device called "backend" or "backend:index". An option that is None is not given."""
    parts = re.fullmatch(r"([\w.-]+)(?::(\d{1,9}))?", name) if isinstance(name, str) else None
    if parts is None:
        raise ArgumentError(f"expected a backend such as 'cpu' or 'ascend:1', found {name!r}")
    given = {key: value for key, value in options.items() if value is not None}
    kind = load_backend(parts[1])[0]
    telemetry.start_if_asked(kind.variable_prefixes)
    checked = kind.device_options(given)
    return _open_once(parts[1], int(parts[2] or 0), tuple(checked.items()))


@functools.cache
def _open_once(backend: str, index: int, options: tuple[tuple[str, Any], ...]) -> Device:
    return Device(backend, index, dict(options))


def _disown_devices() -> None:
    for device in _opened:
        device.is_inherited[0] = not device.host_memory


os.register_at_fork(after_in_child=_disown_devices)
