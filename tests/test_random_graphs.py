from hypothesis import given, note
from hypothesis import strategies as st

import opgraph as og
from conftest import ISAS
from random_graphs import random_graphs
from support import misaligned


def run_checked(graph, feeds=None, **options):
    program = graph.model.compile(**options)
    note(str(program.graph))
    feeds = graph.feeds if feeds is None else feeds
    program.call(feeds, None, None).plan.check()
    outputs = program.run(feeds)
    graph.check(outputs)
    return {name: array.tobytes() for name, array in outputs.items()}


@given(random_graphs)
def test_every_isa_agrees_with_numpy_optimised_and_not(graph):
    note(str(graph.model))
    before = {name: array.tobytes() for name, array in graph.feeds.items()}
    for isa in ISAS:
        run_checked(graph, isa=isa)
        run_checked(graph, isa=isa, optimize=False)
    assert before == {name: array.tobytes() for name, array in graph.feeds.items()}


@given(random_graphs, st.sets(st.sampled_from(og.PASSES), min_size=1))
def test_any_passes_can_be_skipped(graph, skip):
    run_checked(graph, skip=skip)


@given(random_graphs, st.sampled_from(ISAS), st.integers(2, 7), st.integers(1, 15))
def test_bits_depend_on_neither_threads_nor_alignment(graph, isa, threads, shift):
    shifted = {name: misaligned(array, shift) for name, array in graph.feeds.items()}
    alone = run_checked(graph, isa=isa, threads=1)
    assert run_checked(graph, shifted, isa=isa, threads=threads) == alone
