"""An operation with a kernel of its own, for a CPU backend that knows nothing of it."""

import importlib.util
from collections.abc import Sequence
from typing import ClassVar

import attrs

import opgraph as og


@attrs.frozen
class Quantile(og.NativeOperation):
    """The `q` quantile along the last axis, which keeps a size of 1. NaN for a row with a NaN."""

    q: float = attrs.field(default=0.5, converter=float)  # reaches C as the attribute "q"

    libraries: ClassVar = {"cpu": importlib.util.find_spec("opgraph_quantile._kernel").origin}

    def __attrs_post_init__(self) -> None:
        if not 0 <= self.q <= 1:
            raise og.ArgumentError(f"expected q from 0 to 1, found {self.q}")

    def infer_shape(self, descs: Sequence[og.TensorDesc]) -> list[og.TensorDesc]:
        if len(descs) != 1 or descs[0].rank == 0:
            found = ", ".join(map(str, descs))
            raise og.ShapeError(f"expected one input with at least one axis, found {found}")
        return [og.TensorDesc((*descs[0].shape[:-1], 1), descs[0].dtype)]

    def declines(self, inputs: Sequence[og.TensorDesc]) -> str | None:
        return None if inputs[0].dtype == "float32" else "its kernel takes only float32"
