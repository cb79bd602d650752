"""Where a tensor's elements lie in a buffer. Views change a layout and launch nothing."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import attrs

from opgraph.ir import dims
from opgraph.ir.dims import Dim, Shape

_CACHED_SHAPES = 1024


@attrs.frozen(cache_hash=True)
class Layout:
    """Strides and offset count elements, and may be symbolic or negative."""

    shape: Shape
    strides: Shape
    offset: Dim = 0

    @staticmethod
    def dense(shape: Shape) -> Layout:
        return _dense(tuple(shape))

    @property
    def is_dense(self) -> bool:
        """Whether the elements follow each other in row-major order, from whatever offset."""
        return self._steps_like(Layout.dense(self.shape))

    @property
    def is_forward(self) -> bool:
        """Whether no stride can be negative."""
        return all(map(dims.is_nonnegative, self.strides))

    def addresses_like(self, other: Layout) -> bool:
        """Whether both put every element in one place. An axis of size 1 may have any stride."""
        return (self.shape, self.offset) == (other.shape, other.offset) and self._steps_like(other)

    def transposed(self, order: Sequence[int]) -> Layout:
        return Layout(
            tuple(self.shape[axis] for axis in order),
            tuple(self.strides[axis] for axis in order),
            self.offset,
        )

    def sliced(self, axis: int, start: Dim, length: Dim, step: int = 1) -> Layout:
        stride = self.strides[axis]
        return Layout(
            (*self.shape[:axis], length, *self.shape[axis + 1 :]),
            (*self.strides[:axis], stride * step, *self.strides[axis + 1 :]),
            self.offset + start * stride,
        )

    def broadcast(self, shape: Shape) -> Layout:
        added = len(shape) - len(self.shape)
        # A symbolic size may turn out to be 1, and then its stride must be 0.
        strides = [
            stride if size == target else stride * dims.minimum(size - 1, 1)
            for size, stride, target in zip(self.shape, self.strides, shape[added:], strict=True)
        ]
        return Layout(shape, (0,) * added + tuple(strides), self.offset)

    def reshaped(self, shape: Shape) -> Layout | None:
        """The same elements in `shape`, or None where strides cannot express that."""
        runs = self._runs()
        strides: list[Dim] = []
        length, step = runs.pop() if runs else (1, 1)
        covered: Dim = 1
        for size in reversed(shape):
            if covered == length and size != 1 and runs:
                (length, step), covered = runs.pop(), 1
            strides.append(step * covered)
            covered = covered * size
        # The last run needs no proof of its length: shape inference has matched the totals.
        return None if runs else Layout(shape, tuple(reversed(strides)), self.offset)

    def _steps_like(self, other: Layout) -> bool:
        return self.strides == other.strides or all(
            size == 1 or mine == theirs
            for size, mine, theirs in zip(self.shape, self.strides, other.strides, strict=True)
        )

    def _runs(self) -> list[tuple[Dim, Dim]]:
        """(length, stride) of each group of axes that steps evenly through memory."""
        runs: list[tuple[Dim, Dim]] = []
        for size, stride in zip(self.shape, self.strides, strict=True):
            if size == 1:
                continue
            if runs and runs[-1][1] == size * stride:
                size = size * runs.pop()[0]
            runs.append((size, stride))
        return runs


@functools.lru_cache(_CACHED_SHAPES)
def _dense(shape: Shape) -> Layout:
    shape = dims.as_dims(shape)  # equal keys must give equal types
    strides: list[Dim] = []
    step: Dim = 1
    for size in reversed(shape):
        strides.append(step)
        step = step * size
    return Layout(shape, tuple(reversed(strides)))
