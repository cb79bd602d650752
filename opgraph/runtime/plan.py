"""A program made concrete for one set of input shapes: kernels set up, the arena laid out."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import numpy as np

from opgraph.compiler.checker import Access, check_arena
from opgraph.compiler.free_list import round_up
from opgraph.compiler.placement import Buffer, Place
from opgraph.compiler.planner import Lifetime, plan_arena
from opgraph.ir.desc import TensorDesc, format_shape
from opgraph.ir.dims import Bindings
from opgraph.ir.dtypes import Array, DType
from opgraph.ir.graph import Node
from opgraph.ir.origin import Blame, Origin
from opgraph.ir.text import printable
from opgraph.ops.reference import evaluate_operation
from opgraph.runtime import abi, telemetry
from opgraph.runtime._native import ffi, lib
from opgraph.runtime.arrays import byte_range
from opgraph.runtime.backend import Packing
from opgraph.runtime.device import Kernel
from opgraph.runtime.fallback import Moved
from opgraph.runtime.lowering import KernelChoice, Launch, LoweredProgram
from opgraph.runtime.recycler import SMALLEST_RECYCLED_BYTES
from opgraph.runtime.tile_choice import choose_tilings
from opgraph.runtime.weights import Weights


class Plan:
    """Immutable, and shared by all callers. `print(plan)` lists its steps."""

    def __init__(self, program: LoweredProgram, bindings: Bindings) -> None:
        self.program, self.bindings = program, bindings
        for guard in program.guards:
            guard.check(bindings)
        self.launches: list[Launch] = []
        self.kernels: list[Kernel | None] = []
        self._choose_kernels()
        sizes = {
            buffer: (array, None)
            for buffers, node in program.schedule.sizes.items()
            for buffer, array in zip(buffers, self._evaluate(node), strict=True)
        }
        self._sizes = Weights(program.memory, sizes, name_of=lambda buffer: buffer.name)
        self.lifetimes = self._lifetimes()
        self.tilings = choose_tilings(self)
        self._offsets, self.arena_bytes = self._lay_out_arena()

        external = program.schedule.external
        self.arrays = [(bindings.numbers(b.desc.shape), b.desc.dtype) for b in external]
        """The shape and dtype of each input, output and state."""
        self.input_count = len(program.graph.inputs)
        self.outputs = self.arrays[self.input_count :][: len(program.graph.outputs)]
        is_large = any(_byte_count(*output) >= SMALLEST_RECYCLED_BYTES for output in self.outputs)
        self.new_output: Callable[..., Array] = program.recycler.empty if is_large else np.empty
        checks: dict[Buffer, Any] = program.schedule.checks
        self.index_bounds = [
            (bindings.number(node.operation.size), node.operation.is_highest)
            for node in checks.values()
        ]
        slotted = enumerate((*external, *checks), lib.OG_FIRST_ARRAY_SLOT)
        self._slots = {buffer: slot for slot, buffer in slotted}
        self.addresses = [self._addresses(index) for index in range(len(self.launches))]
        """For each step, the (slot, byte offset) of each operand and of the workspace."""
        self.host_steps = [index for index, kernel in enumerate(self.kernels) if kernel is None]
        self._encode()

    @property
    def steps(self) -> list[str]:
        """What each step runs."""
        return [str(launch.step.operation) for launch in self.launches]

    def check(self) -> int:
        """Verify that nothing in the arena overlaps. Returns the most bytes alive at one time."""
        return check_arena(list(self.accesses()), self.arena_bytes)

    def geometry(self, place: Place) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """An operand's shape and strides."""
        return self.bindings.numbers(place.layout.shape), self.bindings.numbers(
            place.layout.strides
        )

    def address(self, place: Place, packing: Packing | None = None) -> tuple[int, int]:
        """The slot and the byte offset of an operand's element 0."""
        buffer = place.buffer
        if buffer.kind == "internal":
            slot, base = lib.OG_ARENA_SLOT, self._offsets[buffer]
        elif buffer.kind == "constant":
            slot, base = lib.OG_ABSOLUTE_SLOT, self.program.weights.addresses[buffer, packing]
        elif buffer.kind == "sizes":
            slot, base = lib.OG_ABSOLUTE_SLOT, self._sizes.addresses[buffer]
        else:
            slot, base = self._slots[buffer], 0
        if offset := place.layout.offset:
            base += self.bindings.number(offset) * buffer.desc.dtype.itemsize
        return slot, base

    def tenancies(self) -> list[tuple[Buffer | int, int, Lifetime]]:
        """Each buffer of the arena, or step with a workspace, with its offset and lifetime."""
        return [(owner, self._offsets[owner], life) for owner, life in self.lifetimes.items()]

    def signature(self, index: int) -> str:
        """A step's operation, with its operands' dtypes and shapes."""
        step = self.launches[index].step
        inputs, outputs = (
            ", ".join(str(place.desc.substitute(self.bindings)) for place in places)
            for places in (step.inputs, step.outputs)
        )
        return f"{step.operation}({inputs}) -> {outputs}"

    def weight_ids(self) -> dict[tuple[Buffer, Packing | None], int]:
        """The constants' tensor ids in the telemetry log."""
        sizes = {(buffer, None): found for buffer, found in self._sizes.tensor_ids.items()}
        return self.program.weights.tensor_ids | sizes

    def largest_user(self) -> tuple[Origin, ...]:
        """The nodes of the step that needs the most of the arena."""
        largest = max(self.accesses(), key=lambda access: access.end - access.start, default=None)
        return self.launches[largest.step].step.origins if largest else ()

    def _choose_kernels(self) -> None:
        """Leave out the steps with nothing to write. Steps with one choice have the same shapes."""
        kernels: dict[KernelChoice | None, Kernel] = {}
        for launch in self.program.launches:
            if launch.choice in kernels or self._has_work(launch):
                self.launches.append(launch)
                if launch.choice and launch.choice not in kernels:
                    kernels[launch.choice] = self.set_up(len(self.kernels))
                self.kernels.append(kernels.get(launch.choice))

    def _has_work(self, launch: Launch) -> bool:
        return any(0 not in self.bindings.numbers(p.layout.shape) for p in launch.step.outputs)

    def _evaluate(self, node: Node) -> list[Array]:
        with Blame(*node.origins):
            return evaluate_operation(node.operation.substitute(self.bindings), ())

    def set_up(self, index: int, heights: Sequence[int | None] = ()) -> Kernel:
        """A step's kernel. With `heights` it is for a tile, with so many rows of each operand."""
        launch = self.launches[index]
        choice, device = launch.choice, self.program.device
        assert choice is not None
        descs = []
        with Blame(*launch.step.origins), telemetry.blaming(device, launch.step.origins):
            for place, height in itertools.zip_longest(launch.places, heights):
                shape, strides = self.geometry(place)
                shape = (height, *shape[1:]) if height else shape
                dtype = TensorDesc(shape, place.buffer.desc.dtype).dtype  # refuses absurd sizes
                descs.append((abi.dtype_code(dtype), len(shape), shape, strides))
            input_count = len(descs) - len(launch.step.outputs)
            attributes = choice.attributes_in_task if heights else choice.attributes
            kernel = (choice.library, choice.call.name, attributes)
            return Kernel(device, *kernel, descs, input_count, lambda: self.signature(index))

    def _lifetimes(self) -> dict[Buffer | int, Lifetime]:
        """Of each internal buffer, and of each step's workspace under its number, unpadded."""
        sizes: dict[Buffer | int, int] = {}
        firsts: dict[Buffer | int, int] = {}
        lasts: dict[Buffer | int, int] = {}
        for index, (launch, kernel) in enumerate(zip(self.launches, self.kernels, strict=True)):
            for buffer, _ in launch.places:
                if buffer.kind == "internal":
                    lasts[buffer] = index
                    if buffer not in sizes:
                        sizes[buffer], firsts[buffer] = _byte_count(*self._concrete(buffer)), index
            if kernel and kernel.workspace_bytes:
                sizes[index], firsts[index], lasts[index] = kernel.workspace_bytes, index, index
        return {owner: Lifetime(size, firsts[owner], lasts[owner]) for owner, size in sizes.items()}

    def _lay_out_arena(self) -> tuple[dict[Hashable, int], int]:
        device, band = self.program.device, self.program.band_bytes
        lifetimes: dict[Any, Lifetime] = dict(self.lifetimes)
        for tiling in self.tilings:
            tiling.reserve(lifetimes)
        reserved = [
            Lifetime(round_up(size + device.padding, device.alignment) + 2 * band, first, last)
            for size, first, last in lifetimes.values()
        ]
        arena = plan_arena(reserved)
        offsets = [offset + band for offset in arena.offsets]
        return dict(zip(lifetimes, offsets, strict=True)), arena.size

    def _concrete(self, buffer: Buffer) -> tuple[tuple[int, ...], DType]:
        return self.bindings.numbers(buffer.desc.shape), buffer.desc.dtype

    def _addresses(self, index: int) -> list[tuple[int, int]]:
        launch = self.launches[index]
        operands = map(self.address, launch.places, launch.packings)
        return [*operands, (lib.OG_ARENA_SLOT, self._offsets.get(index, 0))]

    def _encode(self) -> None:
        counts = [len(addresses) for addresses in self.addresses]
        natives = [(k.native, k.last_error) if k else (ffi.NULL, ffi.NULL) for k in self.kernels]
        steps = zip(natives, itertools.accumulate([0, *counts]), counts, strict=False)
        self.native_steps = ffi.new("og_step[]", [(*kernel, *span) for kernel, *span in steps])
        for tiling in self.tilings:
            self.native_steps[tiling.first].tiling = tiling.encode(self, self._offsets[tiling])
        self.native_addresses = ffi.new("og_address[]", list(itertools.chain(*self.addresses)))
        specs = [(dt.num, len(shape), _byte_count(shape, dt), shape) for shape, dt in self.arrays]
        self.native_arrays = ffi.new("og_array_spec[]", specs)

    def accesses(self) -> Iterator[Access]:
        """The bytes of the arena that each step touches."""
        for index, (launch, kernel) in enumerate(zip(self.launches, self.kernels, strict=True)):
            *operands, (_, workspace) = self.addresses[index]
            for place, (slot, offset) in zip(launch.places, operands, strict=True):
                start, end = byte_range(*self.geometry(place), place.buffer.desc.dtype.itemsize)
                if slot == lib.OG_ARENA_SLOT and start < end:
                    yield Access(
                        place.buffer, place.buffer.name, index, offset + start, offset + end
                    )
            if kernel and kernel.workspace_bytes:
                yield Access(
                    index, "workspace", index, workspace, workspace + kernel.workspace_bytes
                )
        for tiling in self.tilings:
            yield from tiling.accesses(self._offsets)

    def __str__(self) -> str:
        def show(places: Sequence[Place]) -> str:
            return ", ".join(
                place.buffer.name
                + format_shape(self.geometry(place)[0])
                + (f"@{self._offsets[place.buffer]}" if place.buffer in self._offsets else "")
                for place in places
            )

        sizes = "".join(f" {name}={size}" for name, size in self.bindings.sizes.items())
        name, count = self.program.graph.name, len(self.launches)
        lines = [f"plan {name}{sizes}: {count} step(s), arena {self.arena_bytes} bytes"]
        for index, (launch, kernel) in enumerate(zip(self.launches, self.kernels, strict=True)):
            step = launch.step
            host = "on the CPU" if isinstance(step.operation, Moved) else "in numpy"
            note = f"workspace {kernel.workspace_bytes}" if kernel else host
            call = f"{step.operation}({show(step.inputs)})"
            lines.append(f"  {index}: {show(step.outputs)} = {call}  # {note}")
        lines += [f"  {tiling}" for tiling in self.tilings]
        return "\n".join(map(printable, lines))


def _byte_count(shape: tuple[int, ...], dtype: DType) -> int:
    return math.prod(shape) * dtype.itemsize
