"""Grouped products and the mixture of experts, against loops over rows and tokens."""

import numpy as np
import pytest

import opgraph as og
from opgraph import ops

RANDOM = np.random.default_rng(0)


def normal(*shape):
    return RANDOM.normal(size=shape).astype(np.float32)


def grouped(weights, **options):
    model = og.Model("grouped")
    x, sizes = model.input("x", ("rows", weights.shape[1])), model.input("sizes", (4,), "int32")
    model.output("y", ops.grouped_matmul(x, weights, sizes))
    return model.compile(**options)


@pytest.mark.parametrize("skip", [[], ["pack"]])
def test_each_group_meets_only_its_own_matrix(skip):
    weights = normal(4, 33, 70)
    weights[2] = np.nan
    program = grouped(weights, skip=skip)
    cases = [[0, 0, 0, 0], [1, 0, 0, 0], [17, 19, 0, 1], [0, 1, 0, 131], [131, 0, 0, 37]]
    for sizes in cases:
        for spare in (0, 3, 50):
            x = normal(sum(sizes) + spare, 33)
            expected = np.zeros((len(x), 70))
            for row, group in enumerate(np.repeat(range(4), sizes)):
                expected[row] = x[row].astype(np.float64) @ weights[group]
            y = np.full(expected.shape, np.nan, np.float32)
            program.run({"x": x, "sizes": sizes}, out={"y": y})
            np.testing.assert_allclose(y, expected, atol=2e-5)


@pytest.mark.parametrize(("sizes", "found"), [([3, 3, 0, 0], 6), ([2, -1, 0, 0], -1)])
def test_sizes_that_do_not_fit_are_refused(sizes, found):
    with pytest.raises(og.ExecutionError, match=f"size out of range.* 0 to 5.*found {found}"):
        grouped(normal(4, 2, 2)).run({"x": normal(5, 2), "sizes": sizes})


def layer(router, up, down, renormalize):
    model = og.Model("moe")
    x = model.input("x", ("batch", "tokens", router.shape[1]))
    shares, experts = ops.top_k_gating(ops.linear(x, router), 2, renormalize)
    model.output("y", ops.mixture_of_experts(x, shares, experts, up, down))
    return model


def by_token(x, router, up, down, renormalize):
    x = x.astype(np.float64)
    odds = np.exp(router @ x)
    chosen = np.argsort(-odds)[:2]
    total = 0
    for expert in chosen:
        gate, value = np.split(up[expert] @ x, 2)
        total += odds[expert] * (down[expert] @ (gate / (1 + np.exp(-gate)) * value))
    return total / (odds[chosen] if renormalize else odds).sum()


def check_layer(backend, renormalize, dtype):
    up, down = (normal(5, 24, 16) / 4).astype(dtype), normal(5, 16, 12).astype(dtype)
    weights = normal(5, 16) / 4, up, down
    program = layer(*weights, renormalize).compile(backend)
    for shape in [(1, 1, 16), (3, 21, 16)]:
        x = normal(*shape)
        expected = np.apply_along_axis(by_token, -1, x, *weights, renormalize)
        np.testing.assert_allclose(program.run({"x": x})["y"], expected, atol=2e-5)
    return program


@pytest.mark.parametrize(("renormalize", "dtype"), [(True, "float32"), (False, "float16")])
def test_a_layer_adds_up_its_chosen_experts(renormalize, dtype):
    program = check_layer("cpu", renormalize, dtype)
    assert [node.operation.name for node in program.graph.nodes].count("grouped_matmul") == 2
    assert program.run({"x": normal(2, 0, 16)})["y"].shape == (2, 0, 16)


def test_a_layer_runs_on_a_device(vendor):
    check_layer(vendor, True, "float32")


def test_an_unknown_expert_is_refused():
    model = og.Model("moe")
    x, experts = model.input("x", (1, 4)), model.input("experts", (1, 2), "int64")
    shares = model.constant([[0.5, 0.5]])
    model.output("y", ops.mixture_of_experts(x, shares, experts, normal(3, 4, 4), normal(3, 4, 2)))
    for bad in (3, -1):
        with pytest.raises(og.ExecutionError, match=rf"expert out of .*\[0, 3\), found {bad}"):
            model.compile().run({"x": normal(1, 4), "experts": [[0, bad]]})


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: ops.grouped_matmul(x, normal(6, 2), [4]), r"weights \[groups, in, out\]"),
        (lambda x: ops.grouped_matmul(x, normal(2, 5, 2), [2, 2]), "expected shapes"),
        (lambda x: ops.grouped_matmul(x, normal(2, 6, 2), [4]), "group sizes"),
        (lambda x: ops.grouped_matmul(x, normal(2, 6, 2), [2.0, 2.0]), "integer"),
        (lambda x: ops.top_k_gating(x, 7), "at most"),
        (lambda x: ops.group_by_expert(x.astype("int32"), 2.5), "size.*found 2.5"),
        (lambda x: ops.mixture_of_experts(x, x, x, 0, 0, "silu"), "a function as the activation"),
        (lambda x: ops.mixture_of_experts(x, x, x[:2].astype("int32"), 0, 0), "experts"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises(og.OpGraphError, match=message):
        build(og.Model("bad").input("x", (4, 6)))
