"""Running one case between guard bands, and comparing it with the reference."""

from __future__ import annotations

import functools
from collections.abc import Mapping

import numpy as np

from opgraph.ir import dtypes
from opgraph.ir.dims import Bindings
from opgraph.ir.dtypes import Array
from opgraph.ir.graph import Graph
from opgraph.model import Model
from opgraph.ops.reference import evaluate_graph
from opgraph.testing.case import Case
from opgraph.testing.guards import POISONS, Block
from opgraph.testing.report import CheckFailedError, explained
from opgraph.testing.subject import Subject
from opgraph.testing.tolerances import Tolerance, first_difference


def check_case(case: Case, subject: Subject) -> None:
    model, feeds = case.build()
    subject.guarded.take_leased()  # what a failed case has left
    with explained(f"on {', '.join(map(str, model.inputs.values()))}"):
        _check(model, feeds, case.tolerance, subject)


def _check(
    model: Model, feeds: Mapping[str, Array], tolerance: Tolerance, subject: Subject
) -> None:
    memory, graph = subject.guarded, model.graph
    program = subject.compile(model, memory=memory)
    program.plan()  # which uploads the last constants, so that later leases are scratch
    weights = [(block, block.read("the weights")) for block in memory.take_leased()]
    expected, descs = _reference(graph, feeds), program.inputs | program.outputs
    first, second = ({name: memory.block(desc) for name, desc in descs.items()} for _ in range(2))
    scratch: list[Block] = []

    def run(blocks: Mapping[str, Block], poison: int) -> None:
        given = [*weights, *((blocks[name], feed) for name, feed in feeds.items())]
        for block, contents in given:
            block.fill(poison, contents)
        for block in (*map(blocks.__getitem__, expected), *scratch):
            block.fill(poison)
        tensors = {name: block.tensor(descs[name]) for name, block in blocks.items()}
        program.run({name: tensors.pop(name) for name in feeds}, out=tensors)
        scratch.extend(memory.take_leased())
        for block, _ in given:
            block.read("an input", may_change=False)
        for block in scratch:
            block.read("the workspace")
        for name, right in expected.items():
            found = blocks[name].read("an output").view(right.dtype).reshape(right.shape)
            terms = functools.partial(_sizes_of_terms, graph, feeds, name)
            if wrong := first_difference(found, right, tolerance, terms):
                place, text = wrong
                if all(feed.shape == found.shape for feed in feeds.values()):
                    text += f"; the feeds there: {', '.join(str(x[place]) for x in feeds.values())}"
                raise CheckFailedError(f"{name}{list(place)}: {text}")

    run(first, POISONS[0])
    with explained("when run again, with other old bytes in its outputs and workspace"):
        run(first, POISONS[1])
    for block in first.values():  # or a kernel that still reads them would be right
        block.fill(POISONS[0])
    with explained("when run again at new addresses"):
        run(second, POISONS[0])


def _reference(graph: Graph, given: Mapping[str, Array]) -> dict[str, Array]:
    values = evaluate_graph(graph, given, Bindings({}))
    return {name: values[tensor] for name, tensor in graph.outputs.items()}


def _sizes_of_terms(graph: Graph, feeds: Mapping[str, Array], output: str) -> Array:
    given = {**graph.constants, **feeds}
    factors = {name for name, x in given.items() if dtypes.is_float(x.dtype) or x.dtype == np.int8}
    sizes = {name: np.abs(x) if name in factors else x for name, x in given.items()}
    return _reference(graph, {name: np.asarray(x) for name, x in sizes.items()})[output]
