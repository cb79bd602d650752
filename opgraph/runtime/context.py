"""ATB's Context: a device and its stream, on which operations are set up and executed."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Hashable, Sequence
from typing import Any, Self

import attrs

from opgraph import ops
from opgraph.errors import ArgumentError, PoolError, reports_memory, require_type
from opgraph.ir import dtypes
from opgraph.ir.desc import TensorDesc
from opgraph.ir.dtypes import DTypeLike
from opgraph.ir.origin import blame_call
from opgraph.ops.builder import natural_dtype, trace
from opgraph.ops.identity import is_built_in, key_of
from opgraph.runtime import in_flight
from opgraph.runtime._native import lib
from opgraph.runtime.call import Call
from opgraph.runtime.colors import UNWRITTEN
from opgraph.runtime.device import Device
from opgraph.runtime.execution import Execution
from opgraph.runtime.memory import MemoryManager, memory_for
from opgraph.runtime.program import Program
from opgraph.runtime.runner import CACHED_PLANS, Runner
from opgraph.runtime.settings import Settings, open_with_settings
from opgraph.runtime.tensor import Tensor, borrow_tensor, copy_tensor, empty_tensor

_KNOWN_SHAPES = 8
_SEQUENCES = (list, tuple)
_og_attach, _og_run, _queued_runs = lib.og_attach, lib.og_run, in_flight.runs


@attrs.define
class VariantPack:
    """An operation's inputs and outputs, in order: Tensors or numpy arrays, all the caller's."""

    in_tensors: Sequence[Any] = attrs.field(factory=list)
    out_tensors: Sequence[Any] = attrs.field(factory=list)


@attrs.frozen
class _Request:
    """An operation and the descriptors to compile it for: a key for the cache of programs."""

    key: Hashable
    descs: tuple[TensorDesc, ...]
    operation: ops.Operation = attrs.field(eq=False)


class _Known:
    """An operation, which its key needs alive, and its executions for the latest few shapes."""

    def __init__(self, operation: ops.Operation) -> None:
        self.operation = operation
        self.executions: deque[Execution] = deque(maxlen=_KNOWN_SHAPES)


class Context:
    """For one thread at a time. Leaving a `with` block waits for its work and drops its caches."""

    def __init__(
        self,
        backend: str = "cpu",
        *,
        threads: int | None = None,
        precision: str | None = None,
        memory: MemoryManager | None = None,
        **options: Any,
    ) -> None:
        options |= {"threads": threads, "precision": precision}
        self.device, settings = open_with_settings(backend, options)
        self.precision = settings.precision
        self.memory = memory_for(self.device, memory, settings.memory_coloring)
        self._new_runner = functools.partial(Runner, self.device, self.memory, settings)
        self._runner = self._new_runner()
        self._known: dict[Hashable, _Known] = {}
        self._programs = functools.lru_cache(CACHED_PLANS)(
            functools.partial(_compile, self.device, self.memory, settings)
        )

    def empty(self, desc: TensorDesc) -> Tensor:
        """An uninitialised tensor on this device."""
        with blame_call("empty"):
            require_type(desc, TensorDesc, "a TensorDesc")
            tensor = empty_tensor(self.memory, TensorDesc(desc.static_shape, desc.dtype))
        if self.memory.is_colored and self.device.host_memory:  # it is numpy's, not the pool's
            tensor.numpy().reshape(-1).view("uint8")[:] = UNWRITTEN
        return tensor

    def tensor(self, data: Any, dtype: DTypeLike | None = None) -> Tensor:
        """A copy of `data` on this device."""
        with blame_call("tensor"):
            dtype = _desc_of(data).dtype if dtype is None else dtypes.as_dtype(dtype)
            values = data if isinstance(data, Tensor) else dtypes.convert(data, dtype)
            return copy_tensor(self.memory, values, TensorDesc(values.shape, dtype))

    def from_dlpack(self, source: Any) -> Tensor:
        """Share the memory of another library's tensor on this device."""
        with blame_call("from_dlpack"):
            return borrow_tensor(source, self._runner.stream)

    def setup(self, operation: ops.Operation, pack: VariantPack) -> int:
        executions, read, written = self._recall(operation, pack)
        for execution in executions:
            if not _og_attach(execution.native, id(read), id(written)):
                return execution.plan.arena_bytes
        return self._prepare(operation, pack).plan.arena_bytes

    def execute(self, operation: ops.Operation, pack: VariantPack, workspace: Any) -> None:
        executions, read, written = self._recall(operation, pack)
        for execution in executions:
            if not execution.plan.arena_bytes or self._lend_arena(execution, workspace):
                if not (status := _og_run(execution.native, id(read), id(written))):
                    return
                if status != lib.OG_MISMATCH:
                    execution.check(status)
        self._run(operation, self._prepare(operation, pack), workspace)

    def forward(self, operation: ops.Operation, inputs: Sequence[Any]) -> list[Tensor]:
        return list(self._run(operation, self._call(operation, inputs, None), None).values())

    def synchronize(self) -> None:
        """Wait for all work queued on this context's stream."""
        self._runner.stream.synchronize()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.synchronize()
        self._programs.cache_clear()
        self._known.clear()
        self._runner = self._new_runner()

    def _recall(
        self, operation: ops.Operation, pack: VariantPack
    ) -> tuple[Sequence[Execution], Sequence[Any], Sequence[Any]]:
        """The executions that may suit the pack, which C decides, and its tensors for C to read."""
        known = self._known.get(id(operation)) or self._known.get(key_of(operation))
        if known and type(pack) is VariantPack and not _queued_runs:
            inputs, outputs = pack.in_tensors, pack.out_tensors
            if type(inputs) in _SEQUENCES and type(outputs) in _SEQUENCES:
                return known.executions, tuple(inputs), tuple(outputs)
        return (), (), ()

    def _lend_arena(self, execution: Execution, workspace: Any) -> bool:
        """False where that takes more than a look, or is an error."""
        if workspace is None:
            workspace, size = self._runner.arena_span
        else:
            size = self.memory.block_sizes.get(workspace, 0) if type(workspace) is int else 0
        if is_enough := size >= execution.plan.arena_bytes:
            execution.use_arena(workspace)
        return is_enough

    @reports_memory
    def _prepare(self, operation: ops.Operation, pack: VariantPack) -> Call:
        call = self._call(operation, *_unpack(operation, pack))
        execution = self._runner.execution(call.plan)
        if execution.is_self_contained:
            if len(self._known) >= CACHED_PLANS:
                self._known.clear()
            known = self._known.setdefault(key_of(operation), _Known(operation))
            if is_built_in(operation):  # it cannot change, so its identity is a quicker key
                self._known[id(known.operation)] = known
            if execution not in known.executions:
                known.executions.appendleft(execution)
        return call

    def _call(
        self, operation: ops.Operation, inputs: Sequence[Any], outputs: Sequence[Any] | None
    ) -> Call:
        with blame_call(operation.name):
            require_type(inputs, list | tuple, "a list of input tensors")
            operation.check_arity(len(inputs))
            source = operation.source if isinstance(operation, ops.GraphOperation) else None
            # A model's one program serves all its shapes, so its weights are packed once.
            descs = source.descs_of(source.inputs) if source else tuple(map(_desc_of, inputs))
        program = self._programs(_Request(key_of(operation), descs, operation))
        if outputs is not None and len(outputs) != len(program.outputs):
            with blame_call(operation.name):
                count = len(program.outputs)
                raise ArgumentError(f"expected {count} output tensor(s), found {len(outputs)}")
        feeds = dict(zip(program.inputs, inputs, strict=True))
        out = dict(zip(program.outputs, outputs or (), strict=False))
        return program.call(feeds, out, None, resident=True)

    @reports_memory
    def _run(self, operation: ops.Operation, call: Call, workspace: Any) -> dict[str, Any]:
        if workspace is None or not call.plan.arena_bytes:
            execution = self._runner.attach(call)
        else:
            execution = self._runner.execution(call.plan)
            with blame_call(operation.name):
                execution.use_arena(self._checked_workspace(workspace, call.plan.arena_bytes))
            call.attach(execution)
        execution.run()
        return call.finish()

    def _checked_workspace(self, workspace: Any, needed: int) -> int:
        if not isinstance(workspace, int):
            found = type(workspace).__name__
            raise ArgumentError(f"expected a pointer from get_block_ptr, or None, found {found}")
        available = self.memory.bytes_at(workspace)
        if available < needed:
            raise PoolError(f"expected a workspace of {needed} bytes, found {available}")
        if workspace % self.device.alignment:
            raise PoolError(f"expected a workspace aligned to {self.device.alignment} bytes")
        return workspace


def _unpack(operation: ops.Operation, pack: VariantPack) -> tuple[Sequence[Any], Sequence[Any]]:
    with blame_call(operation.name):
        require_type(pack, VariantPack, "a VariantPack")
        require_type(pack.out_tensors, list | tuple, "a list of output tensors")
    return pack.in_tensors, pack.out_tensors


def _desc_of(data: Any) -> TensorDesc:
    if isinstance(data, Tensor):
        return data.desc
    return TensorDesc(dtypes.as_array(data).shape, natural_dtype(data))


def _compile(
    device: Device, memory: MemoryManager, settings: Settings, request: _Request
) -> Program:
    return Program(trace(request.operation, request.descs), device, memory, settings=settings)
