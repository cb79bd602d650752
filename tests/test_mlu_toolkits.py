"""Other chips, other releases of CNNL, and installations that cannot work."""

import itertools
import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import backends
import opgraph as og
from opgraph import ops
from opgraph_mlu import MluBackend
from support import assert_same, f32, noise, run

pytestmark = [*backends.only("mlu"), pytest.mark.usefixtures("standin")]

X = noise(8, 8)
UNUSED_TILES = itertools.count(2001)


@pytest.fixture
def on_new_device():
    """A device is opened once for each set of options, so these open it as it is now."""
    tile = next(UNUSED_TILES)
    return lambda *arguments, **options: run(*arguments, backend="mlu", tile=tile, **options)


def test_cnnl_1():
    """Conformance, MiniLM, the faults and each op's calls, as built against the other release."""
    files = ["test_vendors.py", "test_device_faults.py", "test_mlu.py"]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *files]
    done = subprocess.run(
        [*command, "-k", "mlu and not random_graphs"],
        cwd=backends.ROOT / "tests",
        env=os.environ | {"STANDIN_MLU_VARIANT": "1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "skipped" not in done.stdout


def test_the_mlu370_divides_in_cnnl_and_has_no_bfloat16(standin, on_new_device):
    standin.set(chip="mtp_372")
    assert_same(on_new_device(lambda x: ops.relu(x + x) / (x * x), X), np.maximum(X + X, 0) / X**2)
    assert any(call.startswith("cnnlDiv") for call in standin.calls())
    narrow = X.astype(ml_dtypes.bfloat16)
    with pytest.raises(og.UnsupportedError, match="mtp_372 has no bfloat16; use float16"):
        on_new_device(ops.relu, narrow)
    assert_same(on_new_device(lambda x: x[::-1].T, narrow), narrow[::-1].T)


def test_the_mlu370_loses_no_nan(standin, on_new_device):
    standin.set(chip="mtp_372")
    x = f32(np.where(np.eye(5, 4), np.nan, 1))
    found = on_new_device(lambda x: [x.max(1), x.min(1), ops.maximum(-x, 3), ops.relu(x)], x)
    for result, expected in zip(found, [x.max(1), x.min(1), x * 3, x], strict=True):
        assert_same(result, expected)


@pytest.mark.parametrize(
    "switches, message",
    [
        ({"chip": "mtp_290"}, r"\(mtp_372, mtp_592\), found mtp_290; .* an MLU370 or later"),
        ({"chip": "mtp_613"}, "found mtp_613; run `OPGRAPH_MLU_ARCHS=613 opgraph build-backend"),
        ({"cnnl_major": 3}, r"expected CNNL \d.x, as at build time, found 3.x; .*build-backend"),
        ({"device_count": 0}, "driver is installed and that `cnmon` lists a device"),
    ],
)
def test_a_device_that_cannot_be_used(standin, on_new_device, switches, message):
    standin.set(**switches)
    before = standin.live()
    with pytest.raises(og.BackendError, match=message):
        on_new_device(ops.relu, X)
    assert standin.live() == before


def test_a_union_needs_its_clusters(standin, on_new_device):
    standin.set(clusters=2)
    with pytest.raises(og.ArgumentError, match=r"\(block, union1, union2\), found 'union4'"):
        on_new_device(ops.relu, X, task_type="union4")
    assert_same(on_new_device(ops.relu, X, task_type="union2"), np.maximum(X, 0))


def test_the_architectures_can_be_chosen(tmp_path, monkeypatch):
    monkeypatch.setenv("OPGRAPH_MLU_ARCHS", "mtp_592,613")
    *kernels, host = MluBackend.compile_commands(tmp_path, tmp_path / "kernels.so")
    flags = {tuple(word for word in command if "-arch=" in word) for command in kernels}
    assert flags == {("--bang-mlu-arch=mtp_592", "--bang-mlu-arch=mtp_613")}
    assert "-DOG_MLU_ARCHS=592,613" in host


@pytest.mark.parametrize("archs", ["290", "592 compute_50", ","])
def test_bad_architectures(archs, tmp_path, monkeypatch):
    monkeypatch.setenv("OPGRAPH_MLU_ARCHS", archs)
    with pytest.raises(og.ArgumentError, match="numbers from 372 up in OPGRAPH_MLU_ARCHS"):
        MluBackend.build(tmp_path / "kernels.so")


def test_a_missing_sdk_is_named(tmp_path, monkeypatch):
    assert "with CNNL" in MluBackend.diagnose()["SDK"]
    monkeypatch.setenv("NEUWARE_HOME", str(tmp_path))
    with pytest.raises(og.BackendError, match=r"Neuware was not found.* set NEUWARE_HOME"):
        MluBackend.build(tmp_path / "kernels.so")
