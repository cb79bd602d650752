"""Where the limits of this process's container are."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path


def cgroup_folders(controller: str, root: Path) -> Iterator[tuple[int, Path]]:
    """The cgroup version and the folder of each group that limits this process: its own, and all
    above it. Inside a container, some of those folders do not exist."""
    try:
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:  # a kernel without cgroups
        return
    for line in lines:
        _, controllers, group = line.split(":", 2)
        # Version 1 names its controllers, and mounts each in a folder of its own.
        if controllers and controller not in controllers.split(","):
            continue
        version, mount = (1, controller) if controllers else (2, "")
        own = Path(group.lstrip("/"))
        yield from ((version, root / "sys/fs/cgroup" / mount / up) for up in (own, *own.parents))
