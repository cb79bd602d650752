"""Putting constants where kernels can read them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Generic, TypeVar

import numpy as np

from opgraph.compiler.free_list import round_up
from opgraph.ir.desc import TensorDesc
from opgraph.ir.dims import Bindings
from opgraph.ir.dtypes import Array
from opgraph.ir.lazy import Constant
from opgraph.runtime.arrays import dense_array_at, new_array
from opgraph.runtime.backend import Packing
from opgraph.runtime.device import Device
from opgraph.runtime.memory import MemoryManager

_SMALLEST_SHARED_BYTES = 1 << 16

Key = TypeVar("Key")


class Weights(Generic[Key]):
    """One block holds them in order of use. The CPU uses a large unpacked array where it lies.

    Lazy constants are read one at a time, and dropped once they are in place.
    """

    def __init__(
        self, memory: MemoryManager, arrays: Mapping[Key, tuple[Constant, Packing | None]]
    ) -> None:
        self.addresses: dict[Key, int] = {}
        self._shared: list[Array] = []
        stored: dict[Key, tuple[int, TensorDesc]] = {}
        size = 0
        for key, (array, packing) in arrays.items():
            if packing is None and isinstance(array, np.ndarray) and _can_share(memory, array):
                self.addresses[key] = array.ctypes.data
                self._shared.append(array)
                continue
            desc = TensorDesc(array.shape, array.dtype)
            desc = packing.packed_desc(desc) if packing else desc
            stored[key] = size, desc
            padded = Bindings({}).number(desc.nbytes) + memory.device.padding
            size += round_up(padded, memory.device.alignment)
        self.nbytes = size + sum(array.nbytes for array in self._shared)
        if not stored:
            return
        self._lease = memory.lease(size)
        # The largest first, while most of the block is untouched, for the lowest peak.
        for key in sorted(stored, key=lambda key: -arrays[key][0].nbytes):
            offset, desc = stored[key]
            self.addresses[key] = self._lease.address + offset
            array, packing = arrays[key]
            _store(memory.device, self.addresses[key], desc, np.asarray(array), packing)


def _can_share(memory: MemoryManager, array: Array) -> bool:
    is_usable = memory.device.host_memory and array.flags.c_contiguous and array.flags.aligned
    return is_usable and array.nbytes >= _SMALLEST_SHARED_BYTES


def _store(
    device: Device, address: int, desc: TensorDesc, array: Array, packing: Packing | None
) -> None:
    if packing is None:
        device.upload(address, array)
    elif device.host_memory:
        packing.pack(array, dense_array_at(address, desc))
    else:
        packed = new_array(desc.static_shape, desc.dtype)
        packing.pack(array, packed)
        device.upload(address, packed)
