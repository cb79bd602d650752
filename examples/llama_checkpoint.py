"""The files of a Llama-family model, as `transformers` saves them: for the two Llama examples."""

import datetime
import functools
import json
import subprocess
import sys
from pathlib import Path
from typing import Any, NoReturn

import jinja2.ext
import jinja2.sandbox
import numpy as np
from tokenizers import Tokenizer

import opgraph as og
from opgraph import ops

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_QWEN = {"max_position_embeddings": 32768, "num_key_value_heads": 32, "sliding_window": 4096}
FAMILY = {
    "llama": {"max_position_embeddings": 2048},
    "mistral": {
        "max_position_embeddings": 131072,
        "num_key_value_heads": 8,
        "sliding_window": 4096,
    },
    "qwen2": _QWEN,
    "qwen3": _QWEN | {"head_dim": 128},
}
"""Each model_type, with the defaults that are its own."""
_FILES = ["*config.json", "tokenizer.json", "special_tokens_map.json", "chat_template.jinja"]
_FILES += ["model*.safetensors*"]


def _refuse(message: str) -> NoReturn:
    raise og.ModelFileError(message)


def _require_among(what: str, found: Any, *known: Any) -> Any:
    if found not in known:
        choices = ", ".join(map(str, known))
        _refuse(f"expected {what} among {choices} in config.json, found {found!r}")
    return found


def _number(saved: dict[str, Any], key: str, default: Any = None, kind: Any = int) -> Any:
    found = default if saved.get(key) is None else saved[key]
    if type(found) not in (int, kind) or not found > 0:
        what = "whole number" if kind is int else "number"
        _refuse(f"expected a positive {what} as {key} in config.json, found {saved.get(key)!r}")
    return found


class Config:
    """config.json. What it leaves out has the default of `transformers`."""

    def __init__(self, given: dict[str, Any]) -> None:
        self.kind = _require_among("a model_type", given.get("model_type"), *FAMILY)
        self._saved = saved = FAMILY[self.kind] | given
        _require_among("a hidden_act", saved.get("hidden_act", "silu"), "silu")
        if saved.get("quantization_config"):
            _refuse("expected float weights, found a quantization_config in config.json")
        size = functools.partial(_number, saved)
        self.vocabulary, self.layers = size("vocab_size"), size("num_hidden_layers")
        self.width, self.inner = size("hidden_size"), size("intermediate_size")
        self.heads = size("num_attention_heads")
        self.kv_heads = size("num_key_value_heads", self.heads)
        self.head_size = size("head_dim", self.width // self.heads)
        self.context = size("max_position_embeddings")
        self.eps = _number(saved, "rms_norm_eps", 1e-6, float)
        self.is_tied = self._flag("tie_word_embeddings")
        self.norms_heads = self.kind == "qwen3"
        self.windows = self._windows()
        self.rotary_frequencies = self._rotary_frequencies()

    def has_bias(self, projection: str) -> bool:
        if self.kind == "qwen2":
            return projection.endswith(("q_proj", "k_proj", "v_proj"))
        return self._flag("mlp_bias" if ".mlp." in projection else "attention_bias")

    def _flag(self, key: str) -> bool:
        return bool(_require_among(f"a {key}", self._saved.get(key), True, False, None))

    def _windows(self) -> list[int | None]:
        slides = self.kind == "mistral" or self._flag("use_sliding_window")
        if not slides or self._saved.get("sliding_window") is None:
            return [None] * self.layers
        window = _number(self._saved, "sliding_window")
        if self.kind == "mistral":
            return [window] * self.layers
        if kinds := self._saved.get("layer_types"):
            _require_among("a number of layer_types", len(kinds), self.layers)
            return [window if kind == "sliding_attention" else None for kind in kinds]
        first = self._saved.get("max_window_layers", 28)
        return [window if layer >= first else None for layer in range(self.layers)]

    def _rotary_frequencies(self) -> np.ndarray:
        own = self._saved.get("rope_scaling") or self._saved.get("rope_parameters") or {}
        if not isinstance(own, dict):
            _refuse(f"expected an object as rope_scaling in config.json, found {own!r}")
        rope = self._saved | own
        number = functools.partial(_number, rope, kind=float)
        _require_among("a partial_rotary_factor", number("partial_rotary_factor", 1), 1)
        frequencies = ops.rotary_frequencies(self.head_size, number("rope_theta", 10000))
        scaling = own.get("rope_type") or own.get("type") or "default"
        if _require_among("a rope_type", scaling, "default", "linear", "llama3") == "default":
            return frequencies
        kept = 0.0
        if scaling == "llama3":  # waves that turn often within the trained context stay as they are
            turns = frequencies * number("original_max_position_embeddings") / (2 * np.pi)
            kept = np.interp(turns, (number("low_freq_factor"), number("high_freq_factor")), (0, 1))
        return frequencies * (kept + (1 - kept) / number("factor"))


class _GenerationTag(jinja2.ext.Extension):
    """{% generation %} marks the replies for training, and renders what it holds."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Any) -> Any:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


class Checkpoint:
    """A model's configuration, weights and tokenizer, from a folder or the Hugging Face hub."""

    def __init__(self, source: str = DEFAULT_MODEL) -> None:
        if Path(source).is_file():
            _refuse(f"expected the folder of a model, found the file {source}")
        self.folder = Path(source) if Path(source).is_dir() else _download(source)
        saved = self._read("config.json") or _refuse(f"expected a config.json in {self.folder}")
        self.config = Config(saved)
        self.weights = og.open_weights(self.folder)
        stops = self._read("generation_config.json").get("eos_token_id")
        stops = saved.get("eos_token_id") if stops is None else stops
        self.stop_tokens = set(stops if isinstance(stops, list) else [stops])

    @functools.cached_property
    def tokenizer(self) -> Any:
        try:
            return Tokenizer.from_file(self.folder / "tokenizer.json").compile()
        except Exception as error:  # the library raises nothing narrower
            _refuse(f"expected a usable tokenizer.json in {self.folder}: {error}")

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
        saved = self._read("special_tokens_map.json") | self._read("tokenizer_config.json")
        # A template is code from the model's publisher, so it runs in a sandbox.
        jinja = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True,
            lstrip_blocks=True,
            extensions=[jinja2.ext.loopcontrols, _GenerationTag],
        )
        jinja.globals.update(raise_exception=_refuse, strftime_now=datetime.datetime.now().strftime)
        try:
            if (template := self._template(saved.get("chat_template"))) is None:
                return None
            special = {
                key: token["content"] if isinstance(token, dict) else token
                for key, token in saved.items()
                if key.endswith("_token") and token is not None
            }
            turn = {"messages": [{"role": "user", "content": text}], "add_generation_prompt": True}
            chat = jinja.from_string(template).render(**turn, **special, tools=None, documents=None)
        except (jinja2.TemplateError, KeyError, TypeError, ValueError) as error:
            _refuse(f"expected a usable chat template in {self.folder}, found {error!r}")
        return chat or _refuse(f"expected a chat template in {self.folder}, found an empty one")

    def _template(self, saved: Any) -> str | None:
        if (own_file := self.folder / "chat_template.jinja").is_file():
            return own_file.read_text(encoding="utf-8-sig")
        if isinstance(saved, list):
            return {entry["name"]: entry["template"] for entry in saved}["default"]
        return saved or None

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
