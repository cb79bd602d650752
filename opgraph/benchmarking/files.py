"""Finding models and their weights, and making folders for results."""

from __future__ import annotations

import contextlib
import itertools
import re
from pathlib import Path

from opgraph.errors import ArgumentError

_SEARCHED = (".spec", ".onnx")  # a .pb in a folder is taken to be a spec's weights


def find_models(path: Path) -> list[Path]:
    """The file itself, or the models anywhere under a folder."""
    if not path.exists():
        raise ArgumentError(f"expected a model file or a folder, but {path} does not exist")
    if not path.is_dir():
        return [path.absolute()]
    found = [each for each in path.rglob("*") if each.suffix in _SEARCHED and not each.is_dir()]
    if not found:
        raise ArgumentError(f"expected {' or '.join(_SEARCHED)} files under {path}, found none")
    return sorted(each.absolute() for each in found)


def matching_weights(spec: Path) -> Path | None:
    """The frozen graph beside a spec, or where tf_musa_runner's converter left one for it."""
    if spec.suffix != ".spec":
        return None
    digits = re.search(r"\d+$", spec.stem)
    name = f"frozen_graph_{digits[0] if digits else spec.stem}.pb"
    converted = Path("frozen_out", spec.stem)
    folders = (spec.parent, spec.parent / converted, converted.absolute())
    return next((folder / name for folder in folders if (folder / name).is_file()), None)


def new_folder(parent: Path, name: str) -> Path:
    """A folder that no other caller gets. A number follows its name if that is taken."""
    parent.mkdir(parents=True, exist_ok=True)
    candidates = (parent / (f"{name}_{n}" if n > 1 else name) for n in itertools.count(1))
    while True:
        with contextlib.suppress(FileExistsError):
            folder = next(candidates)
            folder.mkdir()
            return folder
