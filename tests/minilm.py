"""MiniLM, from its ONNX file or composed by the example, beside ONNX Runtime."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download

import embed_sentences
import opgraph as og


def onnx_file():
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def minilm(source):
    """The model, and the name of its output of token states."""
    if source == "onnx":
        return og.load(onnx_file()), "last_hidden_state"
    names = ("config.json", "model.safetensors")
    config, weights = (hf_hub_download(embed_sentences.MODEL, name) for name in names)
    model = embed_sentences.build_model(
        json.loads(Path(config).read_bytes()), og.open_weights(weights)
    )
    return model, "token_states"


def largest_error(program, output):
    peer, errors = onnxruntime.InferenceSession(onnx_file()), []
    for batch, tokens in [(2, 9), (1, 3)]:
        ids = np.random.default_rng(tokens).integers(1000, 20000, (batch, tokens))
        mask = (np.arange(tokens) < tokens - 2 * np.arange(batch)[:, None]).astype(np.int64)
        feeds = {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids}
        errors.append(abs(program.run(feeds)[output] - peer.run(None, feeds)[0]).max())
    return np.max(errors)
