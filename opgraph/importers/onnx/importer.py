"""Walking an ONNX graph."""

from __future__ import annotations

import os
from typing import Any

import onnx
from google.protobuf.message import DecodeError
from onnx import helper, numpy_helper

from opgraph.errors import ModelFileError
from opgraph.importers.onnx.table import CONVERTERS, FIRST_OPSET
from opgraph.ir.origin import Origin, user_location
from opgraph.model import Model
from opgraph.ops import Value


def load_onnx(source: str | os.PathLike[str] | onnx.ModelProto) -> Model:
    try:
        proto = source if isinstance(source, onnx.ModelProto) else onnx.load(source, "protobuf")
        onnx.checker.check_model(proto)
    except (OSError, DecodeError, onnx.checker.ValidationError) as error:
        raise ModelFileError(f"expected an ONNX model: {error}") from error
    graph = proto.graph
    opset = max((entry.version for entry in proto.opset_import if not entry.domain), default=0)
    if opset < FIRST_OPSET:
        raise ModelFileError(f"expected opset {FIRST_OPSET} or later, found {opset}")
    unknown = [node for node in graph.node if node.domain or node.op_type not in CONVERTERS]
    if unknown:
        listed = ", ".join(f"{node.op_type} (node {_name(node)!r})" for node in unknown)
        raise ModelFileError(f"these operators are not supported: {listed}")

    model = Model(graph.name)
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    values = {info.name: _input(model, info) for info in graph.input if info.name not in weights}
    values.update((name, model.constant(array, name=name)) for name, array in weights.items())
    for node in graph.node:
        with model.builder.standing_for((Origin(_name(node), node.op_type, user_location()),)):
            inputs = [values[name] if name else None for name in node.input]
            if any(node.output[1:]):
                raise ModelFileError("expected only its first output to be used")
            attributes = {attribute.name: _value(attribute) for attribute in node.attribute}
            values[node.output[0]] = CONVERTERS[node.op_type](*inputs, **attributes)
    for info in graph.output:
        model.output(info.name, values[info.name])
    return model


def _name(node: onnx.NodeProto) -> str:
    return node.name or ", ".join(node.output)


def _input(model: Model, info: onnx.ValueInfoProto) -> Value:
    tensor = info.type.tensor_type
    shape = [
        dim.dim_value if dim.HasField("dim_value") else dim.dim_param or f"{info.name}_{axis}"
        for axis, dim in enumerate(tensor.shape.dim)
    ]
    return model.input(info.name, shape, helper.tensor_dtype_to_np_dtype(tensor.elem_type))


def _value(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    return value.decode() if isinstance(value, bytes) else value
