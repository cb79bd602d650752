"""Drawing tokens. Operations are pure functions, so the caller feeds the randomness."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import attrs
import numpy as np

from opgraph.errors import ArgumentError, ShapeError
from opgraph.ir import dims, dtypes
from opgraph.ir.desc import TensorDesc, normalize_axis, require_broadcasts_to, require_shape
from opgraph.ir.dtypes import DType
from opgraph.ir.origin import blame_call
from opgraph.ops import ordering
from opgraph.ops.composing import require_tensor, widened
from opgraph.ops.elementwise import clip, exp, log, maximum, minimum, where
from opgraph.ops.indexing import gather_elements
from opgraph.ops.operation import Operation
from opgraph.ops.sizes import positions
from opgraph.ops.value import Value
from opgraph.ops.views import broadcast_to

_COLDEST, _HOTTEST = 1e-30, 1e30


@attrs.frozen
class Draw(Operation):
    """Takes rows of weights, which are not negative, then columns of uniform numbers, k and p.

    In falling order, it keeps the first k weights (all if k < 1), then the fewest that reach p of
    their sum. It gives the index at which those pass `uniform` of their own sum, and that
    weight's share of it.
    """

    coarse: ClassVar[bool] = True

    def output_descs(
        self, weights: TensorDesc, uniform: TensorDesc, k: TensorDesc, p: TensorDesc
    ) -> list[TensorDesc]:
        dtypes.require_kind(weights.dtype, "float")
        dtypes.require_same(weights.dtype, uniform.dtype, p.dtype)
        dtypes.require_same(k.dtype, dtypes.INT64)
        _require_choices(weights)
        column = (*weights.shape[:-1], 1)
        for desc in (uniform, k, p):
            require_shape("a setting", desc.shape, column)
        return [TensorDesc(column, dtypes.INT64), TensorDesc(column, weights.dtype)]

    def decompose(self, weights: Value, uniform: Value, k: Value, p: Value) -> tuple[Value, Value]:
        ordered, order = ordering.top_k(weights, weights.shape[-1])
        kept = where((positions(order, -1) < k) | (k < 1), ordered, 0)
        sums = ordering.cumsum(kept)
        last = minimum(_count(sums < p * sums[..., -1:]), maximum(_count(kept > 0) - 1, 0))
        total = gather_elements(sums, last, -1)
        place = minimum(_count(sums <= uniform * total), last)
        return gather_elements(order, place, -1), gather_elements(kept, place, -1) / total


def _count(mask: Value) -> Value:
    return mask.astype("int32").sum(-1, keepdims=True).astype("int64")


def _require_choices(rows: TensorDesc) -> None:
    if rows.shape[normalize_axis(-1, rows.rank)] == 0:
        raise ShapeError(f"expected at least one choice in the last axis, found {rows}")


def _by_row(rows: Value, what: str, setting: Any, dtype: DType, highest: float = math.inf) -> Value:
    """A number, or one for each row, as a column."""
    if isinstance(setting, Value):
        dtypes.require_kind(setting.dtype, dtypes.KINDS[dtypes.name_of(dtype)])
    else:
        if not isinstance(setting, dims.SymbolicDim):
            given = np.asarray(setting)
            if given.dtype.kind in "OSU" or not ((given >= 0) & (given <= highest)).all():
                raise ArgumentError(f"expected {what} from 0 to {highest}, found {setting!r}")
        setting = rows.builder.constant(setting, dtype)
    require_broadcasts_to(what, setting.shape, rows.shape[:-1])
    column: Value = setting.astype(dtype)[..., None]
    return column


@blame_call("sample")
def sample(
    logits: Value, uniform: Any, *, temperature: Any = 1.0, top_k: Any = 0, top_p: Any = 1.0
) -> tuple[Value, Value]:
    """An int64 token for each row of logits, and its log-probability among those that were kept.

    `uniform` holds a number in [0, 1) for each row. The temperature applies first (0 is greedy),
    then `top_k` (0 keeps all), then `top_p`. Each is a number, or a tensor with one for each row.
    A row that holds NaN or +inf, or only -inf, gives some token and a log-probability of NaN.
    """
    dtypes.require_kind(require_tensor(logits).dtype, "float")
    _require_choices(logits.desc)
    rows, candidates = widened(logits), None
    uniform = _by_row(rows, "uniform", uniform, rows.dtype, 1)
    p = _by_row(rows, "top_p", top_p, rows.dtype, 1)
    heat = _by_row(rows, "a temperature", temperature, rows.dtype)
    k = where(heat > 0, _by_row(rows, "top_k", top_k, dtypes.INT64), 1)
    if isinstance(temperature, int | float) and temperature == 0:
        top_k = 1
    if isinstance(top_k, int) and top_k > 0:
        rows, candidates = ordering.top_k(rows, dims.minimum(top_k, rows.shape[-1]))
    # Near zero, even the closest rival of the best token gets a lower weight than it.
    heat = where(k == 1, _COLDEST, clip(heat, _COLDEST, _HOTTEST))
    weights = exp((rows - rows.max(-1, keepdims=True)) / heat)
    columns = (broadcast_to(column, (*rows.shape[:-1], 1)) for column in (uniform, k, p))
    tokens, shares = Draw()(weights, *columns)
    if candidates is not None:
        tokens = gather_elements(candidates, tokens, -1)
    return tokens[..., 0], log(shares)[..., 0]


@blame_call("multinomial")
def multinomial(weights: Value, uniform: Value) -> Value:
    """For weights [..., n] and `uniform` [..., draws] in [0, 1): int64 draws, with replacement."""
    for operand in (weights, uniform):
        dtypes.require_kind(require_tensor(operand).dtype, "float")
    _require_choices(weights.desc)
    require_shape("uniform", uniform.shape, (*weights.shape[:-1], *(uniform.shape[-1:] or [1])))
    sums = ordering.cumsum(widened(weights))[..., None, :]
    total = sums[..., -1:]
    is_passed = (sums <= uniform.astype(sums.dtype)[..., None] * total) & (sums < total)
    return _count(is_passed)[..., 0]
