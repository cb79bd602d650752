"""A backend's Python half: it decides what runs where, and its C half runs it."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import attrs

from opgraph import ops
from opgraph.compiler.target import Target
from opgraph.errors import ArgumentError, BackendError
from opgraph.ir.desc import TensorDesc
from opgraph.ir.dtypes import Array
from opgraph.ir.layout import Layout
from opgraph.runtime._native import ffi, lib
from opgraph.runtime.abi import AttributeValue, text

ENTRY_POINT_GROUP = "opgraph.backends"
_FIRST_OPTIONAL_SLOT = "allocate_pinned"


@attrs.frozen
class Operand:
    """A kernel's input or output. A weight is a whole, dense constant, which may be packed."""

    desc: TensorDesc
    layout: Layout
    is_weight: bool = False


class Packing(Protocol):
    """A kernel's own arrangement of a weight. Equal packings of one weight share memory."""

    def packed_desc(self, desc: TensorDesc) -> TensorDesc: ...
    def pack(self, weight: Array, packed: Array) -> None:
        """Fill all of `packed`."""


@attrs.frozen(eq=False)
class KernelCall:
    """What to ask of the C half's `setup`.

    `inputs` lists the node's inputs that the kernel takes, by position; by default, all of them.
    """

    name: str
    attributes: Mapping[str, AttributeValue] = attrs.field(factory=dict)
    inputs: Sequence[int] | None = None
    packings: Mapping[int, Packing] = attrs.field(factory=dict)


class Backend(Target):
    """Subclass this, and name the class in the `opgraph.backends` entry point group.

    There is one instance for each opened device, made with the properties that its C half reports.
    """

    def __init__(self, properties: Mapping[str, Any]) -> None:
        self.properties = properties

    @classmethod
    def library(cls) -> str | os.PathLike[str]:
        """The shared library that exports `opgraph_backend`."""
        raise NotImplementedError

    @classmethod
    def device_options(cls, options: Mapping[str, Any]) -> Mapping[str, str | int | float]:
        """Check the user's options, and give those for the C half's `open`."""
        if options:
            raise ArgumentError(f"expected no backend options, found {', '.join(options)}")
        return {}

    def lower(
        self, operation: ops.Operation, inputs: Sequence[Operand], outputs: Sequence[Operand]
    ) -> KernelCall:
        """The kernel for a node that it does not decline. Sizes may still be symbolic."""
        raise NotImplementedError


@functools.cache
def load_backend(name: str) -> tuple[type[Backend], Any]:
    """A backend's class and its `og_backend` table."""
    from importlib.metadata import entry_points  # slow to import, so only on first use

    installed = entry_points(group=ENTRY_POINT_GROUP)
    if name not in installed.names:
        known = ", ".join(sorted(installed.names)) or "none; reinstall opgraph"
        raise BackendError(f"expected an installed backend ({known}), found {name!r}")
    try:
        kind: type[Backend] = installed[name].load()
    except (ImportError, AttributeError) as error:
        raise BackendError(f"the backend {name!r} could not be imported: {error}") from error
    reason = ffi.new("const char **")
    table = lib.og_load_backend(os.fsencode(kind.library()), reason)
    if not table:
        raise BackendError(f"the backend {name!r} could not be loaded: {text(reason[0])}")
    _check_table(name, table)
    return kind, table


def _check_table(name: str, table: Any) -> None:
    if table.abi_version != lib.OG_ABI_VERSION:
        raise BackendError(
            f"the backend {name!r} has ABI version {table.abi_version}, "
            f"expected {lib.OG_ABI_VERSION}; rebuild it"
        )
    for slot, field in ffi.typeof("og_backend").fields:
        if slot == _FIRST_OPTIONAL_SLOT:
            return
        if field.offset >= table.size or not getattr(table, slot):
            raise BackendError(f"the backend {name!r} lacks the required slot {slot!r}")
