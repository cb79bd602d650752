"""A product's operands: drawn at random, or read from and written to .npy files."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from opgraph.benchmarking.files import replacing
from opgraph.benchmarking.gemm.shapes import Shape
from opgraph.errors import ArgumentError, DTypeError, ShapeError
from opgraph.ir import dtypes
from opgraph.ir.desc import format_shape
from opgraph.ir.dtypes import Array, DType


def random_operands(shape: Shape, dtype: DType, seed: int) -> list[Array]:
    """Standard normal floats, or integers of 8 bits."""
    generator = np.random.default_rng(seed)

    def draw(size: tuple[int, int]) -> Array:
        if not dtypes.is_float(dtype):
            return generator.integers(-128, 128, size, np.int8)
        if dtype == dtypes.FLOAT64:
            return generator.standard_normal(size)
        return generator.standard_normal(size, np.float32)

    return [draw(size).astype(dtype, copy=False) for size in shape.matrices[:2]]


def open_matrix(path: Path) -> Array:
    """Mapped, so that its size is known before any of it is read."""
    try:
        matrix: Array = np.lib.format.open_memmap(path, "r")
    except (ValueError, OverflowError) as error:
        raise ArgumentError(f"expected a .npy file of numbers, but {path}: {error}") from error
    if matrix.dtype.kind not in "iuf":
        raise DTypeError(f"expected integers or floats in {path}, found {matrix.dtype}")
    if matrix.ndim != 2 or not matrix.size:
        raise ShapeError(f"expected a matrix in {path}, found {format_shape(matrix.shape)}")
    return matrix


def shape_of(a: Array, b: Array, expected: Array | None = None) -> Shape:
    shape = Shape(a.shape[0], a.shape[1], b.shape[1])
    given = [matrix.shape for matrix in (a, b, expected) if matrix is not None]
    if given != list(shape.matrices[: len(given)]):
        wanted = ["[rows, inner]", "[inner, columns]", "[rows, columns]"][: len(given)]
        found = ", ".join(map(format_shape, given))
        raise ShapeError(f"expected the shapes {', '.join(wanted)}, found {found}")
    return shape


def dtype_of(a: Array, b: Array) -> str:
    if a.dtype.name != b.dtype.name:
        raise DTypeError(f"expected inputs of one dtype, or --dtype; found {a.dtype} and {b.dtype}")
    return a.dtype.name


def as_expected(output: Array, dtype: DType) -> Array:
    """A narrower float stays as it is, since its own rounding is no fault."""
    is_narrower = output.dtype.kind == "f" and output.itemsize < dtype.itemsize
    is_kept = is_narrower and dtypes.is_float(dtype)
    return dtypes.convert(output, dtypes.as_dtype(output.dtype.name) if is_kept else dtype)


def save_matrices(folder: Path, matrices: Mapping[str, Array]) -> None:
    """.npy has no bfloat16, so that is written as float32, which holds it exactly."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, matrix in matrices.items():
        is_native = matrix.dtype.name != "bfloat16"
        with replacing(folder / f"{name}.npy") as file:  # it may be where `matrix` is mapped from
            np.save(file, matrix if is_native else matrix.astype(np.float32))
