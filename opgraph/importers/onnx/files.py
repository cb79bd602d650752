"""Reading an ONNX file and its tensors, and saying why when that fails."""

from __future__ import annotations

import functools
import math
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from opgraph.errors import ModelFileError
from opgraph.importers.files import (
    OTHER_FORMATS,
    HeldFile,
    blaming,
    freeze,
    map_file,
    parse,
    refuse_formats,
)

_OTHER_FORMATS = {
    **OTHER_FORMATS,
    rb"\n[\x80-\xff]*.\n": "a TensorFlow GraphDef, whose name must end in .pb",
}
_NAMING_FIELDS = frozenset(
    ("name", "input", "output", "op_type", "domain", "overload", "ref_attr_name", "dim_param")
)
PACKED_BITS = {
    "int2": 2,
    "uint2": 2,
    "int4": 4,
    "uint4": 4,
    "float4_e2m1fn": 4,
    "float6_e2m3fn": 6,
    "float6_e3m2fn": 6,
}


class OnnxFile:
    """A model whose tensors are read on demand. `proto` holds no external data."""

    def __init__(self, source: str | os.PathLike[str] | onnx.ModelProto) -> None:
        self._mappings: dict[Path, memoryview | bytes] = {}
        self._located: dict[str, Path] = {}  # so that an unpickled file needs no folder
        self._path: Path | None = None
        self._held: HeldFile | None = None
        if isinstance(source, onnx.ModelProto):
            self.label = "in-memory model"
        elif isinstance(source, str | os.PathLike):
            self.label = os.fsdecode(source)
        else:
            found = type(source).__name__
            raise ModelFileError(f"expected a path or an onnx.ModelProto, found {found}")
        with blaming(self.label):
            if isinstance(source, onnx.ModelProto):
                self.proto = source
            else:
                self._path = Path(self.label).absolute()
                data = map_file(self._path)
                refuse_formats(data, "a binary ONNX model", _OTHER_FORMATS)
                self.proto = parse(data, onnx.ModelProto, "an ONNX model")
                self._held = HeldFile(self._path, data)
            # Protobuf has no end marker, so a cut between two fields still parses.
            if not self.proto.HasField("graph"):
                raise ValueError("it has no graph, so it is truncated or not an ONNX model")
            if not self.proto.opset_import:
                raise ValueError("it has no opset_import, so it is truncated or predates ONNX 1.0")
            _require_text(self.proto)

    @functools.cached_property
    def proto(self) -> onnx.ModelProto:
        return self._parse_again()  # only after `release`

    def _parse_again(self) -> onnx.ModelProto:
        assert self._held
        with blaming(self.label):
            return parse(self._held.contents(), onnx.ModelProto, "an ONNX model")

    def release(self) -> None:
        """Drop the parsed file, which holds a copy of each embedded weight."""
        if self._held:
            del self.proto

    def __getstate__(self) -> dict[str, Any]:
        mappings = {path: bytes(data) for path, data in self._mappings.items()}
        proto = vars(self).get("proto") or self._parse_again()
        return {**vars(self), "_mappings": mappings, "_held": None, "proto": proto}

    def array(self, tensor: onnx.TensorProto | onnx.SparseTensorProto) -> np.ndarray:
        """The tensor's dense value: read-only, and not a view of anything writable."""
        if isinstance(tensor, onnx.SparseTensorProto):
            with blaming(f"{self.label}: sparse tensor {tensor.values.name!r}"):
                values, indices = self._read(tensor.values), self._read(tensor.indices)
                return freeze(_scatter(values, indices, _shape(tensor, values.dtype)))
        with blaming(f"{self.label}: tensor {tensor.name!r}"):
            return freeze(self._read(tensor))

    def _read(self, tensor: onnx.TensorProto) -> np.ndarray:
        if tensor.data_type not in helper.get_all_tensor_dtypes():
            raise ValueError(
                f"its data type {tensor.data_type} is unknown to onnx {onnx.__version__}"
            )
        dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
        shape = _shape(tensor, dtype)
        count, bits = math.prod(shape), PACKED_BITS.get(dtype.name, 8 * dtype.itemsize)
        size = -(-count * bits // 8)
        data: bytes | memoryview
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            data = self._external_data(tensor, size)
        elif tensor.HasField("raw_data"):
            data = tensor.raw_data  # each access copies
        else:
            field = helper.tensor_dtype_to_field(tensor.data_type)
            entries = size if bits in (2, 4) else 2 * count if dtype.kind == "c" else count
            _check_length(tensor, entries, len(getattr(tensor, field)), f"entries in {field}")
            return numpy_helper.to_array(tensor)
        _check_length(tensor, size, len(data), "bytes")
        if bits < 8:
            packed = onnx.TensorProto(data_type=tensor.data_type, dims=shape, raw_data=bytes(data))
            return numpy_helper.to_array(packed)
        return np.frombuffer(data, dtype).reshape(shape)

    def _external_data(self, tensor: onnx.TensorProto, size: int) -> memoryview:
        if self._path is None:
            raise ValueError("its data is external, so load the model by its path")
        entries = {entry.key: os.fsdecode(entry.value) for entry in tensor.external_data}
        if not (location := entries.get("location")):
            raise ValueError("its external data has no location")
        with blaming(f"{self.label}: tensor {tensor.name!r}: external data {location!r}"):
            offset, length = _bytes(entries, "offset", 0), _bytes(entries, "length", size)
            _check_length(tensor, size, length, "as the length")
            path = self._located.get(location) or _locate(self._path, Path(location))
            if path not in self._mappings:
                self._mappings[path] = map_file(path)
            self._located[location], data = path, memoryview(self._mappings[path])
            if offset + length > len(data):
                raise ValueError(
                    f"the file is too short: expected {length} bytes at offset {offset}, "
                    f"found {len(data)} in all"
                )
            return data[offset : offset + length]


def _require_text(model: onnx.ModelProto) -> None:
    """Protobuf does not check ONNX's strings, and gives bytes for one that is not UTF-8."""
    pending: list[Any] = [model]
    while pending:
        message = pending.pop()
        if isinstance(message, onnx.TensorProto):  # listing its fields would copy its data
            fields = [(message.DESCRIPTOR.fields_by_name["name"], message.name)]
        else:
            fields = message.ListFields()
        for field, value in fields:
            items = value if field.is_repeated else [value]
            if field.message_type:
                pending += items
            elif field.name in _NAMING_FIELDS and bytes in map(type, items):
                raise ValueError(f"it is corrupt: expected UTF-8 as {field.name}, found {value!r}")


def _locate(model: Path, location: Path) -> Path:
    if location.is_absolute() or ".." in location.parts:
        raise ValueError("expected a relative path that cannot lead outside the model's folder")
    path = Path(os.path.realpath(model.parent / location))
    if not any(path.is_relative_to(folder) for folder in _data_folders(model)):
        raise ValueError("a symbolic link leads outside the model's folder")
    return path


def _data_folders(model: Path) -> Iterator[Path]:
    folder = model.parent.resolve()
    yield folder
    yield model.resolve().parent
    # A Hugging Face snapshot links each file to its repository's blobs or on to the whole cache's.
    for parent in folder.parents:
        if parent.match("*--*/snapshots"):
            yield from (parent.parent / "blobs", parent.parent.parent / "blobs")


def _bytes(entries: dict[str, str], key: str, default: int) -> int:
    text = entries.get(key, str(default))
    if not text.isdecimal():
        raise ValueError(f"expected a whole number of bytes as the {key}, found {text!r}")
    return int(text)


def _shape(tensor: onnx.TensorProto | onnx.SparseTensorProto, dtype: np.dtype[Any]) -> list[int]:
    shape = list(tensor.dims)
    if any(size < 0 for size in shape):
        raise ValueError(f"its dims {shape} include a negative size")
    if math.prod(filter(None, shape)) * dtype.itemsize > sys.maxsize:
        raise ValueError(f"its dims {shape} are too large for any array")
    return shape


def _check_length(tensor: onnx.TensorProto, expected: int, found: int, unit: str) -> None:
    if found != expected:
        raise ValueError(
            f"its data does not match its dims {list(tensor.dims)}: "
            f"expected {expected} {unit}, found {found}"
        )


def _scatter(values: np.ndarray, indices: np.ndarray, shape: list[int]) -> np.ndarray:
    layouts = [(values.size,), (values.size, len(shape))]
    if values.ndim != 1 or indices.shape not in layouts or indices.dtype.kind != "i":
        raise ValueError(
            f"expected N values and N or N x {len(shape)} integer indices, "
            f"found {values.shape} values and {indices.shape} indices of {indices.dtype}"
        )
    dense = np.zeros(shape, values.dtype)
    target = dense.reshape(-1) if indices.ndim == 1 else dense
    coordinates = indices.reshape(values.size, target.ndim)
    if ((coordinates < 0) | (coordinates >= target.shape)).any():
        raise ValueError(f"an index is outside its dims {shape}")
    target[tuple(coordinates.T)] = values
    return dense
