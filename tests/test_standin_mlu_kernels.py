"""The MLU stand-in runs BANG C as documented, and each of its guards fires."""

import ctypes
import functools
import subprocess
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from standin.mlu.client import BF16, NeuwareError, mlu_fixture  # noqa: F401

SAMPLES = Path(__file__).parent / "standin/mlu/samples/kernels.mlu"
BLOCK, UNION1, UNION2, UNION16 = 1, 4, 8, 64
A, B = np.random.default_rng(0).normal(scale=3, size=(2, 32)).astype("f4")
A[:2] = B[:2] = 1


@functools.cache
def samples(sdk, architectures=(372, 592), macro="USUAL"):
    output = sdk / f"samples-{architectures[0]}-{macro}.so"
    flags = [f"--bang-mlu-arch=mtp_{number}" for number in architectures]
    flags += ["-std=c++17", "-fPIC", "-shared", f"-D{macro}", sdk / "lib64/libcnrt.so"]
    subprocess.run([sdk / "bin/cncc", SAMPLES, *flags, "-o", output], check=True)
    return ctypes.CDLL(output)


def run(mlu, name, a=A, b=B, *, size=None, dim=(1, 1, 1), kind=BLOCK, build=()):
    x, y = mlu.tensor(np.array([a, b], "f4")), mlu.empty(np.empty(size or len(a), "f4"))
    kernel = getattr(samples(mlu.sdk, *build), name)
    mlu.control.library.cnrtGetLastError()
    mlu.call(kernel, x.address, y.address, len(a), list(dim), kind, mlu.queue)
    assert np.isnan(mlu.read(y, sync=False)).all()
    return mlu.read(y)


EXACT = {
    "add": A + B,
    "subtract": A - B,
    "multiply": A * B,
    "divide": A / B,
    "equal": A == B,
    "larger": np.maximum(A, B),
    "smaller": np.minimum(A, B),
    "bit_and": (A.view("i4") & B.view("i4")).view("f4"),
    "bit_or": (A.view("i4") | B.view("i4")).view("f4"),
    "bit_xor": (A.view("i4") ^ B.view("i4")).view("f4"),
    "affine": 2 * A + 1,
    "at_least_one": A >= 1,
    "is_one": A == 1,
    "seven": 7,
    "seven_as_bits": 7,
    "relu": np.maximum(A, 0),
    "absolute": abs(A),
    "clamp": A.clip(-1, 1),
    "through_half": A.astype("f2"),
    "through_bfloat16": A.astype(BF16).astype("f4"),
    "integers": (A.astype("i4") * 3 & 0xFF | 0x100).view("f4"),
}


@pytest.mark.parametrize("name", EXACT)
def test_an_intrinsic_agrees_with_numpy(mlu, name):
    assert_array_equal(run(mlu, name), EXACT[name])


@pytest.mark.parametrize(("name", "exact"), [("reciprocal", 1 / A), ("power_of_2", np.exp2(A))])
def test_transcendentals_lose_their_last_bits(mlu, name, exact):
    found = run(mlu, name)
    assert_allclose(found, exact, rtol=2.0**-21)
    assert not (found.view("i4") & 3).any()


def test_nan_is_kept_only_where_that_is_promised(mlu):
    assert_array_equal(run(mlu, "larger", [np.nan, 1], [1, np.nan]), [np.nan, 1])
    assert run(mlu, "relu", [np.nan], [0]) == 0


@pytest.mark.parametrize(("chip", "overflows"), [("mtp_372", False), ("mtp_592", True)])
def test_rounding_to_bfloat16_saturates_on_the_372(mlu, chip, overflows):
    mlu.control.set(chip=chip)
    assert np.isinf(run(mlu, "through_bfloat16", [3.4e38], [0])) == overflows


BROKEN = {
    "past_nram": "overrun 4096 of NRAM",
    "from_gdram": "expected an address in NRAM",
    "backwards": "expected an address in NRAM",
    "past_gdram": "overrun a device allocation",
    "nothing": "a count above 0",
    "empty_copy": "a count above 0",
    "over_second": "may not overlap this source",
    "widen_in_place": "may not overlap this source",
    "over_part": "overlaps a source in part",
    "compute_during_load": "copy of this NRAM is pending",
    "compute_during_store": "copy of this NRAM is pending",
    "store_during_compute": "since the last sync",
    "load_during_compute": "since the last sync",
    "unfinished": "is still pending",
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_kernel_that_breaks_a_rule_faults(mlu, name):
    with mlu.breaking(BROKEN[name]):
        run(mlu, name)


def test_a_divisor_may_not_be_zero(mlu):
    with mlu.breaking("a divisor is zero"):
        run(mlu, "divide", [1], [0])


def test_an_asynchronous_copy_happens_at_the_sync(mlu):
    assert_array_equal(run(mlu, "early_read", size=2), [np.nan, A[0]])


def test_copies_keep_their_order_beside_unrelated_compute(mlu):
    assert_array_equal(run(mlu, "pipelined", size=64), [*A, *(2 * A)])


def test_only_the_200_series_needs_coarse_alignment(mlu):
    assert_array_equal(run(mlu, "shifted", A[:5], B[:5])[1:], (A + B)[:4])
    mlu.control.set(chip="mtp_290")
    old = [(290,)]
    assert_array_equal(run(mlu, "add", build=old), A + B)
    with mlu.breaking("aligned to 64"):
        run(mlu, "shifted", build=old)
    with mlu.breaking("multiple of 128 bytes, found 20"):
        run(mlu, "add", A[:5], B[:5], build=old)


def test_each_chip_runs_the_code_compiled_for_it(mlu):
    mlu.control.set(chip="mtp_372")
    assert_array_equal(run(mlu, "divide"), 768)
    mlu.control.set(chip="mtp_290")
    with pytest.raises(NeuwareError, match=r"^101312 .*built for mtp_372 mtp_592, not mtp_290"):
        run(mlu, "add")


def test_an_intrinsic_that_the_chip_lacks_does_not_compile(mlu, capfd):
    with pytest.raises(subprocess.CalledProcessError):
        samples(mlu.sdk, (372,), "DIVIDE_ANYWHERE")
    assert "__bang_div" in capfd.readouterr().err


def test_the_size_of_nram_is_the_chips(mlu):
    large = [(372, 592), "NRAM_FLOATS=102400"]
    with mlu.breaking("takes 409600 bytes of NRAM, and mtp_592 leaves it 393216"):
        run(mlu, "add", build=large)
    mlu.control.set(chip="mtp_372")
    assert_array_equal(run(mlu, "add", build=large), A + B)


@pytest.mark.parametrize(("kind", "clusters"), [(BLOCK, 0), (UNION1, 1), (UNION2, 2)])
def test_each_task_knows_its_place_and_starts_with_poisoned_nram(mlu, kind, clusters):
    found = run(mlu, "where", size=(16, 5), dim=(8, 2, 1), kind=kind)
    places = [(task % 4, task // 4 % clusters) if clusters else (0, 0) for task in range(16)]
    assert_array_equal(found, [(1, 16, *place, clusters) for place in places])
    mlu.control.library.standin_last_launch.restype = ctypes.c_char_p
    assert mlu.control.library.standin_last_launch().decode() == f"{kind} 8 20"


@pytest.mark.parametrize(
    ("dim", "kind", "words", "status"),
    [
        ((1, 0, 1), BLOCK, "a dimension of 0", 100006),
        ((1, 4, 1), UNION1, "multiple of 4, found 1", 100006),
        ((12, 1, 1), UNION2, "multiple of 8, found 12", 100006),
        ((64, 1, 1), UNION16, "more than the 8 clusters", 100006),
        ((12, 1, 1), 12, "unknown task type", 100006),
        ((4, 1, 1), UNION1, "a memory core has no NRAM", 632015),
    ],
)
def test_a_launch_must_suit_its_task_type(mlu, dim, kind, words, status):
    with mlu.breaking(words, status):
        run(mlu, "add", dim=dim, kind=kind)
