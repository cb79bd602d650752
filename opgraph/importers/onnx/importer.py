"""An ONNX file as a Model: its inputs, its outputs, and how to read it under given assumptions."""

from __future__ import annotations

import copy
import functools
import os
from collections import ChainMap

import onnx

from opgraph.errors import ModelFileError
from opgraph.importers.file_info import DeclaredOutput, FileInfo
from opgraph.importers.onnx import survey, table
from opgraph.importers.onnx.files import OnnxFile
from opgraph.importers.onnx.node import dtype_of
from opgraph.importers.onnx.reader import GraphReader, Scope
from opgraph.importers.source import Assumptions, Source
from opgraph.importers.survey import refuse_unsupported
from opgraph.importers.variants import LoadedModel
from opgraph.ir.desc import TensorDesc
from opgraph.ir.origin import Blame, Origin, blame_call
from opgraph.model import Model
from opgraph.ops import Value
from opgraph.ops.builder import require_node_count


def load_onnx(source: str | os.PathLike[str] | onnx.ModelProto) -> LoadedModel:
    # It may be read again later, when the caller could have changed it.
    file = OnnxFile(copy.deepcopy(source) if isinstance(source, onnx.ModelProto) else source)
    refuse_unsupported(survey.problems(file.proto), file.label)
    with blame_call(file.label):
        require_node_count(survey.node_count(file.proto))
    graph = file.proto.graph
    if not graph.output:
        raise ModelFileError(f"{file.label}: expected a graph with an output, found none")
    inputs = _inputs(graph)
    model = LoadedModel(
        Source(
            graph.name or "model",
            {i.name: (_origin(file, i), dtype_of(i.type.tensor_type.elem_type)) for i in inputs},
            {info.name: desc for info in inputs if (desc := _declared(info))},
            {info.name: desc for info in graph.output if (desc := _declared(info))},
            functools.partial(_read, file),
            FileInfo("onnx", _outputs(graph)),
        )
    )
    if model.is_decided:  # then it is seldom read again
        file.release()
    return model


def _outputs(graph: onnx.GraphProto) -> dict[str, DeclaredOutput]:
    writers = {name: node.op_type for node in graph.node for name in node.output}
    outputs = {}
    for info in graph.output:
        desc = _declared(info)
        shape = tuple(n if isinstance(n, int) else None for n in desc.shape) if desc else None
        outputs[info.name] = DeclaredOutput(writers.get(info.name, "Identity"), shape)
    return outputs


def _inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Before IR version 4, every weight was listed as an input too."""
    weights = {tensor.name for tensor in graph.initializer}
    return [info for info in graph.input if info.name not in weights]


def _origin(file: OnnxFile, info: onnx.ValueInfoProto) -> Origin:
    return Origin(info.name, "input", file.label)


def _declared(info: onnx.ValueInfoProto, trusts_names: bool = True) -> TensorDesc | None:
    tensor = info.type.tensor_type
    if not tensor.elem_type or not tensor.HasField("shape"):
        return None
    shape = [
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else (trusts_names and dim.dim_param) or f"{info.name}_{axis}"
        for axis, dim in enumerate(tensor.shape.dim)
    ]
    return TensorDesc(shape, dtype_of(tensor.elem_type))


def _read(file: OnnxFile, model: Model, assumptions: Assumptions) -> None:
    graph = file.proto.graph
    values: dict[str, Value | None] = {}
    for info in _inputs(graph):
        origin, dtype = _origin(file, info), dtype_of(info.type.tensor_type.elem_type)
        with Blame(origin):
            desc = _declared(info, assumptions.trusts_names)
        values[info.name] = assumptions.declare(model, origin, dtype, desc)
    scope = Scope(ChainMap(values), table.opsets_of(file.proto.opset_import))
    results = GraphReader(file, model.builder).read_graph(graph, scope)
    for name, value in dict(zip((i.name for i in graph.output), results, strict=True)).items():
        model.output(name, value)
