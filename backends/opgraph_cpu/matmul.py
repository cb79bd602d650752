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

_SCALED_TERMS = 64
_LEAST_DOTTED_DEPTH = 48
_PACKED_BYTES = 1 << 18


@attrs.frozen
class Panels:
    """A matrix as [panel][row / group][`width` columns][group], so that it is read in order.

    The bits of `flip` are inverted in each element.
    """

    width: int
    group: int = 1
    flip: int = 0

    def packed_desc(self, desc: og.TensorDesc) -> og.TensorDesc:
        depth, columns = desc.static_shape
        shape = (-(-columns // self.width), -(-depth // self.group), self.width, self.group)
        return og.TensorDesc(shape, desc.dtype)

    def pack(self, weight: Array, packed: Array) -> None:
        """A few panels at a time, so that temporaries stay in the cache."""
        bits = f"u{weight.itemsize}"
        weight, packed = weight.view(bits), packed.view(bits)
        count = -(-_PACKED_BYTES // packed[0].nbytes)
        for first in range(0, len(packed), count):
            panels = packed[first : first + count]
            self._fill(panels, weight[:, first * self.width : (first + count) * self.width])
            if self.flip:
                panels ^= self.flip

    def unpack(self, packed: Array, desc: og.TensorDesc) -> Array:
        (count, groups), (depth, columns) = packed.shape[:2], desc.static_shape
        bits = packed.view(f"u{packed.itemsize}").transpose(1, 3, 0, 2)
        matrix = bits.reshape(groups * self.group, count * self.width)[:depth, :columns]
        weight: Array = (matrix ^ self.flip).view(desc.dtype)
        return weight

    def _fill(self, panels: Array, columns: Array) -> None:
        count, groups = panels.shape[:2]
        shape = groups * self.group, count * self.width
        if columns.shape != shape:
            columns = np.pad(
                columns, [(0, a - b) for a, b in zip(shape, columns.shape, strict=True)]
            )
        source = columns.reshape(groups, self.group, count, self.width).transpose(2, 0, 3, 1)
        if source.strides[-1] == source.itemsize:
            lane = f"u{self.group * source.itemsize}"
            panels.view(lane)[...] = source.view(lane)
        else:
            for term in range(self.group):
                panels[..., term] = source[..., term]


def declines_vectors(*operands: og.TensorDesc) -> str | None:
    return "it multiplies only matrices" if min(x.rank for x in operands) < 2 else None


def declines(a: og.TensorDesc, b: og.TensorDesc) -> str | None:
    if a.dtype.itemsize > 2 * b.dtype.itemsize:
        return declines_vectors(a, b) or f"it does not widen {b.dtype} to {a.dtype}"
    return declines_vectors(a, b)


def declines_quantized(operation: ops.QuantizedMatmul, a: og.TensorDesc) -> str | None:
    if operation.block_size != _SCALED_TERMS:
        return f"it scales only blocks of {_SCALED_TERMS}"
    return declines_vectors(a)


def packings(
    a: og.TensorDesc, weights: Sequence[og.TensorDesc], properties: Mapping[str, Any]
) -> list[Panels]:
    """For a matrix, or for quantised steps and their scales. Only the dtype of `a` matters."""
    sum_size = max(4, a.dtype.itemsize)
    lanes = properties["vector_bytes"] // sum_size
    whole_vectors = -(-weights[0].static_shape[1] // lanes) * lanes
    width = min(properties["panel_bytes"] // sum_size, whole_vectors)
    if len(weights) == 2:
        return [Panels(width, group=4, flip=0x80), Panels(width)]
    is_paired = weights[0].dtype.name == "bfloat16" or _has_byte_pairs(a, weights[0])
    return [Panels(width, group=2 if is_paired else 1)]


def _has_byte_pairs(a: og.TensorDesc, b: og.TensorDesc) -> bool:
    """Whether these are the operands of a ByteMatmul, the only product with their dtypes."""
    return (a.dtype.name, b.dtype.name) == ("int32", "int8")


def load_function(desc: og.TensorDesc, sums: og.TensorDesc) -> str:
    is_same = desc.dtype == sums.dtype
    return copy_function(desc) if is_same else f"{type_name(desc)}_to_{type_name(sums)}"


def lower(
    operation: ops.FusedMatmul,
    inputs: Sequence[og.Operand],
    properties: Mapping[str, Any],
    takes_bias: bool = True,
) -> og.KernelCall:
    (a, *weights), others = operation.split(inputs)
    b, first_other, is_quantized = weights[0], 1 + len(weights), len(weights) == 2
    descs = [operand.desc for operand in inputs[:first_other]]
    (product,) = operation.matmul.infer_shape(descs)
    sums = product
    if isinstance(operation.matmul, ops.Matmul):
        (sums,) = ops.Matmul(wide_result=True).infer_shape(descs)
    program, slot = operation.epilogue, operation.slot
    positions = operation.epilogue_inputs(None, range(first_other, len(inputs)))
    assembler = Assembler(program, operation.epilogue_inputs(product, [x.desc for x in others]))

    assembler.given(slot, register=0, unrounded_as=type_name(sums))
    biased = (
        _find_bias(operation, positions, inputs)
        if takes_bias and product.dtype == sums.dtype
        else None
    )
    if biased:
        assembler.given(len(positions) + biased[0], register=0)
    for register, position in enumerate(range(first_other, len(inputs)), 1):
        assembler.given(positions.index(position), register)
    code = assembler.assemble(first_output=1 + len(others))

    is_packed = all(x.is_weight for x in weights) and b.desc.rank == 2 and 0 not in b.desc.shape
    depth, columns = b.desc.shape[-2:]
    is_shallow = isinstance(depth, int) and depth < _LEAST_DOTTED_DEPTH
    is_dotted = columns == 1 and not is_shallow and not is_quantized
    is_packed &= not is_dotted
    attributes: dict[str, Any] = {
        **code,
        "sum": og.dtype_code(sums.dtype),
        "load_a": load_function(a.desc, sums),
        "load_b": copy_function(b.desc) if is_quantized else load_function(b.desc, sums),
        "pair_a": "int32_to_int16" if _has_byte_pairs(a.desc, b.desc) else copy_function(a.desc),
        "quantized": is_quantized,
        "bias": bool(biased),
        "packed": is_packed,
        "dotted": is_dotted,
        "plain": code["functions"] == copy_function(sums) and code["code"][2] == 0,
    }
    order = [
        *range(first_other),
        *([biased[1]] if biased else []),
        *range(first_other, len(inputs)),
    ]
    packed = dict(enumerate(packings(a.desc, descs[1:], properties), 1)) if is_packed else {}
    return og.KernelCall("matmul", attributes, order, packed)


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
