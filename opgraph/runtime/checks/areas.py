"""Coloured memory: who holds each byte, and whether it has been written.

The colours are for whoever looks at a dump. The checks go by this record, and never by a byte's
value, so data may hold any pattern.
"""

from __future__ import annotations

import attrs
import numpy as np

from opgraph.compiler.placement import Buffer
from opgraph.ir.dtypes import Array
from opgraph.runtime.arrays import array_at
from opgraph.runtime.checks.mirror import Mirror
from opgraph.runtime.colors import BAND, FREED, PADDING, UNWRITTEN, WRITTEN


@attrs.frozen(eq=False)
class Tenant:
    """A buffer, or else a workspace, in `size` bytes at `start`, with `band` more on each side."""

    buffer: Buffer | None
    start: int
    size: int
    band: int
    first: int
    last: int

    def holds(self, byte: int) -> bool:
        return 0 <= byte - self.start < self.size

    def __str__(self) -> str:
        if self.buffer is None:
            return f"the workspace of step {self.first}"
        kind = "tensor" if self.buffer.kind == "internal" else self.buffer.kind
        return f"{kind} {self.buffer.name!r}"


class Area:
    """The arena, or a copy of one of the caller's arrays."""

    def __init__(self, mirror: Mirror) -> None:
        self.mirror, self.size = mirror, mirror.image.size
        self.states = np.empty(self.size, np.uint8)
        self.live: list[Tenant] = []
        self.former: list[Tenant] = []
        self.checked_until = 0
        """The steps before this one are known to have left it whole."""
        self.paint(0, self.size, FREED)
        mirror.push()

    def allocate(self, tenant: Tenant, contents: Array | None = None) -> None:
        start, end = tenant.start, tenant.start + tenant.size
        self.paint(*self.reach(tenant), BAND)
        self.paint(end, end + self.mirror.device.padding, PADDING)
        self.paint(start, end, UNWRITTEN if contents is None else WRITTEN)
        if contents is not None:
            self.mirror.image[start:end] = contents
        self.mirror.push(*self.reach(tenant))
        self.live.append(tenant)

    def free(self, tenant: Tenant) -> None:
        self.paint(*self.reach(tenant), FREED)
        self.mirror.push(*self.reach(tenant))
        self.live.remove(tenant)
        self.former.append(tenant)

    def paint(self, start: int, end: int, color: int) -> None:
        self.mirror.image[start:end] = self.states[start:end] = color

    def reach(self, tenant: Tenant) -> tuple[int, int]:
        """Its first byte and its end, with its bands."""
        end = tenant.start + tenant.size + self.mirror.device.padding
        return tenant.start - tenant.band, end + tenant.band

    def occupant(self, byte: int) -> Tenant | None:
        return next((each for each in self.live if byte in range(*self.reach(each))), None)

    def predecessor(self, byte: int) -> Tenant | None:
        return next((each for each in reversed(self.former) if each.holds(byte)), None)


@attrs.frozen(eq=False)
class Window:
    """An operand's elements in an area."""

    area: Area
    buffer: Buffer
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def on(self, image: Array) -> Array:
        """Those elements, as unsigned integers, in an array of bytes that is laid out alike."""
        bits = np.dtype(f"u{self.buffer.desc.dtype.itemsize}")
        return array_at(image.ctypes.data + self.offset, self.shape, self.strides, bits)

    def first_byte(self, chosen: Array) -> int:
        """Where in the area the first of the `chosen` elements starts."""
        index = np.unravel_index(chosen.argmax(), self.shape)
        return self.offset + int(np.dot(index, self.strides)) * self.buffer.desc.dtype.itemsize
