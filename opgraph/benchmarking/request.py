"""What `opgraph bench` was asked to measure."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from opgraph.ir.dtypes import Array

DEFAULT_BATCH = 1024


@attrs.frozen(kw_only=True, eq=False)
class Request:
    """The same for every file. `options` go to `Model.compile`."""

    device: str
    options: Mapping[str, Any]
    weights: Path | None
    inputs: Sequence[str] | None
    outputs: Sequence[str] | None
    batches: Sequence[int] | None
    """None means the rows of `feeds`, or else the default."""
    sizes: Mapping[str, int]
    unknown_size: int
    seed: int
    feeds: Mapping[str, Array]
    warmup: int
    iterations: int
    repeats: int
    checks: bool
    profiles: bool
    lists_placement: bool
