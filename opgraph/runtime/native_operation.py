"""One-op plugins: an operation that brings its own kernel to an existing backend."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import attrs

from opgraph import ops
from opgraph.ir.desc import TensorDesc
from opgraph.ir.layout import Layout
from opgraph.runtime.backend import KernelCall, Operand
from opgraph.runtime.tables import KERNEL_LIBRARY, load_table


class NativeOperation(ops.Operation):
    """Define `libraries` and `infer_shape`. Its kernel is planned and launched like any other.

    On a backend that has no library it runs by its `decompose`, if it has one. A `reference`
    is optional, for `verify` and `fallback`.
    """

    libraries: ClassVar[Mapping[str, str | os.PathLike[str]]] = {}
    """By a backend's name, the shared library that exports `opgraph_kernels`."""

    folds: ClassVar[bool] = False
    is_native: ClassVar[bool] = True

    def declines(self, inputs: Sequence[TensorDesc]) -> str | None:
        """Why the kernel cannot take these inputs, or None if it can."""
        return None

    def takes_layout(self, position: int, layout: Layout) -> bool:
        """Whether the kernel can use a view as this operand. By default all are dense."""
        return False

    def lower(self, inputs: Sequence[Operand], outputs: Sequence[Operand]) -> KernelCall:
        """What to ask of the library's `setup`: by default its name, with its attrs fields."""
        fields = attrs.asdict(self, recurse=False) if attrs.has(type(self)) else {}  # type: ignore[arg-type]
        return KernelCall(self.name, {k: v for k, v in fields.items() if v is not None})


def kernel_library(operation: NativeOperation, backend: str) -> Any:
    return _load(type(operation).__name__, os.fspath(operation.libraries[backend]))


@functools.cache
def _load(owner: str, path: str) -> Any:
    return load_table(f"the kernel library of {owner}", path, KERNEL_LIBRARY)
