"""Put texts in a model's chat template, and tokenize them. llama_checkpoint.py runs this.

It is a process of its own, because Jinja and the tokenizer's tables take 30 MB or more, which
generating the replies does not need.
"""

import datetime
import pickle
import sys
from pathlib import Path
from typing import Any

import jinja2.ext
import jinja2.sandbox
from tokenizers import Tokenizer


class _GenerationTag(jinja2.ext.Extension):
    """{% generation %} marks the replies for training, and renders what it holds."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Any) -> Any:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _template(folder: Path, saved: Any) -> str | None:
    if (own_file := folder / "chat_template.jinja").is_file():
        return own_file.read_text(encoding="utf-8-sig")
    if isinstance(saved, list):
        return {entry["name"]: entry["template"] for entry in saved}["default"]
    return saved or None


def render(folder: Path, saved: dict[str, Any], text: str) -> str | None:
    """A user's turn, or None for a model without a template. `saved` is the tokenizer's config."""
    # A template is code from the model's publisher, so it runs in a sandbox.
    jinja = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[jinja2.ext.loopcontrols, _GenerationTag]
    )
    jinja.globals.update(raise_exception=sys.exit, strftime_now=datetime.datetime.now().strftime)
    try:
        if (template := _template(folder, saved.get("chat_template"))) is None:
            return None
        special = {
            key: token["content"] if isinstance(token, dict) else token
            for key, token in saved.items()
            if key.endswith("_token") and token is not None
        }
        turn = {"messages": [{"role": "user", "content": text}], "add_generation_prompt": True}
        chat = jinja.from_string(template).render(**turn, **special, tools=None, documents=None)
    except Exception as error:  # a template can raise anything
        sys.exit(f"expected a usable chat template in {folder}, found {error!r}")
    return chat or sys.exit(f"expected a chat template in {folder}, found an empty one")


def tokenize(folder: Path, saved: dict[str, Any], texts: list[str]) -> tuple[Any, ...]:
    """The ids of each text, the token of each id, and the decoder. Special tokens are empty."""
    try:
        recipe = Tokenizer.from_file(folder / "tokenizer.json")
        tokenizer = recipe.compile()
    except Exception as error:  # the library raises nothing narrower
        sys.exit(f"expected a usable tokenizer.json in {folder}: {error}")

    def encode(text: str) -> list[int]:
        chat, whole = render(folder, saved, text), {"padding": None, "truncation": None}
        return tokenizer.encode(chat or text, add_special_tokens=not chat, **whole).ids

    tokens = {number: token for token, number in tokenizer.get_vocab().items()}
    tokens |= {number: "" for number, added in tokenizer.added_tokens.items() if added.special}
    listed = [tokens.get(number, "") for number in range(max(tokens, default=0) + 1)]
    return [*map(encode, texts)], listed, recipe.decoder


if __name__ == "__main__":
    pickle.dump(tokenize(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
