"""Finding everything that the outputs need and that cannot be read."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

# Importing these fills CONVERTERS.
from opgraph.importers.tensorflow import indexing, layers, maths, tensors  # noqa: F401
from opgraph.importers.tensorflow.boundary import PLACEHOLDER, Declared
from opgraph.importers.tensorflow.graph import CALLS, GraphNode
from opgraph.importers.tensorflow.node import CONVERTERS
from opgraph.importers.tensorflow.variables import VARIABLES
from opgraph.ir.dtypes import KINDS

SUPPORTED = frozenset([*CONVERTERS, *VARIABLES, PLACEHOLDER, *CALLS])

# These change the results even from behind a control edge.
_EFFECTS = {
    "it changes a variable": r"Assign.*|(Resource)?(Sparse)?Apply.*|(Resource)?CountUpTo"
    r"|(Resource)?Scatter(Nd)?(Update|Add|Sub|Mul|Div|Min|Max)|.*StridedSliceAssign",
    "control flow is not supported": r"(Ref)?(Switch|Merge|Enter|Exit|NextIteration)|LoopCond",
}
_REASONS = {
    "branches and loops are not supported": r"(Stateless)?(If|While|Case)",
    "its output's shape depends on the data": r"Where|Unique.*|NonMaxSuppression.*|Dynamic.*",
    "random numbers are not supported": r"(Stateless)?(Random.*|TruncatedNormal.*|Multinomial)",
    "its function is not in the file": "|".join(CALLS),
    "not supported": r"(?s).*",
}


def _refusal(node: GraphNode, reasons: dict[str, str]) -> Iterator[tuple[str, str]]:
    for reason, pattern in reasons.items():
        if re.fullmatch(pattern, node.op):
            yield f"op {node.op!r} ({reason})", f"node {node.name!r}"
            return


def problems(
    needed: Iterable[GraphNode], awaited: Iterable[GraphNode], inputs: Iterable[Declared]
) -> Iterator[tuple[str, str]]:
    """`awaited` are the nodes that only control edges lead to."""
    for each in inputs:
        if each.dtype not in KINDS:
            yield f"dtype {each.dtype}", f"input {str(each.tensor)!r}"
    for node in needed:
        if node.op not in SUPPORTED or node.op in CALLS:  # a call is left only if it failed
            yield from _refusal(node, _EFFECTS | _REASONS)
        # A variable's handle stands for its value, and may be passed along.
        for name in sorted(set(node.types().values()) - KINDS.keys() - {"resource"}):
            yield f"dtype {name}", f"node {node.name!r}"
    for node in awaited:
        yield from _refusal(node, _EFFECTS)
