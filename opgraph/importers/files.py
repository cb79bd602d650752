"""Opening a model file of any format, and saying what it is when it is not what was expected."""

from __future__ import annotations

import errno
import json
import mmap
import os
import re
import sys
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from opgraph.errors import ModelFileError

if TYPE_CHECKING:
    from google.protobuf.message import Message

MOST_PROTOBUF_BYTES = 2**31 - 1
LFS_POINTER = b"version https://git-lfs.github.com/spec/"
HEAD_BYTES = 512
# Or each mapping would keep a file descriptor.
_UNTRACKED: dict[str, Any] = {"trackfd": False} if sys.version_info >= (3, 13) else {}
# Patterns for the head of a file, tried in order.
OTHER_FORMATS = {
    rb"PK\x03\x04": "a zip archive, such as a PyTorch checkpoint",
    rb"\x80[\x02-\x05]": "a Python pickle",
    rb"....\0\0\0\0\{": "a safetensors file",
    rb"GGUF": "a GGUF file",
    rb"\x89HDF": "an HDF5 file, such as a Keras model",
    rb"..\0\0TFL3": "a TFLite model",
    rb"..\0\0ORTM": "an ORT format model",
    rb"\x1f\x8b": "a gzip archive",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html)": "an HTML page",
    rb"[\t\n\r\x20-\xff]+\Z": "text",
    rb"\x08\x01\x12[\x80-\xff]*.\n": "a TensorFlow SavedModel",
}


@contextmanager
def blaming(subject: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ModelFileError(f"{subject}: {error.strerror or error}") from error
    except json.JSONDecodeError as error:
        raise ModelFileError(f"{subject}: expected JSON: {error}") from error
    except (ValueError, MemoryError) as error:
        raise ModelFileError(f"{subject}: {error}") from error


def map_file(path: Path) -> memoryview:
    size = path.stat().st_size
    if not path.is_file():  # opening a pipe would block
        raise ValueError(
            f"expected a file, found {'a folder' if path.is_dir() else 'a special file'}"
        )
    if not size:  # mmap refuses these
        return memoryview(b"")
    with path.open("rb") as file:
        if file.read(len(LFS_POINTER)) == LFS_POINTER:
            raise ValueError("it is a Git LFS pointer: fetch the real file with `git lfs pull`")
        return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ, **_UNTRACKED))


class HeldFile:
    """A file's contents, for later. They take no memory until then, and outlast the file's removal
    or replacement. Only a checksum can tell if it was overwritten: its path may be gone by then."""

    def __init__(self, path: Path, contents: memoryview) -> None:
        self._data, self._checksum = map_file(path), zlib.crc32(contents)

    def contents(self) -> memoryview:
        copy = _copy_mapped(self._data)
        if zlib.crc32(copy) != self._checksum:
            raise ValueError("it was overwritten after it was loaded; load it again")
        return memoryview(copy)


def _copy_mapped(data: memoryview) -> bytearray:
    """As much as the file still has. Past its end a load kills the process, but a write fails."""
    copy, (reader, writer) = bytearray(), os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    try:
        while count := os.write(writer, data[len(copy) :]):
            copy += os.read(reader, count)
    except OSError as error:
        if error.errno != errno.EFAULT:
            raise
    finally:
        os.close(reader)
        os.close(writer)
    return copy


def refuse_formats(data: memoryview, expected: str, formats: Mapping[bytes, str]) -> None:
    if not data:
        raise ValueError("the file is empty")
    for pattern, description in formats.items():
        if re.match(pattern, data[:HEAD_BYTES], re.DOTALL):
            raise ValueError(f"expected {expected}, found {description}")


def parse[Proto: Message](data: memoryview, kind: type[Proto], what: str) -> Proto:
    from google.protobuf.message import DecodeError  # reading weights needs no protobuf

    if len(data) > MOST_PROTOBUF_BYTES:
        raise ValueError(
            "it is over protobuf's limit of 2 GB, so it may be a model's external data"
        )
    try:
        return kind.FromString(data)  # type: ignore[arg-type]  # any buffer works
    except DecodeError as error:
        raise ValueError(f"it is truncated, corrupt or not {what}") from error


def freeze(array: np.ndarray) -> np.ndarray:
    owner: object = array
    while isinstance(owner, np.ndarray):
        owner.flags.writeable = False
        owner = owner.base
    return array
