"""A small Llama with random weights on disk, and its logits in float64."""

import json

import numpy as np
from safetensors.numpy import load_file, save_file
from scipy import special

WIDTH, INNER, HEADS, KV_HEADS, SIZE, LAYERS, VOCABULARY = 48, 80, 6, 2, 8, 2, 101
CONFIG = {
    "model_type": "llama",
    "vocab_size": VOCABULARY,
    "hidden_size": WIDTH,
    "intermediate_size": INNER,
    "num_hidden_layers": LAYERS,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KV_HEADS,
    "max_position_embeddings": 1024,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500.0,
}
LAYER_SHAPES = {
    "input_layernorm": (WIDTH,),
    "self_attn.q_proj": (HEADS * SIZE, WIDTH),
    "self_attn.k_proj": (KV_HEADS * SIZE, WIDTH),
    "self_attn.v_proj": (KV_HEADS * SIZE, WIDTH),
    "self_attn.o_proj": (WIDTH, HEADS * SIZE),
    "post_attention_layernorm": (WIDTH,),
    "mlp.gate_proj": (INNER, WIDTH),
    "mlp.up_proj": (INNER, WIDTH),
    "mlp.down_proj": (WIDTH, INNER),
}


def write(folder, dtype="float32", replaced=None, **config):
    """`replaced` gives some weights another shape, or with None leaves them out."""
    shapes = dict.fromkeys(("model.embed_tokens", "lm_head"), (VOCABULARY, WIDTH))
    shapes["model.norm"] = (WIDTH,)
    for layer in range(LAYERS):
        shapes |= {f"model.layers.{layer}.{name}": shape for name, shape in LAYER_SHAPES.items()}
    random = np.random.default_rng(0)
    weights = {
        f"{name}.weight": random.normal(len(shape) == 1, 0.2, shape).astype(dtype)
        for name, shape in (shapes | (replaced or {})).items()
        if shape
    }
    save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(CONFIG | config))
    return str(folder)


def logits(folder, ids):
    """After each of `ids`, with no cache."""
    saved = load_file(f"{folder}/model.safetensors")
    w = {name.removesuffix(".weight"): array.astype(float) for name, array in saved.items()}
    count, half = len(ids), SIZE // 2
    turns = np.exp(1j * np.outer(range(count), CONFIG["rope_theta"] ** (-np.arange(half) / half)))

    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + CONFIG["rms_norm_eps"]) * w[name]

    def heads(x, name):
        split = (x @ w[name].T).reshape(count, -1, SIZE).transpose(1, 0, 2)
        return split.repeat(HEADS // len(split), 0)

    def rotated(x):
        return (x[..., :half] + 1j * x[..., half:]) * turns

    x = w["model.embed_tokens"][ids]
    for at in (f"model.layers.{layer}." for layer in range(LAYERS)):
        h = norm(x, at + "input_layernorm")
        q, k, v = (heads(h, f"{at}self_attn.{part}_proj") for part in "qkv")
        scores = (rotated(q) @ rotated(k).conj().mT).real / np.sqrt(SIZE)
        mixed = special.softmax(np.where(np.tri(count), scores, -np.inf), -1) @ v
        x = x + np.hstack(mixed) @ w[at + "self_attn.o_proj"].T
        h = norm(x, at + "post_attention_layernorm")
        gate, up = (h @ w[f"{at}mlp.{part}_proj"].T for part in ("gate", "up"))
        x = x + (gate * special.expit(gate) * up) @ w[at + "mlp.down_proj"].T
    return norm(x, "model.norm") @ w["lm_head"].T


def greedy(folder, prompt, count):
    ids = list(prompt)
    for _ in range(count):
        ids.append(int(logits(folder, ids)[-1].argmax()))
    return ids[len(prompt) :]
