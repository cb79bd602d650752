"""Two ways to define an operation in one class."""

from collections.abc import Sequence

import attrs
import numpy as np

import opgraph as og
from opgraph import ops


@attrs.frozen
class SoftCap(og.Operation):
    """By a decomposition: shapes are inferred, and it fuses and runs on the backend."""

    limit: float = 30.0

    def decompose(self, x: og.Value) -> og.Value:
        return self.limit * ops.tanh(x / self.limit)


class Median(og.Operation):
    """By a numpy function and a shape rule: it runs in numpy, between native steps."""

    def infer_shape(self, descs: Sequence[og.TensorDesc]) -> list[og.TensorDesc]:
        (x,) = descs
        return [og.TensorDesc((*x.shape[:-1], 1), x.dtype)]

    def reference(self, x: np.ndarray) -> np.ndarray:
        return np.median(x, axis=-1, keepdims=True)


def main() -> None:
    model = og.Model("custom")
    x = model.input("x", ("rows", 5))
    model.output("y", SoftCap(limit=3.0)(x - Median()(x)))
    program = model.compile()
    print(program.plan(rows=2))
    print(program.run({"x": [[1, 2, 3, 4, 100], [-50, 0, 0, 1, 2]]})["y"])


if __name__ == "__main__":
    main()
