"""Show a model's inputs, outputs, operations, fusions and memory, in text and in pictures."""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import Any

import numpy as np

from opgraph.cli.flags import add_precision, named_size
from opgraph.cli.report import write_report
from opgraph.compiler.pipeline import PASSES
from opgraph.errors import ArgumentError, OpGraphError
from opgraph.importers import load
from opgraph.importers.variants import LoadedModel
from opgraph.ir import dims
from opgraph.ir.graph import Graph
from opgraph.model import Model
from opgraph.pictures import arena_svg, graph_svg
from opgraph.pictures.page import html_page

_CAPTIONS = {"before": "Before compilation", "after": "After compilation", "arena": "The arena"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a file that opgraph.load reads")
    parser.add_argument(
        "--size",
        action="append",
        default=[],
        type=named_size,
        metavar="NAME=N",
        help="plan memory with this value for a named size (repeatable; default: 1)",
    )
    parser.add_argument(
        "--value",
        action="append",
        default=[],
        type=_named_value,
        metavar="NAME=1,2,3",
        help="fix an input whose values decide a shape (repeatable)",
    )
    parser.add_argument("--backend", default="cpu", help="compile for this backend (default: cpu)")
    add_precision(parser.add_argument)
    parser.add_argument(
        "--fallback", choices=["cpu"], help="place the nodes that the backend declines there"
    )
    parser.add_argument(
        "--skip",
        action="extend",
        default=[],
        type=lambda names: names.split(","),
        metavar="PASS,...",
        help=f"leave out passes, among {', '.join(PASSES)}",
    )
    parser.add_argument(
        "--html", type=Path, metavar="FILE", help="write the report and the pictures as one page"
    )
    parser.add_argument(
        "--svg", type=Path, metavar="FOLDER", help="write before.svg, after.svg and arena.svg"
    )


def run(options: argparse.Namespace) -> None:
    given = dict(options.size)
    model, graph = _load(options.model, dict(options.value), given)
    program = model.compile(
        options.backend, precision=options.precision, skip=options.skip, fallback=options.fallback
    )
    defaults = dict.fromkeys(sorted(_named_sizes(graph) - given.keys()), 1)
    try:
        plan = program.plan(**given, **defaults)
    except OpGraphError as error:
        if defaults:
            error.add_note(f"{', '.join(defaults)} defaulted to 1, which --size NAME=N changes")
        raise
    report = write_report(graph, program, plan, defaults)
    if options.html or options.svg:
        pictures = {
            "before": graph_svg(graph),
            "after": graph_svg(program.graph),
            "arena": arena_svg(plan),
        }
        if options.svg:
            options.svg.mkdir(parents=True, exist_ok=True)
            for name, picture in pictures.items():
                (options.svg / f"{name}.svg").write_text(picture, "utf-8")
        if options.html:
            captioned = {_CAPTIONS[name]: picture for name, picture in pictures.items()}
            options.html.write_text(html_page(graph.name, report, captioned), "utf-8")
    print(report)


def _load(path: str, values: dict[str, Any], sizes: dict[str, int]) -> tuple[Model, Graph]:
    """Takes out of `sizes` those that had to be fixed to get a graph at all."""
    model: Model = load(path)
    if not isinstance(model, LoadedModel) or model.is_decided:
        if values:
            raise ArgumentError("expected no --value, as no input's values decide a shape here")
        return model, model.graph
    declared = dims.symbols_of(dim for desc in model.inputs.values() for dim in desc.shape)
    try:
        model = model.specialize(values, dict.fromkeys(declared, 1) | sizes)
    except OpGraphError as error:
        error.add_note("--value NAME=1,2,3 gives an input's values")
        raise
    for name in declared - _named_sizes(model.graph):
        sizes.pop(name, None)
    return model, model.graph


def _named_sizes(graph: Graph) -> frozenset[str]:
    declared = graph.descs_of((*graph.inputs, *graph.states))
    in_shapes = dims.symbols_of(dim for desc in declared for dim in desc.shape)
    return in_shapes.union(*graph.host_inputs.values())


def _named_value(text: str) -> tuple[str, Any]:
    """JSON numbers and booleans. A list of two or more needs no brackets."""
    name, _, numbers = text.rpartition("=")
    try:
        items = json.loads(f"[{numbers}]")
        is_numeric = np.asarray(items).dtype.kind in "biuf"
    except (ValueError, RecursionError):
        is_numeric = False
    if not (name and is_numeric and items):
        raise argparse.ArgumentTypeError(f"expected NAME=1,2,3 with numbers, found {text!r}")
    return name, items[0] if len(items) == 1 else items
