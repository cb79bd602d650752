"""Narrow the operands of matrix products, when the user asks. Their sums stay in float32."""

from __future__ import annotations

from collections.abc import Sequence

import attrs
import numpy as np

from opgraph import ops
from opgraph.compiler.passes.decompose import decompose_chosen
from opgraph.compiler.rewrite import Wiring, rewrite
from opgraph.compiler.stored import Stored, find_stored, widens
from opgraph.compiler.target import Target, refusal
from opgraph.errors import DTypeError
from opgraph.ir import dtypes
from opgraph.ir.desc import TensorDesc
from opgraph.ir.dtypes import Array, DType
from opgraph.ir.graph import Graph, Node
from opgraph.ir.lazy import LazyArray, as_lazy, derive
from opgraph.ops.builder import GraphBuilder
from opgraph.ops.narrow import BLOCK_SIZE

_LEAST_QUANTIZED_DEPTH = BLOCK_SIZE // 2
_ELEMENTS_AT_ONCE = 1 << 17
_KEEPING_EVERY_ELEMENT = (ops.Reshape, ops.Transpose, ops.BroadcastTo, ops.Windows)


def expose_products(graph: Graph, target: Target) -> Graph:
    """Spell out linear layers, and the convolutions that the backend would run as products."""

    def hides_product(node: Node, builder: GraphBuilder) -> bool:
        if isinstance(node.operation, ops.Conv):
            return refusal(target, builder.descs, node) is not None
        return isinstance(node.operation, ops.Linear)

    return decompose_chosen(graph, hides_product)


def narrow_products(graph: Graph, precision: str) -> Graph:
    if precision == "int8":
        return rewrite(graph, _Quantizer(Wiring(graph)))
    return rewrite(graph, _Rounder(Wiring(graph), dtypes.as_dtype(precision)))


@attrs.define
class _Rounder:
    wiring: Wiring
    dtype: DType
    current: dict[str, Node] = attrs.field(factory=dict)
    """Each tensor's writer, with the inputs that earlier rewrites left it."""
    rounded: dict[str | Stored, ops.Value] = attrs.field(factory=dict)

    def __call__(self, node: Node, builder: GraphBuilder) -> Sequence[str] | None:
        self.current[node.outputs[0]] = node
        with builder.standing_for(node.origins):
            match node.operation:
                case ops.Matmul() if builder.descs[node.inputs[0]].dtype == dtypes.FLOAT32:
                    a, b = (self._operand(node, position, builder) for position in (0, 1))
                    return [ops.Matmul(wide_result=True)(a, b).name]
                case ops.GroupedMatmul() if builder.descs[node.inputs[0]].dtype == dtypes.FLOAT32:
                    x, _, sizes = (ops.Value(builder, name) for name in node.inputs)
                    return [node.operation(x, self._operand(node, 1, builder), sizes).name]
                case ops.GatherColumns(left=dtypes.FLOAT32) if len(node.inputs) == 2:
                    indices = ops.Value(builder, node.inputs[0])
                    rows = ops.GatherColumns(self.dtype)(indices, self._operand(node, 1, builder))
                    return [rows.astype(builder.descs[node.outputs[0]].dtype).name]
        return None

    def _operand(self, node: Node, position: int, builder: GraphBuilder) -> ops.Value:
        stored = find_stored(self.wiring, self.wiring.writers[node.outputs[0]], position)
        if stored is None:
            return self._round(ops.Value(builder, node.inputs[position]))
        if stored not in self.rounded:
            self.rounded[stored] = builder.constant(_labelled(stored, node).astype(self.dtype))
        return self.rounded[stored]

    def _round(self, x: ops.Value) -> ops.Value:
        """Before any views, where the cast can be part of the step that writes the tensor."""
        views = []
        while (writer := self.current.get(x.name)) and (
            isinstance(writer.operation, _KEEPING_EVERY_ELEMENT) or widens(x.builder.descs, writer)
        ):
            views += [writer.operation] * isinstance(writer.operation, ops.View)
            x = ops.Value(x.builder, writer.inputs[0])
        if x.name not in self.rounded:
            self.rounded[x.name] = x.astype(self.dtype)
        x = self.rounded[x.name]
        for view in reversed(views):
            x = view(x)
        return x


@attrs.define
class _Quantizer:
    wiring: Wiring
    blocks: dict[Stored, list[ops.Value]] = attrs.field(factory=dict)

    def __call__(self, node: Node, builder: GraphBuilder) -> Sequence[str] | None:
        match node.operation:
            case ops.Matmul() if not self._holds_int8(node):
                left = builder.descs[node.inputs[0]].dtype
            case ops.GatherColumns() if len(node.inputs) == 2:
                left = node.operation.left
            case _:
                return None
        stored = find_stored(self.wiring, self.wiring.writers[node.outputs[0]], 1)
        if stored is None or not dtypes.is_float(left) or left == dtypes.FLOAT64:
            return None
        shape = stored.values.shape
        if len(shape) != 2 or shape[0] < _LEAST_QUANTIZED_DEPTH or not shape[1]:
            return None
        first = ops.Value(builder, node.inputs[0])
        with builder.standing_for(node.origins):
            if stored not in self.blocks:
                self.blocks[stored] = [*map(builder.constant, _in_blocks(_labelled(stored, node)))]
            if isinstance(node.operation, ops.Matmul):
                result = ops.QuantizedMatmul()(first.astype(dtypes.FLOAT32), *self.blocks[stored])
            else:
                result = ops.GatherColumns()(first, *self.blocks[stored])
            return [result.astype(builder.descs[node.outputs[0]].dtype).name]

    def _holds_int8(self, product: Node) -> bool:
        """Whether the left operand is quantised already, as in `dequantizing_linear`."""
        left = self.wiring.writers[product.outputs[0]].inputs[0]
        writer = self.wiring.writers.get(left)
        if writer is None or not isinstance(writer.operation, ops.Cast):
            return False
        return self.wiring.graph.descs[writer.inputs[0]].dtype == np.int8


def _labelled(stored: Stored, reader: Node) -> LazyArray:
    return as_lazy(stored.values, f"the weight of {reader}")


def _in_blocks(weight: LazyArray) -> list[LazyArray]:
    depth, columns = weight.shape
    scales = TensorDesc((-(-depth // BLOCK_SIZE), columns), "bfloat16")
    return derive([weight], [TensorDesc(weight.shape, "int8"), scales], _quantize)


def _quantize(weight: Array) -> list[Array]:
    """The operands of QuantizedMatmul, a few columns at a time so that no wide copy is made."""
    depth, columns = weight.shape
    blocks = -(-depth // BLOCK_SIZE)
    steps = np.empty((columns, depth), np.int8)
    scales = np.empty((columns, blocks), dtypes.as_dtype("bfloat16"))
    count = max(1, _ELEMENTS_AT_ONCE // depth)
    for start in range(0, columns, count):
        part = slice(start, start + count)
        padded = np.zeros((len(steps[part]), blocks * BLOCK_SIZE), np.float32)
        padded[:, :depth] = weight.T[part]
        by_block = padded.reshape(-1, blocks, BLOCK_SIZE)
        largest = np.abs(by_block).max(-1)
        if not np.isfinite(largest).all():
            raise DTypeError(f"expected finite values for int8, found {largest.max()}")
        scales[part] = largest / 127
        # Against the scale as it is stored, so that its rounding adds no error.
        stored = scales[part].astype(np.float32)
        by_block /= np.where(stored > 0, stored, 1)[..., None]
        steps[part] = np.rint(padded, out=padded).clip(-127, 127, out=padded)[:, :depth]
    return [steps.T, scales.T]
