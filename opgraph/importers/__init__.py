"""Reading models that other tools wrote. Each format's package is imported on first use."""

from __future__ import annotations

import os
from typing import Any

from opgraph.errors import ModelFileError
from opgraph.model import Model


def load(source: str | os.PathLike[str] | Any) -> Model:
    """The Model in an ONNX file, or in an `onnx.ModelProto`."""
    try:
        from opgraph.importers.onnx import load_onnx
    except ModuleNotFoundError as error:
        raise ModelFileError(f"{error}: reading ONNX needs opgraph's `onnx` extra") from error
    return load_onnx(source)
