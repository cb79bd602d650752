"""Finding what a kernel reads, by running it again with other bytes where it must not."""

from __future__ import annotations

import bisect
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from opgraph.ir.dtypes import Array
from opgraph.runtime.checks.areas import Area, Window

_OTHER_COLOR = 0xFF  # NaN as a float, which even a product with 0 lets through


class Probe:
    """The areas' images are from before the kernel, and `found` is what it left in them."""

    def __init__(
        self,
        launch: Callable[[], object],
        found: Mapping[Area, Array],
        inputs: Sequence[Window],
        outputs: Sequence[Window],
    ) -> None:
        self._launch, self._found, self._inputs, self._outputs = launch, found, inputs, outputs
        self._results = [window.on(found[window.area]) for window in outputs]
        self._total = sum(area.size for area in found)
        self._again = self._run(self._total)

    def unwritten(self, area: Area, byte: int) -> tuple[Window, Array] | None:
        """The output that has this byte, if elements of it kept one colour and then the other."""
        tenant = area.occupant(byte)
        for window, first, second in zip(self._outputs, self._results, self._again, strict=True):
            if tenant and tenant.buffer is window.buffer and tenant.holds(byte):
                kept = (first == window.on(area.mirror.image)) & (first != second)
                if (kept := np.asarray(kept & (second == np.iinfo(second.dtype).max))).any():
                    return window, kept
        return None

    def stray_read(self) -> tuple[Area, int] | None:
        """The first byte outside the inputs on which the results depend."""
        if not self._differ(self._again) or self._differ(self._run(0)):
            return None  # or the kernel never repeats itself, and so nothing can be told
        counts = range(1, self._total + 1)
        byte = bisect.bisect_left(counts, True, key=lambda count: self._differ(self._run(count)))
        for area in self._found:
            if byte < area.size:
                return area, byte
            byte -= area.size
        return None

    def _differ(self, results: Sequence[Array]) -> bool:
        return not all(map(np.array_equal, self._results, results))

    def _run(self, count: int) -> list[Array]:
        """The results when the first `count` bytes of the areas, but for inputs, are recoloured."""
        for area in self._found:
            before, changed = area.mirror.image, min(max(count, 0), area.size)
            image = np.empty_like(before)
            image[:changed], image[changed:] = _OTHER_COLOR, before[changed:]
            for window in self._inputs:
                if window.area is area:
                    window.on(image)[...] = window.on(before)
            area.mirror.device.upload(area.mirror.base, image)
            count -= area.size
        self._launch()
        after = {area: area.mirror.fetch() for area in {window.area for window in self._outputs}}
        return [window.on(after[window.area]).copy() for window in self._outputs]
