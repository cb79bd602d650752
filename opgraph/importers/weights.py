"""The tensors of a safetensors file, or of a folder of shards, each read when it is needed."""

from __future__ import annotations

import functools
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from opgraph.errors import MissingWeightError, ModelFileError
from opgraph.importers.files import OTHER_FORMATS, blaming, map_file, refuse_formats
from opgraph.ir import dtypes
from opgraph.ir.desc import TensorDesc, require_shape
from opgraph.ir.dtypes import Array
from opgraph.ir.lazy import LazyArray
from opgraph.ir.text import suggestion

_DTYPES = {
    "BOOL": "bool",
    "BF16": "bfloat16",
    **{f"F{bits}": f"float{bits}" for bits in (16, 32, 64)},
    **{f"I{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"U{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
}
_FOREIGN = {head: kind for head, kind in OTHER_FORMATS.items() if "safetensors" not in kind}
_USUAL_NAMES = ("model.safetensors.index.json", "model.safetensors")


class Weights(Mapping[str, LazyArray]):
    """Made by `opgraph.open_weights`. It holds no data, and no file stays open."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        with blaming(str(self.path)):
            self._files = _locate(self.path)
        self._handed_out: dict[str, LazyArray] = {}

    def __getitem__(self, name: str) -> LazyArray:
        if name not in self._files:
            hint = suggestion(name, self._files)
            raise MissingWeightError(f"{self.path}: expected a weight {name!r}, found none{hint}")
        if name not in self._handed_out:
            self._handed_out[name] = self._files[name].tensor(name)
        return self._handed_out[name]

    def expect(self, name: str, shape: Iterable[int]) -> LazyArray:
        """The weight `name`, which must have this shape."""
        weight = self[name]
        require_shape(weight.label, weight.shape, TensorDesc(shape, weight.dtype).shape)
        return weight

    def __contains__(self, name: object) -> bool:
        return name in self._files

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)

    def __repr__(self) -> str:
        return f"<{len(self)} weights of {self.path}>"


class _File:
    def __init__(self, path: Path) -> None:
        self.path = path
        with blaming(str(path)):
            self._version = self._current_version()
            with self._opened() as file:
                slices = {name: file.get_slice(name) for name in file.offset_keys()}
                self.headers = {n: (s.get_shape(), s.get_dtype()) for n, s in slices.items()}

    def tensor(self, name: str) -> LazyArray:
        shape, code = self.headers[name]
        label = f"weight {name!r} of {self.path}"
        if code not in _DTYPES:
            raise ModelFileError(f"{label}: expected one of {', '.join(_DTYPES)}; found {code}")
        desc = TensorDesc(shape, dtypes.as_dtype(_DTYPES[code]))
        return LazyArray(desc, label, functools.partial(self._read, name, label))

    def _read(self, name: str, label: str) -> Array:
        with blaming(label):
            try:
                with self._opened() as file:
                    array: Array = file.get_tensor(name)
            finally:  # whatever else went wrong, this is its cause
                if self._current_version() != self._version:
                    raise ValueError("the file has changed since it was opened; open it again")
        return array

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        """Mapped pages would stay resident, and fault if the file shrank, so it is read."""
        if not self.path.is_file():
            map_file(self.path)
        try:
            with safe_open(self.path, "numpy", backend="pread") as file:
                yield file
        except SafetensorError as error:
            data = map_file(self.path)
            if bytes(data[8:9]) != b"{":
                refuse_formats(data, "a safetensors file", _FOREIGN)
            raise ValueError(f"it is truncated, corrupt or not safetensors ({error})") from error

    def _current_version(self) -> tuple[int, int]:
        status = self.path.stat()
        return status.st_size, status.st_mtime_ns


def _locate(path: Path) -> dict[str, _File]:
    """The file that holds each tensor."""
    if not path.is_dir():
        return _follow_index(path) if path.suffix == ".json" else _merge([_File(path)])
    usual = [path / name for name in _USUAL_NAMES if (path / name).exists()]
    visible = sorted(each for each in path.iterdir() if not each.name.startswith("."))
    indexes = [each for each in visible if each.name.endswith(".safetensors.index.json")]
    if usual or len(indexes) == 1:
        return _locate((usual or indexes)[0])
    if shards := [each for each in visible if each.suffix == ".safetensors"]:
        return _merge(map(_File, shards))
    raise ValueError("expected a folder with .safetensors files, found none in it")


def _merge(files: Iterable[_File]) -> dict[str, _File]:
    holders: dict[str, _File] = {}
    for file in files:
        for name in file.headers:
            if holders.setdefault(name, file) is not file:
                both = f"{holders[name].path.name} and {file.path.name}"
                raise ValueError(f"expected {name!r} in one file, found it in {both}; name one")
    return holders


def _follow_index(path: Path) -> dict[str, _File]:
    with blaming(str(path)):
        index = json.loads(path.read_bytes())
        shards = index.get("weight_map") if isinstance(index, dict) else None
        if not isinstance(shards, dict):
            raise ValueError("expected an index with a weight_map, found none in it")
        files: dict[str, _File] = {}
        for name, shard in shards.items():
            if not isinstance(shard, str) or Path(shard).is_absolute() or ".." in Path(shard).parts:
                raise ValueError(f"expected a file of its own folder for {name!r}, found {shard!r}")
            if shard not in files:
                files[shard] = _File(path.parent / shard)
            if name not in files[shard].headers:
                raise ValueError(f"expected the weight {name!r} in {shard}, found none")
        return {name: files[shard] for name, shard in shards.items()}
