"""`opgraph gemm`. Where a test needs times, a model of a device supplies them."""

import itertools
import json
import math
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import backends
from opgraph.cli import main
from opgraph.runtime.bound import BoundProgram
from support import noise

QUICK = ["--seconds", "0"]


@pytest.fixture
def gemm(tmp_path, capsys):
    """Runs the command, and gives its report and all that it printed."""

    def run(*arguments, status=0):
        path = tmp_path / "report.json"
        assert main(["gemm", *map(str, arguments), *QUICK, "--report", str(path)]) == status
        report = json.loads(path.read_text(), parse_constant=pytest.fail) if path.exists() else None
        return report, "".join(capsys.readouterr())

    return run


@pytest.fixture
def saved(tmp_path):
    def save(*arrays):
        paths = [tmp_path / f"{name}.npy" for name in "abc"[: len(arrays)]]
        for path, array in zip(paths, arrays, strict=True):
            np.save(path, array)
        return ["--inputs", *paths[:2], *(["--expected", paths[2]] if paths[2:] else [])]

    return save


def sizes(record):
    return record["rows"], record["inner"], record["columns"]


def model_device(monkeypatch, slowness=lambda *shape: 1):
    """Products take their time at 100 GFLOP/s, times `slowness`. Sums move 10 GB/s."""

    def time(bound):
        a, b, _ = (shape for shape, _ in bound._call.plan.arrays)
        if len(a) == 1:
            return 12 * a[0] / 10e9
        return 2 * math.prod(a) * b[1] / 100e9 * slowness(*a, b[1])

    monkeypatch.setattr(BoundProgram, "time", time)


@pytest.mark.parametrize(
    "dtype", ["float32", "float16", "bfloat16", "float64", "int8", "uint16", "int32", "uint64"]
)
def test_each_dtype_is_only_rounded(gemm, dtype):
    report, text = gemm("33x700x65", "1x1x1", "--dtype", dtype, "--no-cliffs")
    long, single = report["results"]
    assert (sizes(long), sizes(single), long["dtype"]) == ((33, 700, 65), (1, 1, 1), dtype)
    assert long["error"]["verdict"] == ("exact" if "int" in dtype else "rounding")
    assert report["passed"]
    assert "GFLOP/s" in text


def test_the_figures_follow_from_the_times(gemm, monkeypatch):
    model_device(monkeypatch, lambda rows, inner, columns: {200: 4, 1: 100}.get(inner, 1))
    report, text = gemm("200x200x200", "200x1x200")
    square, thin = report["results"]
    assert report["peaks"][0]["gflops"] == pytest.approx(100)
    assert report["bandwidths"][0]["gb_per_second"] == pytest.approx(10)
    assert square["time_ms"]["p50"] == pytest.approx(0.64)
    assert (square["gflops"], square["roofline_share"]) == pytest.approx((25, 0.25))
    assert thin["roofline_share"] == pytest.approx(4 * (400 + 200 * 200) / 10e9 / 80e-6)
    assert (square["bound_by"], thin["bound_by"]) == ("arithmetic", "memory")
    assert square["workspace_bytes"] > 0
    assert "25%" in text


def test_a_cliff_is_found_from_both_sides_and_under_padding(gemm, monkeypatch):
    model_device(monkeypatch, lambda rows, inner, columns: 3 if inner % 16 else 1)
    report, text = gemm("8x128x8", "8x154x8", "128x16x8")
    found = [{sizes(c): c["time_per_flop"] for c in row["cliffs"]} for row in report["results"]]
    assert found[0] == pytest.approx({(8, 127, 8): 3, (8, 129, 8): 3})
    assert found[1] == pytest.approx({(8, 192, 8): 1 / 3})
    assert found[2] == {}
    assert "8x129x8 takes 3.00x the time per FLOP" in text


@pytest.mark.parametrize("steepness", [1, 2])
def test_noise_neither_makes_a_cliff_nor_hides_one(gemm, monkeypatch, steepness):
    generator, calls = np.random.default_rng(0), itertools.count()

    def slowness(rows, inner, columns):
        busy_spell = 3 if next(calls) // 50 % 2 else 1
        return busy_spell * generator.lognormal(0, 0.15) * (steepness if rows % 2 else 1)

    model_device(monkeypatch, slowness)
    report, _ = gemm(*(f"{64 * n}x4x4" for n in range(2, 12)))
    assert [len(row["cliffs"]) for row in report["results"]] == [2 * (steepness > 1)] * 10


def test_a_product_bound_by_latency_has_no_cliff(gemm, monkeypatch):
    model_device(monkeypatch, lambda *shape: 1e6 / math.prod(shape))
    assert "No cliff" in gemm("101x2x130")[1]
    assert "No cliff" not in gemm("100x2x100")[1]  # none was looked for


def shortened(x, bits):
    mantissa, exponent = np.frexp(x)
    return np.ldexp(np.round(mantissa * 2 ** (bits + 1)), exponent - bits - 1)


def summed(a, b, dtype, run=1):
    """One chain of additions in `dtype`, of terms that are summed exactly in runs."""
    total = np.zeros((len(a), b.shape[1]), dtype)
    a, b = a.astype(np.float64), b.astype(np.float64)
    for k in range(0, len(b), run):
        total += (a[:, k : k + run] @ b[k : k + run]).astype(dtype)
    return total


WAYS = {
    "one chain": ("float32", True, lambda a, b: summed(a, b, np.float32)),
    "backwards": ("float32", True, lambda a, b: summed(a[:, ::-1], b[::-1], np.float32)),
    "tf32": ("float32", False, lambda a, b: shortened(a, 10) @ shortened(b, 10)),
    "hf32": ("float32", False, lambda a, b: shortened(a, 11) @ shortened(b, 11)),
    "32-bit sums": ("float16", True, lambda a, b: summed(a, b, np.float32)),
    "16-bit sums": ("float16", False, lambda a, b: summed(a, b, np.float16)),
    "16-bit halves": ("float16", False, lambda a, b: summed(a, b, np.float16, len(b) // 2)),
    "bfloat16 sums": ("bfloat16", False, lambda a, b: summed(a, b, ml_dtypes.bfloat16)),
    "float32 for 64": ("float64", False, lambda a, b: summed(a, b, np.float32, len(b))),
}


@pytest.mark.parametrize("inner", [2, 154, 8320])
@pytest.mark.parametrize("way", WAYS)
def test_the_bound_tells_rounding_from_lost_precision(gemm, saved, way, inner):
    dtype, is_honest, multiply = WAYS[way]
    a, b = noise(32, inner).astype(dtype), noise(inner, 32, seed=1).astype(dtype)
    files = saved(*(x.astype(np.float64) for x in (a, b, multiply(a, b))))
    report, text = gemm(*files, "--dtype", dtype, "--no-cliffs", status=0 if is_honest else 1)
    verdict = report["results"][0]["expected"]["error"]["verdict"]
    assert verdict == ("rounding" if is_honest else "beyond rounding")
    assert ("both are the product, rounded" if is_honest else "not explain the expected") in text


@pytest.mark.parametrize("second_half", [1, -1])
def test_large_partial_sums_are_allowed_for(gemm, saved, second_half):
    a, b = abs(noise(16, 8320)), abs(noise(8320, 16, seed=1))
    b[4160:] *= second_half
    assert gemm(*saved(a, b, summed(a, b, np.float32)), "--no-cliffs")[0]["passed"]


@pytest.mark.parametrize("fault", [np.nan, np.inf, 0.5])
def test_one_wrong_element_is_found(gemm, saved, fault):
    a, b = noise(3, 5), noise(5, 4, seed=1)
    expected = a @ b
    expected[2, 3] += fault
    report, _ = gemm(*saved(a, b, expected), status=1)
    compared = report["results"][0]["expected"]
    assert compared["error"]["beyond"] == 1
    assert float(compared["largest_difference"]) == pytest.approx(np.fmin(fault, np.inf), 1e-4)


def test_overflow_nan_and_underflow_that_are_due_pass(gemm, saved):
    a = np.float16([[6e4, 6e4], [np.nan, 1], [np.inf, 1], [1e-7, 0], [0, 0]])
    report, _ = gemm(*saved(a, np.float16([[0.3, -1], [1, -1]])))
    assert report["results"][0]["dtype"] == "float16"


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_saved_files_read_back(gemm, tmp_path, dtype):
    first, _ = gemm("5x40x7", "--dtype", dtype, "--seed", 3, "--save", tmp_path / "kept")
    names = ("input1", "input2", "output-default")
    paths = [tmp_path / f"kept/5x40x7-{dtype}/{name}.npy" for name in names]
    a, b, c = (np.load(path).astype(np.float64) for path in paths)
    error = first["results"][0]["error"]
    assert error["largest"] == pytest.approx(abs(c - a @ b).max())
    assert error["relative"] == pytest.approx(np.linalg.norm(c - a @ b) / np.linalg.norm(a @ b))
    again, _ = gemm("--inputs", *paths[:2], "--expected", paths[2], "--dtype", dtype)
    assert again["results"][0]["expected"]["differing"] == 0


def test_saving_over_the_inputs_loses_nothing(gemm, tmp_path):
    gemm("90x80x70", "--save", tmp_path, "--no-cliffs")
    paths = sorted(tmp_path.glob("90x80x70-float32/*"))
    before = [path.read_bytes() for path in paths]
    gemm("--inputs", *paths[:2], "--expected", paths[2], "--save", tmp_path, "--no-cliffs")
    assert [path.read_bytes() for path in sorted(paths[0].parent.iterdir())] == before


@pytest.mark.parametrize(("fault", "status"), [(0, 0), (0.1, 1)])
def test_an_expected_output_has_the_rounding_of_its_own_dtype(gemm, saved, fault, status):
    a, b = noise(8, 154).astype(np.float16), noise(154, 8, seed=1).astype(np.float16)
    expected = (a.astype(np.float64) @ b + fault).astype(">f2")
    report, _ = gemm(*saved(a, b, expected), "--dtype", "float16,float32,float64", status=status)
    assert [bool(r["expected"]["error"]["beyond"]) for r in report["results"]] == [fault > 0] * 3


def test_a_shape_that_cannot_fit_takes_no_memory_and_stops_no_other(gemm):
    tracemalloc.start()
    report, text = gemm("30000000x2x30000000", "2x2x2", status=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30000000
    assert "of free host memory" in text
    assert [bool(row["failure"]) for row in report["results"]] == [True, False]


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ([np.ones((2, 3)), np.ones((2, 3))], "found [2, 3], [2, 3]"),
        ([np.ones((2, 3)), np.ones((3, 2)), np.ones((3, 3))], "[rows, columns], found"),
        ([np.ones(3), np.ones((3, 2))], "expected a matrix"),
        ([np.ones((2, 2)), np.ones((2, 2), np.float32)], "one dtype, or --dtype"),
        ([np.ones((2, 2), complex)] * 2, "integers or floats"),
        ([np.ones((2, 2), object)] * 2, "a .npy file of numbers"),
    ],
)
def test_unfit_arrays_are_refused(gemm, saved, arrays, message):
    assert message in gemm(*saved(*arrays), status=1)[1]


@pytest.mark.parametrize("length", [0, 20, 130])
def test_a_cut_file_is_refused(gemm, saved, length):
    files = saved(np.ones((2, 2)), np.ones((2, 2)))
    files[1].write_bytes(files[1].read_bytes()[:length])
    assert "a .npy file of numbers" in gemm(*files, status=1)[1]


def test_an_interrupted_sweep_keeps_what_it_has(gemm, monkeypatch):
    def slowness(rows, inner, columns):
        if rows == 3:
            raise KeyboardInterrupt
        return 1

    model_device(monkeypatch, slowness)
    report, _ = gemm("2x2x2", "3x3x3", status=130)
    assert (len(report["results"]), report["complete"], report["passed"]) == (1, False, False)


class TestOnAscend:
    pytestmark = backends.only("ascend")

    def test_the_modes_are_side_by_side(self, gemm, standin):
        report, text = gemm("8x154x8", "--backend", "ascend", "--dtype", "float32,float16")
        assert [(r["dtype"], r["mode"], r["error"]["verdict"]) for r in report["results"]] == [
            ("float32", "KEEP_DTYPE", "rounding"),
            ("float32", "ALLOW_FP32_DOWN_PRECISION", "beyond rounding"),
            ("float16", "KEEP_DTYPE", "rounding"),
            ("float16", "ALLOW_FP32_DOWN_PRECISION", "rounding"),
        ]
        assert "Errors beyond rounding\n  8x154x8 float32 ALLOW_FP32_DOWN_PRECISION" in text

    def test_timed_runs_copy_no_operand(self, gemm, standin, monkeypatch):
        time, copies = BoundProgram.time, []

        def watched(bound):
            standin.clear_calls()
            seconds = time(bound)
            copies.append(sum("Memcpy" in call for call in standin.calls()))
            return seconds

        monkeypatch.setattr(BoundProgram, "time", watched)
        report, _ = gemm("8x8x8", "--backend", "ascend", "--mode", "KEEP_DTYPE")
        assert set(copies) == {1}  # the stream's fault word
        assert list(report["modes"]) == ["KEEP_DTYPE"]

    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            (["2x2x2", "--mode", "fast"], "among KEEP_DTYPE, ALLOW_FP32_DOWN_PRECISION"),
            (["2x2x2", "--option", "reduced_precision=true"], "expected --mode"),
            (["2x2x2", "--dtype", "float64"], "Failed\n  2x2x2 float64 KEEP_DTYPE"),
            (["3000000x2x3000000"], "of free ascend:0 memory"),
        ],
    )
    def test_refusals_name_the_cause(self, gemm, standin, arguments, message):
        assert message in gemm(*arguments, "--backend", "ascend", status=1)[1]


def test_a_precision_is_named_and_judged_on_its_rounded_operands(gemm, saved, tmp_path):
    a, b = np.full((2, 3), 1 + 2**-10, np.float32), np.ones((3, 2), np.float32)
    report, printed = gemm(*saved(a, b), "--precision", "bfloat16", "--save", tmp_path)
    assert report["precision"] == "bfloat16" and "cpu:0, bfloat16 precision" in printed
    assert (np.load(next(tmp_path.glob("*/output-*.npy"))) == 3).all()
    assert report["results"][0]["error"]["verdict"] == "exact"
