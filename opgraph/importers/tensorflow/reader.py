"""Turning the nodes that the outputs need into a Model, as often as its variants ask."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from opgraph.errors import ModelFileError
from opgraph.importers.converting import converting
from opgraph.importers.files import blaming
from opgraph.importers.resolver import Resolver
from opgraph.importers.source import Assumptions
from opgraph.importers.tensorflow.boundary import Declared
from opgraph.importers.tensorflow.files import decode
from opgraph.importers.tensorflow.graph import GraphNode, TensorName
from opgraph.importers.tensorflow.node import CONVERTERS, TensorFlowNode
from opgraph.ir import dtypes
from opgraph.ir.dtypes import Array
from opgraph.ir.origin import Blame, Origin
from opgraph.model import Model
from opgraph.ops import Value

# Attributes with no effect on a result. Any other that a converter does not take is an error.
_IGNORED = {"N", "T", "grad_a", "grad_b", "grad_x", "grad_y", "use_cudnn_on_gpu", "message"}
_IGNORED |= {"validate_indices", "sorted"}


@attrs.frozen
class Step:
    """A node, with no reference to the file's proto, so that the proto can be freed."""

    origin: Origin
    op: str
    inputs: tuple[TensorName, ...]
    types: Mapping[str, str]
    attributes: Mapping[str, Any]

    @classmethod
    def of(cls, node: GraphNode, label: str, value: Array | None) -> Step:
        """`value` is that of a variable."""
        origin = Origin(node.name, node.op, label)
        if value is not None:
            return cls(origin, "Const", (), {}, {"value": value})
        types = node.types()
        with blaming(str(origin)):
            attributes = {
                name: decode(attribute)
                for name, attribute in node.attributes.items()
                if not (name.startswith("_") or name in types or name in _IGNORED)
            }
        return cls(origin, node.op, node.inputs, types, attributes)


@attrs.frozen
class GraphReader:
    label: str
    inputs: Sequence[Declared]
    steps: Sequence[Step]
    outputs: Sequence[TensorName]

    def origin(self, declared: Declared) -> Origin:
        return Origin(str(declared.tensor), "input", self.label)

    def __call__(self, model: Model, assumptions: Assumptions) -> None:
        builder, resolver = model.builder, Resolver(model.builder)
        values: dict[TensorName, Value] = {}
        for each in self.inputs:
            origin, dtype = self.origin(each), dtypes.as_dtype(each.dtype)
            with Blame(origin):
                desc = each.desc(assumptions.trusts_names)
            values[each.tensor] = assumptions.declare(model, origin, dtype, desc)
        for step in self.steps:
            with builder.standing_for((step.origin,)):
                inputs = [_value(values, tensor) for tensor in step.inputs]
                node = TensorFlowNode(step.op, builder, resolver, step.origin.name, step.types)
                with converting(builder, inputs):
                    results = CONVERTERS[step.op](node, *inputs, **step.attributes)
            for position, result in enumerate(results if type(results) is tuple else [results]):
                values.setdefault(TensorName(step.origin.name, position), result)
        builder.aliases.update({str(tensor): value.name for tensor, value in values.items()})
        for tensor in self.outputs:
            with Blame(Origin(tensor.node, "output", self.label)):
                model.output(str(tensor), _value(values, tensor))


def _value(values: Mapping[TensorName, Value], tensor: TensorName) -> Value:
    if tensor in values:
        return values[tensor]
    if TensorName(tensor.node) in values:
        raise ModelFileError(f"node {tensor.node!r} has no supported output {tensor.position}")
    raise ModelFileError(f"expected no cycle, found one through {tensor.node!r}")
