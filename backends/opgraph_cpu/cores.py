"""How many cores this process may really use."""

from __future__ import annotations

import contextlib
import math
import os
from pathlib import Path


def usable_cores(root: Path = Path("/")) -> int:
    """The affinity mask's size, or the tightest cgroup quota if that is smaller."""
    quotas = [math.ceil(quota) for quota in _cgroup_quotas(root)]
    return max(1, min([len(os.sched_getaffinity(0)), *quotas]))


def _cgroup_quotas(root: Path) -> list[float]:
    quotas = []
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers and "cpu" not in controllers.split(","):
                continue
            # Version 1 names its controllers, and mounts each in a folder of its own.
            mount = root / "sys/fs/cgroup" / ("cpu" if controllers else "")
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            own = Path(group.lstrip("/"))
            for folder in (own, *own.parents):
                with contextlib.suppress(OSError):
                    text = " ".join((mount / folder / name).read_text() for name in files)
                    quota, period = text.split()
                    if quota.isdigit():  # no limit is "max" or -1
                        quotas.append(int(quota) / int(period))
    return quotas
