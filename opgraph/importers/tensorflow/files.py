"""Reading a GraphDef or a MetaGraphDef, and the values inside its attributes."""

from __future__ import annotations

import json
import math
import os
from pathlib import Path
from typing import Any

import attrs
import numpy as np
from google.protobuf import text_format
from tensorboard.compat.proto import graph_pb2, meta_graph_pb2, types_pb2

from opgraph.importers.file_info import PartialShape
from opgraph.importers.files import OTHER_FORMATS, blaming, freeze, map_file, parse, refuse_formats
from opgraph.ir import dtypes
from opgraph.ir.desc import TensorDesc
from opgraph.ir.dtypes import Array

_BINARY_FORMATS = {
    **OTHER_FORMATS,
    rb"\x08[\x03-\x1f][\x12\x1a\x22\x28\x32\x3a]": "an ONNX model, whose name should end in .onnx",
}
_TEXT_FORMATS = {pattern: name for pattern, name in _BINARY_FORMATS.items() if name != "text"}
_DTYPE_NAMES = {"float": "float32", "double": "float64", "half": "float16"}
_VALUE_FIELDS = {
    "float32": "float_val",
    "float64": "double_val",
    "float16": "half_val",
    "bfloat16": "half_val",
    "bool": "bool_val",
    "int64": "int64_val",
    "uint32": "uint32_val",
    "uint64": "uint64_val",
}


@attrs.frozen
class GraphFile:
    label: str
    graph: Any
    collections: dict[str, list[str]] | None
    """A spec's lists of tensors. None for a plain GraphDef."""


def read_file(source: Any) -> GraphFile:
    is_path = isinstance(source, str | os.PathLike)
    label = os.fsdecode(source) if is_path else "in-memory graph"
    with blaming(label):
        proto = _parse_file(Path(label)) if is_path else source
        is_spec = type(proto).__name__ == "MetaGraphDef"
        if not is_spec and type(proto).__name__ != "GraphDef":
            raise ValueError(f"expected a path or a GraphDef, found {type(proto).__name__}")
        graph = proto.graph_def if is_spec else proto
        if not graph.node:
            raise ValueError("it has no nodes, so it is truncated or not a TensorFlow graph")
    if not is_spec:
        return GraphFile(label, graph, None)
    lists = {name: list(entry.node_list.value) for name, entry in proto.collection_def.items()}
    return GraphFile(label, graph, lists)


def _parse_file(path: Path) -> Any:
    data, suffix = map_file(path), path.suffix.lower()
    if suffix != ".pbtxt":
        kind = meta_graph_pb2.MetaGraphDef if suffix == ".spec" else graph_pb2.GraphDef
        what = f"a binary {kind.__name__}"
        # A small binary graph can pass for text, so its head counts only once parsing has failed.
        try:
            proto = parse(data, kind, what)
        except ValueError:
            refuse_formats(data, what, _BINARY_FORMATS)
            raise
        if not getattr(proto, "graph_def", proto).node:
            refuse_formats(data, what, _BINARY_FORMATS)
        return proto
    try:
        text = str(data, json.detect_encoding(bytes(data[:4])))
        return text_format.Parse(text or "?", graph_pb2.GraphDef())
    except (text_format.ParseError, UnicodeError, RecursionError) as error:
        refuse_formats(data, "a GraphDef as text", _TEXT_FORMATS)
        raise ValueError(f"it is truncated or not a GraphDef as text: {error!s:.200}") from error


def type_name(code: int) -> str:
    if code not in types_pb2.DataType.values():
        return f"number {code}"
    name: str = types_pb2.DataType.Name(code).lower().removeprefix("dt_").removesuffix("_ref")
    return _DTYPE_NAMES.get(name, name)


def shape_of(proto: Any) -> PartialShape:
    return None if proto.unknown_rank else tuple(d.size if d.size >= 0 else None for d in proto.dim)


def full_desc(shape: PartialShape, dtype: str) -> TensorDesc:
    if shape is None or None in shape:
        raise ValueError(f"expected a shape that is fully known, found {shape}")
    return TensorDesc([size or 0 for size in shape], dtype)


def array_of(tensor: Any) -> Array:
    """Read-only, and not a view of the proto."""
    desc = full_desc(shape_of(tensor.tensor_shape), type_name(tensor.dtype))
    dtype, count = desc.dtype, math.prod(desc.static_shape)
    if content := tensor.tensor_content:
        if len(content) != desc.nbytes:
            raise ValueError(f"expected {desc.nbytes} bytes for {desc}, found {len(content)}")
        return np.frombuffer(content, dtype).reshape(desc.static_shape)
    field = _VALUE_FIELDS.get(dtypes.name_of(dtype), "int_val")
    listed = list(getattr(tensor, field))
    if len(listed) > count:
        raise ValueError(f"expected at most {count} values for {desc}, found {len(listed)}")
    if field == "half_val":  # holds the bits
        values = np.array(listed, np.int64).astype(np.uint16).view(dtype)
    else:
        values = np.array(listed, np.int64 if field == "int_val" else dtype).astype(dtype)
    # The last value that is listed repeats to the end, and none stands for zeros.
    last = values[-1] if listed else np.zeros((), dtype)
    array = np.concatenate([values, np.full(count - len(listed), last, dtype)])
    return freeze(array.reshape(desc.static_shape))


def decode(attribute: Any) -> Any:
    """The value of an attribute that is no dtype."""
    kind = attribute.WhichOneof("value")
    if kind == "list":
        items = attribute.list
        return [*items.i, *items.f, *items.b, *items.s, *map(shape_of, items.shape)]
    if kind in ("i", "f", "b"):
        return getattr(attribute, kind)
    if kind == "s":
        return attribute.s.decode(errors="replace")
    if kind == "shape":
        return shape_of(attribute.shape)
    if kind == "tensor":
        return array_of(attribute.tensor)
    raise ValueError(f"expected an attribute with a value, found {kind}")
