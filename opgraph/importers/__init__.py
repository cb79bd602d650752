"""Reading models that other tools wrote. Each format's package is imported on first use."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opgraph.errors import ArgumentError, ModelFileError, require_type
from opgraph.importers.file_info import BATCH, DeclaredOutput, FileInfo
from opgraph.importers.variants import LoadedModel

if TYPE_CHECKING:
    from opgraph.importers.weights import Weights

__all__ = ["BATCH", "DeclaredOutput", "FileInfo", "LoadedModel", "load", "open_weights"]

_TENSORFLOW_KINDS = (".pb", ".pbtxt", ".spec", "GraphDef", "MetaGraphDef")


def load(
    source: str | os.PathLike[str] | Any,
    *,
    inputs: Iterable[str] | None = None,
    outputs: Iterable[str] | None = None,
    seed: int | None = None,
    weights: str | os.PathLike[str] | Any = None,
) -> LoadedModel:
    """The Model in an ONNX or TensorFlow file, or in a ModelProto, GraphDef or MetaGraphDef.

    A name that ends in .pb, .pbtxt or .spec is TensorFlow's, and only those take the options.
    `inputs` and `outputs` name tensors. Variables take their values from the frozen graph
    `weights`, or else random ones from `seed`.
    """
    is_path = isinstance(source, str | os.PathLike)
    kind = Path(os.fsdecode(source)).suffix.lower() if is_path else type(source).__name__
    if kind in _TENSORFLOW_KINDS:
        with _needing("TensorFlow graphs", "tensorflow"):
            from opgraph.importers.tensorflow import load_tensorflow
        return load_tensorflow(source, inputs, outputs, seed, weights)
    if any(option is not None for option in (inputs, outputs, seed, weights)):
        raise ArgumentError(
            "expected a TensorFlow graph (.pb, .pbtxt or .spec) with inputs, outputs, seed or "
            f"weights, found {os.fsdecode(source) if is_path else kind}"
        )
    with _needing("ONNX", "onnx"):
        from opgraph.importers.onnx import load_onnx
    return load_onnx(source)


def open_weights(path: str | os.PathLike[str]) -> Weights:
    """The tensors of a safetensors file, or of a folder of shards, by name.

    Each goes wherever an array does. `compile` reads them one at a time, and keeps no copy.
    """
    require_type(path, str | os.PathLike, "the path of a safetensors file or a folder")
    with _needing("safetensors", "safetensors"):
        from opgraph.importers.weights import Weights
    return Weights(Path(os.fsdecode(path)))


@contextmanager
def _needing(what: str, extra: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModelFileError(f"{error}: reading {what} needs opgraph's `{extra}` extra") from error
