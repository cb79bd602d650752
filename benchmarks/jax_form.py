"""A synthetic workload's ONNX graph as a JAX function. It knows only the operators of those."""

import operator
from collections.abc import Callable
from typing import Any

import jax
import onnx
from jax import numpy as jnp
from onnx import helper, numpy_helper


def layer_norm(x: Any, scale: Any, bias: Any) -> Any:
    return jax.nn.standardize(x, epsilon=1e-5) * scale + bias


OPERATORS: dict[str, Callable[..., Any]] = {
    "Abs": jnp.abs,
    "Add": operator.add,
    "Clip": jnp.clip,
    "Concat": lambda *parts, axis: jnp.concatenate(parts, axis),
    "Div": operator.truediv,
    "Erf": jax.lax.erf,
    "Gather": lambda table, indices: jnp.take(table, indices, 0),
    "Gelu": lambda x: jax.nn.gelu(x, approximate=False),
    "LayerNormalization": layer_norm,
    "Log": jnp.log,
    "MatMul": jnp.matmul,
    "Mul": operator.mul,
    "Pow": operator.pow,
    "ReduceMean": lambda x, axes: x.mean(tuple(axes), keepdims=True),
    "Relu": jax.nn.relu,
    "Sigmoid": jax.nn.sigmoid,
    "Sign": jnp.sign,
    "Sqrt": jnp.sqrt,
    "Sub": operator.sub,
}


def jax_form(model: onnx.ModelProto) -> Callable[[dict[str, Any]], list[Any]]:
    def forward(feeds: dict[str, Any]) -> list[Any]:
        graph = model.graph
        values = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        values |= feeds
        for node in graph.node:
            attributes = {field.name: helper.get_attribute_value(field) for field in node.attribute}
            inputs = (values[name] for name in node.input)
            values[node.output[0]] = OPERATORS[node.op_type](*inputs, **attributes)
        return [values[output.name] for output in graph.output]

    return jax.jit(forward)
