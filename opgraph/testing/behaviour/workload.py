"""The small program that checks of behaviour run, whose only arithmetic is a float32 add."""

from __future__ import annotations

from typing import Any

import numpy as np

from opgraph.errors import UnsupportedError
from opgraph.ir.dtypes import Array
from opgraph.model import Model
from opgraph.runtime.program import Program
from opgraph.runtime.tensor import Tensor
from opgraph.testing.report import CheckFailedError
from opgraph.testing.subject import Subject
from opgraph.testing.tolerances import EXACT, first_difference

WIDTH = 257


def sample(seed: int, rows: int = 9) -> Array:
    """Whole numbers, so that sums are exact."""
    return np.random.default_rng(seed).integers(-999, 999, (rows, WIDTH)).astype(np.float32)


def require_equal(what: str, found: Array | Tensor, expected: Array) -> None:
    array = found.numpy() if isinstance(found, Tensor) else found
    if wrong := first_difference(array, expected, EXACT, lambda: expected):
        raise CheckFailedError(f"{what}{list(wrong[0])}: {wrong[1]}")


def compile_required(subject: Subject, model: Model, **options: Any) -> Program:
    """A backend that declined these programs would pass without being checked."""
    try:
        return subject.compile(model, **options)
    except UnsupportedError as error:
        reasons = "; ".join(reason for _, reason in error.reasons)
        raise CheckFailedError(f"expected every backend to add float32: {reasons}") from None


class Workload:
    """It has a weight, an intermediate in the arena, and any number of rows."""

    def __init__(self, subject: Subject, **options: Any) -> None:
        self._weight = sample(0, 1)
        model = Model("workload")
        shifted = model.input("x", ["rows", WIDTH]) + self._weight
        model.output("y", shifted + shifted[:, ::-1])
        self.program = compile_required(subject, model, **options)

    def require_right(self, what: str, x: Array, y: Array | Tensor) -> None:
        shifted = x + self._weight
        require_equal(f"{what}: y", y, shifted + shifted[:, ::-1])

    def run(self, what: str, x: Array) -> None:
        self.require_right(what, x, self.program.run({"x": x})["y"])
