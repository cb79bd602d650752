"""One caller's native state for a plan, and what its results mean."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from opgraph.errors import ArgumentError, ExecutionError
from opgraph.ir.dtypes import Array
from opgraph.ir.origin import Blame
from opgraph.ops.indexing import index_error
from opgraph.ops.reference import evaluate_operation
from opgraph.runtime import abi
from opgraph.runtime._native import ffi, lib
from opgraph.runtime.device import Stream
from opgraph.runtime.plan import Plan
from opgraph.runtime.tensor import array_at

lib.og_set_array_type(id(np.ndarray))


class Execution:
    """Kernels stay bound between runs, and are bound again only where an address has changed."""

    def __init__(self, plan: Plan, stream: Stream) -> None:
        self.plan = plan
        self.step_count = steps = len(plan.launches)
        device = stream.device
        owned = {
            "slots": ffi.new("uintptr_t[]", lib.OG_FIRST_ARRAY_SLOT + len(plan.arrays)),
            "pointers": ffi.new("void *[]", len(plan.native_addresses)),
            "bindings": ffi.new("void *[]", steps),
            "is_bound": ffi.new("uint8_t[]", steps),
            "cancel": ffi.new("int32_t *"),
        }
        fields = {
            "backend": device.table,
            "device": device.handle,
            "stream": stream.native,
            "host_memory": device.host_memory,
            "steps": plan.native_steps,
            "step_count": steps,
            "addresses": plan.native_addresses,
            "arrays": plan.native_arrays,
            "read_count": plan.input_count,
            "written_count": len(plan.arrays) - plan.input_count,
        }
        self.native = ffi.new("og_execution *", {**owned, **fields})
        abi.on_collect(self, self._unbind, self.native, (owned, plan, stream))

    def use_arena(self, address: int) -> None:
        self.native.slots[lib.OG_ARENA_SLOT] = address

    def attach(self, read: list[Array], written: list[Array]) -> bool:
        """Point at the caller's arrays, which must stay alive. False if they do not qualify."""
        return bool(lib.og_attach(self.native, id(read), id(written)) == lib.OG_OK)

    def run(self) -> None:
        begin = 0
        for index in self.plan.host_steps:
            self.check(lib.og_execute(self.native, begin, index))
            self._run_in_numpy(index)
            begin = index + 1
        self.check(lib.og_execute(self.native, begin, self.step_count))

    def run_timed(self) -> Sequence[float]:
        """Run, waiting after each step. Returns the seconds that each took."""
        ends = ffi.new("double[]", self.step_count)
        self.native.hook, self.native.hook_argument = ffi.addressof(lib, "og_stamp_time"), ends
        start = lib.og_seconds()
        try:
            self.run()
        finally:
            self.native.hook = ffi.NULL
        return [float(seconds) for seconds in np.diff([start, *ends])]

    def check(self, status: int) -> None:
        if status == lib.OG_OK:
            return
        if status == lib.OG_BUSY:
            raise ArgumentError("expected one thread at a time on a bound program or a Context")
        native = self.native
        with Blame(*self.plan.launches[native.failed_step].step.origins):
            if status == lib.OG_CANCELLED:
                native.cancel[0] = False
                raise ExecutionError("the run was cancelled before this step")
            if status == lib.OG_FAULTED and native.fault.code == lib.OG_INDEX_OUT_OF_RANGE:
                raise index_error(native.fault.value, native.fault.limit)
            if status == lib.OG_FAULTED:
                raise ExecutionError(f"fault {native.fault.code} on the value {native.fault.value}")
            self.plan.program.device.check(status)

    def _run_in_numpy(self, index: int) -> None:
        plan, native = self.plan, self.native
        step = plan.launches[index].step
        if native.cancel[0]:
            native.failed_step = index
            self.check(lib.OG_CANCELLED)
        windows = [
            array_at(native.slots[slot] + offset, *plan.geometry(place), place.buffer.desc.dtype)
            for place, (slot, offset) in zip(step.places, plan.addresses[index], strict=False)
        ]
        # Copies, because the user's function may keep its arguments after the arena has moved on.
        inputs = [window.copy() for window in windows[: len(step.inputs)]]
        with Blame(*step.origins):
            results = evaluate_operation(step.operation.substitute(plan.bindings), inputs)
        for window, result in zip(windows[len(inputs) :], results, strict=True):
            window[...] = result
        if native.hook:
            native.hook(native.hook_argument, index)

    @staticmethod
    def _unbind(native: Any, kept_alive: object) -> None:
        lib.og_unbind(native)
