"""The options of `compile` and `Context` that the runtime takes for itself, on every backend."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import attrs

from opgraph.errors import ArgumentError
from opgraph.ir.precision import DEFAULT, PRECISIONS
from opgraph.runtime.backend import Backend
from opgraph.runtime.device import Device, open_device

_AMP_MODES = {"fp16": "float16", "bf16": "bfloat16"}


@attrs.frozen
class Settings:
    """All but the first two are switches, which variables set where no option does."""

    fallback: str | None = None
    precision: str = DEFAULT
    capture: bool = True
    pinned_feed: bool = True
    copy_stream: bool | None = None
    """None leaves it to the next two."""
    pinned_h2d_on_compute_stream: bool = True
    pageable_h2d_on_compute_stream: bool = True
    sync_each_node: bool = False

    @property
    def once_narrowed(self) -> Settings:
        """For a graph that has been given its precision already."""
        return attrs.evolve(self, precision=DEFAULT)

    def uses_copy_stream(self, is_pinned: bool) -> bool:
        if self.copy_stream is not None:
            return self.copy_stream
        if is_pinned:
            return not self.pinned_h2d_on_compute_stream
        return not self.pageable_h2d_on_compute_stream


def open_with_settings(name: str, options: Mapping[str, Any]) -> tuple[Device, Settings]:
    """Take the runtime's settings from `options`, and open the device with the rest."""
    names = attrs.fields_dict(Settings)
    device = open_device(name, **{key: value for key, value in options.items() if key not in names})
    switches = {key: device.backend.switch(key, options) for key in list(names)[2:]}
    given = {key: value for key, value in switches.items() if value is not None}
    precision = _precision(device.backend, options.get("precision"))
    return device, Settings(options.get("fallback"), precision, **given)


def _precision(backend: Backend, given: object) -> str:
    if given is None:
        if not backend.switch("auto_mixed_precision", {}):
            return DEFAULT
        return backend.variable("amp_mode", _AMP_MODES, "FP16 or BF16") or "float16"
    if not isinstance(given, str) or given not in PRECISIONS:
        raise ArgumentError(f"expected a precision among {', '.join(PRECISIONS)}; found {given!r}")
    return given
