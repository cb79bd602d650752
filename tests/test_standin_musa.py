"""Each guard of the MUSA stand-in's runtime and muBLAS fires."""

import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_float, c_void_p
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

from standin.musa.client import (  # noqa: F401
    TO_DEVICE,
    TO_HOST,
    WITHIN_DEVICE,
    MusaError,
    musa_fixture,
)

X = np.arange(1, 9, dtype="f4")
GLOBAL, RELAXED = 0, 2
PLAIN, TRANSPOSED = 111, 112
HALF, SINGLE, DOUBLE, TF32 = 64, 68, 70, 77
TYPES = {"float32": 0, "float64": 1, "float16": 2, "bfloat16": 14}
BLAS_INVALID, BLAS_UNSUPPORTED, BLAS_FAILED = 51, 52, 53


def on_another_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def end_capture(musa):
    graph = c_void_p()
    musa.musaStreamEndCapture(musa.stream, byref(graph))
    return graph


@pytest.mark.parametrize("touch", ["", "ctypes.string_at(address, 1)"])
def test_the_host_crashes_on_memory_that_the_device_has_just_used(musa, touch):
    script = f"""if True:
        import ctypes, pathlib
        from standin.musa.client import Client
        musa = Client(pathlib.Path({str(musa.sdk)!r}))
        address, stream = musa.empty(1), musa.new_stream()
        musa.musaMemsetAsync(address, 0, 4, stream)
        musa.musaStreamSynchronize(stream)
        {touch}"""
    result = subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parent)
    assert result.returncode == (-signal.SIGSEGV if touch else 0)


def test_memory_is_poisoned_aligned_counted_and_bounded(musa):
    before = musa.control.device_bytes(0)
    address = musa.empty(100_000)
    assert address % 512 == 256
    assert musa.control.device_bytes(0) == before + 400_000
    assert (musa.peek(address, 400_000, "u1") == 0xFF).all()
    with musa.violation(1, "overrun"):
        musa.musaMemsetAsync(address + 1, 0, 400_000, musa.stream)
    with musa.violation(1, "is not device memory"):
        musa.musaMemcpy(X.copy(), address, 4, TO_DEVICE)
    musa.musaFree(address)
    with musa.violation(1, "not the start of a live device allocation"):
        musa.musaFree(address)
    with musa.violation(1, "a size above 0"):
        musa.empty(0)


def test_the_last_error_is_kept_for_its_thread_until_it_is_read(musa):
    with pytest.raises(MusaError, match=r"^2 .*out of memory"):
        musa.empty(1 << 40)
    musa.empty(1)
    assert on_another_thread(musa.library.musaGetLastError) == 0
    assert [musa.library.musaGetLastError() for _ in range(2)] == [2, 0]
    assert musa.control.violations() == []


@pytest.mark.parametrize("switch, status", [({"no_driver": 1}, 35), ({"device_count": 0}, 100)])
def test_a_machine_without_a_card(musa, switch, status):
    musa.control.set(**switch)
    with pytest.raises(MusaError, match=f"^{status} "):
        musa.new("musaGetDeviceCount")


@pytest.mark.parametrize(
    "chip, facts",
    [(None, [2, 2, 128, 73728]), ("mp_21", [2, 1, 128, 28672]), ("mp_31", [3, 1, 32, 28672])],
)
def test_attributes_follow_the_chip(musa, chip, facts):
    if chip:
        musa.control.set(chip=chip)
    assert [musa.new("musaDeviceGetAttribute", code, 0) for code in (75, 76, 10, 8)] == facts


def test_each_thread_has_its_own_device(musa):
    with pytest.raises(MusaError, match=r"^101 "):
        musa.musaSetDevice(2)
    musa.musaSetDevice(1)
    assert (musa.new("musaGetDevice"), on_another_thread(lambda: musa.new("musaGetDevice"))) == (
        1,
        0,
    )
    with musa.violation(400, "expected a stream of device 1, found one of device 0"):
        musa.launch("add")
    with musa.violation(1, "expected a live stream, found NULL"):
        musa.musaEventRecord(musa.new("musaEventCreate"), None)


def test_copies_wait_for_a_sync_and_only_a_pageable_source_is_read_at_once(musa):
    pageable, result, y = X.copy(), np.zeros(2, "f4"), musa.empty(2)
    pinned = c_float.from_address(musa.new("musaMallocHost", 4))
    musa.musaMemcpyAsync(y, pageable, 4, TO_DEVICE, musa.stream)
    musa.musaMemcpyAsync(y + 4, byref(pinned), 4, TO_DEVICE, musa.stream)
    musa.musaMemcpyAsync(result, y, 8, TO_HOST, musa.stream)
    pageable[0] = pinned.value = 5
    assert result.tolist() == [0, 0]
    musa.musaStreamSynchronize(musa.stream)
    assert result.tolist() == [1, 5]


@pytest.mark.parametrize("synced", [True, False])
def test_other_streams_see_a_blocking_upload_only_after_a_sync_of_null(musa, synced):
    x, y = musa.empty(8), np.zeros(8, "f4")
    musa.musaMemcpy(x, X, 32, TO_DEVICE)
    if synced:
        musa.musaStreamSynchronize(None)
    musa.musaMemcpyAsync(y, x, 32, TO_HOST, musa.stream)
    musa.musaStreamSynchronize(musa.stream)
    assert (y == X).all() == synced


@pytest.mark.parametrize("waits", [True, False])
def test_only_an_event_orders_two_streams(musa, waits):
    other, event, y = musa.new_stream(), musa.new("musaEventCreate"), musa.empty(8)
    musa.musaMemcpyAsync(y, musa.upload(X), 32, WITHIN_DEVICE, other)
    musa.musaEventRecord(event, other)
    if waits:
        musa.musaStreamWaitEvent(musa.stream, event, 0)
    assert (musa.read(y, 8) == X).all() == waits


def test_elapsed_time_needs_timed_events_that_were_reached(musa):
    start, end, untimed = (musa.new("musaEventCreateWithFlags", flags) for flags in (0, 0, 2))
    for event in (start, untimed, end):
        musa.musaEventRecord(event, musa.stream)
    time = c_float(-1)
    with musa.violation(1, "has not been reached"):
        musa.musaEventElapsedTime(byref(time), start, end)
    musa.musaEventSynchronize(end)
    with musa.violation(400, "no timing"):
        musa.musaEventElapsedTime(byref(time), start, untimed)
    musa.musaEventElapsedTime(byref(time), start, end)
    assert time.value >= 0


def test_a_graph_runs_at_each_launch_and_must_outlive_them(musa):
    y = musa.upload(X)
    musa.musaStreamBeginCapture(musa.stream, GLOBAL)
    musa.launch("add", y, y, n=10, block=8)
    graph = end_capture(musa)
    executable = musa.new("musaGraphInstantiate", graph, None, None, 0)
    with musa.violation(1, "expected a live executable graph, found a handle of kind graph"):
        musa.musaGraphLaunch(graph, musa.stream)
    musa.musaGraphDestroy(graph)
    for _ in range(2):
        musa.musaGraphLaunch(executable, musa.stream)
    assert (musa.read(y, 8) == X + 20).all()
    musa.musaGraphLaunch(executable, musa.stream)
    with musa.violation(1, "while a launch of it is queued"):
        musa.musaGraphExecDestroy(executable)


@pytest.mark.parametrize(
    "mode, mistake, status, words",
    [
        (GLOBAL, lambda musa, x: musa.empty(1), 900, "a blocking call"),
        (RELAXED, lambda musa, x: musa.musaStreamSynchronize(musa.stream), 900, "a sync"),
        (
            RELAXED,
            lambda musa, x: musa.musaMemcpyAsync(x, X, 4, TO_DEVICE, musa.stream),
            900,
            "pageable",
        ),
        (RELAXED, lambda musa, x: musa.new("mublasCreate"), BLAS_FAILED, "a new muBLAS handle"),
    ],
)
def test_a_failed_capture_spoils_the_stream_until_it_is_destroyed(
    musa, mode, mistake, status, words
):
    x = musa.empty(1)
    musa.musaStreamBeginCapture(musa.stream, mode)
    with musa.violation(status, words):
        mistake(musa, x)
    with pytest.raises(MusaError, match=r"^901 "):
        end_capture(musa)
    for use in (lambda: musa.launch("add", x, x), musa.musaDeviceSynchronize):
        with musa.violation(901, "can only be destroyed"):
            use()
    musa.musaStreamDestroy(musa.stream)
    musa.musaDeviceSynchronize()


def test_launches_can_be_made_to_fail_and_to_fault(musa):
    musa.control.fail_call(1, "musaLaunchKernel")
    with pytest.raises(MusaError, match=r"^999 musaLaunchKernel: injected"):
        musa.run("add", X)
    musa.control.fault_kernel(1)
    with pytest.raises(MusaError, match=r"^719 musaStreamSynchronize: injected fault"):
        musa.run("add", X)


@pytest.fixture
def blas(musa):
    handle = musa.new("mublasCreate")
    musa.mublasSetStream(handle, musa.stream)
    return handle


def product(musa, blas, a, b, /, compute=SINGLE, **changes):
    """The arguments of mublasGemmEx for a @ b, with C left poisoned."""
    (m, k), n, code = a.shape, b.shape[1], TYPES[a.dtype.name]
    one, zero = (np.array(x, {HALF: "f2", DOUBLE: "f8"}.get(compute, "f4")) for x in (1, 0))
    given = {"handle": blas, "a_operation": PLAIN, "b_operation": PLAIN, "m": m, "n": n, "k": k}
    given |= {"alpha": one, "a": musa.upload(a.T), "a_type": code, "lda": m}
    given |= {"b": musa.upload(b.T), "b_type": code, "ldb": k, "beta": zero}
    given |= {"c": musa.new("musaMalloc", m * n * a.itemsize), "c_type": code, "ldc": m}
    return given | {"compute": compute, "algorithm": 0} | changes


def multiply(musa, blas, a, b, /, compute=SINGLE, **changes):
    arguments = product(musa, blas, a, b, compute, **changes)
    musa.mublasGemmEx(*arguments.values())
    return musa.read(arguments["c"], (b.shape[1], a.shape[0]), a.dtype).T


A, B = np.arange(6, dtype="f4").reshape(2, 3), np.arange(12, dtype="f4").reshape(3, 4) - 5


@pytest.mark.parametrize(
    "dtype, compute", [("f4", SINGLE), ("f8", DOUBLE), ("f2", HALF), (ml_dtypes.bfloat16, SINGLE)]
)
def test_products_are_column_major(musa, blas, dtype, compute):
    assert (multiply(musa, blas, A.astype(dtype), B.astype(dtype), compute) == A @ B).all()


def test_transposes_leading_dimensions_and_scalars(musa, blas):
    a = {"a": musa.upload(np.pad(A, [(0, 0), (0, 2)])), "a_operation": TRANSPOSED, "lda": 5}
    b = {"b": musa.upload(B), "b_operation": TRANSPOSED, "ldb": 4}
    c = {"c": musa.upload(X), "alpha": np.array(2, "f4"), "beta": np.array(3, "f4")}
    assert (multiply(musa, blas, A, B, **a, **b, **c) == 2 * A @ B + 3 * X.reshape(4, 2).T).all()


def test_batches_follow_their_strides(musa, blas):
    def batched(c_stride, batches=2):
        given = list(product(musa, blas, A, B, a=musa.upload(np.stack([A.T, -A.T])), c=c).values())
        musa.mublasGemmStridedBatchedEx(
            *given[:10], 6, *given[10:13], 0, *given[13:17], c_stride, batches, *given[17:]
        )

    c = musa.empty(24)
    batched(8)
    assert (musa.read(c, (2, 4, 2)) == [(A @ B).T, -(A @ B).T]).all()
    with musa.violation(BLAS_INVALID, "the batches of C overlap"):
        batched(7)
    with musa.violation(BLAS_INVALID, "overrun"):
        batched(8, batches=3)


def test_narrow_compute_types_lose_precision(musa, blas):
    fine, one = np.full((1, 1), 1 + 2**-12, "f4"), np.ones((1, 1), "f4")
    assert multiply(musa, blas, fine, one) == fine
    assert multiply(musa, blas, fine, one, TF32) == 1
    ones = np.ones((1, 4096), "f2")
    assert multiply(musa, blas, ones, ones.T) == 4096
    assert multiply(musa, blas, ones, ones.T, HALF) == 2048


@pytest.mark.parametrize(
    "changes, status, words",
    [
        ({"a_operation": 0}, BLAS_INVALID, "expected MUBLAS_OP_N or MUBLAS_OP_T, found 0"),
        ({"algorithm": -1}, BLAS_INVALID, "no algorithm -1"),
        ({"lda": 1}, BLAS_INVALID, "leading dimension of A of at least 2, found 1"),
        ({"b_operation": TRANSPOSED}, BLAS_INVALID, "of B of at least 4, found 3"),
        ({"ldc": 3}, BLAS_INVALID, "overrun"),
        ({"k": 0}, BLAS_INVALID, "above 0"),
        ({"a": A}, BLAS_INVALID, "is not device memory"),
        ({"b_type": TYPES["float16"]}, BLAS_UNSUPPORTED, "no product of float32 and float16"),
        ({"compute": TYPES["float32"]}, BLAS_UNSUPPORTED, "compute type 0"),
    ],
)
def test_a_bad_product_is_refused(musa, blas, changes, status, words):
    with musa.violation(status, words):
        multiply(musa, blas, A, B, **changes)


def test_a_product_may_not_overwrite_an_operand(musa, blas):
    both = musa.upload(X)
    with musa.violation(BLAS_INVALID, "C overlaps"):
        multiply(musa, blas, A, B, a=both, c=both)


def test_mp_21_has_no_bfloat16_products(musa, blas):
    musa.control.set(chip="mp_21")
    with pytest.raises(MusaError, match=f"^{BLAS_UNSUPPORTED} "):
        multiply(musa, blas, A.astype(ml_dtypes.bfloat16), B.astype(ml_dtypes.bfloat16))


@pytest.mark.parametrize("changes", [{"n": 1}, None], ids=["shape", "stream"])
def test_only_a_product_that_has_run_on_the_stream_may_be_captured(musa, blas, changes):
    arguments = product(musa, blas, A, B)
    musa.mublasGemmEx(*arguments.values())
    musa.musaStreamBeginCapture(musa.stream, RELAXED)
    musa.mublasGemmEx(*arguments.values())
    end_capture(musa)
    stream = musa.stream if changes else musa.new_stream()
    musa.mublasSetStream(blas, stream)
    musa.musaStreamBeginCapture(stream, RELAXED)
    with musa.violation(BLAS_FAILED, "the first product of its shape"):
        musa.mublasGemmEx(*(arguments | (changes or {})).values())
    with musa.violation(900, "a destroy on a stream that is being captured"):
        musa.musaStreamDestroy(stream)
