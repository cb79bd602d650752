"""The part of `simplify` that reads through chains of views."""

from __future__ import annotations

from collections.abc import Sequence

from opgraph import ops
from opgraph.ir.desc import MAX_RANK
from opgraph.ir.graph import Node
from opgraph.ops import Value
from opgraph.ops.builder import GraphBuilder


class ViewChains:
    """Remembers the views so far, so that a later node can read what lies under them."""

    def __init__(self) -> None:
        self._reshaped: dict[str, str] = {}
        self._transposed: dict[str, tuple[str, tuple[int, ...]]] = {}
        self._repeated: dict[str, str] = {}  # views that repeat one number, and that scalar
        self._splits: dict[str, Node] = {}  # by their first part

    def bypass(self, node: Node, builder: GraphBuilder) -> Sequence[str] | None:
        is_view = isinstance(node.operation, (ops.View, ops.Concat))
        if not is_view and self._repeated.keys().isdisjoint(node.inputs):
            return None
        x, result = Value(builder, node.inputs[0]), Value(builder, node.outputs[0])
        scalar = self._repeated.get(x.name, None if x.ndim else x.name)
        shorter = None
        with builder.standing_for(node.origins):
            match node.operation:
                case ops.BroadcastTo() | ops.Reshape() if scalar:
                    self._repeated[result.name] = scalar
                case ops.Reshape():
                    shorter = self._reshape(x, result)
                case ops.Transpose() as transpose:
                    shorter = self._transpose(x, transpose.order(x.ndim), result)
                case ops.Split():
                    self._splits[result.name] = node
                case ops.Concat(axis):
                    shorter = self._rejoin(node.inputs, axis % x.ndim, result)
                case ops.Elementwise() if not self._repeated.keys().isdisjoint(node.inputs):
                    inputs = [Value(builder, self._repeated.get(n, n)) for n in node.inputs]
                    if any(each.shape == result.shape for each in inputs):
                        shorter = node.operation(*inputs)
        return None if shorter is None else [shorter.name]

    def _reshape(self, x: Value, result: Value) -> Value | None:
        source = Value(x.builder, self._reshaped.get(x.name, x.name))
        if source.desc == result.desc:
            return source
        shorter = None if source.name == x.name else source.reshape(result.shape)
        self._reshaped[(result if shorter is None else shorter).name] = source.name
        return shorter

    def _transpose(self, x: Value, order: tuple[int, ...], result: Value) -> Value | None:
        unmoved = tuple(range(x.ndim))
        if order == unmoved:
            return x
        source, earlier = self._transposed.get(x.name, (x.name, unmoved))
        if tuple(earlier[axis] for axis in order) == unmoved:
            return Value(x.builder, source)
        self._transposed[result.name] = x.name, order
        return None

    def _rejoin(self, parts: Sequence[str], axis: int, result: Value) -> Value | None:
        """The equal parts of a split, joined in order along any axis, are a transpose."""
        builder = result.builder
        sources = tuple(self._reshaped.get(name, name) for name in parts)
        split = self._splits.get(sources[0])
        if split is None or split.outputs != sources:
            return None
        shapes, cuts = ({builder.descs[name].shape for name in each} for each in (parts, sources))
        if len(shapes) > 1 or len(cuts) > 1:
            return None
        assert isinstance(split.operation, ops.Split)
        whole, part, cut = Value(builder, split.inputs[0]), shapes.pop(), cuts.pop()
        if max(len(part), len(cut)) == MAX_RANK:
            return None
        at, count = split.operation.axis % whole.ndim, len(parts)
        stacked = _move_axis(whole.reshape([*cut[:at], count, *cut[at:]]), at, 0)
        return _move_axis(stacked.reshape([count, *part]), 0, axis).reshape(result.shape)


def _move_axis(x: Value, source: int, destination: int) -> Value:
    order = [axis for axis in range(x.ndim) if axis != source]
    order.insert(destination, source)
    return x.transpose(order)
