"""Write the generated parts of docs/: the ops, the settings, and the imported operators."""

import inspect
import re
import textwrap
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from opgraph import ops, settings
from opgraph.importers.onnx.node import CONVERTERS
from opgraph.importers.tensorflow.survey import SUPPORTED
from opgraph.runtime.backend import backend_class

DOCS = Path(__file__).parent.parent / "docs"
FAMILIES = {
    "elementwise": "Arithmetic and comparisons",
    "maths": "Maths, logic and bits",
    "special": "Maths, logic and bits",
    "activations": "Activations",
    "reductions": "Reductions",
    "statistics": "Reductions",
    "ordering": "Scans and sorting",
    "normalization": "Normalisation",
    "attending": "Attention and caches",
    "caching": "Attention and caches",
    "rotation": "Rotary embedding",
    "drawing": "Sampling",
    "experts": "Mixture of experts",
    "serving": "Packed batches and cache blocks",
    "linalg": "Products",
    "contraction": "Products",
    "convolution": "Convolution, pooling and resizing",
    "transposed_convolution": "Convolution, pooling and resizing",
    "pooling": "Convolution, pooling and resizing",
    "resampling": "Convolution, pooling and resizing",
    "views": "Views, which launch nothing",
    "indexing": "Indexing and joining",
    "shaping": "Padding, repeating and masking",
    "sizes": "Tensors from sizes",
    "quantization": "Quantisation",
    "communicating": "[Several ranks](mpi.md)",
    "parallel": "[Several ranks](mpi.md)",
}


def describe(name: str, function: Any) -> tuple[str, str]:
    """The module of a function in `ops`, and its row."""
    if inspect.isfunction(function):
        signature = inspect.signature(function)
        parameters = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
        call = signature.replace(parameters=parameters, return_annotation=signature.empty)
        module, text = function.__module__, inspect.getdoc(function)
        if pointer := re.search(r"; see (\w+)\.", text):
            text = text.replace(pointer[0], f". {getattr(ops, pointer[1]).__doc__}")
    else:
        kind = getattr(function, "kind", type(function))
        call = {1: "(x)", 2: "(a, b)"}.get(
            getattr(kind, "arity", 0), "(x, axis=None, keepdims=False)"
        )
        module, text = kind.__module__, f"Takes {', '.join(kind.kinds)}. {kind.__doc__ or ''}"
    cell = " ".join(text.split()).replace("|", "\\|").replace("*", "\\*")
    return module.rpartition(".")[2], f"| `{name}{call}` | {cell} |"


def op_reference() -> str:
    rows: dict[str, list[str]] = {title: [] for title in FAMILIES.values()}
    for name in sorted(filter(str.islower, ops.__all__)):
        module, row = describe(name, getattr(ops, name))
        rows[FAMILIES[module]].append(row)
    header = "| Function | Meaning |\n|---|---|\n"
    return "\n\n".join(f"### {title}\n\n{header}" + "\n".join(r) for title, r in rows.items())


def setting_row(setting: settings.Setting) -> str:
    is_switch = setting.kind is settings.SWITCH
    default = setting.shown_default or (
        ("off", "on")[setting.default] if is_switch else setting.default
    )
    option = f"`{setting.name}`" if setting.is_option else ""
    cells = (f"`{setting.variable}`", option, setting.kind.expected, default, setting.meaning)
    return f"| {' | '.join(map(str, cells))} |"


def setting_tables() -> str:
    project = tomllib.loads((DOCS.parent / "pyproject.toml").read_text())["project"]
    names = project["entry-points"]["opgraph.backends"]
    groups = settings.GROUPS | {f"On `{name}`": backend_class(name).settings for name in names}
    header = "| Variable | Option | Values | Default | Meaning |\n|---|---|---|---|---|\n"
    return "\n\n".join(
        f"### {title}\n\n{header}" + "\n".join(map(setting_row, group))
        for title, group in groups.items()
        if group
    )


def listed(names: Iterable[str]) -> str:
    return textwrap.fill(", ".join(sorted(names)) + ".", 100)


def pages() -> dict[Path, str]:
    """Each page's whole text, with what lies between its markers written anew."""
    texts = {}
    parts = {
        "operations.md": op_reference(),
        "settings.md": setting_tables(),
        "onnx.md": listed([*CONVERTERS, "If"]),
        "tensorflow.md": listed(SUPPORTED),
    }
    for name, part in parts.items():
        before, marker, rest = (
            (DOCS / name).read_text().partition("<!-- tools/write_reference.py -->")
        )
        texts[DOCS / name] = f"{before}{marker}\n\n{part}\n\n{rest[rest.index('<!-- end -->') :]}"
    return texts


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
