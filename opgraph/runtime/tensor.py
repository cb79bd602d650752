"""Tensors that live on a device, and ATB's pack of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import attrs
import numpy as np

from opgraph.errors import ArgumentError, DTypeError, OutOfMemoryError
from opgraph.ir import dtypes
from opgraph.ir.desc import TensorDesc
from opgraph.ir.dtypes import Array, DType
from opgraph.ir.layout import Layout
from opgraph.runtime._native import ffi


class Tensor:
    """Numbers on a device. `Tensor(array)` shares the array's memory, on the CPU."""

    __slots__ = ("_array",)

    device = "cpu:0"

    def __init__(self, data: Any) -> None:
        self._array = dtypes.as_array(data)
        dtypes.as_dtype(self._array.dtype)

    @classmethod
    def from_dlpack(cls, source: Any) -> Tensor:
        """Share the memory of anything that speaks DLPack."""
        try:
            return cls(np.from_dlpack(source))
        except (AttributeError, BufferError, RuntimeError, TypeError) as error:
            raise ArgumentError(f"expected a DLPack tensor in host memory: {error}") from error

    @property
    def desc(self) -> TensorDesc:
        return TensorDesc.of(self._array)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._array.shape

    @property
    def dtype(self) -> DType:
        return self._array.dtype

    def numpy(self) -> Array:
        """An array on the same memory."""
        return self._array

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> Array:
        return np.array(self._array, dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        if dtypes.name_of(self.dtype) == "bfloat16":
            raise DTypeError("numpy cannot export bfloat16 over DLPack; use numpy().view('uint16')")
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._array.__dlpack_device__()

    def __repr__(self) -> str:
        return f"<Tensor {self.desc} on {self.device}>"


@attrs.define
class VariantPack:
    """An operation's inputs and outputs, in order: Tensors or numpy arrays, all the caller's."""

    in_tensors: Sequence[Any] = attrs.field(factory=list)
    out_tensors: Sequence[Any] = attrs.field(factory=list)


def new_array(shape: tuple[int, ...], dtype: DType, make: Callable[..., Array] = np.empty) -> Array:
    try:
        return make(shape, dtype)
    except MemoryError as error:
        raise OutOfMemoryError(f"no host memory for {TensorDesc(shape, dtype)}") from error


def byte_range(shape: Sequence[int], strides: Sequence[int], itemsize: int) -> tuple[int, int]:
    """The first byte that a strided tensor touches and the end, relative to its element 0."""
    if 0 in shape:
        return 0, 0
    reaches = [(size - 1) * stride * itemsize for size, stride in zip(shape, strides, strict=True)]
    return sum(r for r in reaches if r < 0), sum(r for r in reaches if r > 0) + itemsize


def array_at(address: int, shape: Sequence[int], strides: Sequence[int], dtype: DType) -> Array:
    """A window on host memory that someone else keeps alive. Strides count elements."""
    if 0 in shape:
        return np.empty(shape, dtype)
    start, end = byte_range(shape, strides, dtype.itemsize)
    memory = ffi.buffer(ffi.cast("char *", address + start), end - start)
    return np.ndarray(shape, dtype, memory, -start, [step * dtype.itemsize for step in strides])


def dense_array_at(address: int, desc: TensorDesc) -> Array:
    strides: Any = Layout.dense(desc.shape).strides
    return array_at(address, desc.static_shape, strides, desc.dtype)
