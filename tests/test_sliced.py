"""Products compute only the rows that a later slice keeps."""

import numpy as np
import pytest

import opgraph as og
from opgraph import ops
from support import assert_close, assert_same, build, noise

X, UP, DOWN, PLACES = noise(3, 17, 8), noise(8, 12), noise(12, 8), noise(17, 8)


def layer(x):
    x = x @ UP @ DOWN + PLACES
    return ops.softmax(x + ops.relu(ops.layer_norm(x) @ UP) @ DOWN)


def numpy_layer(x):
    x = x.astype(np.float64) @ UP @ DOWN + PLACES
    normal = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    weights = np.exp(x + np.maximum(normal @ UP, 0) @ DOWN)
    return weights / weights.sum(-1, keepdims=True)


def product_rows(program):
    """The leading axes of each product."""
    kinds, graph = ops.Matmul | ops.FusedMatmul, program.graph
    return [
        graph.descs[n.inputs[0]].shape[:-1] for n in graph.nodes if isinstance(n.operation, kinds)
    ]


@pytest.mark.parametrize(
    "index, rows",
    [
        (np.s_[:, 0], (3, 1)),
        (np.s_[:, -1], (3, 1)),
        (np.s_[:, 5:1:-2], (3, 2)),
        (np.s_[1], (1, 17)),
        (np.s_[..., 2], (3, 17)),
    ],
)
def test_a_layer_runs_on_the_rows_that_are_read(index, rows):
    model, feeds = build(lambda x: layer(x)[index], X)
    program = model.compile()
    assert product_rows(program) == [rows] * 4
    found = program.run(feeds)["y0"]
    assert_close(found, numpy_layer(X)[index], 1e-4)
    assert_same(found, model.compile(skip=["sliced"]).run(feeds)["y0"])


@pytest.mark.parametrize(
    "finish",
    [
        lambda y: [y[:, 0], y[:, 1]],
        lambda y: [y[:, 0], y],
        lambda y: [ops.softmax(y, axis=1)[:, 0]],
        lambda y: [ops.layer_norm(y, axis=1)[:, 0]],
        lambda y: [(y - y.mean(1, keepdims=True))[:, 0]],
    ],
)
def test_rows_that_something_else_needs_are_kept(finish):
    model, feeds = build(lambda x: finish(x @ UP), X)
    program = model.compile()
    assert product_rows(program) == [(3, 17)]
    for name, expected in model.compile(optimize=False).run(feeds).items():
        assert_close(program.run(feeds)[name], expected)


def test_a_few_rows_are_not_broken_into_groups():
    """Each group would read the whole weight."""
    for index, rows in [(np.s_[:, 1:], (3, 4)), (np.s_[:, 1:2], (3, 1)), (np.s_[1:], (2, 4))]:
        model, _ = build(lambda x, index=index: (x @ UP)[index], X[:, :4])
        assert product_rows(model.compile()) == [rows]


def test_a_slice_after_a_slice():
    model, feeds = build(lambda x: ((x @ UP)[:, 2:6] @ DOWN)[:, 1], X)
    program = model.compile()
    assert product_rows(program) == [(3, 4), (3, 1)]
    assert_close(program.run(feeds)["y0"], X[:, 3].astype(np.float64) @ UP @ DOWN)


def test_the_last_of_any_number_of_tokens():
    model = og.Model()
    model.output("y", ops.relu(model.input("x", (3, "tokens", 8)) @ UP)[:, -1])
    program = model.compile()
    assert product_rows(program) == [(3, 1)]
    for tokens in (1, 4, 7):
        expected = np.maximum(X[:, tokens - 1].astype(np.float64) @ UP, 0)
        assert_close(program.run({"x": X[:, :tokens]})["y"], expected)
    with pytest.raises(og.ShapeError, match="expected an index"):
        program.run({"x": X[:, :0]})


def test_check_numerics_names_a_node_that_ran_on_fewer_rows():
    model, feeds = build(lambda x: ops.tanh(ops.log(-abs(x @ UP)))[:, 0], X)
    with pytest.raises(og.OpGraphError, match=r"\blog"):
        model.compile(check_numerics=True).run(feeds)
