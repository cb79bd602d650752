"""Walking an ONNX graph's nodes, branches and functions into a Model."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import onnx
from onnx import defs, helper

from opgraph.errors import ModelFileError
from opgraph.importers.converting import converting
from opgraph.importers.onnx import survey, table
from opgraph.importers.onnx.files import OnnxFile
from opgraph.importers.onnx.node import CONVERTERS, OnnxNode
from opgraph.importers.resolver import Resolver
from opgraph.ir.origin import Origin
from opgraph.ops import Value
from opgraph.ops.builder import MAX_NESTING, GraphBuilder

Attributes = Mapping[str, onnx.AttributeProto]
Operands = Sequence[Value | None]


@attrs.frozen
class Scope:
    """A graph or a function body being read."""

    values: ChainMap[str, Value | None]
    """None for a function's input that the call left out."""
    opsets: table.Opsets
    attributes: Attributes = attrs.field(factory=dict)
    """Those of the call, in a function body."""
    prefix: str = ""
    origin: Origin | None = None
    """Inside ONNX's own definition of an operator: the file's node."""
    depth: int = 0

    def value(self, name: str) -> Value:
        if (value := self.values.get(name)) is None:
            raise ModelFileError(f"the tensor {name!r} is no input or weight, and is never written")
        return value

    def operand(self, name: str) -> Value | None:
        return self.values[name] if name in self.values else self.value(name) if name else None


class GraphReader:
    def __init__(self, file: OnnxFile, builder: GraphBuilder) -> None:
        self._file, self._builder = file, builder
        self._functions = survey.local_functions(file.proto)
        self._resolver = Resolver(builder)
        self._used = survey.used_names(file.proto)
        self._names: dict[str, int] = {}

    def read_graph(self, graph: onnx.GraphProto, scope: Scope) -> list[Value]:
        weights: dict[str, Any] = {tensor.name: tensor for tensor in graph.initializer}
        weights |= {sparse.values.name: sparse for sparse in graph.sparse_initializer}
        for name, tensor in weights.items():
            self._define(scope, name, self._builder.constant(self._file.array(tensor), name=name))
        self._read_nodes(graph.node, scope)
        return [scope.value(info.name) for info in graph.output]

    def _define(self, scope: Scope, name: str, value: Value | None) -> None:
        scope.values[name] = value
        if scope.origin is None and value is not None:
            self._builder.aliases[scope.prefix + name] = value.name

    def _read_nodes(self, nodes: Sequence[onnx.NodeProto], scope: Scope) -> None:
        if scope.depth > MAX_NESTING:
            raise ModelFileError(
                f"expected functions and branches nested at most {MAX_NESTING} deep"
            )
        for node in nodes:
            origin = scope.origin or self._origin(node, scope)
            with self._builder.standing_for((origin,)):
                results = self._read_node(node, scope, origin)
                for position, name in enumerate(node.output):
                    if name in self._used and position >= len(results):
                        raise ModelFileError(f"its output {position}, {name!r}, is not supported")
                    if name in scope.values.maps[0]:
                        raise ModelFileError(f"the tensor {name!r} is written twice")
                    if name and position < len(results):
                        self._define(scope, name, results[position])

    def _origin(self, node: onnx.NodeProto, scope: Scope) -> Origin:
        name = scope.prefix + survey.node_name(node)
        self._names[name] = uses = self._names.get(name, 0) + 1
        return Origin(name if uses == 1 else f"{name} #{uses}", node.op_type, self._file.label)

    def _read_node(self, node: onnx.NodeProto, scope: Scope, origin: Origin) -> Sequence[Any]:
        inputs = list(map(scope.operand, node.input))
        given = _own_attributes(node, scope)
        if scope.origin is None and (local := self._functions.get(survey.function_key(node))):
            inner = attrs.evolve(scope, prefix=f"{origin.name}/")
            return self._call(local, inputs, given, inner)
        if reason := table.refusal(node, scope.opsets):
            raise ModelFileError(f"it needs the operator {node.op_type!r}: {reason}")
        schema = table.schema_of(node, scope.opsets)
        _check_against(schema, inputs, given)
        specs = schema.attributes.items()
        attributes = {**{k: a.default_value for k, a in specs if a.default_value.type}, **given}
        with converting(self._builder, inputs):
            wanted = tuple(map(bool, node.output))
            context = OnnxNode(
                node.op_type, self._builder, self._resolver, schema.since_version, wanted
            )
            if node.op_type == "If":
                branch = attributes["then_branch" if context.number(inputs[0]) else "else_branch"]
                inner = attrs.evolve(scope, values=scope.values.new_child(), depth=scope.depth + 1)
                return self.read_graph(branch.g, inner)
            results = NotImplemented
            if table.has_converter(schema):
                decoded = {name: self._decode(attribute) for name, attribute in attributes.items()}
                results = CONVERTERS[node.op_type](context, *inputs, **decoded)
            if results is NotImplemented:
                opset = scope.opsets[schema.domain]
                body = table.function_body(
                    schema, opset, _with(node, inputs, attributes), map(_type_of, inputs)
                )
                if not body.node:
                    raise ModelFileError("ONNX does not define it for these inputs and attributes")
                return self._call(body, inputs, attributes, attrs.evolve(scope, origin=origin))
        return results if isinstance(results, tuple) else [results]

    def _call(
        self, function: onnx.FunctionProto, inputs: Operands, given: Attributes, outer: Scope
    ) -> list[Value | None]:
        values = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        scope = attrs.evolve(
            outer,
            values=ChainMap(values),
            opsets={**outer.opsets, **table.opsets_of(function.opset_import)},
            attributes={**{a.name: a for a in function.attribute_proto}, **given},
            depth=outer.depth + 1,
        )
        self._read_nodes(function.node, scope)
        return [scope.values.get(name) for name in function.output]

    def _decode(self, attribute: onnx.AttributeProto) -> Any:
        value = helper.get_attribute_value(attribute)
        if isinstance(value, onnx.TensorProto | onnx.SparseTensorProto):
            return self._file.array(value)
        return value.decode() if isinstance(value, bytes) else value


def _own_attributes(node: onnx.NodeProto, scope: Scope) -> dict[str, onnx.AttributeProto]:
    """With references to the enclosing function's attributes followed, or dropped if unset."""
    return {
        own.name: scope.attributes[own.ref_attr_name] if own.ref_attr_name else own
        for own in node.attribute
        if not own.ref_attr_name or own.ref_attr_name in scope.attributes
    }


def _check_against(schema: Any, inputs: Operands, attributes: Attributes) -> None:
    if not schema.min_input <= len(inputs) <= schema.max_input:
        raise ModelFileError(
            f"expected {schema.min_input} to {schema.max_input} inputs, found {len(inputs)}"
        )
    for position, operand in enumerate(inputs):
        formal = schema.inputs[min(position, len(schema.inputs) - 1)]
        if operand is None and formal.option != defs.OpSchema.FormalParameterOption.Optional:
            raise ModelFileError(f"expected its input {formal.name!r}, found it left out")
    known = schema.attributes
    for name, attribute in attributes.items():
        if name not in known or int(known[name].type) != attribute.type:
            raise ModelFileError(
                f"expected attributes among {sorted(known)} of their own types, found {name!r}"
            )


def _with(node: onnx.NodeProto, inputs: Operands, attributes: Attributes) -> onnx.NodeProto:
    copy = onnx.NodeProto(
        op_type=node.op_type,
        domain=node.domain,
        input=["" if x is None else n for n, x in zip(node.input, inputs, strict=True)],
        output=node.output,
    )
    for name, attribute in attributes.items():
        copy.attribute.append(attribute)
        copy.attribute[-1].name = name
    return copy


def _type_of(value: Value | None) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    shape = [size if isinstance(size, int) else str(size) for size in value.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), shape)
