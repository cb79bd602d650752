"""A routed mixture of experts: gating, sorting tokens by expert, and a product for each group."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import attrs

from opgraph.errors import ArgumentError, ShapeError
from opgraph.ir import dims, dtypes
from opgraph.ir.desc import TensorDesc, normalize_axis, product, require_shape
from opgraph.ir.dims import DimLike
from opgraph.ir.dtypes import DType
from opgraph.ir.origin import blame_call
from opgraph.ops import views
from opgraph.ops.activations import SwiGlu
from opgraph.ops.caching import InRange, require_rank
from opgraph.ops.composing import as_tensor, like, require_tensor, widened
from opgraph.ops.elementwise import clip, where
from opgraph.ops.indexing import gather, gather_elements
from opgraph.ops.linalg import Matmul
from opgraph.ops.normalization import softmax
from opgraph.ops.operation import Operation
from opgraph.ops.ordering import argsort, cumsum, top_k
from opgraph.ops.serving import run_ends
from opgraph.ops.shaping import pad
from opgraph.ops.sizes import arange, full
from opgraph.ops.value import Value

_SWIGLU = SwiGlu()


@attrs.frozen
class GroupedMatmul(Operation):
    """Takes x [rows, in], weights [groups, in, out], and how many rows each group has, in order.

    Rows after the last group give zeros. A size is limited to the rows that are left.
    """

    coarse: ClassVar[bool] = True

    def constant_dtype(self, position: int, value: Any, peers: Sequence[DType | None]) -> DType:
        return dtypes.INT64 if position == 2 else Matmul().constant_dtype(position, value, peers)

    def output_descs(
        self, x: TensorDesc, weights: TensorDesc, sizes: TensorDesc
    ) -> list[TensorDesc]:
        require_rank("an input", x, "rows", "in")
        require_rank("weights", weights, "groups", "in", "out")
        if not isinstance(weights.shape[0], int):
            raise ShapeError(f"expected a fixed number of groups, found {weights.shape[0]}")
        require_shape("group sizes", sizes.shape, weights.shape[:1])
        dtypes.require_same(sizes.dtype, dtypes.INT64)
        return Matmul().output_descs(x, TensorDesc(weights.shape[1:], weights.dtype))

    def decompose(self, x: Value, weights: Value, sizes: Value) -> Value:
        """Without a kernel, every row meets every matrix."""
        (groups,) = sizes.desc.static_shape
        ends, rows = cumsum(clip(sizes, 0, x.shape[0])), arange(x, x.shape[0])[:, None]
        result = full(x, (x.shape[0], weights.shape[2]), 0, x.dtype)
        for group in reversed(range(groups)):
            result = where(rows < ends[group], x @ weights[group], result)
        return result


@blame_call("grouped_matmul")
def grouped_matmul(x: Value, weights: Any, sizes: Any) -> Value:
    """Rows [rows, in] in groups of `sizes`, each times its matrix of `weights` [groups, in, out].

    Sizes are run-time data. Rows after the last group give zeros, and too few rows are an error.
    """
    require_rank("an input", require_tensor(x).desc, "rows", "in")
    sizes = as_tensor(x, sizes)
    ends = run_ends(sizes, x.shape[0])
    result: Value = GroupedMatmul()(x, weights, ends - pad(ends, [(1, -1)]))
    return result


@blame_call("top_k_gating")
def top_k_gating(logits: Value, k: DimLike, renormalize: bool = True) -> tuple[Value, Value]:
    """The softmax shares [..., k] of each token's k best experts, and those experts' indices.

    With `renormalize` the k shares add up to 1.
    """
    best, experts = top_k(require_tensor(logits), k)
    return softmax(best) if renormalize else gather_elements(softmax(logits), experts, -1), experts


@blame_call("group_by_expert")
def group_by_expert(experts: Value, count: DimLike) -> tuple[Value, Value]:
    """The stable order that sorts the flattened `experts`, and how often each of `count` occurs."""
    count = dims.as_dim(count)
    flat = InRange("expert", count)(require_tensor(experts).reshape([product(experts.shape)]))
    is_member = flat == arange(flat, count)[:, None]
    return argsort(flat), is_member.astype("int32").sum(-1).astype("int64")


@blame_call("mixture_of_experts")
def mixture_of_experts(
    x: Value,
    shares: Value,
    experts: Value,
    up: Any,
    down: Any,
    activation: Callable[[Value], Value] = _SWIGLU,
) -> Value:
    """The sum of shares * linear(activation(linear(x, up[e])), down[e]) over a token's experts e.

    `shares` and `experts` are [..., k], as from `top_k_gating`. Weights are [experts, out, in];
    for SwiGLU, `up` holds the gate's rows and then the up projection's.
    """
    for operand in (x, shares, experts):
        normalize_axis(-1, require_tensor(operand).ndim)
    if not callable(activation):
        raise ArgumentError(f"expected a function as the activation, found {activation!r}")
    tokens, k = product(x.shape[:-1]), experts.shape[-1]
    require_shape("experts", experts.shape, (*x.shape[:-1], k))
    require_shape("shares", shares.shape, experts.shape)
    up, down = _as_matrices(x, up), _as_matrices(x, down)
    order, sizes = group_by_expert(experts, up.shape[0])
    rows = gather(x.reshape([tokens, x.shape[-1]]), order // k)
    rows = GroupedMatmul()(activation(GroupedMatmul()(rows, up, sizes)), down, sizes)
    results = widened(gather(rows, argsort(order).reshape(experts.shape)))
    return (results * like(results, shares)[..., None]).sum(-2).astype(x.dtype)


def _as_matrices(x: Value, weights: Any) -> Value:
    if not isinstance(weights, Value):
        weights = x.builder.constant(weights, Matmul().constant_dtype(1, weights, [x.dtype, None]))
    require_rank("weights", weights.desc, "experts", "out", "in")
    return views.swapaxes(weights, 1, 2)
