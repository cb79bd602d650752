"""The options of `compile` and `Context` that the runtime takes for itself, on every backend."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

import attrs

from opgraph import settings
from opgraph.compiler.pipeline import PASSES
from opgraph.errors import ArgumentError
from opgraph.ir.precision import DEFAULT, PRECISIONS
from opgraph.runtime.backend import Backend
from opgraph.runtime.device import Device, open_device
from opgraph.settings.log_levels import set_log_levels


@attrs.frozen
class Settings:
    """All but the first three are declared, with their meanings, in `opgraph.settings`."""

    fallback: str | None = None
    precision: str = DEFAULT
    for_backend: tuple[tuple[str, Any], ...] = ()
    """The other options, as given, with which an unpickled program opens its device."""
    capture: bool = settings.CAPTURE.default
    pinned_feed: bool = settings.PINNED_FEED.default
    copy_stream: bool | None = settings.COPY_STREAM.default
    pinned_h2d_on_compute_stream: bool = settings.PINNED_H2D_ON_COMPUTE_STREAM.default
    pageable_h2d_on_compute_stream: bool = settings.PAGEABLE_H2D_ON_COMPUTE_STREAM.default
    sync_each_node: bool = settings.SYNC_EACH_NODE.default
    check_numerics: bool = settings.CHECK_NUMERICS.default
    memory_coloring: bool = settings.MEMORY_COLORING.default
    disable_grappler: bool = settings.DISABLE_GRAPPLER.default
    dump_graphdef: bool = settings.DUMP_GRAPHDEF.default
    dump_graphdef_dir: str = settings.DUMP_GRAPHDEF_DIR.default
    vmodule: tuple[tuple[str, int], ...] = settings.VMODULE.default

    @property
    def once_narrowed(self) -> Settings:
        """For a graph that has been given its precision already, and is not the user's own."""
        return attrs.evolve(self, precision=DEFAULT, check_numerics=False, dump_graphdef=False)

    @property
    def has_checks(self) -> bool:
        return self.check_numerics or self.memory_coloring

    def skipped(self, asked: Collection[str]) -> Collection[str]:
        return PASSES if self.disable_grappler else asked

    def uses_copy_stream(self, is_pinned: bool) -> bool:
        if self.copy_stream is not None:
            return self.copy_stream
        if is_pinned:
            return not self.pinned_h2d_on_compute_stream
        return not self.pageable_h2d_on_compute_stream


def open_with_settings(name: str, options: Mapping[str, Any]) -> tuple[Device, Settings]:
    """Take the runtime's settings from `options`, and open the device with the rest."""
    own = {"fallback", "precision", *settings.OPTIONS}
    others = {key: value for key, value in options.items() if key not in own}
    device = open_device(name, **others)
    given: dict[str, Any] = {
        key: device.backend.setting(declared, options) for key, declared in settings.OPTIONS.items()
    }
    set_log_levels(given["vmodule"])
    precision = _precision(device.backend, options.get("precision"))
    return device, Settings(options.get("fallback"), precision, tuple(others.items()), **given)


def _precision(backend: Backend, given: object) -> str:
    if given is None:
        is_mixed = backend.setting(settings.AUTO_MIXED_PRECISION)
        return backend.setting(settings.AMP_MODE) if is_mixed else DEFAULT
    if not isinstance(given, str) or given not in PRECISIONS:
        raise ArgumentError(f"expected a precision among {', '.join(PRECISIONS)}; found {given!r}")
    return given
