"""The lines of a plan's runs, made once; csrc/runtime/logging.c adds them to the log."""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any

import attrs

from opgraph.compiler.placement import Buffer, Place
from opgraph.runtime import abi
from opgraph.runtime._native import ffi, lib
from opgraph.runtime.telemetry import lines
from opgraph.runtime.telemetry.reports import ON_EVENT, ON_STREAM, REPORTED, node_of

if TYPE_CHECKING:
    from opgraph.runtime.backend import Packing
    from opgraph.runtime.plan import Plan
    from opgraph.runtime.telemetry.session import Session

_RUN = {"run_id": lines.number(lib.OG_VALUE_RUN)}
_IN_RUN = {"stream_id": lines.number(lib.OG_VALUE_STREAM), **_RUN}
_texts: weakref.WeakKeyDictionary[Plan, PlanTexts] = weakref.WeakKeyDictionary()


class RunLog:
    """What one execution's `og_run_log` points to."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._texts = _texts.get(plan) or _texts.setdefault(plan, PlanTexts(plan))
        slots = lib.OG_FIRST_ARRAY_SLOT + self._texts.native.slot_count
        self._values = ffi.new("int64_t[]", _address_value(slots))

    def set_up(self, native: Any, session: Session) -> None:
        """Before the first run of each log, and before every run that needs its stack."""
        options = session.options
        stack = lines.line_end({"stack": lines.user_stack()}, {}) if options.stack_trace else b""
        self._stack = lines.Text(stack)
        native.texts, native.values = self._texts.native, (self._values, len(self._values))
        native.stack, native.session = self._stack.value, session.number
        # The host's free memory moves all the time, and for other reasons.
        native.watches_memory = options.watch_memory and not self._plan.program.device.host_memory
        native.flushes_each_run = session.is_forked

    def tensor_id(self, buffer: Buffer) -> int:
        if buffer in self._texts.ids:
            index, offset = self._texts.ids[buffer]
            return int(self._values[index] + offset)
        weights = self._plan.weight_ids().items()
        return next((found for (own, _), found in weights if own is buffer), 0)


@attrs.define
class _InArena:
    offset: int
    size: int
    metadata: dict[str, Any]
    first: int
    last: int


class PlanTexts:
    """An `og_plan_texts` as `native`. It does not keep its plan alive."""

    def __init__(self, plan: Plan) -> None:
        self._device, self._weight_ids = plan.program.device, plan.weight_ids()
        self._kept: list[lines.Text] = []
        arena = _arena_tensors(plan)
        external = [*plan.program.schedule.external, *plan.program.schedule.checks]
        self.ids: dict[Hashable, tuple[int, int]] = {
            **{key: (lib.OG_VALUE_FIRST_TENSOR, number) for number, key in enumerate(arena)},
            **{each: (_address_value(plan.address(each.whole)[0]) + 1, 0) for each in external},
        }
        """For each buffer, and each workspace under its step's number: a value and an offset."""
        before, after, tensors = defaultdict(list), defaultdict(list), []
        for key, tensor in arena.items():
            where = lines.address(_address_value(lib.OG_ARENA_SLOT), tensor.offset)
            node, _ = node_of(plan.launches[tensor.first].step.origins)
            fields = {**_IN_RUN, **self._memory(key, where, tensor.size)}
            allocate, free = self._lifetime(fields, node, tensor.metadata)
            before[tensor.first].append(allocate)
            after[tensor.last].append(free)
            tensors.append((self._text(free), tensor.first, tensor.last))
        steps = [self._step(plan, i, before[i], after[i]) for i in range(len(plan.launches))]
        producers = {p.buffer: each.step for each in plan.launches for p in each.step.outputs}
        origins = {buffer: step.origins for buffer, step in producers.items()}
        slots = [self._slot(plan, each, node_of(origins.get(each, ()))[0]) for each in external]
        self._arrays = {
            "steps": ffi.new("og_step_texts[]", steps),
            "slots": ffi.new("og_slot_texts[]", slots),
            "tensors": ffi.new("og_tensor_texts[]", tensors),
        }
        sizes = {"slot_count": len(slots), "tensor_count": len(tensors)}
        whole_run = {name: self._text(text) for name, text in self._whole_run(plan).items()}
        fields = {**self._arrays, **sizes, **whole_run, "device": self._device.number}
        self.native = ffi.new("og_plan_texts *", fields)
        abi.on_collect(self, _fill_deferred, self.native, self._arrays, self._kept)

    def _text(self, *parts: bytes) -> tuple[Any, ...]:
        self._kept.append(lines.Text(*parts))
        return self._kept[-1].value

    def _line(self, event_type: str, fields: Mapping[str, Any], **more: Any) -> bytes:
        return lines.line(event_type, self._device, {**fields, **more})

    def _memory(self, key: Hashable, where: lines.Hole, size: int) -> dict[str, Any]:
        return {
            "memory_addr": where,
            "memory_size": size,
            "tensor_id": lines.number(*self.ids[key]),
        }

    def _lifetime(
        self, fields: dict[str, Any], node: dict[str, Any], metadata: dict[str, Any]
    ) -> tuple[bytes, bytes]:
        return (
            self._line("tensor_allocate", fields, op_name="Allocate", **node, metadata=metadata),
            self._line("tensor_free", fields, op_name="Free"),
        )

    def _id(self, place: Place, packing: Packing | None) -> lines.Hole | int:
        found = self.ids.get(place.buffer)
        return lines.number(*found) if found else self._weight_ids[place.buffer, packing]

    def _step(
        self, plan: Plan, index: int, allocations: list[bytes], frees: list[bytes]
    ) -> tuple[Any, ...]:
        launch = plan.launches[index]
        ids = [*map(self._id, launch.places, launch.packings)]
        input_count = len(ids) - len(launch.step.outputs)
        operands = {
            "op_name": launch.step.operation.name,
            "input_tensor_ids": [*dict.fromkeys(ids[:input_count])],
            "output_tensor_ids": [*dict.fromkeys(ids[input_count:])],
        }
        node, metadata = node_of(launch.step.origins)
        metadata = {"step": index, **metadata}
        more = {
            "workspace_id": lines.number(*self.ids[index]) if index in self.ids else None,
            "host": launch.choice is None or None,
        }
        fields = {**_IN_RUN, **operands, **node, "metadata": {**metadata, **more}}
        brief = {**metadata, **more, "nodes": None}  # they can be most of the line
        return (
            self._text(*allocations, self._line("kernel_launch", fields, metadata=brief)),
            self._text(*frees),
            self._text(*allocations, self._line("kernel_launch", fields)),
            self._text(lines.line_start("kernel_launch", ON_STREAM | operands, REPORTED | more)),
            self._text(lines.line_end(metadata, {**lines.place(self._device), **_RUN, **node})),
        )

    def _slot(self, plan: Plan, buffer: Buffer, node: dict[str, Any]) -> tuple[Any, ...]:
        on_device = lines.address(_address_value(plan.address(buffer.whole)[0]))
        on_host = lines.address(lib.OG_VALUE_ADDRESS)
        size, metadata = _describe(plan, buffer, buffer.kind)
        fields = {**_RUN, **self._memory(buffer, on_device, size)}
        node = node if buffer.kind == "output" else {"node_name": buffer.name}
        up = {"op_name": "MemcpyH2D", "metadata": {"src_addr": on_host}}
        down = {"op_name": "MemcpyD2H", "memory_addr": on_host, "metadata": {"src_addr": on_device}}
        copies = (
            self._line("memcpy_h2d", {**fields, **ON_STREAM, **node, **up}),
            self._line("memcpy_d2h", {**fields, **ON_STREAM, **node, **down}),
        )
        return tuple(map(self._text, (*self._lifetime(fields, node, metadata), *copies)))

    def _whole_run(self, plan: Plan) -> dict[str, bytes]:
        named = {**lines.place(self._device), **_IN_RUN, "op_name": plan.program.graph.name}
        facts = {
            "steps": len(plan.launches),
            "arena_bytes": plan.arena_bytes,
            "arithmetic": plan.program.arithmetic,
        }
        leader, event = lines.number(lib.OG_VALUE_SOURCE_STREAM), {**ON_EVENT, **_RUN}
        change = {
            "taken_bytes": lines.number(lib.OG_VALUE_BYTES),
            "free_bytes": lines.number(lib.OG_VALUE_FREE_BYTES),
        }
        return {
            "begin": self._line("run_begin", named, metadata=facts),
            "begin_before_stack": lines.line_start("run_begin", named, facts),
            "succeeded": self._line("run_end", named, metadata={"status": "ok"}),
            "failed": self._line("run_end", named, metadata={"status": "failed"}),
            "replay": self._line("graph_replay", named),
            "order": self._line("event_record", event, stream_id=leader, op_name="EventRecord")
            + self._line("event_wait", event, source_stream_id=leader, op_name="EventWait"),
            "synchronize": self._line("stream_sync", {**ON_STREAM, **_RUN}),
            "memory_change": lines.line_start("device_memory", {"stream_id": 0}, change),
        }


def _fill_deferred(*texts_kept_alive: object) -> None:
    lib.og_log_fill()


def _address_value(slot: int) -> int:
    """Which of a run's values holds a slot's address. The next holds its tensor's id."""
    return int(lib.OG_VALUE_FIRST_SLOT + 2 * slot)


def _describe(plan: Plan, buffer: Buffer, role: str) -> tuple[int, dict[str, Any]]:
    desc = buffer.desc.substitute(plan.bindings)
    return plan.bindings.number(desc.nbytes), {"role": role, "name": buffer.name, "desc": desc}


def _arena_tensors(plan: Plan) -> dict[Hashable, _InArena]:
    tensors: dict[Hashable, _InArena] = {}
    for owner, offset, (size, first, last) in plan.tenancies():
        metadata: dict[str, Any] = {"role": "workspace"}
        if isinstance(owner, Buffer):
            _, metadata = _describe(plan, owner, "intermediate")
        tensors[owner] = _InArena(offset, size, metadata, first, last)
    return tensors
