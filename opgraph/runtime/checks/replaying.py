"""Computing again in numpy what a step kept to itself, from what the device really held."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from opgraph.ir import dtypes
from opgraph.ir.dtypes import Array
from opgraph.ir.graph import Node
from opgraph.ops.reference import evaluate_operation
from opgraph.runtime.checks.watching import Watch, Watched

_ROUNDING = 0.05  # of the largest value; what a NaN or an overflow spoils is off by far more


def has_numpy(node: Node) -> bool:
    return bool(node.operation.reference or node.operation.decompose)


def evaluate(watch: Watch, node: Node, inputs: Sequence[Array]) -> list[Array]:
    return evaluate_operation(node.operation.substitute(watch.bindings), inputs)


def replay(watch: Watch, watched: Watched, values: dict[str, Array]) -> Iterator[tuple[str, Array]]:
    """Each tensor from the sources, which are in `values`, up to `watched`. They are added to
    `values`, where what the device held is kept."""
    constants = watch.graph.constants
    for node in watched.nodes:
        values.update({n: np.asarray(constants[n]) for n in node.inputs if n in constants})
        if has_numpy(node) and all(name in values for name in node.inputs):
            results = evaluate(watch, node, [values[name] for name in node.inputs])
            computed = dict(zip(node.outputs, results, strict=True))
            values.update({name: x for name, x in computed.items() if name not in values})
            yield from computed.items()


def swallowed(
    watch: Watch, watched: Watched, sources: Mapping[str, Array], found: Array
) -> dict[str, Array]:
    """The inner tensors with a NaN or +inf that a comparison or a reduction may have hidden.

    A kernel can be wider than the nodes' dtypes, so they count only if it `found` what numpy does.
    """
    waiting = set(watched.inner)
    bad: dict[str, Array] = {}
    for name, values in replay(watch, watched, dict(sources)):
        if name == watched.name:
            return bad if _agree(found, values) else {}
        with np.errstate(invalid="ignore"):
            if name in waiting and not (values < math.inf).all():
                bad[name] = values
        waiting.discard(name)
        if not (waiting or bad):
            break
    return {}


def _agree(found: Array, expected: Array) -> bool:
    with np.errstate(all="ignore"):
        found, expected = found.astype(dtypes.FLOAT64), expected.astype(dtypes.FLOAT64)
        largest = np.abs(found[np.isfinite(found)]).max(initial=0)
        return np.allclose(found, expected, 0, _ROUNDING * largest, equal_nan=True)
