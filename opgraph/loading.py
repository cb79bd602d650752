"""Public names whose modules load on first use, so that a program pays only for what it uses."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any


def on_first_use(
    package: dict[str, Any], *modules: str
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """`__getattr__` and `__dir__` for a package's globals.

    A name in its `__all__` that it lacks is sought in `modules`, in their order.
    """

    def find(name: str) -> Any:
        if name in package["__all__"]:
            for module in (importlib.import_module(each, package["__name__"]) for each in modules):
                if hasattr(module, name):
                    return package.setdefault(name, getattr(module, name))
        raise AttributeError(f"module {package['__name__']!r} has no attribute {name!r}")

    return find, lambda: sorted({*package, *package["__all__"]})
