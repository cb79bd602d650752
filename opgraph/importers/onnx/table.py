"""How each ONNX operator is read: by a converter, by its own function body, or not at all."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import Any

import onnx
from onnx import defs

# Importing these fills CONVERTERS.
from opgraph.importers.onnx import (  # noqa: F401
    attention,
    maths,
    normalization,
    quantization,
    resizing,
    tensors,
    windows,
)
from opgraph.importers.onnx.node import CONVERTERS

FIRST_OPSET, LAST_OPSET = 7, 29

_REASONS = {
    "its output's shape depends on the data": "Compress NonMaxSuppression NonZero Unique",
    "sequences are not supported": "ConcatFromSequence SequenceAt SequenceConstruct SequenceEmpty "
    "SequenceErase SequenceInsert SequenceLength SequenceMap SplitToSequence",
    "optional values are not supported": "Optional OptionalGetElement OptionalHasElement",
    "strings are not supported": "RegexFullMatch StringConcat StringNormalizer StringSplit",
    "random numbers are not supported": "Bernoulli Multinomial RandomNormal RandomNormalLike "
    "RandomUniform RandomUniformLike",
    "loops are not supported": "Loop Scan LinearAttention",
}
_REFUSED = {name: reason for reason, names in _REASONS.items() for name in names.split()}

Opsets = Mapping[str, int]


def domain_of(name: str) -> str:
    return "" if name == "ai.onnx" else name


def opsets_of(imports: Iterable[onnx.OperatorSetIdProto]) -> Opsets:
    return {domain_of(entry.domain): entry.version for entry in imports}


@functools.cache
def find_schema(op_type: str, domain: str, opset: int) -> Any:
    try:
        return defs.get_schema(op_type, opset, domain)
    except defs.SchemaError:
        return None


def schema_of(node: onnx.NodeProto, opsets: Opsets) -> Any:
    domain = domain_of(node.domain)
    return find_schema(node.op_type, domain, min(max(opsets.get(domain, 0), 0), 2**31 - 1))


def has_converter(schema: Any) -> bool:
    return not schema.domain and (schema.name in CONVERTERS or schema.name == "If")


def refusal(node: onnx.NodeProto, opsets: Opsets) -> str | None:
    """Why a node that is no call of a local function cannot be read, if it cannot."""
    schema, opset = schema_of(node, opsets), opsets.get("", 0)
    if not domain_of(node.domain) and not FIRST_OPSET <= opset <= defs.onnx_opset_version():
        last = min(LAST_OPSET, defs.onnx_opset_version())
        return f"expected an opset from {FIRST_OPSET} to {last}, found {opset}"
    if schema is None:
        return "ONNX has no such operator in this opset"
    if not schema.domain and schema.name in _REFUSED:
        return _REFUSED[schema.name]
    if has_converter(schema):
        return (
            None if schema.since_version <= LAST_OPSET else f"it changed after opset {LAST_OPSET}"
        )
    return None if schema.has_function or schema.has_context_dependent_function else "not supported"


def function_body(
    schema: Any, opset: int, node: onnx.NodeProto, types: Iterable[onnx.TypeProto]
) -> onnx.FunctionProto:
    """ONNX's own definition of an operator in simpler ones."""
    versions = [*schema.function_opset_versions, *schema.context_dependent_function_opset_versions]
    version = max((v for v in versions if v <= opset), default=min(versions))
    if version in schema.function_opset_versions:
        return onnx.FunctionProto.FromString(schema.get_function_with_opset_version(version))
    encoded = [kind.SerializeToString() for kind in types]
    body = schema.get_context_dependent_function_with_opset_version
    return onnx.FunctionProto.FromString(body(version, node.SerializeToString(), encoded))
