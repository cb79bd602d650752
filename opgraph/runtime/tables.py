"""Loading a native library, and checking the table of functions that it exports."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, NamedTuple

from opgraph.errors import BackendError
from opgraph.runtime._native import ffi, lib
from opgraph.runtime.abi import text


class TableKind(NamedTuple):
    """A slot that is in none of the optional groups is required."""

    struct: str
    entry: str
    optional: tuple[tuple[str, ...], ...] = ()


BACKEND = TableKind(
    "og_backend",
    "opgraph_backend",
    (
        ("allocate_pinned", "release_pinned"),
        ("create_event", "record_event", "wait_event", "elapsed_seconds", "destroy_event"),
        ("begin_capture", "end_capture", "replay", "destroy_capture"),
        ("enter", "leave"),
        ("run_tasks",),
    ),
)
KERNEL_LIBRARY = TableKind("og_kernel_library", "opgraph_kernels")


def get_include() -> str:
    """The folder of opgraph.h and opgraph_kit.h, for a plugin's compiler."""
    return str(Path(__file__).parent.with_name("include"))


def load_table(subject: str, path: str, kind: TableKind, fix: str = "") -> Any:
    reason = ffi.new("const char **")
    table = lib.og_load_table(os.fsencode(os.path.abspath(path)), kind.entry.encode(), reason)
    if not table:
        problem = f"{subject} could not be loaded: {text(reason[0])}"
        raise BackendError(f"{problem}; {fix}" if fix else problem)
    return checked_table(subject, ffi.cast(f"{kind.struct} *", table), kind)


def checked_table(subject: str, table: Any, kind: TableKind) -> Any:
    """A copy at this release's size, in which the slots that an older table lacks are NULL."""
    if table.abi_version != lib.OG_ABI_VERSION:
        raise BackendError(
            f"{subject} has ABI version {table.abi_version}, "
            f"expected {lib.OG_ABI_VERSION}; rebuild it"
        )
    whole = ffi.new(f"{kind.struct} *")
    ffi.memmove(whole, table, min(table.size, ffi.sizeof(kind.struct)))
    for slot, _ in ffi.typeof(kind.struct).fields:
        if getattr(whole, slot):
            continue
        group = next((group for group in kind.optional if slot in group), None)
        if group is None:
            raise BackendError(f"{subject} lacks the required slot {slot!r}")
        if present := [other for other in group if getattr(whole, other)]:
            raise BackendError(f"{subject} lacks the slot {slot!r}, which {present[0]!r} needs")
    return whole
