"""The words for a culprit: what it made, from which inputs, and what led there."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from opgraph.ir import dtypes
from opgraph.ir.desc import TensorDesc
from opgraph.ir.dtypes import Array
from opgraph.ir.origin import describe
from opgraph.runtime.checks.culprits import Culprit
from opgraph.runtime.checks.watching import Watch

Extent = tuple[float, float]
"""The lowest and the highest value. One NaN makes both NaN."""

_LINKS_SHOWN = 8
_INPUTS_SHOWN = 8
_DEEDS = {
    "node": "made {kind} from finite inputs",
    "infinity": "made NaN from an infinity",
    "kernel": "its kernel made {kind}, where numpy does not from the same inputs",
    "given": "{holder}holds NaN",
}


def extent_of(values: Array) -> Extent:
    if not values.size:
        return 0, 0
    with np.errstate(invalid="ignore"):
        wide = values.astype(dtypes.FLOAT32) if values.itemsize == 2 else values
        return float(wide.min()), float(wide.max())


def describe_culprit(
    watch: Watch, culprit: Culprit, values: Mapping[str, Array], extents: Mapping[str, Extent]
) -> str:
    name, where = culprit.tensor, culprit.where
    holder = f"the constant {watch.label(name)} " if name in watch.graph.constants else ""
    deed = _DEEDS[culprit.cause].format(kind=culprit.kind, holder=holder)
    first = [int(index) for index in np.unravel_index(where.argmax(), where.shape)]
    lines = [f"{deed}: {where.sum()} of {where.size} values, the first at {first}"]
    if culprit.cause == "kernel" and len(culprit.origins) > 1:
        lines.append("with optimize=False, each of these nodes has a kernel of its own")
    if culprit.first_nan:
        lines.append(f"that became NaN at {culprit.first_nan}")
    if node := watch.wiring.writers.get(name):
        inputs = [*dict.fromkeys(node.inputs)]
        worst_first = sorted(inputs, key=lambda each: bool(np.isfinite(values[each]).all()))
        shown = worst_first[:_INPUTS_SHOWN]
        lines += [f"operand {watch.label(each)} {_summary(values[each])}" for each in shown]
        lines += [f"result {_summary(values[name])}", "chain:"]
        lines += [f"  {link}" for link in _chain(watch, name, values, extents)]
    else:
        lines.append(f"{watch.label(name)} {_summary(values[name])}")
    return "\n  ".join(lines)


def _summary(values: Array) -> str:
    with np.errstate(all="ignore"):
        wide = values.astype(dtypes.FLOAT64)
        finite = wide[np.isfinite(wide)]
        span = f"{finite.min():.4g} to {finite.max():.4g}" if finite.size else ""
        parts = [f"{span}, mean {finite.mean():.4g}"] if span else []
    masks = {
        "negative": finite < 0,
        "zero": finite == 0,
        "NaN": np.isnan(wide),
        "+inf": wide == math.inf,
        "-inf": wide == -math.inf,
    }
    parts += [f"{mask.sum()} {label}" for label, mask in masks.items() if mask.any()]
    return f"{TensorDesc.of(values)}: {', '.join(parts) or 'empty'}"


def _chain(
    watch: Watch, name: str, values: Mapping[str, Array], extents: Mapping[str, Extent]
) -> list[str]:
    """The way from an input to `name`, through the operand with the largest values at each node."""
    graph, writers = watch.graph, watch.wiring.writers

    def extent(tensor: str) -> Extent | None:
        return extent_of(values[tensor]) if tensor in values else extents.get(tensor)

    def weight(tensor: str) -> tuple[bool, float]:
        largest = max(map(abs, extent(tensor) or (0,)))
        return tensor not in graph.constants, math.inf if math.isnan(largest) else largest

    path, origins, tensor = [name], graph.origins, name
    while (node := writers.get(tensor)) and node.inputs:
        tensor = max(node.inputs, key=weight)
        if origins.get(tensor) != node.origins:
            path.append(tensor)

    def link(tensor: str) -> str:
        maker = (
            describe(origins[tensor]) if tensor in origins else f"constant {watch.label(tensor)}"
        )
        known = extent(tensor)
        if known is None:
            return maker
        return f"{maker}: " + ("NaN" if math.isnan(known[0]) else "{:.4g} to {:.4g}".format(*known))

    *nearer, source = path
    hidden = len(nearer) - _LINKS_SHOWN
    gap = [f"and {hidden} more, then"] if hidden > 0 else []
    return [link(source), *gap, *map(link, reversed(nearer[:_LINKS_SHOWN]))]
