"""What every vendor's backend must do, with no node on the CPU."""

import numpy as np
import pytest
from scipy import special

import opgraph as og
import write_support
from backends import prepare
from minilm import largest_error, minilm
from opgraph import ops
from opgraph.runtime.backend import library_variable, load_backend
from opgraph.testing import check_backend
from support import assert_close, build, noise


def test_conformance(vendor):
    report = check_backend(vendor)
    assert report.passed, str(report)
    if prepare(vendor)[1]:  # another chip may take other ops
        found = write_support.column((result.name, result.status) for result in report.results)
        assert write_support.published_column(vendor) == found, "run tools/write_support.py"


def test_the_gelu_pipeline(vendor):
    arrays = [noise(64, 1024, seed=seed) for seed in range(4)]
    model, feeds = build(lambda a, b, c, d: ops.gelu((a + b) + (c + d)), *arrays)
    program = model.compile(vendor)
    x = sum(array.astype(np.float64) for array in arrays)
    assert_close(program.run(feeds)["y0"], x * special.ndtr(x), 2e-6)
    assert str(program.placement) == f"every node runs on {vendor}:0"


@pytest.mark.parametrize("source", ["onnx", "composed"])
def test_minilm_matches_onnx_runtime(vendor, source):
    model, output = minilm(source)
    program = model.compile(vendor)
    assert program.placement.moved == ()
    assert largest_error(program, output) < 1e-4


def test_a_library_that_does_not_load_points_to_the_driver(vendor, tmp_path, monkeypatch):
    monkeypatch.setenv(library_variable(vendor), str(tmp_path / "absent.so"))
    with pytest.raises(og.BackendError, match=r"absent\.so.*; install the \w+ driver"):
        load_backend.__wrapped__(vendor)
