"""What a model file declares, beyond its graph."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

import attrs

BATCH = "batch"
"""The size that the unknown first dimensions of a TensorFlow graph's inputs share."""

PartialShape = tuple[int | None, ...] | None
"""None stands for an unknown size, or an unknown rank."""


@attrs.frozen
class DeclaredOutput:
    op_type: str
    shape: PartialShape


@attrs.frozen
class FileInfo:
    format: Literal["onnx", "tensorflow"]
    outputs: Mapping[str, DeclaredOutput]
    filled_variables: int = 0
    """How many variables hold random values from `seed`."""
    loaded_variables: int = 0
    """How many variables hold values from `weights`."""
