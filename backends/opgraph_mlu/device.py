"""One chip, and the user's options for it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

import opgraph as og

TASK_TYPES = {"block": 0, "union1": 1, "union2": 2, "union4": 4, "union8": 8}
"""How many clusters a task of each type takes at once."""
_MAX_COUNTS = {"tile": 2**24, "tasks": 65535}


def kernel_options(options: Mapping[str, Any]) -> dict[str, int]:
    """`tile`, `tasks` and `task_type`, as far as they can be checked without the chip."""
    checked = {}
    for name, most in _MAX_COUNTS.items():
        if (value := options.get(name)) is None:
            continue
        if (
            isinstance(value, bool)
            or not isinstance(value, int | np.integer)
            or not 1 <= int(value) <= most
        ):
            raise og.ArgumentError(
                f"expected {name} to be an int from 1 to {most}, found {value!r}"
            )
        checked[name] = int(value)
    if (kind := options.get("task_type")) is not None:
        if not isinstance(kind, str) or kind not in TASK_TYPES:
            raise og.ArgumentError(
                f"expected a task_type among {', '.join(TASK_TYPES)}, found {kind!r}"
            )
        checked["union_clusters"] = TASK_TYPES[kind]
    return checked


@attrs.frozen
class Device:
    """What the C half's `open` reports. A count that is left to the backend is 0 or less."""

    isa: int
    clusters: int
    cores_per_cluster: int
    max_union_clusters: int
    nram_bytes: int
    enable_tf32: int
    bang: int
    tile: int
    tasks: int
    union_clusters: int

    def __attrs_post_init__(self) -> None:
        if self.union_clusters <= 0:
            return
        kind, most = f"union{self.union_clusters}", min(self.clusters, self.max_union_clusters)
        if self.union_clusters > most:
            possible = ", ".join(name for name, count in TASK_TYPES.items() if count <= most)
            raise og.ArgumentError(
                f"expected a task_type that fits this chip ({possible}), found {kind!r}"
            )
        group = self.union_clusters * self.cores_per_cluster
        if self.tasks % group:
            nearest = min(self.tasks + group, _MAX_COUNTS["tasks"]) // group * group
            raise og.ArgumentError(
                f"expected tasks to be a multiple of {group} for task_type={kind!r}, "
                f"found {self.tasks}; use tasks={nearest}, or task_type='block'"
            )

    @property
    def is_500_series(self) -> bool:
        """Or later. These have bfloat16, and a vector division."""
        return self.isa >= 592
