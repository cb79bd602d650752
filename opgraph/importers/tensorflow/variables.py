"""Values for variables, which a graph declares but does not hold."""

from __future__ import annotations

import functools
import zlib
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from opgraph.errors import ModelFileError, OutOfMemoryError
from opgraph.importers.files import blaming, freeze
from opgraph.importers.tensorflow.files import array_of, full_desc
from opgraph.importers.tensorflow.graph import Graph, GraphNode, TensorName
from opgraph.ir import dtypes
from opgraph.ir.desc import TensorDesc
from opgraph.ir.dims import Bindings
from opgraph.ir.dtypes import Array
from opgraph.runtime.host_memory import available_host_bytes

VARIABLES = ("VariableV2", "VarHandleOp")


def declared_variables(graph: Graph, nodes: Sequence[GraphNode]) -> dict[str, TensorDesc]:
    descs = {}
    for node in nodes:
        if node.op in VARIABLES:
            *_, shape = graph.shapes(TensorName(node.name))
            with blaming(f"{graph.label}: variable {node.name!r}"):
                descs[node.name] = full_desc(shape, node.types().get("dtype", "unknown"))
    return descs


def frozen_values(descs: Mapping[str, TensorDesc], frozen: Graph) -> dict[str, Array]:
    """Freezing turns each variable into a constant of the same name."""
    values = {}
    for name, desc in descs.items():
        node = frozen.nodes.get(name)
        with blaming(f"{frozen.label}: variable {name!r}"):
            if node is None or node.op != "Const" or "value" not in node.attributes:
                raise ValueError("expected a constant of this name, found none")
            values[name] = array_of(node.attributes["value"].tensor)
            if (found := TensorDesc.of(values[name])) != desc:
                raise ValueError(f"expected {desc}, found {found}")
    return values


def random_values(
    descs: Mapping[str, TensorDesc], seed: int | None, label: str
) -> dict[str, Array]:
    if not descs:
        return {}
    if seed is None:
        raise ModelFileError(
            f"{label} holds no values for its {len(descs)} variable(s), such as "
            f"{next(iter(descs))!r}; pass a frozen graph as weights=, or seed= for random values"
        )
    needed = sum(Bindings({}).number(desc.nbytes) for desc in descs.values())
    if needed > (room := available_host_bytes()):
        raise OutOfMemoryError(
            f"{label}: expected room for {needed:,} bytes of variables, found {room:,} available"
        )
    with blaming(label), ThreadPoolExecutor() as pool:
        arrays = pool.map(functools.partial(random_value, seed), descs, descs.values())
        return dict(zip(descs, arrays, strict=True))


def random_value(seed: int, name: str, desc: TensorDesc) -> Array:
    """Standard normal floats, else zeros. A variable's values do not depend on the others."""
    if not dtypes.is_float(desc.dtype):
        return freeze(np.zeros(desc.static_shape, desc.dtype))
    generator = np.random.default_rng([seed, zlib.crc32(name.encode())])
    drawn = generator.standard_normal(desc.static_shape, dtypes.accumulator_of(desc.dtype))
    return freeze(np.asarray(drawn, desc.dtype))
