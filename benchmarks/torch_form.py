"""A workload's ONNX graph as the straight-line PyTorch code that a user would have written.

Tracing leaves only the calls that depend on a feed's values, so constants and shape arithmetic cost
nothing in a run. The table knows the workloads' operators as they use them, and no more of ONNX.
"""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper
from torch.nn import functional

Pattern = tuple[Any, ...] | str | float
"""An operator with patterns for its first inputs, a name for any value, or a scalar constant."""


def gather(data: Any, indices: Any, axis: int = 0) -> Any:
    if isinstance(indices, torch.fx.Proxy) and axis == 0:
        return functional.embedding(indices, data)
    return data[(slice(None),) * axis + (indices,)]


def slice_one_axis(x: Any, *bounds: torch.Tensor) -> Any:
    start, end, axis, step = map(int, bounds)
    return x[(slice(None),) * axis + (slice(start, end, step),)]


def layer_norm(x: Any, scale: torch.Tensor, bias: torch.Tensor, epsilon: float = 1e-5) -> Any:
    return functional.layer_norm(x, tuple(scale.shape), scale, bias, epsilon)


def linear(x: Any, weight: Any, bias: Any) -> Any:
    if isinstance(weight, torch.Tensor) and isinstance(bias, torch.Tensor):
        return functional.linear(x, weight.T.contiguous(), bias)
    return None


def attention(query: Any, key: Any, value: Any, mask: Any, divisor: float) -> Any:
    return functional.scaled_dot_product_attention(query, key.mT, value, mask, scale=1 / divisor)


OPERATORS: dict[str, Callable[..., Any]] = {
    "Abs": torch.abs,
    "Add": operator.add,
    "Cast": lambda x, to: x.to(getattr(torch, helper.tensor_dtype_to_np_dtype(to).name)),
    "Clip": torch.clamp,
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Constant": lambda value: constant(value),
    "Div": operator.truediv,
    "Erf": torch.erf,
    "Gather": gather,
    "Gelu": functional.gelu,
    "LayerNormalization": layer_norm,
    "Log": torch.log,
    "MatMul": torch.matmul,
    "Mul": operator.mul,
    "Pow": operator.pow,
    "ReduceMean": lambda x, axes: x.mean(list(map(int, axes)), keepdim=True),
    "Relu": torch.relu,
    "Reshape": lambda x, shape: x.reshape(shape.tolist()),
    "Sigmoid": torch.sigmoid,
    "Sign": torch.sign,
    "Slice": slice_one_axis,
    "Softmax": lambda x, axis: torch.softmax(x, axis),
    "Sqrt": torch.sqrt,
    "Sub": operator.sub,
    "Transpose": lambda x, perm: x.permute(perm),
    "Unsqueeze": lambda x, axes: x.unsqueeze(*axes),
}

CENTERED = ("Sub", "x", ("ReduceMean", "x"))
DEVIATION = ("Sqrt", ("Add", ("ReduceMean", ("Pow", CENTERED, 2.0)), "epsilon"))
GATE = ("Add", ("Erf", ("Div", "x", math.sqrt(2))), 1.0)
SCORES = ("Add", ("Div", ("MatMul", "query", "key"), "divisor"), "mask")

# What exporters take apart, and PyTorch has as one call. A function may decline with None.
FUSIONS: list[tuple[Pattern, Callable[..., Any]]] = [
    (("Add", ("Mul", ("Div", CENTERED, DEVIATION), "scale"), "bias"), layer_norm),
    (("Mul", ("Mul", "x", GATE), 0.5), lambda x: functional.gelu(x)),
    (("Add", ("MatMul", "x", "weight"), "bias"), linear),
    (("MatMul", ("Softmax", SCORES), "value"), attention),
    (("Log", ("Add", "x", 1.0)), lambda x: torch.log1p(x)),
]


def constant(tensor: onnx.TensorProto) -> torch.Tensor | float:
    array = numpy_helper.to_array(tensor)
    return float(array) if array.shape == () and array.dtype.kind == "f" else torch.tensor(array)


class Evaluator:
    """Evaluates a graph, on tensors or on the proxies of a trace."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.graph = graph
        self.producers = {node.output[0]: node for node in graph.node}
        self.values = {tensor.name: constant(tensor) for tensor in graph.initializer}
        self.shapes: dict[str, torch.Tensor] = {}

    def evaluate(self, feeds: dict[str, Any]) -> list[Any]:
        self.values |= feeds
        for node in self.graph.node:
            fused = self.fused(node)
            self.values[node.output[0]] = self.plain(node) if fused is None else fused
        return [self.values[output.name] for output in self.graph.output]

    def plain(self, node: onnx.NodeProto) -> Any:
        inputs = [self.values[name] for name in node.input]
        if node.op_type == "Shape":
            if isinstance(inputs[0], torch.Tensor):
                self.shapes[node.input[0]] = torch.tensor(inputs[0].shape)
            return self.shapes[node.input[0]]
        attributes = {field.name: helper.get_attribute_value(field) for field in node.attribute}
        return OPERATORS[node.op_type](*inputs, **attributes)

    def fused(self, node: onnx.NodeProto) -> Any:
        for pattern, function in FUSIONS:
            for names in self.matches([pattern], node.output, {}):
                return function(**{role: self.values[name] for role, name in names.items()})
        return None

    def matches(
        self, patterns: Sequence[Pattern], names: Sequence[str], bound: dict[str, str]
    ) -> Iterator[dict[str, str]]:
        """Each way in which the first of `names` fit `patterns`."""
        if not patterns:
            yield bound
            return
        pattern, name, options = patterns[0], names[0], []
        if isinstance(pattern, str):
            if bound.get(pattern, name) == name:
                options.append(bound | {pattern: name})
        elif isinstance(pattern, float):
            value = self.values[name]
            if isinstance(value, float) and math.isclose(value, pattern, rel_tol=1e-6):
                options.append(bound)
        elif (node := self.producers.get(name)) and node.op_type == pattern[0]:
            options += self.matches(pattern[1:], node.input, bound)
            if node.op_type in ("Add", "Mul"):
                options += self.matches(pattern[1:], node.input[::-1], bound)
        for option in options:
            yield from self.matches(patterns[1:], names[1:], option)


def torch_form(model: onnx.ModelProto, feeds: dict[str, np.ndarray]) -> torch.fx.GraphModule:
    """A module from a list of tensors, with the order and shapes of `feeds`, to the outputs."""
    evaluator = Evaluator(model.graph)
    evaluator.evaluate({name: torch.from_numpy(feed) for name, feed in feeds.items()})  # for shapes

    def forward(inputs: Any) -> list[Any]:
        return evaluator.evaluate({name: inputs[index] for index, name in enumerate(feeds)})

    tracer = torch.fx.Tracer()
    graph = tracer.trace(forward)
    graph.eliminate_dead_code()  # the parts of what was fused
    return torch.fx.GraphModule(tracer.root, graph)
