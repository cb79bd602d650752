"""Putting constants where kernels can read them."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import cast

import numpy as np

from opgraph.compiler.free_list import round_up
from opgraph.ir.desc import TensorDesc
from opgraph.ir.dims import Bindings
from opgraph.ir.dtypes import Array
from opgraph.ir.lazy import Constant
from opgraph.runtime import abi
from opgraph.runtime.arrays import dense_array_at, new_array
from opgraph.runtime.backend import Packing, ReversiblePacking
from opgraph.runtime.device import Device
from opgraph.runtime.memory import MemoryManager
from opgraph.runtime.telemetry import ledger

_SMALLEST_SHARED_BYTES = 1 << 16


class Weights[Key]:
    """One block holds them in order of use. The CPU uses a large unpacked array where it lies.

    Lazy constants are read one at a time, and dropped once they are in place.
    """

    def __init__(
        self,
        memory: MemoryManager,
        arrays: Mapping[Key, tuple[Constant, Packing | None]],
        name_of: Callable[[Key], str],
    ) -> None:
        self.addresses: dict[Key, int] = {}
        self.tensor_ids: dict[Key, int] = {}
        """In the telemetry log."""
        entries: list[ledger.Entry] = []
        abi.on_collect(self, ledger.close_all, entries)

        def place(key: Key, address: int, desc: TensorDesc) -> None:
            facts = {"role": "weight", "name": name_of(key), "desc": desc}
            nbytes = Bindings({}).number(desc.nbytes)
            entries.append(ledger.Entry("tensor", memory.device, address, nbytes, **facts))
            self.addresses[key], self.tensor_ids[key] = address, entries[-1].tensor_id

        self._device = memory.device
        self.readable = {
            key: (TensorDesc(array.shape, array.dtype), packing)
            for key, (array, packing) in arrays.items()
            if packing is None or hasattr(packing, "unpack")
        }
        """Those that `read` can give back."""
        self._shared: list[Array] = []
        stored: dict[Key, tuple[int, TensorDesc]] = {}
        size = 0
        for key, (array, packing) in arrays.items():
            desc = TensorDesc(array.shape, array.dtype)
            if packing is None and isinstance(array, np.ndarray) and _can_share(memory, array):
                place(key, array.ctypes.data, desc)
                self._shared.append(array)
                continue
            desc = packing.packed_desc(desc) if packing else desc
            stored[key] = size, desc
            padded = Bindings({}).number(desc.nbytes) + memory.device.padding
            size += round_up(padded, memory.device.alignment)
        self.nbytes = size + sum(array.nbytes for array in self._shared)
        if not stored:
            return
        self._lease = memory.lease(size, "weights")
        # The largest first, while most of the block is untouched, for the lowest peak.
        for key in sorted(stored, key=lambda key: -arrays[key][0].nbytes):
            offset, desc = stored[key]
            place(key, self._lease.address + offset, desc)
            array, packing = arrays[key]
            _store(memory.device, self.addresses[key], desc, np.asarray(array), packing)

    def read(self, key: Key) -> Array:
        """A copy of the constant as it was given."""
        desc, packing = self.readable[key]
        stored_desc = packing.packed_desc(desc) if packing else desc
        stored = new_array(stored_desc.static_shape, stored_desc.dtype)
        self._device.download(self.addresses[key], stored)
        return cast(ReversiblePacking, packing).unpack(stored, desc) if packing else stored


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
