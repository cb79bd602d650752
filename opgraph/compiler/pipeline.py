"""The passes, by name and in order."""

from __future__ import annotations

import logging
from collections.abc import Callable, Collection, Iterable

from opgraph.compiler.passes.common import merge_common_nodes
from opgraph.compiler.passes.dead import remove_dead_nodes
from opgraph.compiler.passes.decompose import decompose
from opgraph.compiler.passes.epilogue import fuse_epilogues
from opgraph.compiler.passes.fold import fold_constants
from opgraph.compiler.passes.fuse import fuse_elementwise
from opgraph.compiler.passes.gelu import recognize_gelu
from opgraph.compiler.passes.norms import recognize_norms
from opgraph.compiler.passes.simplify import simplify
from opgraph.compiler.target import Target
from opgraph.errors import ArgumentError
from opgraph.ir.graph import Graph

_log = logging.getLogger(__name__)

_PASSES: dict[str, Callable[[Graph, Target], Graph]] = {
    "dead": remove_dead_nodes,
    "simplify": simplify,
    "fold": fold_constants,
    "common": merge_common_nodes,
    "gelu": recognize_gelu,
    "norms": recognize_norms,
    "fuse": fuse_elementwise,
    "epilogue": fuse_epilogues,
}
PASSES = (*_PASSES, "pack")
"""The optimisations that `skip=` accepts. "pack" happens as weights go to the device."""

_TIDY = ("dead", "simplify", "fold", "common", "dead")


def skipped_passes(skip: Iterable[str], optimize: bool) -> frozenset[str]:
    names = [skip] if isinstance(skip, str) else list(skip)
    for name in names:
        if name not in PASSES:
            raise ArgumentError(f"expected a pass among {', '.join(PASSES)}; found {name!r}")
    return frozenset(names if optimize else PASSES)


def optimize(graph: Graph, target: Target, skip: Collection[str]) -> Graph:
    """The graph that runs. Decomposition is no optimisation, so it cannot be skipped."""

    def apply(graph: Graph, *names: str) -> Graph:
        for name in names:
            if name not in skip:
                graph = _PASSES[name](graph, target)
                _log.debug("after %s:\n%s", name, graph)
        return graph

    graph = apply(decompose(graph, target, keep_coarse=True), *_TIDY, "gelu", "norms")
    primitive = decompose(graph, target)
    if primitive is not graph:
        graph = apply(primitive, *_TIDY)
    return apply(graph, "fuse", "epilogue", "dead")
