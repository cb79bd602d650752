"""The files of a Llama-family model, as `transformers` saves them: for the two Llama examples."""

import datetime
import functools
import json
import subprocess
import sys
from pathlib import Path
from typing import Any, NoReturn

import jinja2.sandbox
import numpy as np
from tokenizers import Tokenizer

import opgraph as og
from opgraph import ops

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FAMILY = ("llama", "mistral", "qwen2", "qwen3")
_FILES = ["*config.json", "tokenizer.json", "chat_template.jinja", "model*.safetensors*"]


def _refuse(message: str) -> NoReturn:
    raise og.ModelFileError(message)


def _require_among(what: str, found: Any, *known: str) -> None:
    if found not in known:
        _refuse(f"expected {what} among {', '.join(known)} in config.json, found {found!r}")


class Config:
    """config.json. What it leaves out has the default of `transformers`."""

    def __init__(self, saved: dict[str, Any]) -> None:
        def size(key: str, default: int | None = None) -> int:
            found = saved.get(key) or default
            if type(found) is not int or found < 1:
                _refuse(f"expected a positive {key} in config.json, found {saved.get(key)!r}")
            return found

        self._saved, self.kind = saved, saved.get("model_type")
        _require_among("a model_type", self.kind, *FAMILY)
        _require_among("a hidden_act", saved.get("hidden_act", "silu"), "silu")
        if saved.get("quantization_config"):
            _refuse("expected float weights, found a quantization_config in config.json")
        self.vocabulary, self.layers = size("vocab_size"), size("num_hidden_layers")
        self.width, self.inner = size("hidden_size"), size("intermediate_size")
        self.heads = size("num_attention_heads")
        self.kv_heads = size("num_key_value_heads", self.heads)
        self.head_size = size("head_dim", 128 if self.kind == "qwen3" else self.width // self.heads)
        self.context = size("max_position_embeddings", 2048)
        self.eps = saved.get("rms_norm_eps", 1e-6)
        self.is_tied = saved.get("tie_word_embeddings", False)
        self.norms_heads = self.kind == "qwen3"
        self.windows = [self._window(layer) for layer in range(self.layers)]
        self.rotary_frequencies = self._rotary_frequencies()

    def has_bias(self, projection: str) -> bool:
        if self.kind == "qwen2":
            return projection.endswith(("q_proj", "k_proj", "v_proj"))
        return bool(self._saved.get("mlp_bias" if ".mlp." in projection else "attention_bias"))

    def _window(self, layer: int) -> int | None:
        slides = self.kind == "mistral"
        if self._saved.get("use_sliding_window"):
            kinds, first = self._saved.get("layer_types"), self._saved.get("max_window_layers", 28)
            slides = kinds[layer] == "sliding_attention" if kinds else layer >= first
        return self._saved.get("sliding_window", 4096) if slides else None

    def _rotary_frequencies(self) -> np.ndarray:
        rope = self._saved.get("rope_scaling") or self._saved.get("rope_parameters") or {}
        base = rope.get("rope_theta") or self._saved.get("rope_theta", 10000.0)
        frequencies = ops.rotary_frequencies(self.head_size, base)
        scaling = rope.get("rope_type") or rope.get("type") or "default"
        _require_among("a rope_type", scaling, "default", "linear", "llama3")
        if scaling == "default":
            return frequencies
        kept = 0.0
        if scaling == "llama3":  # waves that turn often within the trained context stay as they are
            turns = frequencies * rope["original_max_position_embeddings"] / (2 * np.pi)
            kept = np.interp(turns, (rope["low_freq_factor"], rope["high_freq_factor"]), (0, 1))
        return frequencies * (kept + (1 - kept) / rope["factor"])


class Checkpoint:
    """A model's configuration, weights and tokenizer, from a folder or the Hugging Face hub."""

    def __init__(self, source: str = DEFAULT_MODEL) -> None:
        self.folder = Path(source) if Path(source).is_dir() else _download(source)
        saved = self._read("config.json") or _refuse(f"expected a config.json in {self.folder}")
        self.config = Config(saved)
        self.weights = og.open_weights(self.folder)
        stops = (saved | self._read("generation_config.json")).get("eos_token_id")
        self.stop_tokens = set(stops if isinstance(stops, list) else [stops])

    @functools.cached_property
    def tokenizer(self) -> Any:
        if not (self.folder / "tokenizer.json").is_file():
            _refuse(f"expected a tokenizer.json in {self.folder}")
        return Tokenizer.from_file(self.folder / "tokenizer.json").compile()

    def encode_chat(self, text: str, reply_tokens: int) -> list[int]:
        """A user's turn in the model's chat template, or plain text for a model that has none."""
        chat = self._render(text)
        ids = self.tokenizer.encode(
            chat or text, add_special_tokens=not chat, padding=None, truncation=None
        ).ids
        if not ids or not 0 <= reply_tokens <= self.config.context - len(ids):
            raise og.ArgumentError(
                f"expected a prompt and a reply within the model's {self.config.context} tokens, "
                f"found {len(ids)} and {reply_tokens}"
            )
        return list(ids)

    def _render(self, text: str) -> str | None:
        saved, own_file = self._read("tokenizer_config.json"), self.folder / "chat_template.jinja"
        template = saved.get("chat_template")
        if own_file.is_file():
            template = own_file.read_text(encoding="utf-8-sig")
        elif isinstance(template, list):
            template = {entry["name"]: entry["template"] for entry in template}.get("default")
        if not template:
            return None
        special = {
            key: token["content"] if isinstance(token, dict) else token
            for key, token in saved.items()
            if key.endswith("_token")
        }
        # A template is code from the model's publisher, so it runs in a sandbox.
        jinja = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        jinja.globals.update(raise_exception=_refuse, strftime_now=datetime.datetime.now().strftime)
        try:
            return jinja.from_string(template).render(
                messages=[{"role": "user", "content": text}], add_generation_prompt=True, **special
            )
        except jinja2.TemplateError as error:
            _refuse(f"expected a usable chat template in {self.folder}: {error}")

    def _read(self, name: str) -> dict[str, Any]:
        path = self.folder / name
        try:
            return dict(json.loads(path.read_bytes())) if path.is_file() else {}
        except (TypeError, ValueError) as error:
            _refuse(f"expected a JSON object in {path}: {error}")


def _download(name: str) -> Path:
    """In a process of its own, because the hub's client would keep 20 MB for the whole chat."""
    fetch = subprocess.run([sys.executable, __file__, name], stdout=subprocess.PIPE, text=True)
    if fetch.returncode:
        _refuse(f"expected a folder or a model on the hub, found {name!r}")
    return Path(fetch.stdout.strip())


if __name__ == "__main__":
    from huggingface_hub import snapshot_download

    try:
        print(snapshot_download(sys.argv[1], allow_patterns=_FILES))
    except (OSError, ValueError) as error:
        sys.exit(str(error))
