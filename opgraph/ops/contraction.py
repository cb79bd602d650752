"""Einstein summation, as transposes, sums and batched matrix products."""

from __future__ import annotations

import re
from collections.abc import Sequence

from opgraph.errors import ShapeError
from opgraph.ir import dims
from opgraph.ir.desc import product, require_shape
from opgraph.ir.origin import blame_call
from opgraph.ops import views
from opgraph.ops.elementwise import where
from opgraph.ops.sizes import positions
from opgraph.ops.value import Value

_TERM = r"[a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*"
Labels = list[str]


@blame_call("einsum")
def einsum(equation: str, *operands: Value) -> Value:
    """numpy's `einsum`. Operands are multiplied from left to right."""
    terms, output = _parse(equation, operands)
    x, labels = _without_repeats(operands[0], terms[0])
    for position in range(1, len(terms)):
        needed = {*output, *(label for term in terms[position + 1 :] for label in term)}
        x, labels = _contract(
            x, labels, *_without_repeats(operands[position], terms[position]), needed
        )
    x, labels = _sum_except(x, labels, set(output))
    return x.transpose([labels.index(label) for label in output])


def _parse(equation: str, operands: Sequence[Value]) -> tuple[list[Labels], Labels]:
    text = "".join(equation.split())
    left, arrow, right = text.partition("->")
    parts = left.split(",")
    if not re.fullmatch(f"{_TERM}(,{_TERM})*(->{_TERM})?", text) or len(parts) != len(operands):
        raise ShapeError(f"expected an equation for {len(operands)} operand(s), found {equation!r}")

    def labels_of(term: str, hidden: int) -> Labels:
        """The axes under an ellipsis are numbered from the right, as broadcasting aligns them."""
        before, dots, after = term.partition("...")
        return [*before, *map(str, reversed(range(hidden if dots else 0))), *after]

    terms = [labels_of(t, x.ndim - len(t) + 3) for t, x in zip(parts, operands, strict=True)]
    for part, term, x in zip(parts, terms, operands, strict=True):
        if len(term) != x.ndim:
            raise ShapeError(f"expected an operand with the axes {part!r}, found {x.desc}")
    used = [label for term in terms for label in term]
    if not arrow:
        right = "..." + "".join(sorted(c for c in used if c.isalpha() and used.count(c) == 1))
    output = labels_of(right, len({label for label in used if label.isdigit()}))
    if len(set(output)) < len(output) or not set(output) <= set(used):
        raise ShapeError(f"expected distinct output axes that the inputs have, found {right!r}")
    return terms, output


def _without_repeats(x: Value, labels: Labels) -> tuple[Value, Labels]:
    """The diagonal over each label that is used twice."""
    for axis in reversed(range(len(labels))):
        first = labels.index(labels[axis])
        if first != axis:
            require_shape("a diagonal", (x.shape[axis],), (x.shape[first],))
            x = where(positions(x, axis) == positions(x, first), x, 0).sum(axis)
            labels = labels[:axis] + labels[axis + 1 :]
    return x, labels


def _sum_except(x: Value, labels: Labels, kept: set[str]) -> tuple[Value, Labels]:
    summed = [axis for axis, label in enumerate(labels) if label not in kept]
    return x.sum(summed) if summed else x, [label for label in labels if label in kept]


def _contract(
    a: Value, left: Labels, b: Value, right: Labels, needed: set[str]
) -> tuple[Value, Labels]:
    a, left = _sum_except(a, left, needed | set(right))
    b, right = _sum_except(b, right, needed | set(left))
    batch = [label for label in left if label in right and label in needed]
    inner = [label for label in left if label in right and label not in needed]
    rows = [label for label in left if label not in right]
    columns = [label for label in right if label not in left]
    a_sizes, b_sizes = dict(zip(left, a.shape, strict=True)), dict(zip(right, b.shape, strict=True))
    depths = {label: dims.broadcast(a_sizes[label], b_sizes[label]) for label in inner}

    def matrices(x: Value, own: Labels, first: Labels, second: Labels) -> Value:
        sizes = {**dict(zip(own, x.shape, strict=True)), **depths}
        order = [*batch, *first, *second]
        x = views.broadcast_to(
            x.transpose([own.index(c) for c in order]), [sizes[c] for c in order]
        )
        merged = (product(sizes[label] for label in group) for group in (first, second))
        return x.reshape([*x.shape[: len(batch)], *merged])

    result = matrices(a, left, rows, inner) @ matrices(b, right, inner, columns)
    shape = [
        *result.shape[:-2],
        *map(a_sizes.__getitem__, rows),
        *map(b_sizes.__getitem__, columns),
    ]
    return result.reshape(shape), [*batch, *rows, *columns]
