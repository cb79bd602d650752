"""What a case of the sweep is made of, and how each engine runs it."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from onnx import helper

import opgraph as og
from engines import load_onnxruntime
from workloads import GraphWriter

FLOATS, INTEGERS = ("float32", "float16"), ("int64",)
NUMBERS = FLOATS + INTEGERS
# Ops on bools and bytes, or whose float type is fixed, run once under this dtype.
ONCE = ("float32",)

type Operand = Callable[[], np.ndarray]


class Onnx:
    """One node. Its inputs are the case's operands, and then `constants`."""

    def __init__(
        self, op_type: str, *constants: Any, outputs: int = 1, opset: int = 23, **attributes: Any
    ) -> None:
        self.op_type, self.constants, self.attributes = op_type, constants, attributes
        self.outputs, self.opset = [f"y{n}" for n in range(outputs)], opset

    def model(self, feeds: dict[str, np.ndarray], weights: Sequence[np.ndarray]) -> bytes:
        writer = GraphWriter()
        inputs = [writer.feed(name, array) for name, array in feeds.items()]
        for value in (*weights, *self.constants):
            inputs.append("" if value is None else writer.constant(value, np.asarray(value).dtype))
        writer.graph.node.append(
            helper.make_node(self.op_type, inputs, self.outputs, **self.attributes)
        )
        writer.graph.output.extend(map(helper.make_empty_tensor_value_info, self.outputs))
        opsets = [helper.make_opsetid("", self.opset)]
        model = helper.make_model(writer.graph, opset_imports=opsets, ir_version=11)
        return model.SerializeToString()


class Case(NamedTuple):
    name: str
    """The function of `opgraph.ops`, and after a slash the variant."""
    dtypes: Sequence[str]
    operands: Sequence[Operand]
    ours: Callable[..., Any]
    onnx: Onnx | None
    numpy: Callable[..., Any] | None = None
    weights: Sequence[Operand] = ()
    """Further operands, which are constants of the model."""

    def arrays(self) -> tuple[dict[str, np.ndarray], list[np.ndarray]]:
        feeds = {f"x{n}": operand() for n, operand in enumerate(self.operands)}
        return feeds, [weight() for weight in self.weights]

    def on_opgraph(self, threads: int) -> Callable[[], Any]:
        feeds, weights = self.arrays()
        model = og.Model()
        inputs = [model.input(name, x.shape, x.dtype) for name, x in feeds.items()]
        for n, result in enumerate(as_list(self.ours(*inputs, *weights))):
            model.output(f"y{n}", result)
        return functools.partial(model.compile(threads=threads).run, feeds)

    def on_onnxruntime(self, threads: int) -> Callable[[], Any]:
        feeds, weights = self.arrays()
        return functools.partial(
            load_onnxruntime(self.onnx.model(feeds, weights), threads)[0], feeds
        )

    def on_numpy(self) -> Callable[[], Any]:
        feeds, weights = self.arrays()
        return functools.partial(self.numpy, *feeds.values(), *weights)


def as_list(results: Any) -> list[Any]:
    if isinstance(results, dict):
        return list(results.values())
    return list(results) if isinstance(results, tuple | list) else [results]


@functools.lru_cache(maxsize=16)
def _uniform(count: int, seed: int, low: float, high: float, dtype: str) -> np.ndarray:
    numbers = low + (high - low) * np.random.default_rng(seed).random(count)
    is_whole = np.dtype(dtype).kind != "f"
    return (np.floor(numbers) if is_whole else numbers).astype(dtype)


class Draw(NamedTuple):
    """Makes the operands for one shape and dtype. They are the same in every process."""

    shape: tuple[int, int, int]
    dtype: str

    def __call__(
        self,
        *shape: int,
        between: tuple[float, float] | None = None,
        seed: int = 0,
        dtype: str | None = None,
    ) -> Operand:
        shape, dtype = shape or self.shape, dtype or self.dtype
        low, high = between or ((-4, 4) if "float" in dtype else (-1000, 1000))
        return lambda: _uniform(math.prod(shape), seed, low, high, dtype).reshape(shape)

    def indices(self, limit: int, *shape: int) -> Operand:
        return self(*shape, between=(0, limit), seed=7, dtype="int64")

    def flags(self, seed: int = 0) -> Operand:
        return self(between=(0, 2), seed=seed, dtype="bool")

    def distinct(self, *shape: int) -> Operand:
        """A permutation along the last axis, so that no two updates meet."""
        return lambda: self(*shape, seed=7, dtype="float32")().argsort()
