"""Reusing the pages of large outputs that the caller has dropped."""

from __future__ import annotations

import contextlib
import math
from collections import deque

import numpy as np

from opgraph.ir.dtypes import Array, DType
from opgraph.runtime import abi

# malloc reuses smaller blocks itself. These it maps afresh, and the kernel must clear each page.
SMALLEST_RECYCLED_BYTES = 32 << 20
_ALIGNMENT = 64  # kernels can write whole cache lines without reading them


class _Owner:
    """The base of an output and of all its views, so it lives exactly as long as they do."""

    def __init__(self, storage: Array) -> None:
        self.storage = storage
        self.__array_interface__ = storage.__array_interface__


class Recycler:
    """Keeps the memory of at most `capacity` dropped arrays."""

    def __init__(self, capacity: int) -> None:
        self.spares: deque[Array] = deque(maxlen=capacity)

    def empty(self, shape: tuple[int, ...], dtype: DType) -> Array:
        size = math.prod(shape) * dtype.itemsize
        if size < SMALLEST_RECYCLED_BYTES:
            return np.empty(shape, dtype)
        owner = _Owner(self._take(size))
        abi.on_collect(owner, self.spares.append, owner.storage)
        return np.asarray(owner).view(dtype).reshape(shape)

    def _take(self, size: int) -> Array:
        with contextlib.suppress(IndexError):  # another thread took the last one
            for _ in range(len(self.spares)):
                storage = self.spares.popleft()
                if storage.size == size:
                    return storage
                self.spares.append(storage)
        padded = np.empty(size + _ALIGNMENT, np.uint8)
        return padded[-padded.ctypes.data % _ALIGNMENT :][:size]
