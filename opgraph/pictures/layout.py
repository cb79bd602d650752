"""Placing the boxes of a DAG in rows, from top to bottom.

All the edges from one box that skip rows share one lane: a thin upright item that reserves room in
those rows. So edges bend only between rows and never cross a box, and there are at most two items
a box, where the usual placeholder for each edge and row would be quadratic.

Items are joined into straight chains. The longest is the spine, and the others are stacked against
it on both sides, short ones first, so that a skip connection goes around what it skips.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import attrs
import numpy as np

_COLUMN_GAP = 14
_ROW_GAP = 22
_LARGEST_ROW_GAP = 200
_LARGEST_LIFT = 12


@attrs.define(eq=False)
class Item:
    """A box or a lane. `x` is its middle, and it stands in the rows from `first` to `last`."""

    width: float
    height: float
    sources: list[Item] = attrs.Factory(list)
    is_lane: bool = False
    first: int = 0
    last: int = 0
    x: float = 0


@attrs.frozen
class Layout:
    """`tops` and `bottoms` bound each row."""

    lanes: list[Item]
    tops: list[float]
    bottoms: list[float]
    width: float


@attrs.define(eq=False)
class _Chain:
    """Items from top to bottom. `reach` is its rows and those of the chains that hang on it."""

    items: list[Item]
    reach: range
    children: list[_Chain] = attrs.Factory(list)


def lay_out(boxes: Sequence[Item]) -> Layout:
    """Place `boxes`, which follow their sources. A distant source is replaced by its lane."""
    depths = _assign_rows(boxes)
    lanes = _add_lanes(boxes)
    items = [*boxes, *lanes]
    row_count = max((box.first for box in boxes), default=-1) + 1
    width = 0.0
    for spine in _hang(_chains(items, depths)):
        width = _stack(spine, width) + 2 * _COLUMN_GAP

    heights, gaps = [0.0] * row_count, [0.0] * row_count
    for item in items:
        row = item.first
        heights[row] = max(heights[row], item.height)
        for source in item.sources:
            # An edge that goes far sideways needs more height, or it would merge with the others.
            gap = _ROW_GAP + max(math.sqrt(abs(source.x - item.x)) - 8, 0) * 2
            gaps[row] = max(gaps[row], min(gap, _LARGEST_ROW_GAP))
    bottoms = list(itertools.accumulate(map(sum, zip(gaps, heights, strict=True)), initial=0.0))[1:]
    tops = [bottom - height for bottom, height in zip(bottoms, heights, strict=True)]
    return Layout(lanes, tops, bottoms, max(width - 2 * _COLUMN_GAP, 0))


def _assign_rows(boxes: Sequence[Item]) -> dict[Item, int]:
    """Put each box close to its first reader. Returns the longest path that leads to each."""
    depths: dict[Item, int] = {}
    for box in boxes:
        depths[box] = max((depths[source] + 1 for source in box.sources), default=0)
    rows: dict[Item, int] = {}
    for box in reversed(boxes):
        box.first = box.last = rows.get(box, depths[box])
        for source in box.sources:
            rows[source] = min(rows.get(source, box.first), box.first - 1)
    # Branches that fork together, such as query, key and value, read best side by side. A distant
    # one stays by its reader, or every layer's use of a mask would need a lane of its own.
    for box in boxes:
        if len(box.sources) == 1 and box.first - box.sources[0].first <= _LARGEST_LIFT:
            box.first = box.last = box.sources[0].first + 1
    return depths


def _add_lanes(boxes: Sequence[Item]) -> list[Item]:
    lanes: dict[Item, Item] = {}
    for box in boxes:
        for position, source in enumerate(box.sources):
            if source.last + 1 < box.first:
                lane = lanes.setdefault(source, Item(0, 0, [source], True, source.last + 1))
                lane.last = max(lane.last, box.first - 1)
                box.sources[position] = lane
    return list(lanes.values())


def _chains(items: Sequence[Item], depths: dict[Item, int]) -> list[_Chain]:
    """Walk up from the lowest free item, each time to the free source with the longest history."""
    chains, free = [], set(items)
    for item in sorted(items, key=lambda item: -item.last):
        path, choices = [], [item] if item in free else []
        while choices:
            top = max(choices, key=lambda choice: depths.get(choice, -1))
            free.remove(top)
            path.append(top)
            choices = [each for each in top.sources if each in free and each.last + 1 == top.first]
        if path:
            chains.append(_Chain(path[::-1], range(path[-1].first, item.last + 1)))
    return chains


def _hang(chains: Sequence[_Chain]) -> list[_Chain]:
    """Make each chain the child of one that it touches. Returns the spines of connected parts."""
    import networkx  # slow to import, so only on first use

    owners = {item: chain for chain in chains for item in chain.items}
    touching: networkx.Graph[_Chain] = networkx.Graph()
    touching.add_nodes_from(chains)
    touching.add_edges_from(
        (chain, owners[source]) for item, chain in owners.items() for source in item.sources
    )
    spines: list[_Chain] = []
    hung: set[_Chain] = set()
    for spine in sorted(chains, key=lambda chain: -len(chain.items)):
        if spine not in hung:
            spines.append(spine)
            for parent, child in reversed(list(networkx.bfs_edges(touching, spine))):
                hung.add(child)
                parent.children.append(child)
                start = min(parent.reach.start, child.reach.start)
                parent.reach = range(start, max(parent.reach.stop, child.reach.stop))
    return spines


def _stack(spine: _Chain, left: float) -> float:
    """Give an x to all that hangs on `spine`, to the right of `left`. Returns the right edge."""
    outlines = np.zeros((2, spine.reach.stop))  # how far each row is filled, to the right and left
    placed: list[Item] = []
    pending: list[tuple[_Chain, int | None, float]] = [(spine, None, 0.0)]
    while pending:
        chain, side, nearest = pending.pop()
        halves = np.repeat(
            [item.width / 2 for item in chain.items],
            [item.last + 1 - item.first for item in chain.items],
        )
        rows = slice(chain.items[0].first, chain.items[-1].last + 1)
        if chain is spine:
            outlines[:, rows], distance = halves, 0.0
        else:
            if side is None:
                side = int(outlines[:, chain.reach.start : chain.reach.stop].max(1).argmin())
            distance = max(float((outlines[side, rows] + halves).max()) + _COLUMN_GAP, nearest)
            outlines[side, rows] = distance + halves
        for item in chain.items:
            item.x = -distance if side else distance
        placed += chain.items
        children = sorted(chain.children, key=lambda child: -len(child.reach))
        pending += [(child, side, distance) for child in children]
    right_extent, left_extent = map(float, outlines.max(1))
    for item in placed:
        item.x += left + left_extent
    return left + left_extent + right_extent
