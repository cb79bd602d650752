"""Lowering a matrix product and its epilogue to the kernel of csrc/cpu/matmul.c."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

import opgraph as og
from opgraph import ops
from opgraph_cpu.assembler import Assembler, copy_function, type_name

Array = np.ndarray[Any, Any]


@attrs.frozen
class Panels:
    """A matrix as [panel][row][`width` columns], so that the kernel reads it in order."""

    width: int
    group: int = 1
    flip: int = 0

    def packed_desc(self, desc: og.TensorDesc) -> og.TensorDesc:
        depth, columns = desc.static_shape
        return og.TensorDesc((-(-columns // self.width), depth, self.width), desc.dtype)

    def pack(self, weight: Array, packed: Array) -> None:
        depth, columns = weight.shape
        whole, rest = divmod(columns, self.width)
        body = weight[:, : columns - rest].reshape(depth, whole, self.width)
        packed[:whole] = body.swapaxes(0, 1)
        if rest:
            packed[whole, :, :rest], packed[whole, :, rest:] = weight[:, -rest:], 0


def declines(a: og.TensorDesc, b: og.TensorDesc) -> str | None:
    if a.rank < 2 or b.rank < 2:
        return "it multiplies only matrices"
    if a.dtype.itemsize > 2 * b.dtype.itemsize:
        return f"it does not widen {b.dtype} to {a.dtype}"
    return None


def lower(
    operation: ops.FusedMatmul, inputs: Sequence[og.Operand], properties: Mapping[str, Any]
) -> og.KernelCall:
    a, b, *others = inputs
    (product,) = operation.matmul.infer_shape([a.desc, b.desc])
    (sums,) = ops.Matmul(wide_result=True).infer_shape([a.desc, b.desc])
    program, slot = operation.epilogue, operation.slot
    positions = operation.epilogue_inputs(None, range(2, len(inputs)))
    assembler = Assembler(program, operation.epilogue_inputs(product, [x.desc for x in others]))

    assembler.given(slot, register=0, unrounded_as=type_name(sums))
    biased = _find_bias(operation, positions, inputs) if product.dtype == sums.dtype else None
    if biased:
        assembler.given(len(positions) + biased[0], register=0)
    for register, position in enumerate(range(2, len(inputs)), 1):
        assembler.given(positions.index(position), register)
    code = assembler.assemble(first_output=1 + len(others))

    def load(desc: og.TensorDesc) -> str:
        is_same = desc.dtype == sums.dtype
        return copy_function(desc) if is_same else f"{type_name(desc)}_to_{type_name(sums)}"

    is_packed = b.is_weight and b.desc.rank == 2 and 0 not in b.desc.shape
    attributes: dict[str, Any] = {
        **code,
        "sum": og.dtype_code(sums.dtype),
        "load_a": load(a.desc),
        "load_b": load(b.desc),
        "bias": bool(biased),
        "packed": is_packed,
        "plain": code["functions"] == copy_function(sums) and code["code"][2] == 0,
    }
    order = [0, 1, *([biased[1]] if biased else []), *range(2, len(inputs))]
    packings = {1: _panels(b.desc, sums.dtype.itemsize, properties)} if is_packed else {}
    return og.KernelCall("matmul", attributes, order, packings)


def packings(
    a: og.TensorDesc, weights: Sequence[og.TensorDesc], properties: Mapping[str, Any]
) -> list[Panels]:
    return [_panels(weight, max(4, a.dtype.itemsize), properties) for weight in weights]


def _panels(weight: og.TensorDesc, sum_size: int, properties: Mapping[str, Any]) -> Panels:
    lanes = properties["vector_bytes"] // sum_size
    whole_vectors = -(-weight.static_shape[1] // lanes) * lanes
    return Panels(min(properties["panel_bytes"] // sum_size, whole_vectors))


def _find_bias(
    operation: ops.FusedMatmul, positions: Sequence[int], inputs: Sequence[og.Operand]
) -> tuple[int, int] | None:
    """If the product's only use is to have a dense row added: that instruction, and that input."""
    program, slot = operation.epilogue, operation.slot
    uses = [index for index, step in enumerate(program.instructions) if slot in step.arguments]
    if len(uses) != 1 or type(program.instructions[uses[0]].operation) is not ops.Add:
        return None
    other = sum(program.instructions[uses[0]].arguments) - slot
    if other == slot or other >= len(positions):
        return None
    bias = inputs[positions[other]].layout
    is_row = bias.shape[-1:] == inputs[1].desc.shape[-1:] and set(bias.shape[:-1]) <= {1}
    return (uses[0], positions[other]) if is_row and bias.strides[-1] == 1 else None
