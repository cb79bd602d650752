"""Compose all-MiniLM-L6-v2 from its safetensors, and rank sentences against a query.

Needs opgraph's `examples` extra. The first run downloads 90 MB from huggingface.co.
"""

import argparse
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer, Truncation

import opgraph as og
from opgraph import ops

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
MAX_TOKENS = 256  # the length at which sentence-transformers cuts text for this model
QUERY = "How do I make my neural network run faster?"
SENTENCES = [
    "Fusing operators and reusing memory speeds up model inference.",
    "The cat slept.",
    "A marathon runner improves her pace through months of patient interval training.",
    "Simmer the tomatoes with garlic and basil for about twenty minutes, then salt to taste.",
    "GPUs accelerate deep learning.",
]


def build_model(config: dict[str, float], weights: Mapping[str, og.LazyArray]) -> og.Model:
    """A BERT encoder, with its token states and their normalised mean as outputs."""
    model = og.Model("minilm")
    names = ("input_ids", "attention_mask", "token_type_ids")
    ids, mask, types = (model.input(name, ("batch", "tokens"), "int64") for name in names)
    batch, tokens = ids.shape
    heads = int(config["num_attention_heads"])
    head_width = int(config["hidden_size"]) // heads

    def layer(function: Callable[..., og.Value], name: str, x: og.Value, **more: float) -> og.Value:
        return function(x, weights[f"{name}.weight"], weights[f"{name}.bias"], **more)

    def add_and_norm(name: str, x: og.Value, residual: og.Value) -> og.Value:
        return layer(
            ops.layer_norm, f"{name}.LayerNorm", x + residual, eps=config["layer_norm_eps"]
        )

    def attention(name: str, x: og.Value, padding: og.Value) -> og.Value:
        query, key, value = (
            layer(ops.linear, f"{name}.{part}", x)
            .reshape(batch, tokens, heads, head_width)
            .transpose(0, 2, 1, 3)
            for part in ("query", "key", "value")
        )
        scores = query @ key.transpose(0, 1, 3, 2) * head_width**-0.5 + padding
        return (ops.softmax(scores) @ value).transpose(0, 2, 1, 3).reshape(x.shape)

    words = ops.gather(weights["embeddings.word_embeddings.weight"], ids)
    segments = ops.gather(weights["embeddings.token_type_embeddings.weight"], types)
    positions = model.constant(weights["embeddings.position_embeddings.weight"])[:tokens]
    x = add_and_norm("embeddings", words + segments, positions)
    padding = ops.where(mask != 0, 0.0, -np.inf)[:, None, None, :]
    for number in range(int(config["num_hidden_layers"])):
        name = f"encoder.layer.{number}"
        mixed = attention(f"{name}.attention.self", x, padding)
        mixed = layer(ops.linear, f"{name}.attention.output.dense", mixed)
        x = add_and_norm(f"{name}.attention.output", mixed, x)
        hidden = ops.gelu(layer(ops.linear, f"{name}.intermediate.dense", x))
        x = add_and_norm(f"{name}.output", layer(ops.linear, f"{name}.output.dense", hidden), x)

    # The mean's divisor would cancel in the normalisation, so a sum will do.
    pooled = (mask.astype("float32")[:, None, :] @ x)[:, 0]
    model.output("embeddings", pooled * ops.rsqrt((pooled * pooled).sum(-1, keepdims=True)))
    model.output("token_states", x)
    return model


class Embedder:
    def __init__(self, source: str = MODEL) -> None:
        def locate(name: str) -> Path:
            return (
                Path(source, name) if Path(source).is_dir() else Path(hf_hub_download(source, name))
            )

        config = json.loads(locate("config.json").read_bytes())
        self.program = build_model(config, og.open_weights(locate("model.safetensors"))).compile()
        tokenizer = Tokenizer.from_file(locate("tokenizer.json"))
        tokenizer.truncation, tokenizer.padding = Truncation(max_length=MAX_TOKENS), Padding()
        self.tokenizer = tokenizer.compile()

    def tokenize(self, sentences: Sequence[str]) -> dict[str, np.ndarray]:
        encoded = self.tokenizer.encode_batch(list(sentences))
        return {
            "input_ids": np.array([sentence.ids for sentence in encoded]),
            "attention_mask": np.array([sentence.attention_mask for sentence in encoded]),
            "token_type_ids": np.array([sentence.type_ids for sentence in encoded]),
        }

    def embed(self, sentences: Sequence[str]) -> np.ndarray:
        """A unit vector for each sentence."""
        return self.program.run(self.tokenize(sentences))["embeddings"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="*", default=SENTENCES)
    parser.add_argument("--query", default=QUERY)
    parser.add_argument(
        "--model", default=MODEL, help="a name on the Hugging Face hub, or a folder"
    )
    options = parser.parse_args()

    query, *candidates = Embedder(options.model).embed([options.query, *options.sentences])
    scores = np.array(candidates) @ query
    print(options.query)
    for index in np.argsort(-scores):
        print(f"{scores[index]:7.3f}  {options.sentences[index]}")


if __name__ == "__main__":
    main()
