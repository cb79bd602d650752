"""numpy arrays on memory that kernels use."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from opgraph.errors import OutOfMemoryError
from opgraph.ir.desc import TensorDesc
from opgraph.ir.dtypes import Array, DType
from opgraph.ir.layout import Layout
from opgraph.runtime._native import ffi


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
