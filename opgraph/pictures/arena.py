"""A picture of a plan's arena: steps from left to right, addresses from bottom to top."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from xml.etree.ElementTree import Element

from opgraph.compiler.checker import Access
from opgraph.compiler.placement import Buffer
from opgraph.formatting import format_bytes, shorten
from opgraph.pictures import svg
from opgraph.runtime.plan import Plan

_LEFT, _TOP, _WIDTH, _HEIGHT = 90, 56, 960, 380
_TICKS = 10
_TENSOR_FILLS = ("#b9d2f5", "#a8dcd1", "#cfc4f0", "#c5e3a5", "#a9dcf0")
_WORKSPACE_FILL = "#fbd38d"


def arena_svg(plan: Plan) -> str:
    """One block for each internal tensor and workspace, from its first use to its last."""
    uses: dict[Hashable, list[Access]] = {}
    for access in sorted(plan.accesses(), key=lambda access: access.step):
        uses.setdefault(access.owner, []).append(access)
    sizes = "".join(f" {name}={size}" for name, size in plan.bindings.sizes.items())
    subject = shorten(plan.program.graph.name + sizes, 60)
    heading = f"{subject}: {len(plan.launches):,} step(s), arena {format_bytes(plan.arena_bytes)}"
    if uses:
        peak = format_bytes(plan.check())
        note = f"At most {peak} alive at once. Workspaces are orange; the rest are tensors."
    else:
        note = "No internal tensor or workspace needs memory."
    bottom = _TOP + _HEIGHT + 2 * svg.LINE_HEIGHT if uses else _TOP - svg.MARGIN
    picture = svg.new_picture(_LEFT + _WIDTH + 2 * svg.MARGIN, bottom + svg.MARGIN)
    top = svg.MARGIN + svg.FONT_SIZE
    svg.add(picture, "text", heading, x=svg.MARGIN, y=top, font_weight="bold")
    svg.add(picture, "text", note, x=svg.MARGIN, y=top + svg.LINE_HEIGHT, fill=svg.FAINT_INK)
    if uses:
        chart = svg.add(picture, "g", transform=f"translate({_LEFT} {_TOP})")
        _draw_axes(chart, len(plan.launches), plan.arena_bytes)
        origins = plan.program.graph.origins
        for (owner, accesses), fill in zip(uses.items(), itertools.cycle(_TENSOR_FILLS)):
            first_user = plan.launches[accesses[0].step].step.origins
            if isinstance(owner, Buffer):
                # Its own name may be one that the compiler made up, and a concat has many writers.
                makers = origins.get(owner.name, first_user)
                name = makers[-1].name if makers else owner.name
                hover = [f"{name}: {owner.desc.substitute(plan.bindings)}", *map(str, makers)]
                _draw_block(chart, plan, accesses, name, hover, fill)
            else:
                hover = ["workspace", *map(str, first_user)]
                _draw_block(chart, plan, accesses, "workspace", hover, _WORKSPACE_FILL)
    return svg.to_text(picture)


def _draw_axes(chart: Element, step_count: int, arena_bytes: int) -> None:
    svg.add(chart, "rect", width=_WIDTH, height=_HEIGHT, fill="#fafbfc", stroke=svg.LINE)
    labels = svg.add(chart, "g", fill=svg.FAINT_INK, text_anchor="middle")
    # A power of two, so that each label is a round number of its unit.
    for offset in range(0, arena_bytes + 1, 1 << (arena_bytes // _TICKS).bit_length()):
        y = _HEIGHT * (1 - offset / arena_bytes)
        svg.add(chart, "line", x1=-4, x2=_WIDTH, y1=y, y2=y, stroke=svg.LINE, opacity=0.3)
        svg.add(labels, "text", format_bytes(offset), x=-8, y=y + 4, text_anchor="end")
    strides = (digit * 10**power for power in range(12) for digit in (1, 2, 5))
    stride = next(stride for stride in strides if step_count <= 2 * _TICKS * stride)
    for step in range(0, step_count, stride):
        x = _WIDTH * (step + 0.5) / step_count
        svg.add(chart, "line", x1=x, x2=x, y1=_HEIGHT, y2=_HEIGHT + 4, stroke=svg.LINE)
        svg.add(labels, "text", str(step), x=x, y=_HEIGHT + svg.LINE_HEIGHT + 2)
    svg.add(labels, "text", "step", x=_WIDTH / 2, y=_HEIGHT + 2 * svg.LINE_HEIGHT + 4)


def _draw_block(
    chart: Element, plan: Plan, accesses: Sequence[Access], name: str, hover: list[str], fill: str
) -> None:
    first, last = accesses[0], accesses[-1]
    start, end = min(each.start for each in accesses), max(each.end for each in accesses)
    extent = f"{format_bytes(end - start)} at offset {start:,}, steps {first.step} to {last.step}"
    step_width, byte_height = _WIDTH / len(plan.launches), _HEIGHT / plan.arena_bytes
    x, width = first.step * step_width, (last.step + 1 - first.step) * step_width
    y, height = _HEIGHT - end * byte_height, (end - start) * byte_height
    group = svg.add_group(chart, [hover[0], extent, *hover[1:]])
    svg.add(
        group,
        "rect",
        x=x,
        y=y,
        width=max(width, 1),  # so that the smallest block can still be seen and pointed at
        height=max(height, 1),
        fill=fill,
        stroke=svg.FAINT_INK,
        stroke_width=min(0.6, width / 8),
    )
    name = shorten(name, max(int(width / svg.LETTER_WIDTH) - 1, 9))
    if height >= svg.LINE_HEIGHT and svg.text_width(name) < width:
        svg.add(group, "text", name, x=x + width / 2, y=y + height / 2 + 4, text_anchor="middle")
