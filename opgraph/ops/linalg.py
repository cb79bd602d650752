"""Matrix products."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import attrs
import numpy as np

from opgraph.errors import DTypeError, ShapeError
from opgraph.ir import dims, dtypes
from opgraph.ir.desc import TensorDesc, broadcast_shapes, format_shape, require_broadcasts_to
from opgraph.ir.dtypes import Array, DType
from opgraph.ir.lazy import LazyArray
from opgraph.ops.operation import Operation, SameType
from opgraph.ops.value import Value


def is_narrower_float(weight: DType, activation: DType) -> bool:
    both_float = dtypes.is_float(weight) and dtypes.is_float(activation)
    return both_float and weight.itemsize < activation.itemsize


class _Product(SameType):
    def constant_dtype(self, position: int, value: Any, peers: Sequence[DType | None]) -> DType:
        dtype = super().constant_dtype(position, value, peers)
        if position == 1 and isinstance(value, np.ndarray | LazyArray):
            own = dtypes.as_dtype(value.dtype)
            return own if is_narrower_float(own, dtype) else dtype
        return dtype


@attrs.frozen
class Matmul(_Product):
    """numpy's `matmul`. The right operand may be a narrower float, and is stored as such.

    Sums are kept in at least 32 bits. `wide_result` returns them so, instead of rounding them to
    the left operand's dtype.
    """

    wide_result: bool = False

    operand_count: ClassVar[int] = 2

    def output_descs(self, a: TensorDesc, b: TensorDesc) -> list[TensorDesc]:
        dtypes.require_kind(a.dtype, "float", "integer")
        if not is_narrower_float(b.dtype, a.dtype):
            dtypes.require_same(a.dtype, b.dtype)
        if not a.rank or not b.rank or dims.differ(a.shape[-1], b.shape[-min(b.rank, 2)]):
            raise ShapeError(
                "expected shapes [..., m, k] and [..., k, n], "
                f"found {format_shape(a.shape)} and {format_shape(b.shape)}"
            )
        batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
        columns = b.shape[-1:] if b.rank > 1 else ()
        return [TensorDesc((*batch, *a.shape[-2:-1], *columns), self._result_dtype(a.dtype))]

    def decompose(self, a: Value, b: Value) -> Value:
        """Backends need only take matrices, and may decline a narrow right operand."""
        if a.ndim > 1 and b.ndim > 1:
            widened: Value = self(a, b.astype(a.dtype))
            return widened
        result: Value = self(a if a.ndim > 1 else a[None], b if b.ndim > 1 else b[:, None])
        return result.reshape(self.output_descs(a.desc, b.desc)[0].shape)

    def reference(self, a: Array, b: Array) -> Array:
        wide = dtypes.FLOAT64 if dtypes.is_float(a.dtype) else dtypes.accumulator_of(a.dtype)
        return np.asarray(a.astype(wide) @ b.astype(wide)).astype(self._result_dtype(a.dtype))

    def _result_dtype(self, dtype: DType) -> DType:
        return dtypes.accumulator_of(dtype) if self.wide_result else dtype

    def __str__(self) -> str:
        return super().__str__() if self.wide_result else self.name


@attrs.frozen
class Linear(_Product):
    """x @ weight.T + bias, rounded once. Without `transpose_weight` the weight is [in, out]."""

    transpose_weight: bool = True

    def output_descs(
        self, x: TensorDesc, weight: TensorDesc, *bias: TensorDesc
    ) -> list[TensorDesc]:
        shape = weight.shape[::-1] if self.transpose_weight else weight.shape
        if len(shape) != 2 or not x.rank or dims.differ(x.shape[-1], shape[0]):
            order = "[out, in]" if self.transpose_weight else "[in, out]"
            raise ShapeError(
                f"expected an input [..., in] and a weight {order}, "
                f"found {format_shape(x.shape)} and {format_shape(weight.shape)}"
            )
        (result,) = Matmul().output_descs(x, TensorDesc(shape, weight.dtype))
        for desc in bias:
            require_broadcasts_to("a bias", desc.shape, result.shape)
            if desc.dtype != x.dtype and not is_narrower_float(desc.dtype, x.dtype):
                raise DTypeError(f"expected a bias of {x.dtype}, found {desc.dtype}")
        return [result]

    def decompose(self, x: Value, weight: Value, bias: Value | None = None) -> Value:
        right = weight.T if self.transpose_weight else weight
        if bias is None:
            return matmul(x, right)
        sums: Value = Matmul(wide_result=x.dtype != dtypes.accumulator_of(x.dtype))(x, right)
        return (sums + bias.astype(sums.dtype)).astype(x.dtype)


def matmul(a: Any, b: Any) -> Value:
    """`a @ b`, batched and broadcast as in numpy."""
    result: Value = Matmul()(a, b)
    return result


def linear(x: Value, weight: Any, bias: Any = None, transpose_weight: bool = True) -> Value:
    """`x @ weight.T + bias`, with the weight [out, in] as in ATB and PyTorch."""
    operation: Operation = Linear(transpose_weight)
    result: Value = operation(x, weight, *([] if bias is None else [bias]))
    return result
