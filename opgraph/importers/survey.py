"""One error that lists everything in a file that cannot be read."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from opgraph.errors import ModelFileError

_PLACES_SHOWN = 5


def refuse_unsupported(problems: Iterable[tuple[str, str]], label: str) -> None:
    """Each of `problems` comes with the place where it was found."""
    places: dict[str, list[str]] = defaultdict(list)
    for problem, place in problems:
        places[problem].append(place)
    lines = []
    for problem, found in places.items():
        more = f" and {len(found) - _PLACES_SHOWN} more" if len(found) > _PLACES_SHOWN else ""
        lines.append(f"\n  {problem}: {', '.join(found[:_PLACES_SHOWN])}{more}")
    if lines:
        raise ModelFileError(f"{label} uses what opgraph cannot run:{''.join(lines)}")
