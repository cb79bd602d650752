"""Whether a benchmark's outputs can be believed."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from opgraph.errors import VerificationError
from opgraph.ir import dtypes
from opgraph.ir.dims import Bindings
from opgraph.ir.dtypes import Array
from opgraph.ir.graph import Graph
from opgraph.ops.reference import evaluate_graph
from opgraph.runtime.program import Program
from opgraph.runtime.verify import relative_error, tolerance

Arrays = Mapping[str, Array]


def count_non_finite(outputs: Arrays) -> dict[str, dict[str, int]]:
    """For each output that holds NaN or infinity, how many of each and how many values."""
    counts = {
        name: {"nan": int(np.isnan(x).sum()), "infinite": int(np.isinf(x).sum()), "size": x.size}
        for name, x in outputs.items()
        if dtypes.is_float(x.dtype)
    }
    return {name: count for name, count in counts.items() if count["nan"] or count["infinite"]}


def compare(
    graph: Graph, feeds: Arrays, bindings: Bindings, outputs: Arrays, program: Program
) -> list[dict[str, Any]]:
    """Each output against numpy's, by the measure and the limits of `verify=True`."""
    given = {name: dtypes.convert(feeds[name], graph.descs[name].dtype) for name in graph.inputs}
    expected = evaluate_graph(graph, given, bindings)
    is_rounded = program.device.rounding_options  # TF32 and its like keep float16's digits
    rows = []
    for name, tensor in graph.outputs.items():
        error = relative_error(outputs[name], expected[tensor])
        allowed = tolerance(dtype := outputs[name].dtype, program.precision)
        if is_rounded and dtype == dtypes.FLOAT32:
            allowed = max(allowed, tolerance(dtype, "float16"))
        rows.append(
            {
                "name": name,
                "error": error,
                "allowed": allowed,
                "passed": error <= allowed,
                "finite_values": int(np.isfinite(expected[tensor]).sum()),
            }
        )
    return rows


def require_passed(rows: list[dict[str, Any]]) -> None:
    if failures := [
        f"{row['name']!r}: expected a relative error up to {row['allowed']:g}, "
        f"found {row['error']:.2g}"
        for row in rows
        if not row["passed"]
    ]:
        raise VerificationError("outputs differ from the reference: " + "; ".join(failures))
