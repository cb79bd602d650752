"""Pictures of graphs and of memory, as SVG that needs no script, style sheet or outside file."""

from opgraph.pictures.arena import arena_svg
from opgraph.pictures.graph import graph_svg

__all__ = ["arena_svg", "graph_svg"]
