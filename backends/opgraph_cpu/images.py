"""Convolutions and pools, for the kernels of csrc/cpu/convolution.c and stencil.c."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

import opgraph as og
from opgraph import ops
from opgraph.ops.windows import Slide, channels_first, channels_last
from opgraph_cpu import matmul
from opgraph_cpu.assembler import Assembler
from opgraph_cpu.grouped import Stacked

_FLOATS = ("float32", "float16", "bfloat16")
_STENCIL_KINDS = ("convolution", "max", "sum", "mean", "padded_mean")  # as in stencil.c
_LONGEST_POOL = 256  # along one axis, whose terms are summed in one chain
_MOST_POOLED_AT_ONCE = 25
_NARROWEST_PLANE = 16
_MOST_NODES_SEARCHED = 32
_FEWEST_WINOGRAD_CHANNELS = 16
_MOST_IMBALANCE = 32


@attrs.frozen
class ByGroup:
    """The columns of each group in their own packing."""

    each: matmul.Panels
    groups: int

    def packed_desc(self, desc: og.TensorDesc) -> og.TensorDesc:
        return Stacked(self.each).packed_desc(self._stack(desc))

    def pack(self, weight: matmul.Array, packed: matmul.Array) -> None:
        Stacked(self.each).pack(weight.reshape(len(weight), self.groups, -1).swapaxes(0, 1), packed)

    def unpack(self, packed: matmul.Array, desc: og.TensorDesc) -> matmul.Array:
        return np.hstack(list(Stacked(self.each).unpack(packed, self._stack(desc))))

    def _stack(self, desc: og.TensorDesc) -> og.TensorDesc:
        depth, columns = desc.static_shape
        return og.TensorDesc((self.groups, depth, columns // self.groups), desc.dtype)


@attrs.frozen
class WithBalance:
    """A 3 by 3 weight's panels, then a word: whether each output has taps of like size."""

    panels: ByGroup

    def packed_desc(self, desc: og.TensorDesc) -> og.TensorDesc:
        return og.TensorDesc((self.panels.packed_desc(desc).size + 1,), desc.dtype)

    def pack(self, weight: matmul.Array, packed: matmul.Array) -> None:
        self.panels.pack(weight, self._panels_in(packed, og.TensorDesc.of(weight)))
        sizes = np.stack([np.abs(tap).max(0) for tap in np.split(weight, 9)])
        packed[-1] = np.all(sizes.min(0) >= sizes.max(0) / _MOST_IMBALANCE)

    def unpack(self, packed: matmul.Array, desc: og.TensorDesc) -> matmul.Array:
        return self.panels.unpack(self._panels_in(packed, desc), desc)

    def _panels_in(self, packed: matmul.Array, desc: og.TensorDesc) -> matmul.Array:
        return packed[:-1].reshape(self.panels.packed_desc(desc).static_shape)


def expand_convolution(
    operation: ops.Conv, x: ops.Value, weight: ops.Value, bias: ops.Value | None = None
) -> ops.Value | None:
    """None where the decomposition's plain product is as good, or where there is no kernel."""
    slides, groups = operation.slides(x.shape, weight.shape), operation.groups
    is_fixed = all(isinstance(size, int) and size > 0 for size in weight.shape)
    is_plain = groups == 1 and set(slides) == {Slide(1)}
    if not is_fixed or len(slides) > 2 or x.dtype.name not in _FLOATS:
        return None
    if is_plain:
        return _mix_planes(x, weight, bias)
    image, right = channels_last(x), channels_last(weight).reshape(weight.shape[0], -1).T
    if is_depthwise := weight.shape[:2] == (groups, 1):
        right = right.astype("float32")
        if _stays_planar(x) and _has_fixed_padding(slides):
            y: ops.Value = ops.WindowProduct(tuple(slides), groups, True, is_planar=True)(x, right)
            return (y if bias is None else y + bias.astype(y.dtype)[:, None, None]).astype(x.dtype)
    elif x.dtype.name == "bfloat16":
        return None
    else:
        image = image.astype("float32")
    if not _has_fixed_padding(slides):
        image = ops.pad(image, {axis: (s.before, s.after) for axis, s in enumerate(slides, 1)})
        slides = [attrs.evolve(slide, before=0, after=0) for slide in slides]
    sums = ops.WindowProduct(tuple(slides), groups, is_depthwise)(image, right)
    if bias is not None:
        sums = sums + bias.astype(sums.dtype)
    return channels_first(sums.astype(x.dtype))


def _mix_planes(x: ops.Value, weight: ops.Value, bias: ops.Value | None) -> ops.Value | None:
    """The weight times the planes, unless that leaves a larger image for others to transpose."""
    outputs, inputs = weight.desc.static_shape[:2]
    if outputs > inputs or not _stays_planar(x):
        return None
    planes = x.reshape(x.shape[0], inputs, x.shape[2] * x.shape[3])
    sums = ops.Matmul(wide_result=True)(weight.reshape(outputs, inputs), planes)
    if bias is not None:
        sums = sums + bias.astype(sums.dtype)[:, None]
    y: ops.Value = sums.astype(x.dtype).reshape(x.shape[0], outputs, *x.shape[2:])
    return y


def expand_pool(operation: ops.Pool, x: ops.Value) -> ops.Value | None:
    slides = operation.slides(x.shape)
    sizes = [slide.size for slide in slides]
    has_kernel = len(slides) <= 2 and max(sizes) <= _LONGEST_POOL and _has_fixed_padding(slides)
    if not has_kernel or x.dtype.name not in _FLOATS:
        return None
    is_planar = _stays_planar(x)
    passes, image = [slides], x if is_planar else channels_last(x)
    if math.prod(sizes) > max(_MOST_POOLED_AT_ONCE, *sizes):
        passes, image = [[slides[0], Slide(1)], [Slide(1), slides[1]]], image.astype("float32")
    for each in passes:
        image = ops.WindowPool(operation.kind, tuple(each), operation.ceil_mode, is_planar)(image)
    return image.astype(x.dtype) if is_planar else channels_first(image.astype(x.dtype))


def _stays_planar(x: ops.Value) -> bool:
    """Whether x has lines that fill vectors, and plainly comes from feeds, with no transpose."""
    if x.ndim != 4 or (isinstance(x.shape[3], int) and x.shape[3] < _NARROWEST_PLANE):
        return False
    builder, sources = x.builder, {x.name}
    for node in reversed(builder.nodes[-_MOST_NODES_SEARCHED:]):
        if sources.isdisjoint(node.outputs):
            continue
        if isinstance(node.operation, ops.Transpose):
            return False
        sources.difference_update(node.outputs)
        is_convolution = isinstance(node.operation, ops.WindowProduct)
        sources.update(node.inputs[:1] if is_convolution else node.inputs)
    return all(name in builder.constants or name in builder.inputs for name in sources)


def takes_layout(product: ops.WindowProduct, position: int, layout: og.Layout) -> bool:
    if position == 0:
        return layout.is_dense or product.is_depthwise
    return position > 1 or layout.strides[-1] == 1


def lower_convolution(
    operation: ops.FusedMatmul, inputs: Sequence[og.Operand], properties: Mapping[str, Any]
) -> og.KernelCall:
    product, weight = operation.matmul, inputs[1].desc
    assert isinstance(product, ops.WindowProduct)
    call = matmul.lower(operation, inputs, properties, takes_bias=not product.is_planar)
    attributes: dict[str, Any] = {**call.attributes, "slides": _numbers(product.slides)}
    attributes |= {"groups": product.groups, "planar": product.is_planar}
    if product.is_depthwise:
        return og.KernelCall("stencil", attributes, call.inputs)
    if not call.packings:
        return og.KernelCall("convolution", attributes, call.inputs)
    depth, columns = weight.static_shape
    matrix = og.TensorDesc((depth, columns // product.groups), weight.dtype)
    (panels,) = matmul.packings(inputs[0].desc, [matrix], properties)
    attributes["matrix_bytes"] = panels.packed_desc(matrix).nbytes
    packing = ByGroup(panels, product.groups)
    if not _suits_winograd(product, matrix):
        return og.KernelCall("convolution", attributes, call.inputs, {1: packing})
    attributes["balanced_word"] = packing.packed_desc(weight).size
    return og.KernelCall("convolution", attributes, call.inputs, {1: WithBalance(packing)})


def lower_pool(operation: ops.WindowPool, x: og.TensorDesc) -> og.KernelCall:
    assembler = Assembler(ops.Fused((), (0,)), operation.output_descs(x))
    assembler.given(0, register=0, unrounded_as="float32")
    attributes: dict[str, Any] = {
        **assembler.assemble(first_output=1),
        "kind": _STENCIL_KINDS.index(operation.kind),
        "slides": _numbers(operation.slides),
        "planar": operation.is_planar,
        "plain": x.dtype.name == "float32",
        "load_a": matmul.load_function(x, og.TensorDesc((), "float32")),
    }
    return og.KernelCall("stencil", attributes)


def _has_fixed_padding(slides: Sequence[Slide]) -> bool:
    return all(isinstance(number, int) for number in _numbers(slides))


def _numbers(slides: Sequence[Slide]) -> list[Any]:
    return [number for slide in slides for number in attrs.astuple(slide, recurse=False)]


def _suits_winograd(product: ops.WindowProduct, weight: og.TensorDesc) -> bool:
    depth, columns = weight.static_shape
    return [(s.size, s.stride, s.dilation) for s in product.slides] == [(3, 1, 1)] * 2 and min(
        depth // 9, columns
    ) >= _FEWEST_WINOGRAD_CHANNELS
