"""A picture of latency by batch size, with both axes logarithmic."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from xml.etree.ElementTree import Element

from opgraph.benchmarking.report import Result
from opgraph.benchmarking.summary import figure
from opgraph.formatting import shorten
from opgraph.pictures import svg

_LEFT, _TOP, _WIDTH, _HEIGHT, _INSET = 90, 56, 720, 340, 24
_COLOURS = ("#2f6fc4", "#d9730d", "#2f9158", "#c0392b", "#7e57c2", "#00838f", "#8d6e63", "#c2408f")
_MOST_TICKS = 12


class _Scale:
    def __init__(self, values: Sequence[float], start: float, end: float) -> None:
        self._low, self._span = math.log(min(values)), math.log(max(values) / min(values))
        self._start, self._length = start, end - start

    def __call__(self, value: float) -> float:
        return self._start + self._length * (math.log(value) - self._low) / self._span


def latency_svg(results: Iterable[Result], device: str) -> str | None:
    """A line for each file, if any was timed at two batch sizes."""
    lines: dict[Path, list[Result]] = {}
    for result in results:
        if result["status"] == "ok" and result["is_batched"]:
            lines.setdefault(result["spec_path"], []).append(result)
    if not any(len(line) > 1 for line in lines.values()):
        return None
    points = list(itertools.chain(*lines.values()))
    batches = sorted({point["batch_size"] for point in points})
    ticks = _ticks([point["timing_ms"][name] for point in points for name in ("min", "p95")])
    x, y = _Scale(batches, _INSET, _WIDTH - _INSET), _Scale(ticks, _HEIGHT, 0)

    legend = _HEIGHT + 4 * svg.LINE_HEIGHT
    height = _TOP + legend + len(lines) * svg.LINE_HEIGHT
    picture = svg.new_picture(_LEFT + _WIDTH + 2 * svg.MARGIN, height)
    top, note = svg.MARGIN + svg.FONT_SIZE, "Points are medians. Bars run from the minimum to p95."
    svg.add(picture, "text", f"Latency on {device}", x=svg.MARGIN, y=top, font_weight="bold")
    svg.add(picture, "text", note, x=svg.MARGIN, y=top + svg.LINE_HEIGHT, fill=svg.FAINT_INK)
    chart = svg.add(picture, "g", transform=f"translate({_LEFT} {_TOP})")
    _draw_axes(chart, x, y, batches, ticks)
    for row, (path, colour) in enumerate(zip(lines, itertools.cycle(_COLOURS))):
        group = svg.add(chart, "g", fill=colour)
        _draw_line(group, x, y, sorted(lines[path], key=lambda point: point["batch_size"]), colour)
        svg.add(group, "text", shorten(str(path), 100), y=legend + row * svg.LINE_HEIGHT)
    return svg.to_text(picture)


def _ticks(times: Sequence[float]) -> list[float]:
    """Round numbers from just below the times to just above."""
    low, high = min(times), max(times)
    powers = range(math.floor(math.log10(low)) - 1, math.ceil(math.log10(high)) + 2)
    digits = (1, 2, 5) if 3 * math.log10(high / low) < _MOST_TICKS else (1,)
    rounds = [digit * 10.0**power for power in powers for digit in digits]
    first, last = max(r for r in rounds if r <= low), min(r for r in rounds if r > high)
    return [value for value in rounds if first <= value <= last]


def _draw_axes(
    chart: Element, x: _Scale, y: _Scale, batches: Sequence[int], ticks: Sequence[float]
) -> None:
    svg.add(chart, "rect", width=_WIDTH, height=_HEIGHT, fill="#fafbfc", stroke=svg.LINE)
    labels = svg.add(chart, "g", fill=svg.FAINT_INK, text_anchor="middle")
    for tick in ticks:
        svg.add(chart, "line", x1=-4, x2=_WIDTH, y1=y(tick), y2=y(tick), stroke="#d5dae1")
        svg.add(labels, "text", f"{tick:g} ms", x=-8, y=y(tick) + 4, text_anchor="end")
    taken = -math.inf
    for batch in batches:
        middle, half = x(batch), svg.text_width(f"{batch} ") / 2
        svg.add(chart, "line", x1=middle, x2=middle, y1=_HEIGHT, y2=_HEIGHT + 4, stroke=svg.LINE)
        if middle - half > taken:
            svg.add(labels, "text", str(batch), x=middle, y=_HEIGHT + svg.LINE_HEIGHT + 2)
            taken = middle + half
    svg.add(labels, "text", "batch size", x=_WIDTH / 2, y=_HEIGHT + 2 * svg.LINE_HEIGHT + 4)


def _draw_line(group: Element, x: _Scale, y: _Scale, line: Sequence[Result], colour: str) -> None:
    places = [(x(point["batch_size"]), y(point["timing_ms"]["p50"])) for point in line]
    corners = " ".join(f"{across:.1f},{down:.1f}" for across, down in places)
    svg.add(group, "polyline", points=corners, fill="none", stroke=colour, stroke_width=1.5)
    for point, (across, down) in zip(line, places, strict=True):
        timing, rate = point["timing_ms"], figure(point["samples_per_second"])
        hover = [f"batch {point['batch_size']}: {figure(timing['p50'])} ms", f"{rate} samples/s"]
        mark, ends = svg.add_group(group, hover), {"y1": y(timing["min"]), "y2": y(timing["p95"])}
        svg.add(mark, "line", "", x1=across, x2=across, stroke=colour, **ends)
        svg.add(mark, "circle", cx=across, cy=down, r=3.5)
