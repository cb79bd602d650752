"""Finding models and their weights, and making folders and files for results."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from opgraph.errors import ArgumentError

_SEARCHED = (".spec", ".onnx")  # a .pb in a folder is taken to be a spec's weights


def find_models(path: Path) -> list[Path]:
    """The file itself, or the models anywhere under a folder."""
    if not path.exists():
        raise ArgumentError(f"expected a model file or a folder, but {path} does not exist")
    if not path.is_dir():
        return [path.absolute()]
    found = list(filter(_is_model, path.rglob("*")))
    if not found:
        raise ArgumentError(f"expected {' or '.join(_SEARCHED)} files under {path}, found none")
    return sorted(each.absolute() for each in found)


def _is_model(path: Path) -> bool:
    is_metadata = path.name.startswith("._")  # which macOS puts beside each file of an archive
    return path.suffix.lower() in _SEARCHED and not (is_metadata or path.is_dir())


def is_spec(path: Path) -> bool:
    return path.suffix.lower() == ".spec" and not path.is_dir()


def matching_weights(spec: Path) -> Path | None:
    """The frozen graph beside a spec, or where tf_musa_runner's converter left one for it."""
    if not is_spec(spec):
        return None
    digits = re.search(r"\d+$", spec.stem)
    name = f"frozen_graph_{digits[0] if digits else spec.stem}.pb"
    converted = Path("frozen_out", spec.stem)
    folders = (spec.parent, spec.parent / converted, converted.absolute())
    return next((folder / name for folder in folders if (folder / name).is_file()), None)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """The old file stays whole until the new one is, and for whoever has it mapped."""
    draft = path.with_name(f"{path.name}.tmp")
    try:
        with draft.open("wb") as file:
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
