"""Prints, as JSON, how many allocations each scenario makes and which functions were refused."""

import json
import os

import numpy as np

import opgraph as og
from starved import trials
from starved.scenarios import GRAPHS, X, Y, layers, of_graph, scenarios
from starved.trials import ALL, Trial, starve, variable
from support import assert_close


def without_threads():
    """The pool makes do with those that start, and asks again in the next run."""
    feeds = {"x": np.tile(X, (4000, 1))}
    out = {"y": np.empty_like(feeds["x"])}
    for threads in range(2, 5):
        bound = layers().compile(threads=threads).bind(feeds, out=out)
        for end, started in ((ALL, threads - 2), (0, threads - 1)):
            out["y"][:] = np.nan
            Trial(0, end, error=())(bound.run)
            assert_close(out["y"], np.tile(Y, (4000, 1)))
            assert variable("threads_started").value == started


def with_telemetry():
    """Its buffer and its thread are needed. It does without the id of a tensor."""
    for first, is_needed in enumerate([True, True, False]):
        trial = Trial(first, first + 1, error=og.OpGraphError)
        with trial(og.telemetry.start, os.devnull):
            assert trial.has_raised == is_needed
            assert_close(layers().compile().run({"x": X})["y"], Y)
    with og.telemetry.start(os.devnull):
        starve(of_graph(*GRAPHS["products"]))


trials.watch()
without_threads()
counts = {name: starve(scenario) for name, scenario in scenarios()}
with_telemetry()
print(json.dumps({"allocations": counts, "refused": trials.refused}))
