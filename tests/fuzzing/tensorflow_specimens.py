"""Small TensorFlow files: a few calls of each op, a function, and a spec with variables."""

import itertools
from operator import attrgetter

import numpy as np

from tensorflow_cases import CASES
from tensorflow_graphs import Graph
from test_tensorflow import calling, spec_with_variables

CALLS_PER_OP = 3
FUNCTION = 'node_def { name: "n" op: "Neg" input: "a" } ret { key: "r" value: "n:y:0" }'


def graph_of(case):
    """Its first array is fed, and the others are constants."""
    graph, operands = Graph(), []
    for operand in case.operands:
        is_several = isinstance(operand, list) and operand and isinstance(operand[0], np.ndarray)
        for each in operand if is_several else [operand]:
            if isinstance(each, np.ndarray) and not graph.feeds:
                each = graph.Placeholder(dtype=each.dtype, shape=each.shape)
                graph.feeds[each] = True
            operands.append(np.zeros(0, np.int32) if isinstance(each, list) and not each else each)
    attributes = {k: v.encode() if isinstance(v, str) else v for k, v in case.attributes.items()}
    if case.op == "Squeeze":  # its Python function and its node name this differently
        attributes["squeeze_dims"] = attributes.pop("axis")
    getattr(graph, case.op)(*operands, **attributes)
    return graph.proto


def specimens():
    """Ops with attributes or several operands have more to damage."""
    by_op = itertools.groupby(sorted(CASES, key=attrgetter("op")), attrgetter("op"))
    found = [calling(FUNCTION).proto, spec_with_variables()] * 8
    for _, cases in by_op:
        cases = [case for case in cases if case.attributes or len(case.operands) > 1]
        found += map(graph_of, cases[:: max(1, len(cases) // CALLS_PER_OP)])
    return found
