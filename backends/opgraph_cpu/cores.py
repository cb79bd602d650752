"""How many cores this process may really use."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

from opgraph.runtime.cgroups import cgroup_folders

_QUOTA_FILES = {1: ("cpu.cfs_quota_us", "cpu.cfs_period_us"), 2: ("cpu.max",)}


def usable_cores(root: Path = Path("/")) -> int:
    """The affinity mask's size, or the tightest cgroup quota if that is smaller."""
    quotas = [math.ceil(quota) for quota in _cgroup_quotas(root)]
    return max(1, min([len(os.sched_getaffinity(0)), *quotas]))


def _cgroup_quotas(root: Path) -> Iterator[float]:
    for version, folder in cgroup_folders("cpu", root):
        with contextlib.suppress(OSError):
            text = " ".join((folder / name).read_text() for name in _QUOTA_FILES[version])
            quota, period = text.split()
            if quota.isdigit():  # no limit is "max" or -1
                yield int(quota) / int(period)
