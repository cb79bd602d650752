"""What is particular to the MUSA backend: switches, chip generations, builds and failures."""

import gc
import itertools
import re
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import backends
import opgraph as og
from backends import ROOT, count
from opgraph import ops
from opgraph.runtime.device import Stream
from opgraph_musa import MusaBackend
from standin import environment
from support import assert_close, build, noise, run

pytestmark = backends.only("musa")

# BLAS takes every product of float64, and of float32 those that are too deep for a block.
A, B = noise(9, 200, dtype=np.float64), noise(200, 12, dtype=np.float64)
PRODUCT = A @ B


def product_error(**options):
    a, b = (np.pad(x.astype(np.float32), [(0, 0), (0, 33_000)]) for x in (A[:2], B.T[:8]))
    found = run(ops.matmul, a, b.T.copy(), backend="musa", **options)
    return abs(found - a.astype(np.float64) @ b.T).max()


def fails_in_new_process(monkeypatch, **variables):
    """Opened devices are kept, so only a new process opens one again."""
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    command = [sys.executable, "-c", "import opgraph; opgraph.Context('musa')"]
    return subprocess.run(command, capture_output=True, text=True).stderr.splitlines()[-1]


@pytest.fixture
def on_chip(standin):
    """Gives a device of a generation. Each has an index of its own, as opened devices are kept."""

    def device(chip):
        standin.set(chip=chip, device_count=8)
        return f"musa:{4 + ['mp_21', 'mp_22', 'mp_31', 'mp_40'].index(chip)}"

    return device


@pytest.mark.parametrize("variable", [None, "OPGRAPH_ENABLE_TF32", "MUSA_ENABLE_TF32"])
def test_tf32_is_off_unless_it_is_asked_for(standin, monkeypatch, variable):
    assert product_error() < 5e-5
    if variable:
        monkeypatch.setenv(variable, "1")
    assert 1e-3 < product_error(**({} if variable else {"enable_tf32": True})) < 0.1
    assert product_error(enable_tf32=False) < 5e-5


def test_a_program_says_that_tf32_is_on():
    model, _ = build(ops.relu, noise(8))
    assert "on musa:0, default precision:" in repr(model.compile("musa"))
    assert "reduced precision, enable_tf32:" in repr(model.compile("musa", enable_tf32=True))


def test_the_opgraph_name_outranks_the_musa_name(monkeypatch):
    monkeypatch.setenv("MUSA_ENABLE_TF32", "1")
    monkeypatch.setenv("OPGRAPH_ENABLE_TF32", "0")
    assert product_error() < 5e-5


@pytest.mark.parametrize(
    "variables, pins, waits",
    [
        ([], 1, 0),
        (["PINNED_FEED"], 0, 0),
        (["PINNED_H2D_ON_COMPUTE_STREAM"], 1, 2),
        (["PAGEABLE_H2D_ON_COMPUTE_STREAM"], 1, 0),
        (["PINNED_FEED", "PAGEABLE_H2D_ON_COMPUTE_STREAM"], 0, 2),
    ],
)
def test_the_transfer_switches_have_musa_names(standin, monkeypatch, variables, pins, waits):
    for name in variables:
        monkeypatch.setenv(f"MUSA_{name}", "0")
    assert_close(run(lambda x: -x, A, backend="musa"), -A)
    assert (count("musa", "pin"), count("musa", "wait for event")) == (pins, waits)


def test_a_bad_option_is_refused():
    with pytest.raises(og.ArgumentError, match=r"backend \(enable_tf32\), found 'tf32'"):
        og.Context("musa", tf32=True)
    with pytest.raises(og.ArgumentError, match="True or False for enable_tf32, found 'no'"):
        og.Context("musa", enable_tf32="no")


@pytest.mark.parametrize("asked", ["", "option", "variable"])
def test_capture_is_off_unless_it_is_asked_for(monkeypatch, asked):
    monkeypatch.setenv("MUSA_CAPTURE", "1" if asked == "variable" else "")
    model, feeds = build(ops.matmul, A, B)
    bound = model.compile("musa", **({"capture": True} if asked == "option" else {})).bind(feeds)
    for _ in range(3):
        assert_close(bound.run()["y0"], PRODUCT, 1e-4)
    assert bound.is_captured == bool(asked)


@pytest.mark.parametrize("call", ["musaLaunchKernel", "mublasGemmEx", "musaStreamEndCapture"])
def test_a_failed_capture_leaves_a_usable_stream_and_loses_no_feed(standin, call):
    model, feeds = build(lambda a, b: ops.relu(a @ b), A.copy(), B)
    bound = model.compile("musa", capture=True).bind(feeds)
    bound.run()
    standin.fail_call(1, call)
    for factor in (2, 3, 4):
        feeds["x0"][...] = A * factor
        assert_close(bound.run()["y0"], np.maximum(PRODUCT * factor, 0), 2e-4)
    assert (standin.failed_call(), bound.is_captured) == (call, False)


@pytest.mark.parametrize("earlier_runs", [1, 2])
def test_a_failed_capture_spares_the_other_plans_of_its_stream(standin, earlier_runs):
    model = og.Model()
    model.output("y", model.input("a", ("rows", 200), "float64") @ B)
    program = model.compile("musa", capture=True)
    for rows in [9] * earlier_runs + [5]:
        program.run({"a": A[:rows]})
    standin.fail_call(1, "musaStreamEndCapture")
    program.run({"a": A[:5]})
    assert standin.failed_call()
    standin.clear_calls()
    for factor in (2, 3):
        assert_close(program.run({"a": A * factor})["y"], PRODUCT * factor, 2e-4)
    assert (count("musa", "replay"), standin.violations()) == (earlier_runs, [])


def test_no_handle_is_destroyed_during_a_capture(standin):
    gc.collect()
    before = standin.live()
    model, feeds = build(ops.matmul, A, B)
    program = model.compile("musa", memory=og.MemoryManager("musa"))
    program.run(feeds)
    stream = Stream(device := og.Context("musa").device)
    device.call("begin_capture", stream.native)
    del program
    gc.collect()
    assert (standin.counts()["musaStreamDestroy"] > 0, standin.counts()["mublasDestroy"]) == (1, 0)
    device.dispose_with(stream, "destroy_capture", device.create("end_capture", stream.native))
    del stream
    assert standin.live() == before


def test_a_failed_launch_is_no_warm_up(standin):
    model, feeds = build(ops.matmul, A, B)
    bound = model.compile("musa", capture=True).bind(feeds)
    standin.fail_call(1, "mublasCreate")
    with pytest.raises(og.BackendError, match="mublasCreate failed"):
        bound.run()
    for is_captured in (False, True):
        assert_close(bound.run()["y0"], PRODUCT, 1e-4)
        assert bound.is_captured == is_captured


def test_mublas_can_be_out_of_memory(standin):
    standin.set(no_blas_memory=True)
    with pytest.raises(og.OutOfMemoryError, match="mublasCreate failed"):
        product_error()


def test_failing_each_mublas_call_is_an_error_and_leaks_nothing(standin):
    def multiply():
        model, feeds = build(
            lambda a, b: [a @ b, a.reshape(3, 3, 200) @ a.reshape(3, 200, 3)], A, B
        )
        model.compile("musa", memory=og.MemoryManager("musa")).run(feeds)

    gc.collect()
    before = standin.live()
    for call in ("Create", "SetStream", "GemmEx", "GemmStridedBatchedEx"):
        standin.fail_call(1, f"mublas{call}")
        with pytest.raises(
            og.BackendError, match=rf"matmul.*mublas{call} failed with code \d+: \w"
        ):
            multiply()
        gc.collect()
        assert standin.live() == before


def test_without_capture_every_failed_sync_is_an_error(standin):
    model, feeds = build(lambda a: a @ B, A)
    (program := model.compile("musa")).run(feeds)
    for nth in range(1, count("musa", "sync") + 1):
        standin.fail_call(nth, "musaStreamSynchronize")
        with pytest.raises(og.BackendError, match="musaStreamSynchronize failed"):
            model.compile("musa").run(feeds)
        gc.collect(1)
    assert_close(program.run(feeds)["y0"], PRODUCT, 1e-4)
    assert nth > 1


def test_a_stream_has_one_handle(standin):
    model, feeds = build(lambda a, b: (a @ b) @ b.T @ b, A, B)
    program = model.compile("musa")
    for _ in range(3):
        program.run(feeds)
    assert (standin.counts()["mublasCreate"], standin.counts()["mublasSetStream"]) == (1, 1)


@pytest.mark.parametrize("chip", ["mp_22", "mp_31"])
def test_bfloat16_runs_from_the_second_generation_on(on_chip, chip):
    a, b = A.astype(ml_dtypes.bfloat16), B.astype(ml_dtypes.bfloat16)
    expected = a.astype(np.float64) @ b.astype(np.float64)
    assert_close(run(ops.matmul, a, b, backend=on_chip(chip)), expected, 2**-8)


def test_the_first_generation_declines_bfloat16_and_widens_products_of_halves(on_chip):
    device = on_chip("mp_21")
    for function, x in (
        (ops.relu, A.astype(ml_dtypes.bfloat16)),
        (lambda x: x.astype("bfloat16"), A),
    ):
        with pytest.raises(og.UnsupportedError, match="bfloat16 needs a chip of mp_22 or later"):
            run(function, x, backend=device)
    a, b = noise(3, 5, 70, dtype=np.float16), noise(3, 70, 4, dtype=np.float16)
    assert_close(run(ops.matmul, a, b, backend=device), a.astype(float) @ b.astype(float), 2**-10)


def test_a_chip_that_it_was_not_built_for_is_refused_with_the_fix(standin, on_chip):
    built, fix = (
        "mp_21, mp_22, mp_31",
        "OPGRAPH_MUSA_ARCHITECTURES=mp_40 opgraph build-backend musa",
    )
    with pytest.raises(og.BackendError, match=rf"built for \({built}\), found mp_40 .*`{fix}`"):
        og.Context(on_chip("mp_40"))
    assert count("musa", "launch") == count("musa", "allocate") == 0


def test_the_architectures_may_be_chosen(monkeypatch, tmp_path):
    def targets():
        words = itertools.chain(*MusaBackend.compile_commands(tmp_path, tmp_path / "out.so"))
        return {word for word in words if re.search("arch=|ARCHITECTURES", word)}

    monkeypatch.setenv("OPGRAPH_MUSA_ARCHITECTURES", "mp_40, 22")
    assert targets() == {"--offload-arch=mp_22", "--offload-arch=mp_40", "-DOG_ARCHITECTURES=22,40"}
    monkeypatch.setenv("OPGRAPH_MUSA_ARCHITECTURES", "sm_90")
    with pytest.raises(
        og.ArgumentError, match=r"like mp_NN in OPGRAPH_MUSA_ARCH\w+, found 'sm_90'"
    ):
        targets()


@pytest.mark.parametrize(
    "switch, value, cause",
    [
        ("NO_DRIVER", "1", "35 (musaErrorInsufficientDriver)"),
        ("DEVICE_COUNT", "0", "100 (musaErrorNoDevice)"),
    ],
)
def test_a_missing_driver_or_device_is_a_clear_error(standin, monkeypatch, switch, value, cause):
    error = fails_in_new_process(monkeypatch, **{f"STANDIN_{switch}": value})
    assert f"BackendError: musa:0: musaGetDeviceCount failed with code {cause}" in error
    assert error.endswith("driver is installed and that `mthreads-gmi` lists a device")


def test_a_missing_sdk_is_a_clear_error(standin, monkeypatch, tmp_path):
    assert "MUSA toolkit 4.3 at " in MusaBackend.diagnose()["SDK"]
    monkeypatch.setenv("MUSA_HOME", str(tmp_path))
    with pytest.raises(og.BackendError, match=r"MUSA toolkit was not found.*set MUSA_HOME"):
        MusaBackend.build(tmp_path / "out.so")


@pytest.mark.parametrize(
    "header, old, new",
    [
        ("mublas.h", "mublasGetStatusString", "mublasStatus_to_string"),
        ("*.h", r"(musaGraphInstantiate\([^,]*,[^,]*,)[^)]*", r"\1 unsigned long long flags"),
    ],
)
def test_it_compiles_against_the_other_spellings_of_the_sdk(tmp_path, header, old, new):
    include, changes = ROOT / environment("musa")["MUSA_HOME"] / "include", 0
    for path in include.glob("*.h"):
        text, found = (
            re.subn(old, new, path.read_text()) if path.match(header) else (path.read_text(), 0)
        )
        (tmp_path / path.name).write_text(text)
        changes += found
    assert changes == 1
    source = ROOT / "csrc/gpu" / ("blas.cpp" if header == "mublas.h" else "backend.cpp")
    flags = ["-std=c++17", "-fsyntax-only", "-DOG_MUSA", "-DOG_ARCHITECTURES=22"]
    subprocess.run(["c++", *flags, f"-I{tmp_path}", f"-I{og.get_include()}", source], check=True)


def test_nothing_depends_on_a_warp_or_on_one_vendors_instructions():
    forbidden = r"\bwarpSize|__shfl|__syncwarp|__ballot|\basm\b|__(CUDA|MUSA)_ARCH__|__constant__"
    sources = sorted((ROOT / "csrc/gpu").iterdir())
    assert len(sources) > 10
    assert [path.name for path in sources if re.search(forbidden, path.read_text())] == []
