"""Run the products of one input with several weights, such as Q, K and V, as one product.

What they then do to each column, such as adding a bias, is done before the result is split, so it
is still an epilogue. A product that would lose an epilogue of its own is left alone.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

import attrs
import numpy as np

from opgraph import ops
from opgraph.compiler.rewrite import Wiring, origins_of, rewrite
from opgraph.compiler.stored import find_stored
from opgraph.compiler.target import Target
from opgraph.ir import dtypes
from opgraph.ir.desc import TensorDesc
from opgraph.ir.dtypes import Array
from opgraph.ir.graph import Graph, Node
from opgraph.ir.lazy import Constant, derive
from opgraph.ops.builder import GraphBuilder
from opgraph.ops.identity import key_of

# What leaves a sibling's columns as they are, down to the sign of a zero.
_NEUTRAL: dict[type, float] = {ops.Add: -0.0, ops.Multiply: 1.0}


@attrs.frozen
class _Follower:
    """An element-wise node on a sibling's result. `rows` has None where that is the operand."""

    node: Node
    rows: tuple[Array | None, ...]

    @property
    def form(self) -> Hashable:
        kinds = (None if row is None else dtypes.name_of(row.dtype) for row in self.rows)
        return key_of(self.node.operation), *kinds


@attrs.frozen(eq=False)
class _Family:
    """In each of `steps`, a product has its follower or None. `ends` give the split's results."""

    products: Sequence[Node]
    steps: Sequence[Sequence[_Follower | None]]
    ends: Sequence[Node]


def join_sibling_products(graph: Graph, target: Target) -> Graph:
    wiring = Wiring(graph)
    families = [found for group in _groups(wiring) if (found := _family(wiring, group))]
    first_of = {family.products[0].outputs[0]: family for family in families}
    parts: dict[str, str] = {}

    def rule(node: Node, builder: GraphBuilder) -> Sequence[str] | None:
        if family := first_of.get(node.outputs[0]):
            joined = _join(wiring, family, ops.Value(builder, node.inputs[0]))
            parts.update(zip((end.outputs[0] for end in family.ends), joined, strict=True))
        return [parts[node.outputs[0]]] if node.outputs[0] in parts else None

    return rewrite(graph, rule)


def _groups(wiring: Wiring) -> list[list[Node]]:
    """Siblings are equally many layers from the results, or one's part would be kept too long."""
    groups: dict[Hashable, list[Node]] = defaultdict(list)
    layers: dict[Node, int] = {}
    for node in reversed(wiring.graph.nodes):
        readers = (reader for name in node.outputs for reader in wiring.readers[name])
        layers[node] = max((layers[reader] for reader in readers), default=0)
        if not isinstance(node.operation, ops.Matmul | ops.Linear):
            continue
        if (weight := find_stored(wiring, node, 1)) is None or weight.values.ndim != 2:
            continue
        layers[node] += 1
        biases = [_row(wiring, node, position) for position in range(2, len(node.inputs))]
        rows = [bias for bias in biases if bias is not None]
        if weight.values.size and not weight.is_shared and len(rows) == len(biases):
            kinds = [dtypes.name_of(each.dtype) for each in (weight.values, *rows)]
            groups[node.operation, node.inputs[0], layers[node], *kinds].append(node)
    return [group[::-1] for group in groups.values()]


def _family(wiring: Wiring, products: Sequence[Node]) -> _Family | None:
    while len(products) > 1:
        steps, ends = [], list(products)
        while step := _next_step([_follower(wiring, end) for end in ends]):
            steps.append(step)
            ends = [each.node if each else end for each, end in zip(step, ends, strict=True)]
        # Work that joins two siblings, as in a gated layer, is one step with or without this pass.
        work = [_elementwise_after(wiring, end) for end in ends]
        uses = Counter(node for nodes in work for node in nodes)
        kept = [
            product
            for product, nodes in zip(products, work, strict=True)
            if not nodes or any(uses[node] > 1 for node in nodes)
        ]
        if len(kept) == len(products):
            return _Family(products, steps, ends)
        products = kept
    return None


def _next_step(followers: Sequence[_Follower | None]) -> list[_Follower | None]:
    for leader in filter(None, followers):
        step = [each if each and each.form == leader.form else None for each in followers]
        has_one_row = sum(row is not None for row in leader.rows) == 1
        if all(step) or (type(leader.node.operation) in _NEUTRAL and has_one_row):
            return step
    return []


def _follower(wiring: Wiring, end: Node) -> _Follower | None:
    (tensor,) = end.outputs
    node = next(iter(wiring.readers[tensor]), None)
    if (
        not node
        or not isinstance(node.operation, ops.Elementwise)
        or wiring.escapes(tensor, [node])
    ):
        return None
    others = {i: _row(wiring, node, i) for i, name in enumerate(node.inputs) if name != tensor}
    before, after = wiring.graph.descs_of([tensor, *node.outputs])
    if before.shape != after.shape or any(row is None for row in others.values()):
        return None
    return _Follower(node, tuple(map(others.get, range(len(node.inputs)))))


def _row(wiring: Wiring, node: Node, position: int) -> Array | None:
    """The operand, if it is a constant that is the same for every row."""
    stored = find_stored(wiring, node, position)
    if stored is None or not set(stored.values.shape[:-1]) <= {1}:
        return None
    return np.ravel(stored.values).astype(wiring.graph.descs[node.inputs[position]].dtype)


def _elementwise_after(wiring: Wiring, end: Node) -> set[Node]:
    found: set[Node] = set()
    pending = [end]
    while pending:
        for reader in wiring.readers[pending.pop().outputs[0]]:
            if isinstance(reader.operation, ops.Elementwise) and reader not in found:
                found.add(reader)
                pending.append(reader)
    return found


def _join(wiring: Wiring, family: _Family, x: ops.Value) -> list[str]:
    builder, products = x.builder, family.products
    operation = products[0].operation
    widths: list[Any] = [wiring.graph.descs[node.outputs[0]].shape[-1] for node in products]

    def joined_row(rows: Sequence[Any]) -> ops.Value:
        if len({row.tobytes() for row in rows}) == 1 and rows[0].size == 1:
            return builder.constant(rows[0].reshape(()))
        return builder.constant(np.concatenate(list(map(np.broadcast_to, rows, widths))))

    with builder.standing_for(origins_of(products)):
        axis = 0 if operation == ops.Linear(transpose_weight=True) else 1
        weights = [found.values for node in products if (found := find_stored(wiring, node, 1))]
        biases = [
            joined_row([_row(wiring, node, position) for node in products])
            for position in range(2, len(products[0].inputs))
        ]
        result = operation(x, builder.constant(_concatenated(weights, axis)), *biases)
    for step in family.steps:
        followers = list(filter(None, step))
        leader, operands = followers[0], []
        for position, row in enumerate(leader.rows):
            if row is None:
                operands.append(result)
                continue
            neutral = np.full(1, _NEUTRAL.get(type(leader.node.operation), 0)).astype(row.dtype)
            operands.append(joined_row([each.rows[position] if each else neutral for each in step]))
        with builder.standing_for(origins_of(each.node for each in followers)):
            result = leader.node.operation(*operands)
    with builder.standing_for(origins_of(family.ends)):
        return [part.name for part in ops.split(result, widths, -1)]


def _concatenated(weights: Sequence[Constant], axis: int) -> Constant:
    """Lazy, so that the copy exists only while it is being packed."""
    shape = list(weights[0].shape)
    shape[axis] = sum(weight.shape[axis] for weight in weights)
    desc = TensorDesc(shape, weights[0].dtype)
    return derive(weights, [desc], lambda *arrays: [np.concatenate(arrays, axis)])[0]
