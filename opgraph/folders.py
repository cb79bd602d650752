"""Making a folder for results."""

from __future__ import annotations

import contextlib
import itertools
import re
from pathlib import Path

_LONGEST_NAME = 60  # letters, of up to 4 bytes


def new_folder(parent: Path, name: str) -> Path:
    """A folder in `parent` that no other caller gets. A number follows its name if that is taken.

    The name may be a user's, so whatever a path or a shell would read as more than text is `_`.
    """
    name = re.sub(r"[^\w.-]|^[.-]", "_", name)
    name = name[:_LONGEST_NAME] if len(name.encode()) > 4 * _LONGEST_NAME else name
    parent.mkdir(parents=True, exist_ok=True)
    candidates = (parent / (f"{name}_{n}" if n > 1 else name) for n in itertools.count(1))
    while True:
        with contextlib.suppress(FileExistsError):
            folder = next(candidates)
            folder.mkdir()
            return folder
