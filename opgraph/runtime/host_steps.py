"""Steps that run on the host: an op written in numpy, or nodes placed on the CPU."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from opgraph.ir.dtypes import Array, DType
from opgraph.ir.origin import Blame
from opgraph.ops.reference import evaluate_operation
from opgraph.runtime.arrays import array_at, byte_range, new_array
from opgraph.runtime.device import Device
from opgraph.runtime.fallback import Moved
from opgraph.runtime.plan import Plan


def run_on_host(plan: Plan, index: int, slots: Sequence[int]) -> None:
    """The stream must be idle."""
    step, device = plan.launches[index].step, plan.program.device
    operands = [
        StridedMemory(device, slots[slot] + offset, *plan.geometry(place), place.buffer.desc.dtype)
        for place, (slot, offset) in zip(step.places, plan.addresses[index], strict=False)
    ]
    with Blame(*step.origins):
        inputs = [operand.read() for operand in operands[: len(step.inputs)]]
    if isinstance(step.operation, Moved):
        results = step.operation.run(inputs, plan.bindings)  # its errors name their own nodes
    else:
        with Blame(*step.origins):
            results = evaluate_operation(step.operation.substitute(plan.bindings), inputs)
    with Blame(*step.origins):
        for operand, result in zip(operands[len(inputs) :], results, strict=True):
            operand.write(result)


class StridedMemory:
    """An operand on any device. Strides count elements."""

    def __init__(
        self,
        device: Device,
        address: int,
        shape: tuple[int, ...],
        strides: tuple[int, ...],
        dtype: DType,
    ) -> None:
        self._device, self._address, self._geometry = device, address, (shape, strides, dtype)
        self._start, self._end = byte_range(shape, strides, dtype.itemsize)

    def read(self) -> Array:
        """A copy, because the user's function may keep it after the arena has moved on."""
        if self._device.host_memory:
            return array_at(self._address, *self._geometry).copy()
        span = self._span(is_filled=True)
        return self._window(span).copy()

    def write(self, values: Array) -> None:
        if self._device.host_memory:
            array_at(self._address, *self._geometry)[...] = values
            return
        # Between the elements of a strided output lie those of other tensors.
        span = self._span(is_filled=values.nbytes < self._end - self._start)
        self._window(span)[...] = values
        self._device.upload(self._address + self._start, span)

    def _span(self, is_filled: bool) -> Array:
        span = new_array((self._end - self._start,), np.dtype(np.uint8))
        if is_filled:
            self._device.download(self._address + self._start, span)
        return span

    def _window(self, span: Array) -> Array:
        return array_at(span.ctypes.data - self._start, *self._geometry)
