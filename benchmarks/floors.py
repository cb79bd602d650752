"""The least work that a workload asks of any engine, and the time that the machine needs for it."""

import math
from typing import NamedTuple

import onnx

import opgraph as og
from limits import Limits
from opgraph import ops
from real_models import Feeds


class Work(NamedTuple):
    flops: int
    """Of matrix products and convolutions, computed the plain way."""
    bytes: int
    """Of feeds, outputs and weights. Of a table, only as much as is looked up."""

    def floor(self, limits: Limits) -> tuple[float, str]:
        """Seconds, and what sets them. Bandwidth is that of reading so many bytes repeatedly."""
        computing = self.flops / limits.gigaflops() / 1e9
        reading = self.bytes / limits.gigabytes_per_second(self.bytes) / 1e9
        return max((computing, "FMA"), (reading, "bytes"))


def least_work(model: onnx.ModelProto, feeds: Feeds) -> Work:
    fixed = onnx.ModelProto()
    fixed.CopyFrom(model)
    for declared in fixed.graph.input:
        dims = declared.type.tensor_type.shape.dim
        for dim, size in zip(dims, feeds[declared.name].shape, strict=True):
            dim.dim_value = size
    graph = og.load(fixed).graph
    descs, flops = graph.descs, 0
    touched = {name: descs[name].nbytes for name in (*graph.inputs, *graph.results)}
    for node in graph.nodes:
        first, result = descs[node.inputs[0]] if node.inputs else None, descs[node.outputs[0]]
        if isinstance(node.operation, ops.Matmul | ops.Linear):
            flops += 2 * math.prod(result.shape) * first.shape[-1]
        elif isinstance(node.operation, ops.Conv):
            flops += 2 * math.prod(result.shape) * math.prod(descs[node.inputs[1]].shape[1:])
        most = result.nbytes if isinstance(node.operation, ops.Gather) else math.inf
        for name in graph.constants.keys() & node.inputs:
            touched[name] = max(touched.get(name, 0), min(descs[name].nbytes, most))
    return Work(flops, sum(touched.values()))
