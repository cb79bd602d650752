"""A device in one precision mode, and runs on it whose operands are already there."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from time import perf_counter
from typing import Any

from opgraph import ops
from opgraph.errors import ArgumentError, OutOfMemoryError
from opgraph.formatting import format_bytes
from opgraph.ir.desc import TensorDesc
from opgraph.ir.dtypes import FLOAT32, Array, DType, as_dtype, convert
from opgraph.ir.precision import DEFAULT
from opgraph.model import Model
from opgraph.runtime.bound import BoundProgram
from opgraph.runtime.device import open_device
from opgraph.runtime.host_memory import available_host_bytes
from opgraph.runtime.memory import memory_for
from opgraph.runtime.program import Program
from opgraph.runtime.settings import open_with_settings
from opgraph.runtime.tensor import copy_tensor

WARM_UP_RUNS = 3  # the second is captured, and the third is the first replay
FEWEST_RUNS, MOST_RUNS = 5, 10_000


class Subject:
    def __init__(self, backend: str, mode: str, options: Mapping[str, Any]) -> None:
        self.mode, self.options = mode, options
        self.device, self._settings = open_with_settings(backend, options)
        self.precision = self._settings.precision
        self._memory = memory_for(self.device, None)

    def as_multiplied(self, operand: Array) -> Array:
        """The values that the product uses, once its precision has rounded them."""
        if self.precision == DEFAULT or operand.dtype != FLOAT32:
            return operand
        return convert(operand, as_dtype(self.precision)).astype(FLOAT32)

    def compile(
        self, function: Callable[..., ops.Value], shapes: Sequence[tuple[int, ...]], dtype: DType
    ) -> Program:
        model = Model("gemm")
        inputs = [model.input(f"input{n}", shape, dtype) for n, shape in enumerate(shapes, 1)]
        model.output("output", function(*inputs))
        return Program(model.graph, self.device, self._memory, settings=self._settings)

    def require_room(self, on_device: int, on_host: int) -> None:
        self._memory.trim()
        if self.device.host_memory:
            needs = [("host", on_device + on_host, available_host_bytes())]
        else:
            free, _ = self.device.memory_info()
            needs = [(self.device.name, on_device, free), ("host", on_host, available_host_bytes())]
        for place, needed, free in needs:
            if needed > free:
                raise OutOfMemoryError(
                    f"expected {format_bytes(needed)} of free {place} memory, "
                    f"found {format_bytes(free)}"
                )

    def bind(self, program: Program, operands: Sequence[Array]) -> BoundProgram:
        """Warm, with its operands and its result on the device."""
        outputs = sum(
            math.prod(d.static_shape) * d.dtype.itemsize for d in program.outputs.values()
        )
        self.require_room(sum(x.nbytes for x in operands) + outputs + program.plan().arena_bytes, 0)
        feeds = {
            name: copy_tensor(self._memory, operand, TensorDesc(operand.shape, operand.dtype))
            for name, operand in zip(program.inputs, operands, strict=True)
        }
        bound = program.bind(feeds, resident=True)
        for _ in range(WARM_UP_RUNS):
            bound.run()
        return bound


def open_subjects(backend: str, modes: Sequence[str], options: Mapping[str, Any]) -> list[Subject]:
    """One for each of `modes`, or by default for each that the backend has."""
    known = open_device(backend).backend.precision_modes
    if unknown := [mode for mode in modes if mode not in known]:
        raise ArgumentError(f"expected a mode among {', '.join(known)}, found {unknown[0]!r}")
    if clashes := options.keys() & {name for each in known.values() for name in each}:
        raise ArgumentError(
            f"expected --mode with one of {', '.join(known)}, found the option {min(clashes)}"
        )
    chosen = [mode for mode in known if mode in modes or not modes]
    return [Subject(backend, mode, {**options, **known[mode]}) for mode in chosen]


def time_runs(bound: BoundProgram, seconds: float, fewest: int = FEWEST_RUNS) -> list[float]:
    """The seconds of each run, for about that long in all."""
    times: list[float] = []
    end = perf_counter() + seconds
    while len(times) < fewest or (perf_counter() < end and len(times) < MOST_RUNS):
        times.append(max(bound.time(), 1e-9))  # two events may fall on one tick
    return times
