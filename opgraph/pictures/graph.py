"""A picture of a graph. Constants would double its size, so they appear only on hover."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element

from opgraph import ops
from opgraph.formatting import shorten
from opgraph.ir.graph import Graph, Node
from opgraph.pictures import svg
from opgraph.pictures.labels import members, short_name
from opgraph.pictures.layout import Item, Layout, lay_out

_LABEL_LENGTH = 44
_MEMBER_LENGTH, _MEMBER_LINES = 32, 4
_OUTPUTS_SHOWN = 3
_HOVER_LENGTH = 200
_PADDING = 8
_PORT_SPACING = 24
_HEADING = 2 * svg.LINE_HEIGHT


class _Style(NamedTuple):
    fill: str
    stroke: str
    rx: int = 4


_GIVEN = _Style("#e3f6e8", "#3f9154", 12)
_RESULT = _Style("#fde8ec", "#c0566b", 12)
_PLAIN = _Style("#e8f0fc", "#5b83c0")
_FUSED = _Style("#fff1d6", "#c98a1b")
_VIEW = _Style("#f6f7f9", "#b4bcc7")


class _Label(NamedTuple):
    style: _Style
    lines: Sequence[str]
    hover: Sequence[str]
    reads: Sequence[str] = ()
    writes: Sequence[str] = ()


def graph_svg(graph: Graph, limit: int | None = None) -> str:
    """Data flows downwards. With a `limit`, only that many nodes are drawn, the first to run."""
    nodes = graph.nodes[:limit]
    labels: dict[Item, _Label] = {}
    writers: dict[str, Item] = {}
    for label in _labels(graph, nodes):
        lines = [shorten(line, _LABEL_LENGTH) for line in label.lines]
        box = Item(
            max(map(svg.text_width, lines)) + 2 * _PADDING,
            len(lines) * svg.LINE_HEIGHT + _PADDING,
            list(dict.fromkeys(writers[name] for name in label.reads if name in writers)),
        )
        labels[box] = label._replace(lines=lines)
        writers.update(dict.fromkeys(label.writes, box))
    layout = lay_out(list(labels))

    part = f"the first {len(nodes):,} of " if len(nodes) < len(graph.nodes) else ""
    heading = f"{shorten(graph.name, _LABEL_LENGTH)}: {part}{len(graph.nodes):,} node(s)"
    picture = svg.new_picture(
        max(layout.width, svg.text_width(heading)) + 2 * svg.MARGIN,
        max(layout.bottoms, default=0) + _HEADING + 2 * svg.MARGIN,
    )
    svg.add(picture, "text", heading, x=svg.MARGIN, y=svg.MARGIN + svg.FONT_SIZE)
    body = svg.add(picture, "g", transform=f"translate({svg.MARGIN} {svg.MARGIN + _HEADING})")
    edges = svg.add(body, "g", fill="none", stroke=svg.LINE, stroke_width=1.2)
    for item in (*layout.lanes, *labels):
        if item.sources:
            svg.add(edges, "path", d=" ".join(_edges_into(item, layout)))
    boxes = svg.add(body, "g", text_anchor="middle")
    for box, label in labels.items():
        _draw_box(boxes, box, layout.tops[box.first], label)
    return svg.to_text(picture)


def _labels(graph: Graph, nodes: Sequence[Node]) -> Iterator[_Label]:
    for name in (*graph.inputs, *graph.states):
        origin, desc = graph.declarations[name], str(graph.descs[name])
        yield _Label(_GIVEN, [f"{origin.kind} {name}", desc], [str(origin), desc], writes=[name])
    for name, sizes in graph.host_inputs.items():
        hover = [str(graph.declarations[name])]
        yield _Label(_GIVEN, [f"input {name}", f"sizes {', '.join(sizes)}"], hover)
    computed = graph.origins.keys()
    for node in nodes:
        yield _node_label(graph, node, [name for name in node.inputs if name not in computed])
    hidden = {name for node in graph.nodes[len(nodes) :] for name in node.outputs}
    for kind, results in (("output", graph.outputs), ("update", graph.updates)):
        for name, tensor in results.items():
            if tensor not in hidden:
                lines = [f"{kind} {name}", str(graph.descs[tensor])]
                yield _Label(_RESULT, lines, lines, reads=[tensor])


def _node_label(graph: Graph, node: Node, constants: Iterable[str]) -> _Label:
    operation, fused = node.operation, members(node.operation)
    lines = [short_name(operation)]
    lines += textwrap.wrap(", ".join(fused), _MEMBER_LENGTH, max_lines=_MEMBER_LINES)
    lines += map(str, graph.descs_of(node.outputs[:_OUTPUTS_SHOWN]))
    if len(node.outputs) > _OUTPUTS_SHOWN:
        lines.append(f"and {len(node.outputs) - _OUTPUTS_SHOWN} more")
    hover = [
        # A parameter may be a whole array, but a fused program is worth its length.
        str(operation) if fused else shorten(str(operation), _HOVER_LENGTH),
        *map(str, node.origins),
        *(f"constant {name}: {graph.descs[name]}" for name in constants),
        *(f"writes {name}: {graph.descs[name]}" for name in node.outputs),
    ]
    style = _FUSED if fused else _VIEW if isinstance(operation, ops.View) else _PLAIN
    return _Label(style, lines, hover, node.inputs, node.outputs)


def _edges_into(item: Item, layout: Layout) -> Iterator[str]:
    """Path commands. Each edge drops to the end of its row, and only there bends."""
    start, end = layout.bottoms[item.first - 1], layout.tops[item.first]
    sources = sorted(item.sources, key=lambda source: source.x)
    # The edge from straight above, if there is one, stays straight.
    above = (position for position, source in enumerate(sources) if source.x == item.x)
    central = next(above, (len(sources) - 1) / 2)
    spacing = min(item.width / 2 / (max(central, len(sources) - 1 - central) + 1), _PORT_SPACING)
    for position, source in enumerate(sources):
        x = item.x + (position - central) * spacing
        top = start if source.is_lane else layout.tops[source.first] + source.height
        # The curve ends a little early, so that the arrowhead sits on a straight piece.
        middle, arrival = (start + end - 5) / 2, end - 5
        yield f"M{source.x:.0f} {top:.0f} V{start:.0f}"
        yield f"C{source.x:.0f} {middle:.0f} {x:.0f} {middle:.0f} {x:.0f} {arrival:.0f}"
        yield f"V{layout.bottoms[item.last]:.0f}" if item.is_lane else "v5 m-3 -5 l3 5 l3 -5"


def _draw_box(parent: Element, box: Item, top: float, label: _Label) -> None:
    group = svg.add_group(parent, label.hover)
    left = box.x - box.width / 2
    svg.add(
        group, "rect", x=left, y=top, width=box.width, height=box.height, **label.style._asdict()
    )
    for number, line in enumerate(label.lines):
        emphasis = {"fill": svg.FAINT_INK} if number else {"font_weight": "bold"}
        svg.add(group, "text", line, x=box.x, y=top + (number + 1) * svg.LINE_HEIGHT, **emphasis)
