"""The benchmark's workloads and a real model, beside ONNX Runtime."""

import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download

import embed_sentences
import opgraph as og
from support import assert_close
from workloads import WORKLOADS


def run_peer(model, feeds):
    return onnxruntime.InferenceSession(model).run(None, feeds)


@pytest.mark.parametrize("name", WORKLOADS)
def test_workloads_match_and_their_arenas_are_tight(name):
    model, feeds = WORKLOADS[name]()
    program = og.load(model).compile()
    plan = program.call(feeds, None, None).plan
    assert plan.arena_bytes <= 1.1 * plan.check()
    expected = run_peer(model.SerializeToString(), feeds)
    for found, wanted in zip(program.run(feeds).values(), expected, strict=True):
        assert_close(found, wanted, 1e-4)


def test_composed_minilm_matches_its_onnx_export():
    embedder = embed_sentences.Embedder()
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    for sentences in (embed_sentences.SENTENCES, ["", "Größe 你好 " * 200], ["one"]):
        feeds = embedder.tokenize(sentences)
        outputs, (states,) = embedder.program.run(feeds), run_peer(path, feeds)
        pooled = (states * feeds["attention_mask"][..., None]).sum(1)
        pooled /= np.linalg.norm(pooled, axis=1, keepdims=True)
        assert abs(outputs["token_states"] - states).max() < 1e-4
        assert abs(outputs["embeddings"] - pooled).max() < 1e-4
    plan = embedder.program.plan(batch=8, tokens=128)
    assert plan.arena_bytes <= 1.1 * plan.check()
    assert not plan.host_steps
    assert {"copy", "copy_rows"}.isdisjoint(plan.steps)
