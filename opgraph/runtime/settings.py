"""The options of `compile` and `Context` that the runtime takes for itself, on every backend."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import attrs

from opgraph.runtime.device import Device, open_device


@attrs.frozen
class Settings:
    """All but `fallback` are switches, which variables set where no option does."""

    fallback: str | None = None
    capture: bool = True
    pinned_feed: bool = True
    copy_stream: bool | None = None
    """None leaves it to the next two."""
    pinned_h2d_on_compute_stream: bool = True
    pageable_h2d_on_compute_stream: bool = True
    sync_each_node: bool = False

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
    switches = {key: device.backend.switch(key, options) for key in names if key != "fallback"}
    given = {key: value for key, value in switches.items() if value is not None}
    return device, Settings(options.get("fallback"), **given)
