"""The MUSA stand-in runs kernels as a device would, and catches their mistakes."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from ctypes import c_void_p

import ml_dtypes
import numpy as np
import pytest

from standin.musa.client import SAMPLES, musa_fixture  # noqa: F401

X = np.arange(1, 9, dtype="f4")
ORDERS = pytest.mark.parametrize("order", ["forward", "reversed", "mixed"])


@ORDERS
@pytest.mark.parametrize("threads", [1, 2, 128, 1024])
def test_barriers_and_static_shared_memory_work(musa, order, threads):
    musa.control.set(order=order)
    x = np.arange(5 * threads, dtype="f4").reshape(5, threads) % 97
    y = musa.run("sum", x, n=1, grid=5, block=threads)
    assert y.tolist() == x.sum(1).repeat(threads).tolist()


@ORDERS
def test_dynamic_shared_memory_works(musa, order):
    musa.control.set(order=order)
    y = musa.run("reverse", X, grid=2, block=4, shared=16)
    assert y.tolist() == [4, 3, 2, 1, 8, 7, 6, 5]


def test_a_missing_barrier_shows(musa):
    assert np.isnan(musa.run("sum", np.ones(32 * 8, "f4"), n=0, grid=32, block=8)).any()


def test_a_dependence_on_order_shows(musa):
    writers = {musa.run("last_writer", X, 1, grid=2, block=4)[0] for _ in range(64)}
    assert writers == {0, 3, 4, 7}


@pytest.mark.parametrize("dynamic", [0, 1])
def test_each_block_finds_shared_memory_poisoned(musa, dynamic):
    assert np.isnan(musa.run("leftovers", X, 4, n=dynamic, grid=4, shared=4)).all()


def test_every_thread_of_three_dimensions_runs(musa):
    y = musa.run("indices", X, 720, grid=(2, 3, 4), block=(5, 2, 3))
    assert y.tolist() == list(range(720))


def test_atomics(musa):
    y = musa.upload(np.zeros(1, "f4"))
    musa.launch("total", musa.upload(X), y, grid=2, block=4)
    assert musa.read(y, 1) == 36
    musa.control.set(order="reversed")
    assert musa.run("first_claim", X, 1, grid=2, block=4).view("i4") == 7


@pytest.mark.parametrize("name, dtype", [("half", "f2"), ("bfloat16", ml_dtypes.bfloat16)])
def test_short_floats_round_to_even(musa, name, dtype):
    x = np.array([0.1, -0.0, 1 + 2**-11, 1 + 3 * 2**-11, 1 + 2**-8, 1e-7, 65520, np.nan], "f4")
    with np.errstate(over="ignore"):
        expected = x.astype(dtype).astype("f4")
    assert musa.run(f"through_{name}", x, block=8).tobytes() == expected.tobytes()


def test_a_kernel_may_read_its_constants(musa):
    assert musa.run("look_up", X, 1, n=2) == 5


@pytest.mark.parametrize(
    "name, right, wrong, status, words",
    [
        ("read_at", {"n": 7}, {"n": 8}, 700, "4 bytes at offset 32 overrun"),
        ("read_at", {"n": 0}, {"n": -1}, 700, "freed or unallocated"),
        ("write_at", {"n": 7}, {"n": 8}, 700, "overrun"),
        ("add", {"block": 8}, {"block": 9}, 700, "overrun"),
        ("copy_bytes", {"n": 32}, {"n": 33}, 700, "overrun"),
        ("clear_bytes", {"n": 32}, {"n": 33}, 700, "overrun"),
        ("copy_four_from", {"n": 4}, {"n": 2}, 716, "expected a multiple of 16"),
        ("reverse", {"shared": 4}, {"shared": 4, "block": 2}, 700, "within its shared memory"),
        ("write_shared_at", {"n": 7167}, {"n": 7168}, 700, "within its shared memory"),
        ("write_shared_at", {}, {"shared": 1}, 701, "at most 28672 bytes of shared memory"),
        ("leave_early", {"n": 4, "block": 4}, {"n": 0, "block": 4}, 719, "the kernel's end"),
        ("leave_early", {"n": 4, "block": 4}, {"n": 3, "block": 4}, 719, "the kernel's end"),
        ("two_barriers", {"block": 4}, {"n": 2, "block": 4}, 719, "and others at the barrier"),
        ("bounded", {"block": 128}, {"block": 129}, 701, "at most 128 threads"),
    ],
)
def test_a_fault_surfaces_at_the_sync(musa, name, right, wrong, status, words):
    musa.control.set(chip="mp_21")
    musa.run(name, X, **right)
    musa.launch(name, musa.upload(X), musa.empty(8), **wrong)
    assert musa.control.violations() == []
    with musa.violation(status, words):
        musa.musaStreamSynchronize(musa.stream)
    assert musa.run("sum", X, n=1, block=8)[0] == 36


def test_mp_21_has_no_bfloat16(musa):
    musa.control.set(chip="mp_21")
    with musa.violation(719, "no bfloat16"):
        musa.run("through_bfloat16", X)


def test_a_kernel_reaches_only_live_memory_of_its_device(musa):
    musa.musaSetDevice(1)
    foreign = musa.upload(X)
    musa.musaSetDevice(0)
    y, freed = musa.empty(1), musa.upload(X)
    musa.launch("read_at", freed, y)
    musa.musaFree(freed)
    with musa.violation(700, "freed"):
        musa.read(y, 1)
    for x in [X, None, musa.new("musaMallocHost", 4), foreign]:
        musa.launch("read_at", x, y)
        with musa.violation(700, "of device 1" if x is foreign else "neither device memory"):
            musa.read(y, 1)


@pytest.mark.parametrize(
    "chip, launch, status, words",
    [
        ("mp_22", {"grid": 0}, 9, "found [0, 1, 1]"),
        ("mp_22", {"grid": (1, 65536)}, 9, "found [1, 65536, 1]"),
        ("mp_22", {"block": 0}, 9, "expected a block"),
        ("mp_22", {"block": (33, 32)}, 9, "at most 1024 threads"),
        ("mp_21", {"shared": (28 << 10) + 1}, 701, "at most 28672"),
        ("mp_22", {"shared": (72 << 10) + 1}, 701, "at most 73728"),
        ("mp_31", {}, 209, "expected code for mp_31, found mp_21 mp_22"),
    ],
)
def test_a_bad_launch_is_the_last_error(musa, chip, launch, status, words):
    musa.control.set(chip=chip)
    with musa.violation(status, words):
        musa.launch("add", **launch)
    musa.musaGetLastError()
    musa.musaStreamSynchronize(musa.stream)


def test_arguments_are_copied_at_the_launch_and_limited(musa):
    y = musa.empty(1)
    musa.samples.by_value(c_void_p(y), True, c_void_p(musa.stream))
    with musa.violation(1, "at most 4096 bytes of parameters, found 4100"):
        musa.musaGetLastError()
    assert np.isnan(musa.peek(y, 1))
    assert musa.read(y, 1) == 7


def test_memory_of_many_pages_is_checked_to_its_last_byte(musa):
    x = np.arange(100 * 1000, dtype="f4")
    assert (musa.run("add", x, n=1, grid=100, block=1000) == x + 1).all()
    with musa.violation(700, "overrun"):
        musa.run("add", x[:-1], grid=100, block=1000)


def test_host_threads_launch_at_once(musa):
    def work(number):
        stream, x, y = musa.new_stream(), musa.upload(np.full(512, number, "f4")), musa.empty(512)
        for _ in range(50):
            musa.launch("sum", x, y, n=1, grid=4, block=128, stream=stream)
            musa.musaStreamSynchronize(stream)
        return set(musa.peek(y, 512))

    musa.run("add", X)  # compiles the samples
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [{0}, {128}, {256}, {384}]
    assert musa.control.violations() == []


@pytest.mark.parametrize(
    "flags, words",
    [
        ([], "expected --offload-arch=mp_21|mp_22|mp_31, found none"),
        (["--offload-arch=sm_90"], "found sm_90"),
        (["--offload-arch=mp_22", "--expt-relaxed-constexpr"], "unknown argument: --expt"),
        (["--offload-arch=mp_22", "-ffast-math"], "unknown argument: -ffast-math"),
        (["--offload-arch=mp_22", "other.cu"], "unknown argument: other.cu"),
    ],
)
def test_mcc_checks_its_arguments(musa, tmp_path, flags, words):
    command = [musa.sdk / "bin/mcc", *flags, "-c", SAMPLES, "-o", tmp_path / "kernels.o"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode
    assert words in result.stderr
