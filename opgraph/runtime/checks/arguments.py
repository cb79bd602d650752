"""The caller's arrays as bytes, before a run has staged them."""

from __future__ import annotations

import numpy as np

from opgraph.ir.dtypes import Array
from opgraph.runtime._native import lib
from opgraph.runtime.arrays import array_at
from opgraph.runtime.execution import Execution

BYTE = np.dtype(np.uint8)


def argument_bytes(execution: Execution, number: int) -> Array:
    """A copy of input, output or state `number`, as `Plan.arrays` counts them."""
    native, size = execution.native, execution.plan.native_arrays[number].bytes
    if not native.staging.offsets or native.staging.offsets[number] != lib.OG_RESIDENT:
        return array_at(native.on_host[number], (size,), (1,), BYTE).copy()
    found = np.empty(size, BYTE)
    execution.plan.program.device.download(native.on_host[number], found)
    return found
