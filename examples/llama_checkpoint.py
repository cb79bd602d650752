"""The files of a Llama-family model, as `transformers` saves them: for the two Llama examples."""

import functools
import json
import pickle
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import tokenizers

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


class Decoder:
    """From ids to text, in a twentieth of the memory of the whole tokenizer."""

    def __init__(self, tokens: list[str], decoder: Any) -> None:
        self._tokens, self._decoder = np.array(tokens, np.dtypes.StringDType()), decoder

    def decode(self, ids: Iterable[int]) -> str:
        """With a tokenizer of just these tokens. Special and unknown ones are left out."""
        tokens = [token for at in ids if at < len(self._tokens) and (token := self._tokens[at])]
        numbers = {token: number for number, token in enumerate(dict.fromkeys(tokens))}
        few = tokenizers.Tokenizer(tokenizers.models.WordLevel(numbers))
        few.decoder = self._decoder
        return few.compile().decode([numbers[token] for token in tokens])

    def stream(self, prompt: Sequence[int], reply: Iterable[int]) -> Iterator[str]:
        """The reply's text as it comes, in whole characters."""
        # A token's text may depend on what precedes it, as its leading space does.
        before, pending = list(prompt), []
        for token in reply:
            pending.append(token)
            if (text := self._text_after(before, pending)) and not text.endswith("\ufffd"):
                yield text
                before, pending = pending, []
        yield self._text_after(before, pending)

    def _text_after(self, before: list[int], ids: list[int]) -> str:
        return self.decode(before + ids)[len(self.decode(before)) :]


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
        stops = [] if stops is None else stops if isinstance(stops, list) else [stops]
        if not all(type(stop) is int for stop in stops):
            _refuse(f"expected whole numbers as eos_token_id in {self.folder}, found {stops}")
        self.stop_tokens = set(stops)
        # Older files also hold the rotary frequencies, and some a copy of a tied embedding.
        self._unused = {name for name in self.weights if not name.endswith(".inv_freq")}
        self._unused.discard("lm_head.weight")

    def weight(self, name: str, shape: Iterable[int]) -> Any:
        """Unread, until the model is compiled."""
        found = self.weights.expect(name, shape)
        if "float" not in found.dtype.name:
            _refuse(f"expected floats as {found.label}, found {found.dtype}")
        self._unused.discard(name)
        return found

    def warn_of_unused_weights(self) -> None:
        """They suggest a model that differs from what config.json says."""
        if self._unused:
            count, first = len(self._unused), min(self._unused)
            print(f"warning: {count} weight(s) are not used, such as {first}", file=sys.stderr)

    def encode_chats(self, texts: list[str], reply_tokens: int) -> tuple[list[list[int]], Decoder]:
        """Each text as a user's turn in the model's chat template, or plain if it has none."""
        for text in texts:
            if any("\ud800" <= letter <= "\udfff" for letter in text):  # undecoded bytes of argv
                raise og.ArgumentError(f"expected a prompt in UTF-8, found {text!r}")
        saved = self._read("special_tokens_map.json") | self._read("tokenizer_config.json")
        command = [sys.executable, Path(__file__).with_name("llama_tokenize.py")]
        request = pickle.dumps((self.folder, saved, texts))
        done = subprocess.run(command, input=request, capture_output=True)
        if done.returncode or not done.stdout:
            silent = f"expected tokens, but the tokenizer ended with status {done.returncode}"
            _refuse(done.stderr.decode(errors="replace").strip() or silent)
        prompts, tokens, decoder = pickle.loads(done.stdout)
        context = self.config.context
        for ids in prompts:
            if not ids or not 0 <= reply_tokens <= context - len(ids):
                raise og.ArgumentError(
                    f"expected a prompt and a reply within the model's {context} tokens, "
                    f"found {len(ids)} and {reply_tokens}"
                )
        return prompts, Decoder(tokens, decoder)

    def _read(self, name: str) -> dict[str, Any]:
        path = self.folder / name
        try:
            return dict(json.loads(path.read_bytes())) if path.is_file() else {}
        except (TypeError, ValueError) as error:
            _refuse(f"expected a JSON object in {path}: {error}")


def _download(name: str) -> Path:
    """In a process of its own, because the hub's client would keep 20 MB for the whole chat."""
    if name.startswith(("/", ".", "~")):
        _refuse(f"expected a folder at {name}, found none")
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
