"""Tensors that live on a device."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from opgraph.errors import ArgumentError, DTypeError
from opgraph.ir import dtypes
from opgraph.ir.desc import TensorDesc, require_shape
from opgraph.ir.dims import Bindings
from opgraph.ir.dtypes import Array, DType
from opgraph.ir.origin import blame_call
from opgraph.runtime import abi, dlpack, in_flight
from opgraph.runtime._native import ffi
from opgraph.runtime.arrays import new_array
from opgraph.runtime.device import Device, Stream, open_device
from opgraph.runtime.memory import MemoryManager, memory_for
from opgraph.runtime.telemetry.ledger import Entry


class Tensor:
    """Numbers on a device. `Tensor(array)` shares the array's memory, on the CPU."""

    __slots__ = ("_array",)

    def __init__(self, data: Any) -> None:
        self._array = dtypes.as_array(data)
        dtypes.as_dtype(self._array.dtype)

    @classmethod
    def from_dlpack(cls, source: Any) -> Tensor:
        """Share host memory with anything that speaks DLPack. A Context takes a device's."""
        try:
            return Tensor(np.from_dlpack(source))
        except (AttributeError, BufferError, RuntimeError, TypeError) as error:
            raise ArgumentError(f"expected a DLPack tensor in host memory: {error}") from error

    @property
    def device(self) -> str:
        return "cpu:0"

    @property
    def desc(self) -> TensorDesc:
        return TensorDesc.of(self._array)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._array.shape

    @property
    def dtype(self) -> DType:
        return self._array.dtype

    @property
    def data_ptr(self) -> int:
        """The address of the first element, on the tensor's device."""
        return self._array.ctypes.data

    def numpy(self) -> Array:
        """An array on the same memory, or a copy of a device's."""
        if in_flight.runs:
            settle(written=[self])
        return self._array

    @blame_call("copy_from")
    def copy_from(self, source: Any) -> None:
        """Overwrite it with an array or a Tensor of the same shape."""
        self._overwrite(source)

    @blame_call("to")
    def to(self, device: str) -> Tensor:
        """This tensor if it is on `device`, such as "ascend:0", or else a copy there."""
        target = open_device(device)
        if target.name == self.device:
            return self
        return copy_tensor(memory_for(target, None), self, self.desc)

    def _overwrite(self, source: Any) -> None:
        if not self._array.flags.writeable:
            raise ArgumentError("expected a writable tensor, found a read-only one")
        self.numpy()[...] = self._fitted(source)

    def _fitted(self, source: Any) -> Array:
        array = dtypes.convert(source.numpy() if isinstance(source, Tensor) else source, self.dtype)
        require_shape("values", array.shape, self.shape)
        return array

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> Array:
        return np.array(self.numpy(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        if dtypes.name_of(self.dtype) == "bfloat16":
            raise DTypeError("numpy cannot export bfloat16 over DLPack; use numpy().view('uint16')")
        return self.numpy().__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()

    def __repr__(self) -> str:
        return f"<Tensor {self.desc} on {self.device}>"


class DeviceTensor(Tensor):
    """Dense, in memory that the host cannot address and that `owner` keeps alive."""

    __slots__ = ("_address", "_desc", "_device", "_owner", "_shape")

    def __init__(self, device: Device, desc: TensorDesc, address: int, owner: object) -> None:
        self._device, self._desc, self._address, self._owner = device, desc, address, owner
        self._shape = desc.static_shape

    @property
    def device(self) -> str:
        return self._device.name

    @property
    def desc(self) -> TensorDesc:
        return self._desc

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> DType:
        return self._desc.dtype

    @property
    def data_ptr(self) -> int:
        return self._address

    @property
    def nbytes(self) -> int:
        return _byte_count(self._desc)

    def numpy(self) -> Array:
        settle(read=[self])
        array = new_array(self.shape, self.dtype)
        self._device.download(self._address, array)
        return array

    def _overwrite(self, source: Any) -> None:
        settle(read=[source], written=[self])
        is_twin = isinstance(source, DeviceTensor) and source.device == self.device
        if is_twin and source.desc == self.desc and not span_of(self).overlaps(span_of(source)):
            self._device.copy_within(self._address, source._address, self.nbytes)
        else:
            self._device.upload(self._address, self._fitted(source))

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError(f"a tensor on {self.device} cannot become an array without a copy")
        return np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        """No work on it is left queued, so the consumer's stream has nothing to wait for."""
        wanted, copy = options.get("dl_device"), options.get("copy")
        if wanted == dlpack.HOST and copy is not False:
            return Tensor(self.numpy()).__dlpack__(**{**options, "stream": None})
        own = self.__dlpack_device__()
        if wanted not in (None, own):
            raise BufferError(f"expected the DLPack device {own}, found {wanted}")
        settle(written=[self])
        shared = copy_tensor(memory_for(self._device, None), self, self.desc) if copy else self
        owner: object = shared
        if own[0] == dlpack.CUDA and options.get("stream") in dlpack.CUDA_DEFAULT_STREAMS:
            owner = _DefaultStreamLoan(self._device, shared)
        return dlpack.export(self._desc, shared.data_ptr, own, owner)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device.dlpack_device()

    def __reduce__(self) -> tuple[Any, ...]:
        """An address means nothing to a copy or to another process, so the values travel."""
        return Tensor.to, (Tensor(self.numpy()), self.device)


class _DefaultStreamLoan:
    """Once dropped, it keeps the tensor out of the pool until the consumer's kernels are done."""

    def __init__(self, device: Device, tensor: Tensor) -> None:
        abi.on_collect(self, self._end, device, tensor)

    @staticmethod
    def _end(device: Device, _kept: Tensor) -> None:
        default_stream = ffi.new("og_stream *")
        device.dispose(device.table.synchronize, device.handle, default_stream)


def span_of(value: Tensor | Array) -> in_flight.Span:
    if isinstance(value, DeviceTensor):
        return in_flight.Span(value.device, value.data_ptr, value.data_ptr + value.nbytes)
    array = value._array if isinstance(value, Tensor) else value
    return in_flight.Span("", *np.lib.array_utils.byte_bounds(array))


def footprint_of(read: Iterable[object], written: Iterable[object]) -> in_flight.Footprint:
    """Of the Tensors and arrays among them."""
    groups = ([x for x in group if isinstance(x, Tensor | np.ndarray)] for group in (read, written))
    return in_flight.Footprint(*([*map(span_of, group)] for group in groups))


def settle(read: Iterable[object] = (), written: Iterable[object] = ()) -> None:
    """Finish the queued runs that would race with reading and writing these."""
    if in_flight.runs:
        in_flight.finish_racing(footprint_of(read, written))


def empty_tensor(memory: MemoryManager, desc: TensorDesc) -> Tensor:
    if memory.device.host_memory:
        return _host_tensor(memory.device, desc, new_array(desc.static_shape, desc.dtype))
    lease = memory.lease(_byte_count(desc))
    _note(lease, memory.device, lease.address, lease.size, desc)
    return DeviceTensor(memory.device, desc, lease.address, lease)


def copy_tensor(memory: MemoryManager, source: Any, desc: TensorDesc) -> Tensor:
    tensor = empty_tensor(memory, desc)
    tensor._overwrite(source)
    return tensor


def zero_tensor(memory: MemoryManager, desc: TensorDesc) -> Tensor:
    zeros = new_array(desc.static_shape, desc.dtype, np.zeros)  # untouched pages cost nothing
    if memory.device.host_memory:
        return _host_tensor(memory.device, desc, zeros)
    return copy_tensor(memory, zeros, desc)


def borrow_tensor(source: Any, stream: Stream) -> Tensor:
    """Share the memory of a DLPack tensor on the stream's device, once its producer is done."""
    device = stream.device
    if device.host_memory:
        return Tensor.from_dlpack(source)
    own = device.dlpack_device()
    try:
        if (found := tuple(map(int, source.__dlpack_device__()))) != own:
            raise ArgumentError(f"expected the DLPack device {own}, {device.name}, found {found}")
        capsule = source.__dlpack__(stream=abi.address_of(stream.native.native) or None)
    except (AttributeError, BufferError, RuntimeError, TypeError) as error:
        raise ArgumentError(f"expected a DLPack tensor on {device.name}: {error}") from error
    borrowed = dlpack.borrow(capsule)
    if borrowed.address % device.alignment:
        raise ArgumentError(f"expected a tensor aligned to {device.alignment} bytes; clone it")
    stream.synchronize()
    return DeviceTensor(device, borrowed.desc, borrowed.address, borrowed)


def _host_tensor(device: Device, desc: TensorDesc, array: Array) -> Tensor:
    _note(array, device, array.ctypes.data, array.nbytes, desc)
    return Tensor(array)


def _note(owner: object, device: Device, address: int, size: int, desc: TensorDesc) -> None:
    abi.on_collect(owner, Entry("tensor", device, address, size, role="tensor", desc=desc).close)


def _byte_count(desc: TensorDesc) -> int:
    return Bindings({}).number(desc.nbytes)
