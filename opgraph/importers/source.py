"""A model file that can be read again, under other assumptions about its feeds."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import attrs
import numpy as np

from opgraph import ops
from opgraph.errors import ArgumentError, ShapeError
from opgraph.importers.file_info import FileInfo
from opgraph.importers.resolver import UndecidedError
from opgraph.ir import dtypes
from opgraph.ir.desc import TensorDesc, require_shape
from opgraph.ir.dtypes import Array, DType
from opgraph.ir.origin import Blame, Origin
from opgraph.model import Model
from opgraph.runtime.program import Arrays
from opgraph.runtime.tensor import Tensor

MOST_HOST_ELEMENTS = 64


@attrs.frozen
class Assumptions:
    """What one reading of a file takes as given. It is the key of the cache of programs."""

    values: tuple[tuple[str, tuple[int, ...], bytes], ...] = ()
    shapes: tuple[tuple[str, tuple[int, ...]], ...] = ()
    trusts_names: bool = True

    def declare(
        self, model: Model, origin: Origin, dtype: DType, desc: TensorDesc | None
    ) -> ops.Value:
        """Add an input that the file describes as `desc`. Returns what nodes read in its place."""
        known = self._value_of(origin.name, dtype)
        shape = dict(self.shapes).get(origin.name) if known is None else known.shape
        with Blame(origin):
            if shape is not None:
                if desc:
                    require_shape("a tensor", shape, desc.shape)
                desc = TensorDesc(shape, dtype)
            if desc is None:
                raise UndecidedError
            value = model.builder.declare(origin, desc)
        # A host value stays an input, so that the feeds are the same for every variant.
        return value if known is None else model.constant(known)

    def _value_of(self, name: str, dtype: DType) -> Array | None:
        for given, shape, data in self.values:
            if given == name:
                return np.frombuffer(data, dtype).reshape(shape)
        return None


@attrs.frozen(eq=False)
class Source:
    """A model file. `read` fills an empty Model, or raises UndecidedError."""

    name: str
    inputs: Mapping[str, tuple[Origin, DType]]
    declared_inputs: Mapping[str, TensorDesc]
    declared_outputs: Mapping[str, TensorDesc]
    read: Callable[[Model, Assumptions], None]
    file: FileInfo

    def model(self, assumptions: Assumptions) -> Model:
        model = Model(self.name)
        self.read(model, assumptions)
        return model

    def array(self, name: str, feeds: Arrays) -> Array:
        origin, dtype = self.inputs[name]
        with Blame(origin):
            if not isinstance(feeds, Mapping) or name not in feeds:
                raise ArgumentError("expected a dict of feeds with this name in it")
            return dtypes.convert(feeds[name], dtype)

    def shape(self, name: str, feeds: Arrays) -> tuple[int, ...]:
        feed = feeds.get(name) if isinstance(feeds, Mapping) else None
        return feed.shape if isinstance(feed, Tensor) else self.array(name, feeds).shape

    def host_value(self, name: str, feeds: Arrays) -> tuple[str, tuple[int, ...], bytes]:
        array = self.array(name, feeds)
        if array.size > MOST_HOST_ELEMENTS:
            with Blame(self.inputs[name][0]):
                raise ShapeError(
                    f"its values decide a shape, so expected at most {MOST_HOST_ELEMENTS} of them, "
                    f"found {array.size}"
                )
        return name, array.shape, array.tobytes()
