"""Whole models on Ascend, with no node on the CPU."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

import backends
from minilm import minilm
from random_graphs import random_graphs

pytestmark = backends.only("ascend")

# What docs/ascend.md lists as declined on every chip.
DECLINED = (
    r"aclnn(Matmul .* (u?int\d+|float64)|(Tanh|Sigmoid|Silu|GeluV2) .* float64"
    r"|FloorDivide .* uint64)$"
)


@given(random_graphs, st.booleans())
def test_random_graphs_agree_with_numpy(graph, optimize):
    graph.check_unless_declined(DECLINED, backend="ascend", optimize=optimize)


@pytest.mark.parametrize("source", ["onnx", "composed"])
def test_minilm_keeps_its_coarse_ops_whole(source):
    program = minilm(source)[0].compile(backend="ascend")
    names = [node.operation.name for node in program.graph.nodes]
    assert (names.count("layer_norm"), names.count("softmax")) == (13, 6)
    assert names.count("linear") + names.count("fused_matmul") == 6 * 4  # Q, K and V are one
