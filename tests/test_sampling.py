"""Sampling, against a plain loop over each row."""

import numpy as np
import pytest

import opgraph as og
from opgraph import ops


def drawn(logits, uniform, temperature, k, p):
    order = np.argsort(-logits, kind="stable")[: (k or None) if temperature else 1]
    shares = np.exp((logits[order].astype(np.float64) - logits.max()) / (temperature or 1))
    shares /= shares.sum()
    shares = shares[: np.searchsorted(shares.cumsum(), p) + 1]
    shares /= shares.sum()
    place = np.searchsorted(shares.cumsum(), uniform, side="right")
    return order[place], np.log(shares[place])


def sampler(dtype="float32", **fixed):
    model = og.Model("sampler")
    kinds = {"temperature": "float32", "top_k": "int32", "top_p": "float32"}
    fed = {name: model.input(name, ("rows",), kinds[name]) for name in kinds if name not in fixed}
    logits, uniform = model.input("logits", ("rows", "words"), dtype), model.input("u", ("rows",))
    tokens, logs = ops.sample(logits, uniform, **fed, **fixed)
    model.output("tokens", tokens)
    model.output("logs", logs)
    return model


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
@pytest.mark.parametrize("fixed", [{}, {"top_k": 40}, {"temperature": 0}, {"top_p": 0.513}])
def test_each_row_follows_its_own_settings(dtype, fixed):
    program, random, rows = sampler(dtype, **fixed).compile(), np.random.default_rng(1), 40
    for words in (1, 7, 3000):
        logits = random.normal(size=(rows, words)) * random.choice([0.01, 1, 5, 40], (rows, 1))
        logits = (logits * 2**14).round() / 2**14  # no two weights round to one float32
        logits[::3] = logits[::3].round()  # ties
        logits[::4, 1::2] = -np.inf
        logits = logits.astype(dtype)
        uniform = random.random(rows, np.float32)
        settings = {
            "temperature": random.choice([0, 0.5, 1, 2], rows),
            "top_k": random.choice([0, 0, 1, 5, 900, 5000], rows),
            "top_p": random.choice([0, 0.313, 0.917, 1], rows),
        }
        fed = {name: values for name, values in settings.items() if name not in fixed}
        found = program.run({"logits": logits, "u": uniform, **fed})
        used = np.broadcast_arrays(uniform, *(settings | fixed).values())
        tokens, logs = zip(*map(drawn, logits, *used), strict=True)
        np.testing.assert_array_equal(found["tokens"], tokens)
        np.testing.assert_allclose(found["logs"], logs, atol=1e-5)


def test_a_large_vocabulary_is_not_sorted():
    program, random = sampler().compile(), np.random.default_rng(2)
    assert "argsort" not in str(program.graph)
    logits = (random.normal(size=(6, 150_000)) * 3 * 2**14).round().astype(np.float32) / 2**14
    settings = {"temperature": [1] * 6, "top_k": [0, 50, 9000] * 2, "top_p": [0.6] * 3 + [1] * 3}
    uniform = random.random(6, np.float32) / 2
    found = program.run({"logits": logits, "u": uniform, **settings})
    tokens, logs = zip(*map(drawn, logits, uniform, *settings.values()), strict=True)
    np.testing.assert_array_equal(found["tokens"], tokens)
    np.testing.assert_allclose(found["logs"], logs, atol=1e-4)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("words", [5, 2000])
def test_no_number_draws_a_masked_token(dtype, words):
    logits = np.full((7, words), -np.inf)
    logits[:5, [1, 3]], logits[5, 2] = [0, 1], np.nan
    feeds = {"logits": logits, "u": [0, 1, 7, -1, np.nan, 0.5, 0.5]}
    found = sampler(dtype, temperature=1, top_k=0, top_p=1).compile().run(feeds)
    assert found["tokens"].tolist() == [3, 1, 1, 3, 3, 0, 0]
    assert np.isnan(found["logs"]).tolist() == [False] * 5 + [True] * 2


def test_greedy_tells_the_closest_logits_apart():
    logits = np.float32([[0, 1e-20, 1e-20, -1]])
    feeds = {"logits": logits, "u": [0.99], "temperature": [0]}
    found = sampler(top_k=0, top_p=1).compile().run(feeds)
    assert (found["tokens"][0], found["logs"][0]) == (1, 0)


def test_multinomial_draws_in_proportion():
    model = og.Model("multinomial")
    weights, uniform = model.input("weights", (2, 5)), model.input("u", (2, 101))
    model.output("draws", ops.multinomial(weights, uniform))
    evenly = np.append(np.arange(0.005, 1, 0.01), 1)
    feeds = {"weights": [[0, 3, 0, 7, 0], [0.25, 0.25, 0, 0, 0.5]], "u": [evenly] * 2}
    counts = [np.bincount(row, minlength=5).tolist() for row in model.compile().run(feeds)["draws"]]
    assert counts == [[0, 30, 0, 71, 0], [25, 25, 0, 0, 51]]


@pytest.mark.parametrize("largest", [True, False])
@pytest.mark.parametrize("k", [1, 50, 700, 5003])
def test_top_k_of_long_rows_is_a_stable_sort(k, largest):
    random = np.random.default_rng(3)
    x = random.normal(size=(5, 5003)).astype(np.float32)
    x[1], x[2], x[3] = x[1].round(), np.sort(x[2]), np.sort(x[3])[::-1]
    x[4, random.integers(0, 5003, 120)] = [np.nan, np.inf, -np.inf] * 40
    model = og.Model("top_k")
    model.output("order", ops.top_k(model.input("x", x.shape), k, largest=largest)[1])
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    expected = np.argsort(-ranks if largest else ranks, kind="stable")[:, :k]
    np.testing.assert_array_equal(model.compile().run({"x": x})["order"], expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"top_p": 1.5}, "top_p from 0 to 1"),
        ({"temperature": -1}, "a temperature from 0"),
        ({"top_k": -1}, "top_k from 0"),
        ({"top_k": None}, "top_k from 0 to inf, found None"),
        ({"top_k": 2.5}, "int"),
        ({"top_k": [1, 2]}, "top_k"),
    ],
)
def test_bad_settings_are_named(options, message):
    with pytest.raises(og.OpGraphError, match=message):
        ops.sample(og.Model("bad").input("x", (4, 6)), 0.5, **options)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_logits_without_a_distribution_show_in_the_log_probability(dtype):
    model = og.Model()
    model.output("log", ops.sample(model.input("x", (3, 2), dtype), 0.5)[1])
    logits = [[1, np.nan], [1, np.inf], [-np.inf, -np.inf]]
    assert np.isnan(model.compile().run({"x": logits})["log"]).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_an_infinite_temperature_draws_evenly_among_the_finite_logits(dtype):
    feeds = {"logits": [[-np.inf, 1, 9, -np.inf]] * 2, "u": [0.4, 0.6]}
    found = sampler(dtype, temperature=np.inf, top_k=0, top_p=1).compile().run(feeds)
    assert found["tokens"].tolist() == [1, 2]
    np.testing.assert_allclose(found["logs"], np.log(0.5), 1e-6)


def test_a_top_k_of_one_is_greedy_where_the_weights_would_tie():
    feeds = {"logits": [[1e-8, 3e-8, 2e-8], [1, 3, 2]], "u": [0, 0], "temperature": [1, 1e9]}
    assert sampler(top_p=1).compile().run(feeds | {"top_k": [1, 1]})["tokens"].tolist() == [1, 1]
