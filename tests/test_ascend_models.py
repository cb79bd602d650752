"""Whole models on Ascend, with no node on the CPU."""

import json
import re
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from hypothesis import assume, given, note
from hypothesis import strategies as st
from safetensors.numpy import load_file
from scipy import special

import backends
import embed_sentences
import opgraph as og
from opgraph import ops
from random_graphs import random_graphs
from support import assert_close, noise, run

pytestmark = backends.only("ascend")

# What docs/ascend.md lists as declined on every chip.
DECLINED = (
    r"aclnn(Matmul .* (u?int\d+|float64)|(Tanh|Sigmoid|Silu|GeluV2) .* float64"
    r"|FloorDivide .* uint64)$"
)


@given(random_graphs, st.booleans())
def test_random_graphs_agree_with_numpy(graph, optimize):
    note(str(graph.model))
    try:
        program = graph.model.compile(backend="ascend", optimize=optimize)
    except og.UnsupportedError as error:
        assert all(re.search(DECLINED, reason) for _, reason in error.reasons)
        assume(False)
    note(str(program.graph))
    graph.check(program.run(graph.feeds))


def test_the_gelu_pipeline():
    arrays = [noise(64, 1024, seed=seed) for seed in range(4)]
    found = run(lambda a, b, c, d: ops.gelu((a + b) + (c + d)), *arrays, backend="ascend")
    x = sum(array.astype(np.float64) for array in arrays)
    assert_close(found, x * special.ndtr(x), 2e-6)


@pytest.mark.parametrize("source", ["onnx", "composed"])
def test_minilm_matches_onnx_runtime(source):
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    if source == "onnx":
        model, output = og.load(path), "last_hidden_state"
    else:
        config, weights = (
            hf_hub_download(embed_sentences.MODEL, name)
            for name in ("config.json", "model.safetensors")
        )
        model = embed_sentences.build_model(
            json.loads(Path(config).read_bytes()), load_file(weights)
        )
        output = "token_states"
    program = model.compile(backend="ascend")
    names = [node.operation.name for node in program.graph.nodes]
    assert (names.count("layer_norm"), names.count("softmax")) == (13, 6)
    assert names.count("linear") + names.count("fused_matmul") == 36
    peer = onnxruntime.InferenceSession(path)
    for batch, tokens in [(2, 9), (1, 3)]:
        ids = np.random.default_rng(tokens).integers(1000, 20000, (batch, tokens))
        mask = (np.arange(tokens) < tokens - 2 * np.arange(batch)[:, None]).astype(np.int64)
        feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
        assert not program.call(feeds, None, None).plan.host_steps
        assert abs(program.run(feeds)[output] - peer.run(None, feeds)[0]).max() < 1e-4
