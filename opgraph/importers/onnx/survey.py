"""Finding everything in a file that cannot be read, so that one error can list it all."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

import onnx

from opgraph.importers.onnx import table
from opgraph.importers.onnx.node import type_name
from opgraph.ir.dtypes import KINDS
from opgraph.ops.builder import MAX_NESTING

_DTYPE_ATTRIBUTES = ("to", "dtype", "output_dtype")
_KINDS_OF_TYPE = {"sequence_type": "sequence", "optional_type": "optional", "map_type": "map"}

FunctionKey = tuple[str, str, str]


def local_functions(model: onnx.ModelProto) -> dict[FunctionKey, onnx.FunctionProto]:
    return {(f.domain, f.name, f.overload): f for f in model.functions}


def function_key(node: onnx.NodeProto) -> FunctionKey:
    return node.domain, node.op_type, node.overload


def node_name(node: onnx.NodeProto) -> str:
    return node.name or next(filter(None, node.output), node.op_type)


def used_names(model: onnx.ModelProto) -> set[str]:
    """The tensors that a node reads or a graph returns, in any branch or function."""
    used: set[str] = set()
    pending: list[onnx.GraphProto | onnx.FunctionProto] = [model.graph, *model.functions]
    while pending:
        body = pending.pop()
        used.update(out if isinstance(out, str) else out.name for out in body.output)
        for node in body.node:
            used.update(node.input)
            pending += [attribute.g for attribute in node.attribute if attribute.HasField("g")]
    return used - {""}


def node_count(model: onnx.ModelProto) -> int:
    """With every call of a function spelled out, which a short file can make astronomical."""
    functions, sizes = local_functions(model), dict[FunctionKey, int]()

    def count(nodes: Sequence[onnx.NodeProto], depth: int) -> int:
        total = len(nodes)
        for node in nodes if functions and depth <= MAX_NESTING else ():
            if (key := function_key(node)) in functions and key not in sizes:
                sizes[key] = 0  # the reader refuses a function that calls itself
                sizes[key] = count(functions[key].node, depth + 1)
            branches = (count(a.g.node, depth + 1) for a in node.attribute if a.HasField("g"))
            total += sizes.get(key, 0) + max(branches, default=0)
        return total

    return count(model.graph.node, 0)


def problems(model: onnx.ModelProto) -> Iterator[tuple[str, str]]:
    unvisited = local_functions(model)
    is_local = set(unvisited)
    pending: list[tuple[onnx.GraphProto | onnx.FunctionProto, Mapping[str, int]]]
    pending = [(model.graph, table.opsets_of(model.opset_import))]
    while pending:
        body, opsets = pending.pop()
        if isinstance(body, onnx.GraphProto):
            yield from _tensor_problems(body)
        for node in body.node:
            place, key = f"node {node_name(node)!r}", function_key(node)
            if function := unvisited.pop(key, None):
                pending.append((function, {**opsets, **table.opsets_of(function.opset_import)}))
            if key not in is_local and (reason := table.refusal(node, opsets)):
                name = ".".join(filter(None, [table.domain_of(node.domain), node.op_type]))
                yield f"operator {name!r} ({reason})", place
            for attribute in node.attribute:
                if attribute.HasField("g"):
                    pending.append((attribute.g, opsets))
                elif attribute.HasField("t"):
                    yield from _dtype_problems(attribute.t.data_type, place)
                elif attribute.name.startswith("value_string"):
                    yield from _dtype_problems(onnx.TensorProto.STRING, place)
                elif attribute.name in _DTYPE_ATTRIBUTES and key not in is_local and attribute.i:
                    yield from _dtype_problems(attribute.i, place)


def _tensor_problems(graph: onnx.GraphProto) -> Iterator[tuple[str, str]]:
    for tensor in (*graph.initializer, *(sparse.values for sparse in graph.sparse_initializer)):
        yield from _dtype_problems(tensor.data_type, f"weight {tensor.name!r}")
    for role, infos in (("input", graph.input), ("output", graph.output)):
        for info in infos:
            kind, place = info.type.WhichOneof("value"), f"{role} {info.name!r}"
            if kind not in ("tensor_type", None):
                yield f"a value of type {_KINDS_OF_TYPE.get(kind, kind)}", place
            elif role == "input" or info.type.tensor_type.elem_type:
                yield from _dtype_problems(info.type.tensor_type.elem_type, place)


def _dtype_problems(code: int, place: str) -> Iterator[tuple[str, str]]:
    if type_name(code) not in KINDS:
        yield f"dtype {type_name(code)}", place
