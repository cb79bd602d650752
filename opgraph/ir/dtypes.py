"""The supported dtypes, and the one rule for converting a user's values to them."""

from __future__ import annotations

import functools
from typing import Any, Literal

import numpy as np

from opgraph.errors import DTypeError, OutOfMemoryError

type Array = np.ndarray[tuple[Any, ...], np.dtype[Any]]
type DType = np.dtype[Any]
type DTypeLike = DType | str | type
type Kind = Literal["bool", "integer", "float"]

KINDS: dict[str, Kind] = {
    "bool": "bool",
    **{f"{sign}int{bits}": "integer" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    **dict.fromkeys(("float16", "bfloat16", "float32", "float64"), "float"),
}

BOOL, INT32, INT64 = np.dtype("bool"), np.dtype("int32"), np.dtype("int64")
FLOAT32, FLOAT64 = np.dtype("float32"), np.dtype("float64")


@functools.cache
def name_of(dtype: DType) -> str:
    """`dtype.name`, which numpy rebuilds at every access."""
    return dtype.name


@functools.cache
def _named(name: str) -> DType:
    if name == "bfloat16":
        import ml_dtypes  # slow to import, so only on first use

        name = ml_dtypes.bfloat16.__name__  # importing it has registered the name with numpy
    return np.dtype(name)


def as_dtype(dtype: DTypeLike) -> DType:
    return _supported(dtype) if isinstance(dtype, np.dtype) else _look_up(dtype)


def _look_up(dtype: DTypeLike) -> DType:
    try:
        name = dtype if isinstance(dtype, str) and dtype in KINDS else name_of(np.dtype(dtype))
    except (TypeError, ValueError):
        name = repr(dtype)
    if name not in KINDS or dtype is None:
        raise DTypeError(f"expected one of the dtypes {', '.join(KINDS)}; found {dtype}")
    return _named(name)


_supported = functools.cache(_look_up)


def kind_of(dtype: DType) -> Kind:
    return KINDS[name_of(dtype)]


def is_float(dtype: DType) -> bool:
    return kind_of(dtype) == "float"


def float_limits(dtype: DType) -> Any:
    import ml_dtypes  # slow to import, so only on first use

    finfo: Any = ml_dtypes.finfo  # numpy's knows no bfloat16
    return finfo(dtype)


def accumulator_of(dtype: DType) -> DType:
    """The dtype in which sums of `dtype` are kept."""
    if dtype.itemsize >= 4:
        return dtype
    return FLOAT32 if is_float(dtype) else INT32


def require_kind(dtype: DType, *kinds: Kind) -> None:
    if kind_of(dtype) not in kinds:
        raise DTypeError(f"expected a dtype of kind {' or '.join(kinds)}, found {dtype}")


def require_same(*dtypes: DType) -> DType:
    if dtypes.count(dtypes[0]) < len(dtypes):
        found = " and ".join(map(str, dtypes))
        raise DTypeError(f"expected operands of one dtype, found {found}; convert with ops.cast")
    return dtypes[0]


def as_array(value: object) -> Array:
    if type(value) is np.ndarray:
        return value
    if isinstance(value, np.ndarray) and isinstance(value, np.ma.MaskedArray):  # `ma` loads slowly
        raise DTypeError("expected a plain array, found a masked one; use its filled() method")
    try:
        return np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise DTypeError(f"expected an array of numbers, but numpy says: {error}") from error


def convert(value: object, dtype: DType) -> Array:
    """`value` as an array of `dtype`. Floats may round; nothing truncates, wraps or overflows."""
    array = as_array(value)
    try:
        return array if array.dtype == dtype else _converted(array, dtype)
    except OverflowError as error:
        raise DTypeError(f"expected values that fit {dtype}: {error}") from error
    except MemoryError as error:
        raise OutOfMemoryError(f"no host memory to convert {array.size} values") from error


def _converted(array: Array, dtype: DType) -> Array:
    if array.size == 0:
        return np.empty(array.shape, dtype)
    found = KINDS.get(name_of(array.dtype))
    is_object = array.dtype.kind == "O"
    if is_object and all(isinstance(item, int) for item in array.flat):
        found = "integer"  # Python integers beyond 64 bits
    if found is None or (found == "float" and not is_float(dtype)):
        raise DTypeError(f"expected {dtype} values, found {array.dtype}")
    if is_float(dtype):
        source = array.astype(FLOAT64) if is_object else array
        converted = _cast_quietly(source, dtype)
        misfits = np.isinf(converted)
        if not np.count_nonzero(misfits):
            return converted
        misfits &= np.isfinite(source)
    elif np.can_cast(array.dtype, dtype):
        return array.astype(dtype)
    else:
        low, high = (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        misfits = np.asarray((array < low) | (array > high))
        converted = array if misfits.any() else array.astype(dtype)
    if misfits.any():
        raise DTypeError(f"expected values that fit {dtype}, found {array[misfits][0]}")
    return converted


@np.errstate(all="ignore")
def _cast_quietly(array: Array, dtype: DType) -> Array:
    return array.astype(dtype)
