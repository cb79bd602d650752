"""Constants whose values are read or computed only when they are needed, and never kept."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from opgraph.errors import OpGraphError
from opgraph.ir import dtypes
from opgraph.ir.desc import TensorDesc
from opgraph.ir.dtypes import Array, DTypeLike


class LazyArray(NDArrayOperatorsMixin):
    """A read-only array that holds no data. numpy's functions and operators read it afresh.

    `label` names it in errors. `steps` counts the reads and computations that one read takes.
    """

    def __init__(
        self, desc: TensorDesc, label: str, compute: Callable[[], Array], steps: int = 1
    ) -> None:
        self.shape, self.dtype = desc.static_shape, desc.dtype
        self.ndim, self.size = desc.rank, math.prod(self.shape)
        self.nbytes = self.size * self.dtype.itemsize
        self.label, self.steps, self._compute = label, steps, compute

    def read(self) -> Array:
        """The values, in an array that the caller must not write to."""
        return self._compute()

    @functools.cached_property
    def T(self) -> LazyArray:  # noqa: N802
        """Always the same object, so that a tied weight is known by its identity."""
        (flipped,) = derive([self], [TensorDesc(self.shape[::-1], self.dtype)], lambda x: [x.T])
        flipped.__dict__["T"] = self
        return flipped

    def astype(self, dtype: DTypeLike) -> LazyArray:
        """Floats may round, but a value that does not fit is an error when it is read."""
        wanted = dtypes.as_dtype(dtype)
        if wanted == self.dtype:
            return self
        dtypes.convert(np.zeros(1, self.dtype), wanted)  # refuses floats as integers at once
        descs = [TensorDesc(self.shape, wanted)]
        return derive([self], descs, lambda x: [dtypes.convert(x, wanted)])[0]

    def reshape(self, *shape: Any) -> LazyArray:
        sizes = np.broadcast_to(False, self.shape).reshape(*shape).shape
        return derive([self], [TensorDesc(sizes, self.dtype)], lambda x: [x.reshape(sizes)])[0]

    def __getitem__(self, index: Any) -> Array:
        return np.array(self.read()[index])

    def __iter__(self) -> Any:
        return iter(np.array(self))

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.read(), dtype, copy=copy or None)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if any(isinstance(each, LazyArray) for each in options.get("out", ())):
            return NotImplemented
        arrays = [each.read() if isinstance(each, LazyArray) else each for each in inputs]
        return getattr(ufunc, method)(*arrays, **options)

    def __reduce__(self) -> tuple[Any, ...]:
        """By value, since the file may not exist where it is unpickled."""
        return as_lazy, (self.read(), self.label)

    def __repr__(self) -> str:
        return f"<{self.label}: {TensorDesc(self.shape, self.dtype)}>"


type Constant = Array | LazyArray


def as_lazy(constant: Constant, label: str) -> LazyArray:
    if isinstance(constant, LazyArray):
        return constant
    return LazyArray(TensorDesc.of(constant), label, lambda: constant)


def derive(
    sources: Sequence[Constant],
    descs: Sequence[TensorDesc],
    function: Callable[..., Sequence[Array]],
) -> list[LazyArray]:
    """The results of `function` on `sources`. Reading each once calls it only once."""
    lazy = [source for source in sources if isinstance(source, LazyArray)]
    label = ", ".join(dict.fromkeys(source.label for source in lazy)) or "a constant"
    unread: dict[int, Array] = {}

    def compute(index: int) -> Array:
        if (ready := unread.pop(index, None)) is not None:
            return ready
        arrays = [np.asarray(source) for source in sources]
        try:
            results = dict(enumerate(function(*arrays)))
        except OpGraphError as error:
            error.subjects = [label, *error.subjects]
            raise
        result = results.pop(index)
        unread.update(results)
        return result

    steps = 1 + sum(source.steps for source in lazy)
    return [
        LazyArray(desc, label, functools.partial(compute, index), steps)
        for index, desc in enumerate(descs)
    ]


def view_key(constant: Constant) -> Hashable:
    """Equal for the same view of the same values, such as `a.T.T` and `a`, while those live."""
    if isinstance(constant, LazyArray):
        return id(constant)
    interface = constant.__array_interface__
    return constant.dtype, interface["data"][0], interface["shape"], interface["strides"]
