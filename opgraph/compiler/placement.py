"""Buffers, and the choice of where producers write so that no copy has to follow."""

from __future__ import annotations

from typing import Literal, NamedTuple

import attrs

from opgraph import ops
from opgraph.ir.desc import TensorDesc, product
from opgraph.ir.graph import Graph, Node
from opgraph.ir.layout import Layout

BufferKind = Literal["input", "output", "state", "constant", "sizes", "internal"]

_SHORT_ROW_BYTES = 4096


@attrs.frozen(eq=False)
class Buffer:
    """Dense memory for `desc`. Only internal buffers go in the arena."""

    name: str
    kind: BufferKind
    desc: TensorDesc

    @property
    def whole(self) -> Place:
        return Place(self, Layout.dense(self.desc.shape))


class Place(NamedTuple):
    """Where a tensor's elements are."""

    buffer: Buffer
    layout: Layout

    @property
    def desc(self) -> TensorDesc:
        return self.buffer.desc.with_shape(self.layout.shape)

    def coincides(self, other: Place) -> bool:
        return self.buffer is other.buffer and self.layout.addresses_like(other.layout)


def internal_place(graph: Graph, tensor: str) -> Place:
    return Buffer(tensor, "internal", graph.descs[tensor]).whole


def concat_parts(graph: Graph, node: Node, whole: Place) -> list[Place]:
    assert isinstance(node.operation, ops.Concat)
    shapes = [desc.shape for desc in graph.descs_of(node.inputs)]
    return [Place(whole.buffer, layout) for layout in node.operation.parts(whole.layout, shapes)]


def as_short_rows(place: Place, axis: int) -> Place | None:
    """As a matrix whose rows start at `axis`, if those are contiguous and short."""
    shape = place.layout.shape
    width = product(shape[axis:])
    if not isinstance(width, int) or not 0 < width * place.desc.dtype.itemsize <= _SHORT_ROW_BYTES:
        return None
    layout = place.layout.reshaped((product(shape[:axis]), width))
    is_contiguous = layout is not None and (width == 1 or layout.strides[1] == 1)
    return Place(place.buffer, layout) if layout and is_contiguous else None


def wanted_places(graph: Graph, outputs: dict[str, Buffer]) -> dict[str, Place]:
    """For tensors that end up in an output, a concat or a reshaped transpose: the place there."""
    wanted: dict[str, Place] = {}
    for name, tensor in graph.outputs.items():
        wanted.setdefault(tensor, outputs[name].whole)
    transposed = {n.outputs[0] for n in graph.nodes if isinstance(n.operation, ops.Transpose)}
    for node in reversed(graph.nodes):
        operation, result = node.operation, node.outputs[0]
        if isinstance(operation, ops.Concat):
            whole = wanted.setdefault(result, internal_place(graph, result))
            for tensor, part in zip(node.inputs, concat_parts(graph, node, whole), strict=True):
                wanted.setdefault(tensor, part)
        elif isinstance(operation, ops.View):
            (source,) = node.inputs
            if isinstance(operation, ops.Reshape) and source in transposed:
                wanted.setdefault(result, internal_place(graph, result))
            if place := wanted.get(result):
                layout = operation.source_layout(graph.descs[source].shape, place.layout)
                if layout is not None:
                    wanted.setdefault(source, Place(place.buffer, layout))
    return wanted
