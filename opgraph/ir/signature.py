"""Matching the shapes that a caller passes against the declared ones, to learn the named sizes."""

from __future__ import annotations

from collections.abc import Mapping

from opgraph.errors import SizeConflictError
from opgraph.ir import dims
from opgraph.ir.desc import format_shape, require_shape
from opgraph.ir.dims import Bindings, Dim, Shape
from opgraph.ir.graph import Graph
from opgraph.ir.origin import Blame


def match_shapes(graph: Graph, shapes: Mapping[str, Shape], known: Mapping[str, Dim]) -> Bindings:
    """Bind the sizes named in the inputs and states of `graph`, given their actual `shapes`."""
    sizes = dict(known)
    sources: dict[str, str] = {}
    for name, found in shapes.items():
        declared = graph.descs[name].shape
        with Blame(graph.declarations[name]):
            if len(found) != len(declared):
                require_shape("a tensor", found, declared)
            for dim, size in zip(declared, found, strict=True):
                symbol = None if isinstance(dim, int) else dims.name_of(dim)
                if symbol is None:
                    continue
                if symbol not in sizes:
                    sizes[symbol], sources[symbol] = size, f" as in {name!r}"
                elif dims.differ(sizes[symbol], size):
                    raise SizeConflictError(
                        f"expected shape {format_shape(declared)} with {symbol} = "
                        f"{sizes[symbol]}{sources.get(symbol, '')}, found {format_shape(found)}"
                    )
    bindings = Bindings(sizes)
    for name, found in shapes.items():
        with Blame(graph.declarations[name]):
            expected = tuple(map(bindings.substitute, graph.descs[name].shape))
            require_shape("a tensor", found, expected)
    return bindings
