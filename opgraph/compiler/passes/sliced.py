"""Compute only the rows of a product that a later slice keeps, as in a classifier's first token."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import attrs

from opgraph import ops
from opgraph.compiler.rewrite import rewrite
from opgraph.compiler.target import Target
from opgraph.ir.desc import TensorDesc, product
from opgraph.ir.graph import Graph, Node
from opgraph.ops.builder import GraphBuilder
from opgraph.ops.identity import is_built_in
from opgraph.ops.normalization import Norm

type Window = ops.Slice | ops.Select
"""Its axis counts from the end, as in broadcasting, and is never the last."""

# Rows that are left in separate groups pass over a weight group by group, at about this cost each.
_ROWS_PER_PASS = 16


def skip_unused_rows(graph: Graph, target: Target) -> Graph:
    windows = _windows_after_products(graph)
    if not windows:
        return graph
    parts: dict[str, ops.Value] = {}

    def rule(node: Node, builder: GraphBuilder) -> Sequence[str] | None:
        with builder.standing_for(node.origins):
            if window := windows.get(node.outputs):
                operands = [ops.Value(builder, name) for name in node.inputs]
                for k in _cut_operands(builder.descs, node, window.axis) or ():
                    part = parts.get(node.inputs[k])
                    operands[k] = _part_of(operands[k], window) if part is None else part
                parts[node.outputs[0]] = node.operation(*operands)
            elif (window := _window_of(builder.descs, node)) and node.inputs[0] in parts:
                part = parts[node.inputs[0]]
                is_selected = isinstance(window, ops.Select)
                return [(ops.Select(window.axis, 0)(part) if is_selected else part).name]
        return None

    return rewrite(graph, rule)


def _windows_after_products(graph: Graph) -> dict[tuple[str, ...], Window]:
    """The outputs of row-wise nodes, from a product on, whose readers all need the same rows."""
    if not any(_window_of(graph.descs, node) for node in graph.nodes):
        return {}
    needed: dict[str, Window | None] = dict.fromkeys(graph.results)  # None for all rows
    found = []
    for node in reversed(graph.nodes):
        cut: Sequence[int] | None = None
        if window := _window_of(graph.descs, node):
            cut = [0]
        elif node.outputs and (window := needed.get(node.outputs[0])):
            cut = _cut_operands(graph.descs, node, window.axis)
            found += [(node, window)] if cut else []
        for k, name in enumerate(node.inputs):
            own = window if cut and k in cut else None
            needed[name] = own if needed.get(name, own) == own else None
    windows, narrowed = {}, set[str]()
    for node, window in reversed(found):
        if type(node.operation) is ops.Matmul or not narrowed.isdisjoint(node.inputs):
            windows[node.outputs] = window
            narrowed.update(node.outputs)
    return windows


def _window_of(descs: Mapping[str, TensorDesc], node: Node) -> Window | None:
    view = node.operation
    if type(view) is not ops.Slice and type(view) is not ops.Select:
        return None
    shape, result = descs[node.inputs[0]].shape, descs[node.outputs[0]].shape
    axis = view.axis % len(shape) - len(shape)
    if axis == -1 or shape[axis] == 1 or result == shape:
        return None
    groups, rows, kept = product(shape[:axis]), product(shape[axis:-1]), product(result[:-1])
    if groups not in (1, kept) and isinstance(rows, int) and rows < _ROWS_PER_PASS:
        return None
    return attrs.evolve(view, axis=axis)


def _cut_operands(descs: Mapping[str, TensorDesc], node: Node, axis: int) -> list[int] | None:
    """Those that have the result's rows along `axis`. None unless each row comes from its own."""
    operation, shapes = node.operation, [descs[name].shape for name in node.inputs]
    if not is_built_in(operation) or len(node.outputs) != 1:
        return None
    if isinstance(operation, ops.Matmul):
        return [0] if len(shapes[1]) == 2 else None
    if isinstance(operation, Norm | ops.Softmax):
        if operation.axis % len(shapes[0]) <= len(shapes[0]) + axis:
            return None
    elif not isinstance(operation, ops.Elementwise):
        return None
    cut = [k for k, shape in enumerate(shapes) if len(shape) >= -axis and shape[axis] != 1]
    rows = descs[node.outputs[0]].shape[axis]
    return cut if all(shapes[k][axis] == rows for k in cut) else None


def _part_of(x: ops.Value, window: Window) -> ops.Value:
    """It keeps the axis, so that broadcasts still line up."""
    part: ops.Value = window(x)
    if isinstance(window, ops.Slice):
        return part
    return part.reshape([*x.shape[: window.axis], 1, *x.shape[window.axis + 1 :]])
