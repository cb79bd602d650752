"""What the passes leave of a user's graph. It holds nothing native, so it can be pickled."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from pathlib import Path

import attrs

from opgraph.compiler import pipeline
from opgraph.compiler.guards import Guard, collect_guards
from opgraph.compiler.passes.decompose import decompose
from opgraph.compiler.target import Target
from opgraph.compiler.watching import Watcher
from opgraph.errors import GraphError
from opgraph.ir import dims
from opgraph.ir.desc import TensorDesc
from opgraph.ir.graph import Graph
from opgraph.ir.lazy import Constant
from opgraph.ir.origin import Blame
from opgraph.runtime.settings import Settings


@attrs.frozen(eq=False)
class Optimized:
    graph: Graph
    outputs: Mapping[str, TensorDesc]
    """The user's. The graph may have more, for index checks."""
    symbols: set[str]
    guards: list[Guard]
    original: Graph | None
    """Under `check_numerics`, the user's graph. The aliases then say what became of its tensors."""
    dump_folder: Path | None

    def with_constants(self, constants: Mapping[str, Constant]) -> Optimized:
        return attrs.evolve(self, graph=attrs.evolve(self.graph, constants=constants))


def optimize(graph: Graph, target: Target, skip: Collection[str], settings: Settings) -> Optimized:
    symbols = _defined_symbols(graph)
    outputs = {name: graph.descs[tensor] for name, tensor in graph.outputs.items()}
    original = graph if settings.check_numerics else None
    if original:
        graph = attrs.evolve(graph, aliases={name: name for name in graph.origins})
    watcher = Watcher(graph, settings.dump_graphdef_dir if settings.dump_graphdef else None)
    inlined = watcher.run("inline", decompose, graph, target, keep_coarse=True)
    guards = collect_guards(graph, inlined)
    graph = pipeline.optimize(inlined, target, skip, settings.precision, watcher)
    return Optimized(graph, outputs, symbols, guards, original, watcher.folder)


def _defined_symbols(graph: Graph) -> set[str]:
    """The named sizes that a run's arguments give values to. No tensor may use another."""
    declared = graph.descs_of((*graph.inputs, *graph.states))
    defined = {name for desc in declared for name in map(dims.name_of, desc.shape) if name}
    defined.update(*graph.host_inputs.values())
    origins = graph.origins
    first_use = {graph.descs[name].shape: origins[name] for name in reversed(origins)}
    for shape, origin in reversed(first_use.items()):
        if unknown := dims.symbols_of(shape) - defined:
            with Blame(*origin):
                raise GraphError(f"expected a size that an input defines, found {min(unknown)!r}")
    return defined
