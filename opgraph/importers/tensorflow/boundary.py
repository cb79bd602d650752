"""Which tensors are a graph's inputs and outputs, and their dtypes and shapes."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import attrs

from opgraph.errors import ModelFileError
from opgraph.importers.file_info import BATCH, PartialShape
from opgraph.importers.files import blaming
from opgraph.importers.tensorflow.files import array_of
from opgraph.importers.tensorflow.graph import Graph, GraphNode, TensorName
from opgraph.importers.tensorflow.maths import PREDICATES
from opgraph.importers.tensorflow.variables import VARIABLES
from opgraph.ir.desc import TensorDesc

PLACEHOLDER = "Placeholder"
FEEDABLE = (PLACEHOLDER, "PlaceholderWithDefault")
_NEVER_OUTPUTS = (PLACEHOLDER, *VARIABLES, "Const", "NoOp", "Assert", "VarIsInitializedOp")
_RESULT_TYPES = ("dtype", "DstT", "Tout", "out_type", "output_type", "type", "Tparams", "T", "Tidx")
_DEFAULT_RESULTS = {
    **dict.fromkeys(PREDICATES, "bool"),
    **dict.fromkeys(("Shape", "ShapeN", "Size", "Rank"), "int32"),
    **dict.fromkeys(("ArgMax", "ArgMin"), "int64"),
}


@attrs.frozen
class Declared:
    """What the file says of a tensor."""

    tensor: TensorName
    dtype: str
    shape: PartialShape

    def desc(self, shares_batch: bool = True) -> TensorDesc | None:
        if self.shape is None:
            return None
        # "a/b" and "a_b" may come to share a name. Like the batch's, it is only a hint.
        stem = str(self.tensor).removesuffix(":0")
        stem = re.sub(r"\W|^(?=\d)", "_", stem) if shares_batch else stem
        names = [f"{stem}_dim{axis}" for axis in range(len(self.shape))]
        names[:1] = [BATCH] if shares_batch and names else names[:1]
        pairs = zip(self.shape, names, strict=True)
        return TensorDesc([name if size is None else size for size, name in pairs], self.dtype)


def named(graph: Graph, names: Iterable[str], role: str) -> list[TensorName]:
    tensors = list(dict.fromkeys(map(TensorName.parse, names)))
    for tensor in tensors:
        graph.node(tensor.node, role)
    return tensors


def unconsumed(graph: Graph) -> list[TensorName]:
    """The outputs of the nodes that no other node reads or waits for."""
    nodes = list(graph.nodes.values())
    used = {tensor.node for node in nodes for tensor in node.inputs}
    used.update(name for node in nodes for name in node.controls)
    return [
        TensorName(node.name, position)
        for node in nodes
        if node.name not in used and node.op not in _NEVER_OUTPUTS
        for position in range(_output_count(graph.node(node.name, "an output")))
    ]


def _output_count(node: GraphNode) -> int:
    if node.op in ("IdentityN", "ShapeN"):
        return len(node.inputs)
    counts = [node.attributes[name].i for name in ("num_split", "num") if name in node.attributes]
    return min(counts[0], 2**16) if counts else 2 if node.op == "TopKV2" else 1


def declared(tensor: TensorName, graph: Graph, frozen: Graph | None = None) -> Declared:
    """Each source of a shape fills the gaps that the earlier ones leave."""
    sources = [each for each in (graph, frozen) if each and tensor.node in each.nodes]
    shapes = [shape for each in sources for shape in each.shapes(tensor) if shape is not None]
    alike = [shape for shape in shapes if len(shape) == len(shapes[0])]
    merged = (next((n for n in ns if n is not None), None) for ns in zip(*alike, strict=True))
    return Declared(tensor, _dtype(graph, tensor), tuple(merged) if shapes else None)


def _dtype(graph: Graph, tensor: TensorName) -> str:
    node, seen = graph.nodes[tensor.node], set()
    while node.op == "IdentityN" and tensor.position < len(node.inputs) and tensor not in seen:
        seen.add(tensor)
        tensor = node.inputs[tensor.position]
        node = graph.node(tensor.node, f"node {node.name!r}")
    types = node.types()
    if node.op == "TopKV2" and tensor.position:
        return types.get("index_type", "int32")
    if node.op in _DEFAULT_RESULTS:
        return types.get("out_type") or types.get("output_type") or _DEFAULT_RESULTS[node.op]
    return next((types[name] for name in _RESULT_TYPES if name in types), "unknown")


def widened(inputs: Sequence[Declared], nodes: Iterable[GraphNode], graph: Graph) -> list[Declared]:
    """A spec's inputs, with each size after the first large enough for the constant slices."""
    slices = defaultdict(list)
    for node in nodes:
        if node.op == "Slice" and len(node.inputs) == 3:
            slices[node.inputs[0]].append(node)
    results = []
    for each in inputs:
        shape = list(each.shape or ())
        for node in slices[each.tensor]:
            for axis, end in _ends(node, graph):
                if 0 < axis < len(shape):
                    shape[axis] = max(shape[axis] or 0, end)
        results.append(attrs.evolve(each, shape=tuple(shape)) if shape else each)
    return results


def _ends(node: GraphNode, graph: Graph) -> Iterator[tuple[int, int]]:
    bounds = [graph.nodes[tensor.node] for tensor in node.inputs[1:]]
    if all(bound.op == "Const" and "value" in bound.attributes for bound in bounds):
        with blaming(f"{graph.label}: node {node.name!r}"):
            starts, sizes = (array_of(b.attributes["value"].tensor).ravel() for b in bounds)
        for axis, (start, size) in enumerate(zip(starts, sizes, strict=False)):
            if size > 0:
                yield axis, int(start) + int(size)


def require_fed(nodes: Iterable[GraphNode], label: str) -> None:
    if unfed := [node.name for node in nodes if node.op == PLACEHOLDER]:
        raise ModelFileError(
            f"{label}: the outputs need {len(unfed)} placeholder(s) that are not among the "
            f"inputs: {', '.join(map(repr, unfed[:10]))}"
        )
