"""The operations that the compiler makes by fusing others. They name no backend."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import attrs

from opgraph.ir.desc import TensorDesc
from opgraph.ops.linalg import Matmul
from opgraph.ops.narrow import ByteMatmul, QuantizedMatmul
from opgraph.ops.operation import Operation
from opgraph.ops.reductions import Reduction
from opgraph.ops.sliding import WindowProduct
from opgraph.ops.value import Value

Product = Matmul | QuantizedMatmul | ByteMatmul | WindowProduct
"""The operations that can have an epilogue."""


class Instruction(NamedTuple):
    """An element-wise operation or a row-wise reduction, on values given by their numbers."""

    operation: Operation
    arguments: tuple[int, ...]


@attrs.frozen(cache_hash=True)
class Fused(Operation):
    """A straight-line program over one shape, in which a reduction leaves a last axis of size 1.

    Values are numbered: first the inputs, then one per instruction. Each is rounded to its dtype,
    so fusing changes no result.
    """

    instructions: tuple[Instruction, ...]
    results: tuple[int, ...]

    @classmethod
    def of(cls, operation: Operation, input_count: int) -> Fused:
        """The program with `operation` as its only instruction."""
        return cls((Instruction(operation, tuple(range(input_count))),), (input_count,))

    @property
    def reduces(self) -> bool:
        return any(isinstance(step.operation, Reduction) for step in self.instructions)

    def value_descs(self, inputs: Sequence[TensorDesc]) -> list[TensorDesc]:
        """The descriptor of every numbered value."""
        descs = list(inputs)
        for step in self.instructions:
            descs += step.operation.output_descs(*(descs[number] for number in step.arguments))
        return descs

    def output_descs(self, *inputs: TensorDesc) -> list[TensorDesc]:
        descs = self.value_descs(inputs)
        return [descs[number] for number in self.results]

    def decompose(self, *inputs: Value) -> list[Value]:
        values = list(inputs)
        for step in self.instructions:
            values.append(step.operation(*(values[number] for number in step.arguments)))
        return [values[number] for number in self.results]

    def __str__(self) -> str:
        return f"fused<{' '.join(step.operation.name for step in self.instructions)}>"


@attrs.frozen
class CopyRows(Operation):
    """Copy each input to its output. All are matrices of one height, whose rows are contiguous."""

    def output_descs(self, *matrices: TensorDesc) -> list[TensorDesc]:
        return list(matrices)

    def reference(self, *matrices: Any) -> list[Any]:
        return list(matrices)


@attrs.frozen(cache_hash=True)
class FusedMatmul(Operation):
    """A product of the first inputs, which then stands as input `slot` of `epilogue`.

    The other inputs fill the epilogue's other places. The epilogue holds no reduction.
    """

    matmul: Product
    epilogue: Fused
    slot: int

    def split(self, inputs: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any]]:
        """The product's operands, and the other inputs."""
        return inputs[: self.matmul.operand_count], inputs[self.matmul.operand_count :]

    def epilogue_inputs(self, product: Any, others: Sequence[Any]) -> list[Any]:
        return [*others[: self.slot], product, *others[self.slot :]]

    def output_descs(self, *inputs: TensorDesc) -> list[TensorDesc]:
        operands, others = self.split(inputs)
        (product,) = self.matmul.output_descs(*operands)
        return self.epilogue.output_descs(*self.epilogue_inputs(product, others))

    def decompose(self, *inputs: Value) -> list[Value]:
        operands, others = self.split(inputs)
        return self.epilogue.decompose(*self.epilogue_inputs(self.matmul(*operands), others))

    def __str__(self) -> str:
        return f"{self.matmul}+{self.epilogue}"
