"""The headline workloads as ONNX graphs, so that every engine does the same work."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from real_models import FEEDS, Feeds, download_minilm

Workload = tuple[onnx.ModelProto, Feeds]


class GraphWriter:
    """`writer.Add(a, b)` appends an ONNX node and returns its output's name."""

    def __init__(self) -> None:
        self.random = np.random.default_rng(0)
        self.feeds: Feeds = {}
        self.graph = helper.make_graph([], "workload", [], [])

    def __getattr__(self, op_type: str) -> Callable[..., str]:
        def add_node(*inputs: str, **attributes: Any) -> str:
            output = f"t{len(self.graph.node)}"
            self.graph.node.append(helper.make_node(op_type, inputs, [output], **attributes))
            return output

        return add_node

    def feed(self, name: str, array: np.ndarray) -> str:
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        self.graph.input.append(helper.make_tensor_value_info(name, element, array.shape))
        self.feeds[name] = array
        return name

    def noise(self, name: str, *shape: int) -> str:
        return self.feed(name, self.random.standard_normal(shape, dtype=np.float32))

    def constant(self, value: Any, dtype: type = np.float32) -> str:
        name = f"c{len(self.graph.initializer)}"
        self.graph.initializer.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def weight(self, *shape: int) -> str:
        return self.constant(self.random.standard_normal(shape) / np.sqrt(shape[0]))

    def dense(self, x: str, inputs: int, outputs: int) -> str:
        return self.Add(self.MatMul(x, self.weight(inputs, outputs)), self.weight(outputs))

    def activate(self, x: str, activation: str) -> str:
        """An ONNX operator's name, or Silu or GeluTanh."""
        if activation == "Silu":
            return self.Mul(x, self.Sigmoid(x))
        if activation == "GeluTanh":
            return self.Gelu(x, approximate="tanh")
        return getattr(self, activation)(x)

    def finish(self, *outputs: str) -> Workload:
        self.graph.output.extend(
            helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs
        )
        opsets = [helper.make_opsetid("", 20)]
        model = helper.make_model(self.graph, opset_imports=opsets, ir_version=10)
        return onnx.shape_inference.infer_shapes(model), self.feeds


def gelu(*shape: int, activation: str = "Gelu", last: Sequence[int] | None = None) -> Workload:
    """`last` is the shape of the fourth feed, if that is broadcast."""
    g = GraphWriter()
    a, b, c = (g.noise(name, *shape) for name in "abc")
    d = g.noise("d", *(last or shape))
    return g.finish(g.activate(g.Add(g.Add(a, b), g.Add(c, d)), activation))


def norm_gelu(rows: int, width: int, activation: str = "Gelu") -> Workload:
    """A residual, then LayerNorm and GELU in primitives, as exporters leave them."""
    g = GraphWriter()
    x = g.Add(g.noise("x", rows, width), g.noise("r", rows, width))
    last = g.constant([-1], np.int64)
    centered = g.Sub(x, g.ReduceMean(x, last))
    variance = g.ReduceMean(g.Pow(centered, g.constant(2)), last)
    normalized = g.Div(centered, g.Sqrt(g.Add(variance, g.constant(1e-5))))
    y = g.Add(g.Mul(normalized, g.constant(1 + g.random.random(width))), g.weight(width))
    if activation != "Gelu":
        return g.finish(g.activate(y, activation))
    gate = g.Add(g.Erf(g.Div(y, g.constant(np.sqrt(2)))), g.constant(1))
    return g.finish(g.Mul(g.Mul(y, gate), g.constant(0.5)))


def deep(
    layers: int, width: int, rows: int = 1, activations: Sequence[str] = ("Gelu",)
) -> Workload:
    g = GraphWriter()
    x = g.noise("x", rows, width)
    for layer in range(layers):
        change = g.activate(g.dense(x, width, width), activations[layer % len(activations)])
        x = g.Add(x, g.Mul(change, g.constant(0.05)))
    return g.finish(x)


def ffn(tokens: int, width: int = 768, hidden: int = 3072, activation: str = "Gelu") -> Workload:
    g = GraphWriter()
    x = g.noise("x", tokens, width)
    y = g.Add(x, g.dense(g.activate(g.dense(x, width, hidden), activation), hidden, width))
    return g.finish(g.LayerNormalization(y, g.constant(np.ones(width)), g.weight(width)))


def ranker(
    batch: int, features: int = 200, widths: Sequence[int] = (16,), gate: str = "Sigmoid"
) -> Workload:
    """Each feature is a lookup or a signed logarithm, gated by a small layer. Towers follow."""
    g = GraphWriter()
    gated, joined = [], 0
    for feature in range(features):
        width = widths[feature % len(widths)]
        joined += width
        if feature % 2:
            table = g.weight(1000, width)
            x = g.Gather(table, g.feed(f"id{feature}", g.random.integers(0, 1000, batch)))
        else:
            raw = g.noise(f"f{feature}", batch, width)
            x = g.Mul(g.Sign(raw), g.Log(g.Add(g.Abs(raw), g.constant(1))))
        x = g.Mul(x, g.activate(g.dense(x, width, width), gate))
        gated.append(g.Clip(x, g.constant(-5), g.constant(5)))
    shared = g.Relu(g.dense(g.Concat(*gated, axis=1), joined, 64))
    towers = [g.Sigmoid(g.dense(g.Gelu(g.dense(shared, 64, 32)), 32, 1)) for _ in range(4)]
    return g.finish(*towers)


def minilm(batch: int, tokens: int, path: Path | None = None) -> Workload:
    ids = np.random.default_rng(0).integers(1000, 20000, (batch, tokens))
    mask, types = np.ones_like(ids), np.zeros_like(ids)
    feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": types}
    return onnx.load(path or download_minilm()), feeds


def exported(name: str, folder: Path) -> Workload:
    """A model from export_models.py's default exporter, at a batch of 1."""
    return onnx.load(folder / f"{name}.onnx"), FEEDS[name]()[0]


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "gelu-2x2": partial(gelu, 2, 2),
    "gelu-64x1024": partial(gelu, 64, 1024),
    "gelu-4096x4096": partial(gelu, 4096, 4096),
    "normgelu-1024x768": partial(norm_gelu, 1024, 768),
    "deep-250x32": partial(deep, 250, 32),
    "ranker-1": partial(ranker, 1),
    "ranker-1024": partial(ranker, 1024),
    "ffn-1": partial(ffn, 1),
    "ffn-16": partial(ffn, 16),
    "ffn-512": partial(ffn, 512),
    "minilm-1x16": partial(minilm, 1, 16),
    "minilm-8x128": partial(minilm, 8, 128),
}
