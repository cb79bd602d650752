"""The passes, by name and in order."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable

from opgraph import logs
from opgraph.compiler.passes.attention import recognize_attention
from opgraph.compiler.passes.batch_norm import fold_batch_norms
from opgraph.compiler.passes.common import merge_common_nodes
from opgraph.compiler.passes.dead import remove_dead_nodes
from opgraph.compiler.passes.decompose import decompose
from opgraph.compiler.passes.epilogue import fuse_epilogues
from opgraph.compiler.passes.fold import fold_constants
from opgraph.compiler.passes.fuse import fuse_elementwise
from opgraph.compiler.passes.gelu import recognize_gelu
from opgraph.compiler.passes.indices import guard_indices
from opgraph.compiler.passes.norms import recognize_norms
from opgraph.compiler.passes.ranges import check_ranges_first
from opgraph.compiler.passes.rows import unflatten_rows
from opgraph.compiler.passes.siblings import join_sibling_products
from opgraph.compiler.passes.simplify import simplify
from opgraph.compiler.passes.sliced import skip_unused_rows
from opgraph.compiler.passes.softmax import recognize_softmax
from opgraph.compiler.passes.tied import share_tied_weights
from opgraph.compiler.passes.transposes import cancel_transposes
from opgraph.compiler.passes.turns import chain_exchanges
from opgraph.compiler.target import Target
from opgraph.compiler.watching import Watcher
from opgraph.errors import ArgumentError
from opgraph.ir.graph import Graph, as_names
from opgraph.ir.precision import DEFAULT

_PASSES: dict[str, Callable[[Graph, Target], Graph]] = {
    "dead": remove_dead_nodes,
    "simplify": simplify,
    "fold": fold_constants,
    "common": merge_common_nodes,
    "rows": unflatten_rows,
    "gelu": recognize_gelu,
    "norms": recognize_norms,
    "softmax": recognize_softmax,
    "attention": recognize_attention,
    "batch_norm": fold_batch_norms,
    "sliced": skip_unused_rows,
    "tied": share_tied_weights,
    "siblings": join_sibling_products,
    "transposes": cancel_transposes,
    "fuse": fuse_elementwise,
    "epilogue": fuse_epilogues,
}
PASSES = (*_PASSES, "pack")
"""The optimisations that `skip=` accepts. "pack" happens as weights go to the device."""

_TIDY = ("dead", "simplify", "fold", "common", "dead")

# Their logs must exist before `vmodule` can name them.
for _pass in (*_PASSES.values(), decompose, check_ranges_first, guard_indices):
    logs.Log(_pass.__module__)
logs.Log("opgraph.compiler.passes.precision")


def skipped_passes(skip: Iterable[str], optimize: bool) -> frozenset[str]:
    names = as_names(skip or ())
    for name in names:
        if name not in PASSES:
            raise ArgumentError(f"expected a pass among {', '.join(PASSES)}; found {name!r}")
    return frozenset(names if optimize else PASSES)


def optimize(
    graph: Graph,
    target: Target,
    skip: Collection[str],
    precision: str = DEFAULT,
    watcher: Watcher | None = None,
) -> Graph:
    """The graph that runs. Decomposition, index guards and `precision` are never skipped."""
    run = (watcher or Watcher(graph)).run

    def apply(graph: Graph, *names: str) -> Graph:
        for name in names:
            if name not in skip:
                graph = run(name, _PASSES[name], graph, target)
        return graph

    graph = run("decompose", decompose, graph, target, keep_coarse=True)
    graph = apply(run("turns", chain_exchanges, graph), *_TIDY, "rows", "dead")
    graph = run("ranges", check_ranges_first, graph)
    if not target.checks_indices:
        graph = run("indices", guard_indices, graph)
    recognized = apply(graph, "gelu", "norms", "softmax", "attention", "batch_norm")
    sliced = apply(recognized, "sliced")
    joined = apply(sliced if sliced is recognized else apply(sliced, "dead"), "tied", "siblings")
    if precision != DEFAULT:  # and so loaded only now
        from opgraph.compiler.passes.precision import expose_products, narrow_products

        exposed = apply(run("expose_products", expose_products, joined, target), *_TIDY)
        joined = run("precision", narrow_products, exposed, precision)
    primitive = run("decompose", decompose, joined, target)
    if primitive is not graph or not target.checks_indices:
        graph = apply(primitive, "transposes", *_TIDY)
    return apply(graph, "fuse", "epilogue", "dead")
