"""The shapes and values of a benchmark's inputs."""

from __future__ import annotations

import zipfile
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from opgraph.benchmarking.memory import require_host_room
from opgraph.benchmarking.request import DEFAULT_BATCH, Request
from opgraph.errors import ArgumentError, ShapeError
from opgraph.formatting import shorten
from opgraph.ir import dims, dtypes
from opgraph.ir.desc import TensorDesc, require_shape
from opgraph.ir.dims import Bindings
from opgraph.ir.dtypes import Array
from opgraph.ir.origin import Blame, Origin

_UNREADABLE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError)
_INTEGERS_BELOW = 10


def read_feeds(path: Path) -> dict[str, Array]:
    """The arrays in a file from `numpy.savez`."""
    try:
        with zipfile.ZipFile(path) as archive:
            require_host_room(str(path), {"arrays": sum(i.file_size for i in archive.infolist())})
        with np.load(path) as arrays:
            return {name: np.asarray(array) for name, array in arrays.items()}
    except _UNREADABLE as error:
        raise ArgumentError(f"expected an .npz file of numbers in {path}: {error}") from error


class Feeder:
    """Makes one model's feeds for any batch size.

    A named size is the batch if it comes first in an input's shape and the user gave it no value.
    """

    def __init__(
        self, inputs: Mapping[str, TensorDesc], unranked: Sequence[str], request: Request
    ) -> None:
        """`unranked` are further inputs, which only the user's arrays can give a shape."""
        self._inputs, self._request = dict(inputs), request
        known = dims.symbols_of(dim for desc in inputs.values() for dim in desc.shape)
        if unknown := request.sizes.keys() - known:
            raise ArgumentError(f"expected sizes among {sorted(known)}, found {sorted(unknown)}")
        leading = dims.symbols_of(desc.shape[0] for desc in inputs.values() if desc.rank)
        self._batch_names = leading - request.sizes.keys()
        self._named: dict[str, int] = dict(request.sizes)
        self._given: dict[str, Array] = {}
        names = [*inputs, *unranked]
        for key, array in request.feeds.items():
            name = f"{key}:0" if f"{key}:0" in names else key
            if name in inputs:
                with Blame(Origin(name, "input", "--feeds")):
                    self._given[name] = self._accept(inputs[name], array)
            elif name in unranked:
                self._given[name], self._inputs[name] = array, TensorDesc.of(array)
            else:
                raise ArgumentError(f"expected feeds among {_listed(names)}, found {key!r}")
        if missing := [name for name in unranked if name not in self._given]:
            raise ArgumentError(
                f"expected {_listed(missing)} in --feeds, as the file gives no shape to draw from"
            )
        rows = [self._named[name] for name in sorted(self._batch_names) if name in self._named]
        self.batches = request.batches or rows[:1] or [DEFAULT_BATCH]
        self._named = dict.fromkeys(sorted(known), request.unknown_size) | self._named

    @property
    def is_batched(self) -> bool:
        return bool(self._batch_names)

    def sizes(self, batch: int) -> dict[str, int]:
        """With no batch size from the user, the arrays of a feeds file keep their rows."""
        fed = () if self._request.batches else [self._inputs[name] for name in self._given]
        kept = dims.symbols_of(dim for desc in fed for dim in desc.shape)
        return self._named | dict.fromkeys(self._batch_names - kept, batch)

    def descs(self, batch: int) -> dict[str, TensorDesc]:
        bindings = Bindings(self.sizes(batch))
        return {name: desc.substitute(bindings) for name, desc in self._inputs.items()}

    def samples(self, batch: int) -> int:
        """How many one run scores: the batch, or without one the rows of the first input."""
        rows = (desc.static_shape[0] for desc in self.descs(batch).values() if desc.rank)
        return batch if self.is_batched else next(rows, 1)

    def unchanged(self, batch: int) -> dict[str, Array]:
        """The user's arrays that suit this batch as they are."""
        descs = self.descs(batch)
        return {name: x for name, x in self._given.items() if x.shape == descs[name].shape}

    def needed_bytes(self, batch: int) -> int:
        """For the new arrays, and for the 64-bit numbers that the largest is drawn as."""
        ready = self.unchanged(batch)
        new = [desc for name, desc in self.descs(batch).items() if name not in ready]
        number = Bindings({}).number
        drawn = max((8 * number(desc.size) for desc in new), default=0)
        return drawn + sum(number(desc.nbytes) for desc in new)

    def is_drawn(self, name: str) -> bool:
        return name not in self._given

    @property
    def masks(self) -> list[str]:
        """Those that are fed ones, as 0 to 9 would make a transformer's outputs NaN.

        A TensorFlow tensor's name ends in a number, so it keeps tf_musa_runner's values.
        """
        integers = (
            n for n, desc in self._inputs.items() if dtypes.kind_of(desc.dtype) == "integer"
        )
        return [name for name in integers if name.endswith("mask") and self.is_drawn(name)]

    def make(self, batch: int, limits: Mapping[str, int]) -> dict[str, Array]:
        """A file's rows are repeated or cut. `limits` bounds the inputs that are indices."""
        generator, feeds = np.random.default_rng(self._request.seed), self.unchanged(batch)
        masks = self.masks
        for name, desc in self.descs(batch).items():
            if name in masks:
                feeds[name] = np.ones(desc.static_shape, desc.dtype)
            elif self.is_drawn(name):
                feeds[name] = _draw(generator, desc, limits.get(name))
            elif name not in feeds:
                feeds[name] = _resized(self._given[name], desc.static_shape)
        return feeds

    def _accept(self, desc: TensorDesc, array: Array) -> Array:
        """Learns named sizes from it."""
        for dim, size in zip(desc.shape, array.shape, strict=False):
            if name := dims.name_of(dim):
                self._named.setdefault(name, size)
        require_shape("an array", array.shape, desc.substitute(Bindings(self._named)).shape)
        if 0 in array.shape[:1]:
            raise ShapeError("expected an array with a row, found none")
        return np.asarray(dtypes.convert(array, desc.dtype), order="C")


def _listed(names: Sequence[str]) -> str:
    return shorten(", ".join(map(repr, names)), 200)


def _draw(generator: np.random.Generator, desc: TensorDesc, limit: int | None) -> Array:
    """But for indices, these are tf_musa_runner's values for the same seed."""
    shape, kind = desc.static_shape, dtypes.kind_of(desc.dtype)
    if limit is not None:
        values = generator.integers(0, max(limit, 1), shape)
    elif kind == "integer":
        values = generator.integers(0, _INTEGERS_BELOW, shape, desc.dtype)
    elif kind == "bool":
        values = generator.integers(0, 2, shape)
    else:
        return np.asarray(generator.uniform(0.1, 1.0, shape), desc.dtype)
    return np.asarray(values, desc.dtype)


def _resized(array: Array, shape: tuple[int, ...]) -> Array:
    for axis, size in enumerate(shape):
        if size != array.shape[axis]:
            array = array.take(np.arange(size) % array.shape[axis], axis)
    return array
