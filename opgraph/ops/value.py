"""The handle on a tensor of a model under construction, with numpy's operators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from opgraph import ops
from opgraph.errors import GraphError
from opgraph.ir.desc import TensorDesc
from opgraph.ir.dims import Shape
from opgraph.ir.dtypes import DType, DTypeLike
from opgraph.ir.origin import user_location

if TYPE_CHECKING:
    from opgraph.ops.builder import GraphBuilder

_Operator = Callable[["Value", Any], "Value"]


def _operators(function: str) -> tuple[_Operator, _Operator]:
    def forward(self: Value, other: Any) -> Value:
        result: Value = getattr(ops, function)(self, other)
        return result

    def reflected(self: Value, other: Any) -> Value:
        return forward(other, self)

    return forward, reflected


class Value:
    """A tensor in a model. It has a shape and a dtype, and gets its numbers when the model runs."""

    __slots__ = ("builder", "name")
    __array_ufunc__ = None  # makes `array + value` come here

    def __init__(self, builder: GraphBuilder, name: str) -> None:
        self.builder = builder
        self.name = name

    @property
    def desc(self) -> TensorDesc:
        return self.builder.descs[self.name]

    @property
    def shape(self) -> Shape:
        return self.desc.shape

    @property
    def dtype(self) -> DType:
        return self.desc.dtype

    @property
    def ndim(self) -> int:
        return self.desc.rank

    @property
    def T(self) -> Value:  # noqa: N802
        return ops.transpose(self)

    def astype(self, dtype: DTypeLike) -> Value:
        return ops.cast(self, dtype)

    def reshape(self, *shape: Any) -> Value:
        return ops.reshape(self, shape[0] if len(shape) == 1 else shape)

    def transpose(self, *axes: Any) -> Value:
        return ops.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def sum(self, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Value:
        return ops.sum(self, axis, keepdims)

    def mean(self, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Value:
        return ops.mean(self, axis, keepdims)

    def max(self, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Value:
        return ops.max(self, axis, keepdims)

    def min(self, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Value:
        return ops.min(self, axis, keepdims)

    def __getitem__(self, index: Any) -> Value:
        return ops.indexing.subscript(self, index)

    def __setitem__(self, index: Any, value: Any) -> NoReturn:
        raise GraphError(
            f"at {user_location()}: tensor {self.name!r} cannot be changed; "
            "ops.scatter and ops.where give a changed copy"
        )

    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("subtract")
    __mul__, __rmul__ = _operators("multiply")
    __truediv__, __rtruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__ = _operators("floor_divide")
    __mod__, __rmod__ = _operators("mod")
    __pow__, __rpow__ = _operators("power")
    __matmul__, __rmatmul__ = _operators("matmul")
    __and__, __rand__ = _operators("bitwise_and")
    __or__, __ror__ = _operators("bitwise_or")
    __xor__, __rxor__ = _operators("bitwise_xor")
    __lshift__, __rlshift__ = _operators("left_shift")
    __rshift__, __rrshift__ = _operators("right_shift")
    __lt__, __gt__ = _operators("less")
    __le__, __ge__ = _operators("less_equal")
    __eq__ = _operators("equal")[0]  # type: ignore[assignment]
    __ne__ = _operators("not_equal")[0]  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __neg__(self) -> Value:
        return ops.negative(self)

    def __abs__(self) -> Value:
        return ops.abs(self)

    def __invert__(self) -> Value:
        return ops.bitwise_not(self)

    def _refuse_python_use(self, *_: object, **__: object) -> NoReturn:
        raise GraphError(
            f"at {user_location()}: tensor {self.name!r} has no numbers until the model runs; "
            "use opgraph.ops on it, such as ops.where for a choice or ops.split for a loop"
        )

    __bool__ = __iter__ = __array__ = _refuse_python_use

    def __repr__(self) -> str:
        return f"<tensor {self.name}: {self.desc}>"
