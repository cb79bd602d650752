"""Which nodes the CPU takes, and with which kernel."""

from __future__ import annotations

import importlib.util
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import opgraph as og
from opgraph import ops
from opgraph.ops.fused import Product
from opgraph.settings import Setting, choice
from opgraph_cpu import (
    along_axis,
    attention,
    columns,
    grouped,
    images,
    matmul,
    reductions,
    rotary,
    softmax,
)
from opgraph_cpu.assembler import Assembler, has_function
from opgraph_cpu.cores import usable_cores

MAX_THREADS = 256

_INDEXED = (ops.Gather, ops.GatherElements, ops.Scatter, ops.ScatterElements)
_TAKEN_WHOLE = (
    ops.WindowProduct,
    ops.WindowPool,
    ops.Fused,
    ops.FusedMatmul,
    ops.CopyRows,
    *_INDEXED,
)
_ISA: Setting[str | None] = Setting(
    "isa",
    choice({name: name for name in ("baseline", "avx2", "avx512", "avx512_vnni", "avx512_bf16")}),
    None,
    "The instruction set of the kernels",
    stem="CPU_ISA",
    shown_default="the processor's best",
)


class CpuBackend(og.Backend):
    """Options: `threads`, and `isa` (one of the property "isas"; also OPGRAPH_CPU_ISA)."""

    settings = (_ISA,)
    max_copied_parts = 1024

    @classmethod
    def library(cls) -> str:
        spec = importlib.util.find_spec("opgraph_cpu._kernels")
        if spec is None or spec.origin is None:
            raise og.BackendError("the CPU kernels are not built; reinstall opgraph with pip")
        return spec.origin

    @classmethod
    def device_options(cls, options: Mapping[str, Any]) -> Mapping[str, str | int]:
        cls.require_options(options, "threads", "isa")
        threads = options["threads"] if "threads" in options else min(usable_cores(), MAX_THREADS)
        if not hasattr(threads, "__index__") or not 1 <= threads <= MAX_THREADS:
            raise og.ArgumentError(f"expected 1 to {MAX_THREADS} threads, found {threads!r}")
        isa = cls.setting(_ISA, options)
        return {"threads": operator.index(threads), **({"isa": isa} if isa else {})}

    def declines(self, operation: ops.Operation, inputs: Sequence[og.TensorDesc]) -> str | None:
        if type(operation) is ops.Matmul:
            return matmul.declines(*inputs)
        if type(operation) is ops.ByteMatmul:
            return matmul.declines_vectors(*inputs)
        if type(operation) is ops.QuantizedMatmul:
            return matmul.declines_quantized(operation, inputs[0])
        if isinstance(operation, ops.GatherColumns):
            return columns.declines(inputs)
        if type(operation) is ops.GroupedMatmul:
            return grouped.declines(*inputs)
        if type(operation) is ops.Rotary:
            return rotary.declines(operation, inputs)
        if type(operation) is ops.Draw:
            return None if inputs[0].dtype.name == "float32" else "it draws only from float32"
        if type(operation) is ops.Attention:
            return attention.declines(inputs[0])
        if isinstance(operation, ops.Reduction) and not operation.is_row_wise(inputs[0].rank):
            return "it reduces only the last axis"
        if type(operation) in along_axis.OPERATIONS:
            return along_axis.declines(operation, inputs[0])
        combines = isinstance(operation, ops.Scatter) and operation.combine != "replace"
        if combines and inputs[0].dtype.itemsize < 4:
            return "it combines only elements of 32 bits or more"
        return (
            None
            if type(operation) in _TAKEN_WHOLE or has_function(operation)
            else "there is no kernel for it"
        )

    def fuses(self, operation: ops.Operation, inputs: Sequence[og.TensorDesc]) -> bool:
        return self.declines(operation, inputs) is None

    def expand(self, operation: ops.Operation, inputs: Sequence[ops.Value]) -> ops.Value | None:
        if isinstance(operation, ops.Reduction):
            return reductions.expand(operation, inputs[0])
        if type(operation) in along_axis.OPERATIONS:
            return along_axis.expand(operation, inputs[0])
        if type(operation) is ops.Rotary:
            return rotary.expand(operation, *inputs)
        if type(operation) is ops.LogSoftmax:
            return softmax.expand(operation, inputs[0])
        if type(operation) is ops.Conv:
            return images.expand_convolution(operation, *inputs)
        return images.expand_pool(operation, *inputs) if type(operation) is ops.Pool else None

    def takes_layout(self, operation: ops.Operation, position: int, layout: og.Layout) -> bool:
        product = operation.matmul if isinstance(operation, ops.FusedMatmul) else operation
        if isinstance(product, ops.WindowProduct):
            return images.takes_layout(product, position, layout)
        if isinstance(operation, ops.Attention):
            return attention.takes_layout(operation, position, layout)
        if isinstance(operation, ops.Rotary):
            return layout.strides[-1] == 1
        return not isinstance(operation, ops.GatherColumns)

    def lower(
        self, operation: ops.Operation, inputs: Sequence[og.Operand], outputs: Sequence[og.Operand]
    ) -> og.KernelCall:
        if isinstance(operation, ops.Gather | ops.Scatter):
            return _lower_indexed(operation, inputs[0].desc)
        if isinstance(operation, ops.GatherColumns):
            return columns.lower(operation, inputs, self.properties)
        if isinstance(operation, ops.GroupedMatmul):
            return grouped.lower(inputs, self.properties)
        if isinstance(operation, ops.Draw):
            return og.KernelCall("draw")
        if isinstance(operation, ops.Attention):
            return attention.lower(operation)
        if isinstance(operation, ops.Rotary):
            return rotary.lower(operation, inputs[0].desc)
        if isinstance(operation, ops.CopyRows):
            return og.KernelCall("copy_rows")
        if type(operation) in along_axis.OPERATIONS:
            return along_axis.lower(operation, inputs[0].desc)
        if isinstance(operation, ops.WindowPool):
            return images.lower_pool(operation, inputs[0].desc)
        if isinstance(operation, Product):
            operation = ops.FusedMatmul(operation, ops.Fused((), (0,)), 0)
        if isinstance(operation, ops.FusedMatmul):
            if isinstance(operation.matmul, ops.WindowProduct):
                return images.lower_convolution(operation, inputs, self.properties)
            return matmul.lower(operation, inputs, self.properties)
        if not isinstance(operation, ops.Fused):
            operation = ops.Fused.of(operation, len(inputs))
        assembler = Assembler(operation, [operand.desc for operand in inputs])
        for number in range(len(inputs)):
            assembler.given(number, register=number)
        return og.KernelCall("map", assembler.assemble(first_output=len(inputs)))


def _lower_indexed(operation: ops.Gather | ops.Scatter, data: og.TensorDesc) -> og.KernelCall:
    attributes: dict[str, Any] = {
        "axis": operation.axis % data.rank,
        "by_element": isinstance(operation, ops.GatherElements | ops.ScatterElements),
    }
    if isinstance(operation, ops.Gather):
        return og.KernelCall("gather", attributes)
    if operation.combine != "replace":
        attributes["combine"] = f"{operation.combine}.{data.dtype.name}"
    return og.KernelCall("scatter", attributes)
