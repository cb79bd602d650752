"""Time matrix products on a backend, find its cliffs, and tell rounding from real errors."""

from __future__ import annotations

import argparse
import itertools
import os
import re
import sys
from pathlib import Path

from opgraph.benchmarking.gemm import arrays, shapes
from opgraph.cli.flags import add_backend_options, add_precision, backend_options
from opgraph.cli.progress import progress_line
from opgraph.errors import ArgumentError
from opgraph.ir import dtypes
from opgraph.ir.precision import PRECISIONS

_DTYPES = [name for name, kind in dtypes.KINDS.items() if kind != "bool"]
_LONGEST_TIMING = 60


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "shapes",
        nargs="*",
        metavar="SHAPE",
        help="rows, inner and columns, such as 1280x2x320, or a file of them (default: 18 shapes)",
    )
    add(
        "--shapes",
        dest="more_shapes",
        nargs="+",
        action="extend",
        default=[],
        metavar="SHAPE",
        help="the same, as a flag",
    )
    add("--order", type=_order, metavar="A,B,C", help="of the sizes, if not rows,inner,columns")
    add("--backend", "--device", default="cpu", metavar="NAME[:INDEX]", help="default: cpu")
    add(
        "--dtype",
        action="extend",
        type=_dtype_names,
        metavar="DTYPE,...",
        help="default: float32, or that of --inputs",
    )
    add("--mode", action="append", default=[], help="a precision mode (default: all); repeatable")
    add_precision(add, [name for name in PRECISIONS if name != "int8"])  # there are no weights
    add_backend_options(parser)
    add("--inputs", nargs=2, type=Path, metavar=("A.npy", "B.npy"), help="multiply these")
    add("--expected", type=Path, metavar="C.npy", help="compare the product of --inputs with this")
    add("--save", type=Path, metavar="FOLDER", help="write the operands and results as .npy files")
    add("--report", type=Path, metavar="FILE", help="write the results as JSON")
    add("--seed", type=int, default=0, help="of the random operands (default: 0)")
    add("--seconds", type=float, default=0.25, help="for each timing (default: 0.25)")
    add("--no-cliffs", action="store_true", help="do not time each shape's neighbours")


def run(options: argparse.Namespace) -> int:
    """Returns 1 if a product failed, or errs by more than rounding and its mode explain."""
    from opgraph.benchmarking.gemm import report  # other subcommands need not load opgraph.testing
    from opgraph.benchmarking.gemm.subject import open_subjects
    from opgraph.benchmarking.gemm.sweep import Sweep

    _check(options)
    given = [arrays.open_matrix(p) for p in [*(options.inputs or ()), options.expected] if p]
    chosen = [arrays.shape_of(*given)] if given else _read_shapes(options)
    names = options.dtype or [arrays.dtype_of(*given[:2]) if given else "float32"]
    cases = list(dict.fromkeys(itertools.product(map(dtypes.as_dtype, names), chosen)))
    settings = backend_options(options, {"fallback", "precision"})
    if options.precision:
        settings["precision"] = options.precision
    subjects = open_subjects(options.backend, options.mode, settings)
    sweep = Sweep(
        subjects, options.seconds, options.seed, given, options.save, not options.no_cliffs
    )
    if options.save:
        options.save.mkdir(parents=True, exist_ok=True)
    if options.report:
        options.report.open("a").close()  # to fail now, and not after the sweep
    try:
        with progress_line() as show:
            for done, (dtype, shape) in enumerate(cases):
                show(done, len(cases), f"{shape} {dtype}")
                sweep.measure(shape, dtype)
    finally:
        if options.report:
            options.report.write_text(report.as_json(sweep, len(cases)), "utf-8")
        print(report.as_text(sweep))
    return 0 if report.has_passed(sweep) else 1


def _check(options: argparse.Namespace) -> None:
    if options.inputs and (options.shapes or options.more_shapes):
        raise ArgumentError("expected either shapes or --inputs, found both")
    if options.expected and not options.inputs:
        raise ArgumentError("expected --inputs beside --expected, found none")
    if not 0 <= options.seconds <= _LONGEST_TIMING:
        raise ArgumentError(
            f"expected --seconds of 0 to {_LONGEST_TIMING}, found {options.seconds}"
        )
    if options.seed < 0:
        raise ArgumentError(f"expected a seed of 0 or more, found {options.seed}")


def _read_shapes(options: argparse.Namespace) -> list[shapes.Shape]:
    notes: set[str] = set()
    found: list[shapes.Shape] = []
    for are_files, words in itertools.groupby([*options.shapes, *options.more_shapes], _is_file):
        if are_files:
            for word in words:
                found += shapes.shapes_in_file(Path(word), options.order, notes.add)
        else:
            found += shapes.shapes_in_words(list(words), options.order, notes.add)
    for note in notes:
        print(f"opgraph: note: {note}", file=sys.stderr)
    return found or list(shapes.DEFAULT_SHAPES)


def _is_file(word: str) -> bool:
    """Or meant as one, so that a missing file is reported as such."""
    return bool(re.search(r"/|\.[A-Za-z]", word)) or os.path.isfile(word)


def _order(text: str) -> shapes.Order:
    if order := shapes.read_order(re.findall("[a-z]+", text.lower())):
        return order
    raise argparse.ArgumentTypeError(
        f"expected rows, inner and columns in any order, found {text!r}"
    )


def _dtype_names(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    if not set(names) <= set(_DTYPES):
        raise argparse.ArgumentTypeError(
            f"expected dtypes among {', '.join(_DTYPES)}; found {text!r}"
        )
    return names
