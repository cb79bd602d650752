"""Symbolic dimensions: integer polynomials over named sizes.

Arithmetic gives a canonical form, so `==` means "equal for every binding" and a result without
symbols is a plain int. Named sizes are never negative. What a polynomial cannot express (inexact
division, min, max, broadcasting) becomes an opaque factor that is computed once sizes are known.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import attrs

from opgraph.errors import ShapeError
from opgraph.ir.origin import blame_call

_LONGEST_FACTOR_TEXT = 120
_MOST_FACTORS = 64
_MOST_TERM_PAIRS = 2**16


@attrs.frozen(order=True, cache_hash=True)
class _Factor:
    """A named size, or a function of other dims. Its text is its identity."""

    text: str
    function: Callable[..., Dim] | None = attrs.field(default=None, eq=False, order=False)
    arguments: tuple[Dim, ...] = attrs.field(default=(), eq=False, order=False)
    nonnegative: bool = attrs.field(default=True, eq=False, order=False)
    symbols: frozenset[str] = attrs.field(default=frozenset(), eq=False, order=False)


type _Monomial = tuple[_Factor, ...]
type _Terms = dict[_Monomial, int]


def _arithmetic(function: Callable[[Dim, Dim], Dim]) -> Callable[[SymbolicDim, Dim], Dim]:
    def method(self: SymbolicDim, other: Any) -> Any:
        if isinstance(other, SymbolicDim):
            return function(self, other)
        if hasattr(other, "__index__"):
            return function(self, operator.index(other))
        return NotImplemented

    return method


class SymbolicDim:
    """A size that is known only when the model runs. A lone symbol equals its name."""

    __slots__ = ("_text", "terms")
    __array_ufunc__ = None

    def __init__(self, terms: _Terms) -> None:
        self.terms = terms
        parts = []
        for monomial in sorted(terms, key=_term_order):
            weight = terms[monomial]
            factors = [str(abs(weight))] if abs(weight) != 1 or not monomial else []
            factors += [factor.text for factor in monomial]
            parts.append(("-" if weight < 0 else "+") + "*".join(factors))
        self._text = "".join(parts).removeprefix("+")

    def __repr__(self) -> str:
        return self._text

    def __hash__(self) -> int:
        return hash(self._text)

    def __eq__(self, other: object) -> bool:
        return self._text == (other._text if isinstance(other, SymbolicDim) else other)

    __add__ = __radd__ = _arithmetic(lambda a, b: _add(a, b))
    __mul__ = __rmul__ = _arithmetic(lambda a, b: _multiply(a, b))
    __sub__ = _arithmetic(lambda a, b: a + b * -1)
    __rsub__ = _arithmetic(lambda a, b: b + a * -1)
    __floordiv__ = _arithmetic(lambda a, b: floordiv(a, b))
    __rfloordiv__ = _arithmetic(lambda a, b: floordiv(b, a))
    __mod__ = _arithmetic(lambda a, b: a - floordiv(a, b) * b)
    __rmod__ = _arithmetic(lambda a, b: b - floordiv(b, a) * a)

    def _refuse(self, other: object = None) -> Any:
        if hasattr(other, "builder"):  # a tensor, which takes a size as a scalar
            return NotImplemented
        with blame_call(f"the size {self}"):
            raise ShapeError(
                "it has no value until the model runs, and supports only +, -, *, // and %; "
                "model.constant(size, dtype) makes it a tensor"
            )

    __lt__ = __le__ = __gt__ = __ge__ = __truediv__ = __rtruediv__ = __pow__ = _refuse
    __float__ = _refuse

    def __neg__(self) -> Dim:
        return self * -1


type Dim = int | SymbolicDim
type Shape = tuple[Dim, ...]
type DimLike = Dim | str

_DIM_TYPES = frozenset([int, SymbolicDim])


def symbol(name: str) -> SymbolicDim:
    """The size called `name`."""
    text = name if name.isidentifier() else repr(name)
    return SymbolicDim({(_Factor(text, symbols=frozenset([name])),): 1})


def as_dim(value: DimLike) -> Dim:
    if isinstance(value, SymbolicDim):
        return value
    if isinstance(value, str):
        return symbol(value)
    try:
        return operator.index(value)
    except TypeError:
        raise ShapeError(f"expected an integer or a name as a size, found {value!r}") from None


def as_dims(values: Iterable[DimLike] | DimLike) -> Shape:
    if type(values) is tuple and _DIM_TYPES.issuperset(map(type, values)):
        return values
    if isinstance(values, str) or not isinstance(values, Iterable):
        return (as_dim(values),)
    return tuple(map(as_dim, values))


def symbols_of(dims: Iterable[Dim]) -> frozenset[str]:
    return frozenset().union(*(factor.symbols for factor in _factors(dims)))


def name_of(dim: Dim) -> str | None:
    """The name of a lone symbol; None for a number or an expression."""
    factor = _lone_factor(dim)
    return None if factor is None or factor.function else min(factor.symbols)


def is_nonnegative(dim: Dim) -> bool:
    """Whether `dim` is at least zero for every binding."""
    return all(
        weight >= 0 and all(factor.nonnegative for factor in monomial)
        for monomial, weight in _terms(dim).items()
    )


def differ(a: Dim, b: Dim) -> bool:
    """Whether two dims are unequal for every binding. Open cases are checked at planning."""
    return a != b and isinstance(a - b, int)


def floordiv(a: Dim, b: Dim) -> Dim:
    if b == 0:
        raise ShapeError(f"the size {a} is divided by zero")
    if isinstance(a, int) and isinstance(b, int):
        return a // b
    quotient = exact_quotient(a, b)
    if quotient is not None:
        return quotient
    return _opaque(floordiv, (a, b), is_nonnegative(a) and is_nonnegative(b))


def exact_quotient(a: Dim, b: Dim) -> Dim | None:
    """a / b by polynomial long division, or None if that leaves a remainder."""
    if b == 0:
        return None
    divisor = min(_terms(b), key=_term_order)
    quotient: Dim = 0
    while a != 0:
        leading = min(_terms(a), key=_term_order)
        weight, remainder = divmod(_terms(a)[leading], _terms(b)[divisor])
        if remainder or any(leading.count(f) < divisor.count(f) for f in divisor):
            return None
        factors = list(leading)
        for factor in divisor:
            factors.remove(factor)
        term = _from_terms({tuple(factors): weight})
        quotient, a = quotient + term, a - term * b
    return quotient


def minimum(a: Dim, b: Dim) -> Dim:
    if is_nonnegative(b - a):
        return a
    if is_nonnegative(a - b):
        return b
    return _opaque(minimum, sorted((a, b), key=str), is_nonnegative(a) and is_nonnegative(b))


def maximum(a: Dim, b: Dim) -> Dim:
    if is_nonnegative(b - a):
        return b
    if is_nonnegative(a - b):
        return a
    return _opaque(maximum, sorted((a, b), key=str), is_nonnegative(a) or is_nonnegative(b))


def broadcast(*dims: Dim) -> Dim:
    """The size that `dims` broadcast to, assuming that they can."""
    sizes = {size for dim in dims for size in _arguments(dim, broadcast) or (dim,)} - {1}
    for size in sizes:
        if isinstance(size, int):
            return size
    # min(n, limit) broadcasts with n only where the result is n, as in x + table[:n].
    for size in list(sizes):
        match _arguments(size, minimum):
            case (int(limit), other) | (other, int(limit)) if limit > 1 and other in sizes:
                sizes.remove(size)
    if len(sizes) > 1:
        return _opaque(broadcast, sorted(sizes, key=str), nonnegative=True)
    return sizes.pop() if sizes else 1


class Bindings:
    """Values, or other dims, for named sizes. Results are remembered, as shapes repeat a lot."""

    def __init__(self, sizes: Mapping[str, Dim]) -> None:
        self.sizes = sizes
        self._known: dict[str, Dim] = {}  # by text, which hashes faster

    def substitute(self, dim: Dim) -> Dim:
        if isinstance(dim, int):
            return dim
        total = self._known.get(dim._text)
        if total is None:
            total = 0
            for monomial, weight in dim.terms.items():
                term: Dim = weight
                for factor in monomial:
                    term = term * self._factor(factor)
                total = total + term
            self._known[dim._text] = total
        return total

    def number(self, dim: Dim) -> int:
        if isinstance(dim, int):
            return dim
        value = self._known.get(dim._text) or self.substitute(dim)
        if not isinstance(value, int):
            raise ShapeError(f"no input gives a value to the size {value}")
        return value

    def numbers(self, dims: Shape) -> tuple[int, ...]:
        return tuple([dim if isinstance(dim, int) else self.number(dim) for dim in dims])

    def _factor(self, factor: _Factor) -> Dim:
        if factor.function is None:
            (name,) = factor.symbols
            return self.sizes[name] if name in self.sizes else symbol(name)
        pending = [factor]  # innermost last, since they may nest deeper than Python's stack
        while pending:
            last = pending.pop()
            if last.function is None or last.text in self._known:
                continue
            inner = [
                f for f in _factors(last.arguments) if f.function and f.text not in self._known
            ]
            if inner:
                pending += last, *inner
            else:
                self._known[last.text] = last.function(*map(self.substitute, last.arguments))
        return self._known[factor.text]


def _term_order(monomial: _Monomial) -> tuple[int, _Monomial]:
    return -len(monomial), monomial


def _terms(dim: Dim) -> _Terms:
    return dim.terms if isinstance(dim, SymbolicDim) else {(): dim}


def _factors(dims: Iterable[Dim]) -> list[_Factor]:
    return [factor for dim in dims for monomial in _terms(dim) for factor in monomial]


def _from_terms(terms: _Terms) -> Dim:
    terms = {monomial: weight for monomial, weight in terms.items() if weight}
    return SymbolicDim(terms) if any(terms) else terms.get((), 0)


def _add(a: Dim, b: Dim) -> Dim:
    terms = dict(_terms(a))
    for monomial, weight in _terms(b).items():
        terms[monomial] = terms.get(monomial, 0) + weight
    return _from_terms(terms)


def _multiply(a: Dim, b: Dim) -> Dim:
    if b == 1:
        return a
    # Flattening an outer product again and again would double these each time.
    factors = max(map(len, _terms(a))) + max(map(len, _terms(b)))
    pairs = len(_terms(a)) * len(_terms(b))
    if factors > _MOST_FACTORS or pairs > _MOST_TERM_PAIRS:
        raise ShapeError(
            f"expected a product of named sizes with at most {_MOST_TERM_PAIRS:,} terms of "
            f"{_MOST_FACTORS} factors, found {pairs:,} of {factors}"
        )
    terms: _Terms = {}
    for left, left_weight in _terms(a).items():
        for right, right_weight in _terms(b).items():
            monomial = tuple(sorted(left + right))
            terms[monomial] = terms.get(monomial, 0) + left_weight * right_weight
    return _from_terms(terms)


def _opaque(function: Callable[..., Dim], arguments: Iterable[Dim], nonnegative: bool) -> Dim:
    arguments = tuple(arguments)
    text = f"{function.__name__}({', '.join(map(str, arguments))})"
    if len(text) > _LONGEST_FACTOR_TEXT:
        import hashlib  # slow to import, so only on first use

        # A chain of slices mentions each size twice, which would double the text at every link.
        text = f"{function.__name__}#{hashlib.blake2s(text.encode(), digest_size=12).hexdigest()}"
    factor = _Factor(text, function, arguments, nonnegative, symbols_of(arguments))
    return SymbolicDim({(factor,): 1})


def _arguments(dim: Dim, function: Callable[..., Dim]) -> tuple[Dim, ...]:
    """The arguments of `dim` if it is exactly one call of `function`."""
    factor = _lone_factor(dim)
    return factor.arguments if factor and factor.function is function else ()


def _lone_factor(dim: Dim) -> _Factor | None:
    if isinstance(dim, SymbolicDim) and len(dim.terms) == 1:
        ((monomial, weight),) = dim.terms.items()
        if weight == 1 and len(monomial) == 1:
            return monomial[0]
    return None
