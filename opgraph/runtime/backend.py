"""A backend's Python half: it decides what runs where, and its C half runs it."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Protocol

import attrs

from opgraph import ops
from opgraph.compiler.target import Target
from opgraph.errors import ArgumentError, BackendError
from opgraph.ir.desc import TensorDesc
from opgraph.ir.dtypes import Array
from opgraph.ir.layout import Layout
from opgraph.ir.text import suggestion
from opgraph.runtime.abi import AttributeValue
from opgraph.runtime.tables import BACKEND, load_table
from opgraph.settings import LIBRARY, OPTIONS, Setting

ENTRY_POINT_GROUP = "opgraph.backends"
_COMPILE_OPTIONS = ("backend", "fallback", "keep", "optimize", "precision", "skip", "verify")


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


class ReversiblePacking(Packing, Protocol):
    """For any other packing, a Program keeps the weight's source too, in order to be pickled."""

    def unpack(self, packed: Array, desc: TensorDesc) -> Array:
        """The weight, which has `desc`."""


@attrs.frozen(eq=False)
class KernelCall:
    """What to ask of the C half's `setup`.

    `inputs` lists the node's inputs that the kernel takes, by position; by default, all of them.
    A run is spared the copy of the fault word if none of its kernels `may_fault`, by writing it.
    """

    name: str
    attributes: Mapping[str, AttributeValue] = attrs.field(factory=dict)
    inputs: Sequence[int] | None = None
    packings: Mapping[int, Packing] = attrs.field(factory=dict)
    may_fault: bool = True


class Backend(Target):
    """Subclass this, and name the class in the `opgraph.backends` entry point group.

    There is one instance for each opened device, made with the properties that its C half reports.
    """

    variable_prefixes: ClassVar[tuple[str, ...]] = ()
    """Beside OPGRAPH_, for the variables that set its settings and the core's."""
    settings: ClassVar[tuple[Setting[Any], ...]] = ()
    """Its own. One with the name of a setting of the core replaces that, as for another default."""
    precision_modes: ClassVar[Mapping[str, Mapping[str, Any]]] = {"default": {}}
    """The options of each way to multiply, by name. The first is exact.

    A device reports those in force among its properties, under the same names.
    """

    driver_fix: ClassVar[str] = ""
    """What to tell a user on whose machine the library does not load."""

    def __init__(self, properties: Mapping[str, Any]) -> None:
        self.properties = properties

    @classmethod
    def library(cls) -> str | os.PathLike[str]:
        """The shared library that exports `opgraph_backend`."""
        raise NotImplementedError

    @classmethod
    def diagnose(cls) -> Mapping[str, str]:
        """Facts for `opgraph doctor`, by label. It must not need the library or a device."""
        return {}

    @classmethod
    def device_options(cls, options: Mapping[str, Any]) -> Mapping[str, str | int | float]:
        """Check the user's options, and give those for the C half's `open`."""
        cls.require_options(options)
        return {}

    @staticmethod
    def require_options(options: Mapping[str, Any], *names: str) -> None:
        """Refuse any but these. One that is not the core's has come here, misspelt or not."""
        for name in options:
            if name not in names:
                own = f" or of the backend ({', '.join(names)})" if names else ""
                hint = suggestion(name, [*names, *_COMPILE_OPTIONS, *OPTIONS])
                raise ArgumentError(f"expected an option of opgraph{own}, found {name!r}{hint}")

    @classmethod
    def setting[Meaning](
        cls, declared: Setting[Meaning], options: Mapping[str, Any] | None = None
    ) -> Meaning:
        """Its option if that is given, or else the first of its variables that is set."""
        declared = next((own for own in cls.settings if own.name == declared.name), declared)
        return declared.read((options or {}).get(declared.name), cls.variable_prefixes)

    def lower(
        self, operation: ops.Operation, inputs: Sequence[Operand], outputs: Sequence[Operand]
    ) -> KernelCall:
        """The kernel for a node that it does not decline. Sizes may still be symbolic."""
        raise NotImplementedError


def installed_backends() -> list[str]:
    """The names that `backend=` accepts. Nothing is imported or opened."""
    return sorted(_entry_points().names)


def backend_class(name: str) -> type[Backend]:
    """A backend's Python half, without loading its C half."""
    installed = _entry_points()
    if name not in installed.names:
        known = ", ".join(sorted(installed.names)) or "none; reinstall opgraph"
        raise BackendError(f"expected an installed backend ({known}), found {name!r}")
    try:
        kind: type[Backend] = installed[name].load()
    except (ImportError, AttributeError) as error:
        raise BackendError(f"the backend {name!r} could not be imported: {error}") from error
    return kind


def library_setting(name: str) -> Setting[str | None]:
    return attrs.evolve(LIBRARY, stem=re.sub(r"\W", "_", name.upper()) + "_LIBRARY")


def library_variable(name: str) -> str:
    """The environment variable that names another build of a backend's C half."""
    return library_setting(name).variable


def library_path(name: str) -> str:
    return library_setting(name).read() or os.fspath(backend_class(name).library())


@functools.cache
def load_backend(name: str) -> tuple[type[Backend], Any]:
    """A backend's class and its `og_backend` table."""
    kind = backend_class(name)
    return kind, load_table(f"the backend {name!r}", library_path(name), BACKEND, kind.driver_fix)


def _entry_points() -> Any:
    from importlib.metadata import entry_points  # slow to import, so only on first use

    return entry_points(group=ENTRY_POINT_GROUP)
