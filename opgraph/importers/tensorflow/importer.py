"""A TensorFlow graph as a Model."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from opgraph.errors import ArgumentError, ModelFileError
from opgraph.importers.file_info import DeclaredOutput, FileInfo
from opgraph.importers.files import blaming
from opgraph.importers.source import Source
from opgraph.importers.survey import refuse_unsupported
from opgraph.importers.tensorflow import boundary, survey, variables
from opgraph.importers.tensorflow.files import GraphFile, read_file
from opgraph.importers.tensorflow.graph import Graph, TensorName
from opgraph.importers.tensorflow.reader import GraphReader, Step
from opgraph.importers.variants import LoadedModel
from opgraph.ir import dtypes
from opgraph.ir.desc import TensorDesc
from opgraph.ir.graph import as_names

Names = Iterable[str] | None


def load_tensorflow(
    source: Any, inputs: Names, outputs: Names, seed: int | None, weights: Any
) -> LoadedModel:
    if seed is not None and not (isinstance(seed, numbers.Integral) and seed >= 0):
        raise ArgumentError(f"expected an integer of 0 or more as the seed, found {seed!r}")
    file = read_file(source)
    graph = Graph(file)
    fed, results = _choose_boundary(file, graph, inputs, outputs)
    nodes = graph.ancestors(results, set(fed))
    awaited = dict.fromkeys(graph.ancestors(results, set(fed), controls=True))
    for node in nodes:
        del awaited[node]
    frozen = None if weights is None else Graph(read_file(weights))
    declared = [boundary.declared(tensor, graph, frozen) for tensor in fed]
    refuse_unsupported(survey.problems(nodes, awaited, declared), file.label)
    boundary.require_fed(nodes, file.label)
    if file.collections is not None:
        declared = boundary.widened(declared, nodes, graph)

    descs = variables.declared_variables(graph, nodes)
    if frozen:
        values = variables.frozen_values(descs, frozen)
    else:
        values = variables.random_values(descs, seed, file.label)
    steps = [Step.of(node, file.label, values.get(node.name)) for node in nodes]
    reader = GraphReader(file.label, declared, steps, results)
    promised = [boundary.declared(tensor, graph, frozen) for tensor in results]
    info = FileInfo(
        "tensorflow",
        {str(p.tensor): DeclaredOutput(graph.op_types[p.tensor.node], p.shape) for p in promised},
        filled_variables=0 if frozen else len(values),
        loaded_variables=len(values) if frozen else 0,
    )
    with blaming(file.label):
        source = Source(
            Path(file.label).stem,
            {
                str(each.tensor): (reader.origin(each), dtypes.as_dtype(each.dtype))
                for each in declared
            },
            _descs(declared),
            _descs(promised),
            reader,
            info,
        )
    return LoadedModel(source)


def _descs(tensors: Sequence[boundary.Declared]) -> dict[str, TensorDesc]:
    usable = (each for each in tensors if each.dtype in dtypes.KINDS)
    return {str(each.tensor): desc for each in usable if (desc := each.desc())}


def _choose_boundary(
    file: GraphFile, graph: Graph, inputs: Names, outputs: Names
) -> tuple[list[TensorName], list[TensorName]]:
    is_spec = file.collections is not None
    if outputs is not None:
        results = boundary.named(graph, as_names(outputs), "outputs=")
    else:
        results = _collection(file, graph, "output") if is_spec else boundary.unconsumed(graph)
    if not results:
        raise ModelFileError(f"{file.label}: expected a graph with an output, found none")
    if inputs is not None:
        return boundary.named(graph, as_names(inputs), "inputs="), results
    if is_spec:
        listed = _collection(file, graph, "input")
        fed = [tensor for tensor in listed if graph.nodes[tensor.node].op in boundary.FEEDABLE]
    else:
        fed = [TensorName(n.name) for n in graph.nodes.values() if n.op == boundary.PLACEHOLDER]
    # One that nothing reads stays, unless it could not be fed or the caller chose a part.
    read = {t for node in graph.ancestors(results, set(fed)) for t in node.inputs}.union(results)
    return [
        tensor
        for tensor in fed
        if tensor in read
        or (outputs is None and boundary.declared(tensor, graph).dtype in dtypes.KINDS)
    ], results


def _collection(file: GraphFile, graph: Graph, role: str) -> list[TensorName]:
    name = f"{role}_spec"
    if not file.collections or name not in file.collections:
        raise ModelFileError(
            f"{file.label}: it has no collection {name!r}, so it is truncated or needs {role}s="
        )
    return boundary.named(graph, file.collections[name], name)
