"""Helpers for functions that are built from other operations."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Concatenate

from opgraph.errors import ArgumentError, GraphError
from opgraph.ir import dtypes
from opgraph.ir.origin import blame_call
from opgraph.ops.value import Value

type Function[**Parameters] = Callable[Concatenate[Value, Parameters], Value]


def require_tensor(x: object) -> Value:
    if not isinstance(x, Value):
        raise GraphError(f"expected a model's tensor, found {type(x).__name__}")
    return x


def as_tensor(owner: Value, operand: object) -> Value:
    """A tensor as it is, or an array or number as a constant of its own dtype."""
    return operand if isinstance(operand, Value) else owner.builder.constant(operand)


def widened(x: Value) -> Value:
    """`x` in the dtype that its sums are kept in."""
    return x.astype(dtypes.accumulator_of(x.dtype))


def rounded_once[**Parameters](function: Function[Parameters]) -> Function[Parameters]:
    """Compute in at least 32 bits, and round the result to the first argument's dtype."""

    @functools.wraps(function)
    def wrapper(x: Value, /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Value:
        with blame_call(function.__name__):
            return function(widened(require_tensor(x)), *args, **kwargs).astype(x.dtype)

    return wrapper


def like(x: Value, operand: object) -> Value:
    """A tensor, array or number as a tensor of `x`'s dtype."""
    if isinstance(operand, Value):
        return operand.astype(x.dtype)
    return x.builder.constant(operand, x.dtype)


def require_choice(what: str, found: object, *choices: object) -> None:
    if found not in choices:
        raise ArgumentError(f"expected {what} among {list(choices)}, found {found!r}")
