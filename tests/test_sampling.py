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
