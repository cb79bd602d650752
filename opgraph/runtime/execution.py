"""One caller's native state for a plan, and what its results mean."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from opgraph.compiler.placement import Buffer
from opgraph.errors import ArgumentError, BackendError, ExecutionError
from opgraph.ir.dtypes import Array
from opgraph.ir.origin import Blame, describe
from opgraph.ops.indexing import index_error
from opgraph.runtime import abi, signals, telemetry
from opgraph.runtime._native import ffi, lib
from opgraph.runtime.device import Stream
from opgraph.runtime.host_steps import run_on_host
from opgraph.runtime.plan import Plan
from opgraph.runtime.settings import Settings
from opgraph.runtime.staging import Staging, StagingLayout
from opgraph.runtime.tensor import DeviceTensor, Tensor

if TYPE_CHECKING:
    from opgraph.runtime.telemetry.runs import RunLog

lib.og_set_array_types(id(np.ndarray), id(vars(Tensor)["_array"]))

_CACHED_LAYOUTS = 8
_SUSPECTS_SHOWN = 200

Argument = Array | DeviceTensor


class Execution:
    """Kernels stay bound between runs, and are bound again only where an address has changed."""

    def __init__(self, plan: Plan, stream: Stream, staging: Staging, settings: Settings) -> None:
        self.plan, self._staging = plan, staging
        self.step_count = steps = len(plan.launches)
        self.is_one_call = not plan.host_steps and not settings.has_checks
        """Whether callers may go to the executor directly, past `run`."""
        self._device = device = stream.device
        self.is_self_contained = self.is_one_call and device.host_memory and not plan.index_bounds
        """Whether, given an arena, `og_run` needs no `attach` first: it has no staging to share."""
        arrays = len(plan.arrays)
        slots = ffi.new("uintptr_t[]", lib.OG_FIRST_ARRAY_SLOT + arrays + len(plan.index_bounds))
        array_slots = slots + lib.OG_FIRST_ARRAY_SLOT
        owned = {
            "slots": slots,
            "on_host": array_slots if device.host_memory else ffi.new("uintptr_t[]", arrays),
            "spans": ffi.new("og_span[]", arrays),
            "pointers": ffi.new("void *[]", len(plan.native_addresses)),
            "bindings": ffi.new("void *[]", steps),
            "is_bound": ffi.new("uint8_t[]", steps),
            "cancel": ffi.new("int32_t *"),
            "is_inherited": device.is_inherited,
        }
        stream.may_fault[0] |= plan.program.may_fault
        is_one_range = steps > 0 and self.is_one_call and not settings.sync_each_node
        fields = {
            "backend": device.table,
            "device": device.handle,
            "stream": stream.native,
            "may_fault": stream.may_fault,
            "host_memory": device.host_memory,
            "steps": plan.native_steps,
            "step_count": steps,
            "addresses": plan.native_addresses,
            "arrays": plan.native_arrays,
            "read_count": plan.input_count,
            "written_count": arrays - plan.input_count,
            "may_capture": is_one_range and settings.capture and device.offers("begin_capture"),
            "waits_each_step": settings.sync_each_node,
        }
        self.native = ffi.new("og_execution *", {**owned, **fields})
        abi.on_collect(self, device.dispose, self._unbind, self.native, (owned, plan, stream))

    def use_arena(self, address: int) -> None:
        self.native.slots[lib.OG_ARENA_SLOT] = address

    def attach(self, read: list[Argument], written: list[Argument]) -> bool:
        """Point at the caller's arrays, which must stay alive. False if they do not qualify."""
        if not self._device.host_memory:
            is_staged = []
            for slot, argument in enumerate((*read, *written), lib.OG_FIRST_ARRAY_SLOT):
                is_staged.append(not isinstance(argument, DeviceTensor))
                if isinstance(argument, DeviceTensor):
                    self.native.slots[slot] = argument.data_ptr
            self._staging.point(self.native, self._layout(tuple(is_staged)))
        elif self.plan.index_bounds:
            self._staging.point(self.native, self._layout((False,) * len(self.plan.arrays)))
        return bool(lib.og_attach(self.native, id(read), id(written)) == lib.OG_OK)

    def run(self) -> None:
        self._begin(lib.og_execute)

    def start(self) -> None:
        """Queue the steps after the last host step. Unless it raises, `wait` must follow."""
        self._begin(lib.og_start)

    def wait(self) -> None:
        self.check(lib.og_wait(self.native))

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

    def tensor_id(self, buffer: Buffer) -> int:
        """In the telemetry log, for the latest run; or 0 if there is no log."""
        return self._log.tensor_id(buffer) if telemetry.is_on() else 0

    def check(self, status: int) -> None:
        if status == lib.OG_OK:
            return
        telemetry.flush()
        if status == lib.OG_INTERRUPTED:
            signals.raise_interruption()
        if status == lib.OG_INHERITED:
            raise self._device.inherited_error()
        if status == lib.OG_BUSY:
            raise ArgumentError(
                "expected one thread at a time on a bound program or a Context, "
                "and a wait() after each run_async()"
            )
        native, plan, fault = self.native, self.plan, self.native.fault
        if status == lib.OG_CHECK_FAILED:
            with Blame(*[*plan.program.schedule.checks.values()][fault.step].origins):
                raise index_error(fault.value, fault.limit)
        if status == lib.OG_FAULTED:
            is_known = 0 <= fault.step < self.step_count
            with Blame(*(plan.launches[fault.step].step.origins if is_known else ())):
                if fault.code == lib.OG_INDEX_OUT_OF_RANGE:
                    raise index_error(fault.value, fault.limit)
                raise ExecutionError(f"fault {fault.code} on the value {fault.value}")
        text, step = abi.text(native.message), native.failed_step
        if status == lib.OG_WAIT_FAILED:
            if native.launched - native.waited > 1:
                raise BackendError(f"{self._device.name}: {text}{self._suspects()}")
            step = native.waited if native.launched > native.waited else lib.OG_NO_STEP
        if step == lib.OG_NO_STEP:
            raise self._device.error(status, text)
        with Blame(*plan.launches[step].step.origins):
            if status == lib.OG_CANCELLED:
                native.cancel[0] = False
                raise ExecutionError("the run was cancelled before this step")
            raise self._device.error(status, f"{plan.signature(step)}: {text}")

    def _suspects(self) -> str:
        steps = range(self.native.waited, self.native.launched)
        lines = [
            f"\n  {describe(self.plan.launches[step].step.origins)}: {self.plan.signature(step)}"
            for step in steps[:_SUSPECTS_SHOWN]
        ]
        hidden = f"\n  and {len(steps) - len(lines)} more" if len(steps) > len(lines) else ""
        return (
            "\nOne of the nodes since the last good sync is at fault. To learn which, compile with "
            f"sync_each_node=True, or call program.profile(feeds):{''.join(lines)}{hidden}"
        )

    @functools.cached_property
    def _layout(self) -> Callable[[tuple[bool, ...]], StagingLayout]:
        return functools.lru_cache(_CACHED_LAYOUTS)(functools.partial(StagingLayout, self.plan))

    @functools.cached_property
    def _log(self) -> RunLog:
        from opgraph.runtime.telemetry.runs import RunLog

        return RunLog(self.plan)

    def _begin(self, run_last_steps: Callable[[Any, int, int], int]) -> None:
        native = self.native
        if native.busy:
            self.check(lib.OG_BUSY)
        if session := telemetry.current:
            self._log.set_up(native.log, session)
        try:
            self.check(run_last_steps(native, self._run_past_host_steps(), self.step_count))
        except BaseException:
            if not native.busy:
                lib.og_log_run_end(native, False)
            telemetry.flush()
            raise

    def _run_past_host_steps(self) -> int:
        native, begin = self.native, 0
        for index in self.plan.host_steps:
            self.check(lib.og_execute(native, begin, index))
            if native.cancel[0]:
                native.failed_step = index
                self.check(lib.OG_CANCELLED)
            lib.og_log_step_begin(native, index)
            try:
                run_on_host(self.plan, index, native.slots)
            except ExecutionError:
                self._check_indices_before(index)  # a bad one would have spoilt this step's inputs
                raise
            lib.og_log_step_end(native, index)
            if native.hook:
                native.hook(native.hook_argument, index)
            begin = index + 1
        return begin

    def _check_indices_before(self, step: int) -> None:
        plan, index = self.plan, np.zeros((), np.int64)
        written = {place.buffer for each in plan.launches[:step] for place in each.step.outputs}
        first_slot = lib.OG_FIRST_ARRAY_SLOT + len(plan.arrays)
        for number, (buffer, node) in enumerate(plan.program.schedule.checks.items()):
            size, is_highest = plan.index_bounds[number]
            if buffer in written:
                self._device.download(self.native.slots[first_slot + number], index)
                if index >= size if is_highest else index < -size:
                    with Blame(*node.origins):
                        raise index_error(int(index), size) from None

    @staticmethod
    def _unbind(native: Any, kept_alive: object) -> None:
        lib.og_unbind(native)
