"""Flags that several subcommands take."""

from __future__ import annotations

import argparse
import json
from collections.abc import Callable, Sequence, Set
from typing import Any

from opgraph.errors import ArgumentError
from opgraph.ir.precision import PRECISIONS


def add_backend_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--option",
        metavar="NAME=VALUE",
        type=_option,
        action="append",
        default=[],
        help="an option of the backend, such as isa=avx2; may be repeated",
    )


def add_precision(add: Callable[..., object], choices: Sequence[str] = PRECISIONS) -> None:
    add(
        "--precision",
        choices=choices,
        help="of matrix products (default: their dtype's, unless OPGRAPH_AUTO_MIXED_PRECISION=1)",
    )


def backend_options(options: argparse.Namespace, reserved: Set[str]) -> dict[str, Any]:
    """What `--option` gave. `reserved` has the keywords that the subcommand passes itself."""
    given = dict(options.option)
    if clashes := given.keys() & reserved:
        raise ArgumentError(f"expected options of the backend, found {sorted(clashes)}")
    return given


def named_size(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not name or not size.isdecimal():
        raise argparse.ArgumentTypeError(f"expected NAME=N with N of 0 or more, found {text!r}")
    return name, int(size)


def _option(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not (name and equals):
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, found {text!r}")
    try:
        return name, json.loads(value.lower() if value in ("True", "False") else value)
    except ValueError:
        return name, value
