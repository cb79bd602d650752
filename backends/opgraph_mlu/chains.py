"""Element-wise chains, as programs for the kernel in csrc/mlu/chain.mlu."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import opgraph as og
from opgraph import ops
from opgraph_mlu.device import Device

MAX_INPUTS, MAX_INSTRUCTIONS = 12, 24
"""With these a program stays within the limits of csrc/mlu/kernels.h."""
_SHORTEST_PERIOD = 64  # each repetition of an input is a copy of its own
_SLOT_ALIGNMENT = 64
_MOST_SLOTS = 3 + 64 + MAX_INPUTS + MAX_INSTRUCTIONS  # scratch, registers, and their second sides

_CONVERSIONS = ("from_float16", "to_float16", "from_bfloat16", "to_bfloat16")
# Each function, with the scratch tiles that it needs.
_FUNCTIONS = {
    "add": 0,
    "subtract": 0,
    "multiply": 0,
    "divide": 2,
    "maximum": 2,
    "minimum": 2,
    "negative": 0,
    "abs": 0,
    "relu": 1,
    "exp": 2,
    "sigmoid": 3,
    "silu": 3,
    "gelu": 3,
    "gelu_tanh": 3,
}
OPCODES = ("splat", *_CONVERSIONS, *_FUNCTIONS)
_ACTIVATIONS = (ops.Relu, ops.Gelu, ops.Silu, ops.Sigmoid, ops.Exp)
_KINDS = (
    *(ops.Add, ops.Subtract, ops.Multiply, ops.Divide, ops.Maximum, ops.Minimum),
    *(ops.Negative, ops.Abs, ops.Cast, *_ACTIVATIONS),
)


def significant(shape: Sequence[Any]) -> tuple[Any, ...]:
    """Without its leading axes of size 1."""
    start = next((axis for axis, size in enumerate(shape) if size != 1), len(shape))
    return tuple(shape[start:])


def _is_streamed(own: Sequence[Any], result: Sequence[Any]) -> bool:
    """Whether an input is whole, one element, or a long row that repeats."""
    own = significant(own)
    if own in ((), significant(result)):
        return True
    is_row = own == tuple(result[-len(own) :]) and all(isinstance(size, int) for size in own)
    return is_row and _SHORTEST_PERIOD <= math.prod(own) < 2**32


def takes(device: Device, operation: og.Operation, inputs: Sequence[og.TensorDesc]) -> bool:
    """Whether a node can be part of a chain."""
    if not device.bang or type(operation) not in _KINDS:
        return False
    if isinstance(operation, ops.Divide) and not device.is_500_series:
        return False
    (result,) = operation.output_descs(*inputs)
    floats = ("float32", "float16", *["bfloat16"] * device.is_500_series)
    return all(
        desc.dtype.name in floats and _is_streamed(desc.shape, result.shape)
        for desc in (*inputs, result)
    )


def program_of(
    device: Device, operation: og.Operation, inputs: Sequence[og.TensorDesc]
) -> ops.Fused | None:
    """The chain that a node runs as. An activation does so alone too: CNNL's need corrections."""
    if isinstance(operation, ops.Fused):
        return operation
    if isinstance(operation, _ACTIVATIONS) and takes(device, operation, inputs):
        return ops.Fused.of(operation, 1)
    return None


class _Assembler:
    """Lines on numbered tiles. The first are the inputs as they are stored."""

    def __init__(self, program: ops.Fused, inputs: Sequence[og.TensorDesc]) -> None:
        self._program, self._descs = program, program.value_descs(inputs)
        self.loaded = [i for i, desc in enumerate(inputs) if significant(desc.shape)]
        self.input_count = len(inputs)
        self.lines: list[tuple[str, int, tuple[int, ...]]] = []
        self._wide = functools.cache(self._widen)
        self._stored = functools.cache(self._compute)
        for number in range(len(inputs), len(self._descs)):
            self._stored(number)
        self.results = [self._stored(number) for number in program.results]

    def _emit(self, opcode: str, *arguments: int) -> int:
        result = self.input_count + len(self.lines)
        self.lines.append((opcode, result, arguments))
        return result

    def _compute(self, number: int) -> int:
        """The tile of a value in its own dtype, which rounds it."""
        if number < self.input_count:
            return number
        step, dtype = (
            self._program.instructions[number - self.input_count],
            self._descs[number].dtype,
        )
        tiles = [self._wide(argument) for argument in step.arguments]
        is_cast = isinstance(step.operation, ops.Cast)
        tile = tiles[0] if is_cast else self._emit(step.operation.name, *tiles)
        return tile if dtype.name == "float32" else self._emit(f"to_{dtype.name}", tile)

    def _widen(self, number: int) -> int:
        """The tile of a value as float32."""
        dtype = self._descs[number].dtype.name
        conversion = "splat" if dtype == "float32" else f"from_{dtype}"
        if number < self.input_count and number not in self.loaded:
            return self._emit("splat", number, OPCODES.index(conversion))
        tile = self._stored(number)
        return tile if dtype == "float32" else self._emit(conversion, tile)


def lower(device: Device, program: ops.Fused, inputs: Sequence[og.TensorDesc]) -> og.KernelCall:
    assembled = _Assembler(program, inputs)
    uses = [og.RegisterUse(tile, ()) for tile in assembled.loaded]
    uses += [
        og.RegisterUse(result, () if opcode == "splat" else tiles, opcode not in _CONVERSIONS)
        for opcode, result, tiles in assembled.lines
    ]
    registers = og.allocate_registers([*uses, og.RegisterUse(None, assembled.results)], {}, 0)
    code = []
    for opcode, result, tiles in assembled.lines:
        arguments = tiles if opcode == "splat" else [registers[tile] for tile in tiles]
        code += [OPCODES.index(opcode), registers[result], arguments[0], arguments[-1]]

    scratch = max((_FUNCTIONS.get(opcode, 0) for opcode, _, _ in assembled.lines), default=0)
    even = list(range(scratch, scratch + max(registers.values()) + 1))
    odd = even.copy()
    travelling = sorted({registers[tile] for tile in (*assembled.loaded, *assembled.results)})
    for slot, register in enumerate(travelling, even[-1] + 1):
        odd[register] = slot
    attributes = {
        "code": code,
        "inputs": [registers.get(tile, -1) for tile in range(len(inputs))],
        "outputs": [registers[tile] for tile in assembled.results],
        "even_slots": even,
        "odd_slots": odd,
    }
    return og.KernelCall(
        "chain", {**attributes, "largest_tile": _largest_tile(device, max(odd) + 1)}
    )


def _largest_tile(device: Device, slots: int) -> int:
    """A refusal suggests a tile for any chain, since the model's others are not known here."""
    largest, safe = (
        device.nram_bytes // count // _SLOT_ALIGNMENT * _SLOT_ALIGNMENT // 4
        for count in (slots, _MOST_SLOTS)
    )
    if device.tile > largest:
        raise og.ArgumentError(
            f"expected a tile of at most {largest} elements, so that this chain's {slots} buffers "
            f"fit in {device.nram_bytes // 1024} KiB of NRAM, found {device.tile}; "
            f"leave it out, so that each chain has its own, or use tile={safe}, which fits any"
        )
    return largest
