"""Each guard of the stand-in SDK fires. A backend that passes on a lenient one proves nothing."""

import ctypes
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import standin
from standin.ascend.client import (  # noqa: F401
    NCHW,
    TO_DEVICE,
    TO_HOST,
    WITHIN_DEVICE,
    AclError,
    Client,
    acl_fixture,
)

X = np.arange(1, 9, dtype="f4")
SQUARE = np.random.default_rng(0).normal(size=(64, 64)).astype("f4")
SYNC, TIME_LINE = 1, 8
GLOBAL, THREAD_LOCAL = 0, 1


@contextmanager
def violation(acl, words, status=r"\w+"):
    with pytest.raises(AclError, match=f"^{status} .*{words}"):
        yield
    assert words in acl.control.violations()[-1]


@contextmanager
def refusal(acl, words, status=161002):
    with pytest.raises(AclError, match=f"^{status} .*{words}"):
        yield
    assert acl.control.violations() == []


def on_another_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def is_poison(array):
    return (array.view("u1") == 0xFF).all()


def negated(acl, stream=None):
    x, y = acl.tensor(X), acl.empty(X)
    acl.run("Neg", x, y, stream=stream)
    return x, y


def repeatable(acl, name, *arguments):
    executor, _ = acl.plan(name, *arguments)
    acl.aclSetAclOpExecutorRepeatable(executor)
    return executor


def end_capture(acl):
    graph = ctypes.c_void_p()
    acl.aclmdlRICaptureEnd(acl.stream, ctypes.byref(graph))
    return graph


# Memory


@pytest.mark.parametrize(
    "address",
    ["c.malloc(8)", "c.new('aclrtMallocHost', 8); c.aclrtFreeHost(address)"],
    ids=["device", "freed pinned"],
)
def test_the_host_cannot_touch(acl, address):
    script = f"""
import ctypes, pathlib, resource
from standin.ascend.client import Client
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
c = Client(pathlib.Path({str(acl.sdk)!r})); c.aclInit(None); c.aclrtSetDevice(0)
address = {address}
print("reading", flush=True)
ctypes.string_at(address, 1)
"""
    command = [sys.executable, "-c", script]
    ended = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True)
    assert (ended.stdout, ended.returncode) == ("reading\n", -signal.SIGSEGV)


def test_new_memory_is_poisoned_and_no_better_aligned_than_promised(acl):
    tensor = acl.empty(X)
    assert is_poison(acl.peek(tensor))
    assert tensor.address % 128 == 64


def test_capacity_is_per_device(acl):
    before = acl.control.live()
    acl.control.set(capacity=acl.control.device_bytes(0) + 100)
    address = acl.malloc(100)
    assert acl.control.live()["device bytes"] == before["device bytes"] + 100
    with refusal(acl, "out of memory", 207001):
        acl.malloc(1)
    acl.aclrtFree(address)
    assert acl.control.live() == before
    on_first = acl.control.device_bytes(0)
    acl.new("aclrtCreateContext", 1)
    acl.control.set(capacity=acl.control.device_bytes(1) + 8)
    acl.malloc(8)
    assert acl.control.device_bytes(0) == on_first


def test_bad_allocations_and_frees(acl):
    with violation(acl, "0 bytes", 100000):
        acl.malloc(0)
    address = acl.malloc(128)
    with violation(acl, "not the start"):
        acl.aclrtFree(address + 64)
    with violation(acl, "not the start of a live pinned"):
        acl.aclrtFreeHost(address)
    acl.aclrtFree(address)
    with violation(acl, "not the start"):
        acl.aclrtFree(address)


def test_bad_copies(acl):
    address = acl.malloc(16)
    with violation(acl, "overrun"):
        acl.aclrtMemcpy(address, 32, X, 32, TO_DEVICE)
    with violation(acl, "do not fit"):
        acl.aclrtMemcpy(address, 8, X, 16, TO_DEVICE)
    with violation(acl, "expected host memory"):
        acl.aclrtMemcpy(address, 16, X, 16, TO_HOST)
    with violation(acl, "overlap"):
        acl.aclrtMemcpy(address, 8, address + 4, 8, WITHIN_DEVICE)
    acl.new("aclrtCreateContext", 1)
    with violation(acl, "expected memory of device 1"):
        acl.aclrtMemset(address, 16, 0, 16)


def test_a_free_before_queued_work_faults_at_the_sync(acl):
    x, y = negated(acl)
    acl.aclrtFree(x.address)
    with violation(acl, "freed", 507015):
        acl.read(y)


def test_a_sub_allocator_must_pad(acl):
    pool = acl.malloc(64)
    first, second = acl.view(pool, X), acl.view(pool + 32, X)
    acl.aclrtMemcpy(second.address, 32, X, 32, TO_DEVICE)
    acl.run("Neg", X, first)
    assert (acl.read(first) == -X).all()
    assert is_poison(acl.peek(second))


# Streams, events and graphs


def test_only_a_sync_of_its_own_stream_runs_work(acl):
    other = acl.new("aclrtCreateStream")
    _, y = negated(acl, other)
    assert is_poison(acl.read(y))
    acl.aclrtSynchronizeStream(other)
    assert (acl.peek(y) == -X).all()


def test_pinned_memory_is_read_and_written_at_the_sync(acl):
    source, target, tensor = acl.pinned(X), acl.pinned(0 * X), acl.empty(X)
    acl.aclrtMemcpyAsync(tensor.address, 32, source, 32, TO_DEVICE, acl.stream)
    acl.aclrtMemcpyAsync(target, 32, tensor.address, 32, TO_HOST, acl.stream)
    source[:] = 2
    assert (target == 0).all()
    acl.aclrtSynchronizeStream(acl.stream)
    assert (target == 2).all()

    acl.aclrtMemcpyAsync(tensor.address, 32, source, 32, TO_DEVICE, acl.stream)
    acl.aclrtFreeHost(source.ctypes.data)
    del source
    with violation(acl, "freed", 507015):
        acl.aclrtSynchronizeStream(acl.stream)


def test_a_pageable_copy_is_over_when_it_returns(acl):
    _, y = negated(acl)
    target = 0 * X
    acl.aclrtMemcpyAsync(target, 32, y.address, 32, TO_HOST, acl.stream)
    assert (target == -X).all()


def test_a_wait_runs_the_other_stream_up_to_the_record_and_no_further(acl):
    other, event = acl.new("aclrtCreateStream"), acl.new("aclrtCreateEventExWithFlag", SYNC)
    _, early = negated(acl, other)
    acl.aclrtRecordEvent(event, other)
    acl.aclrtStreamWaitEvent(acl.stream, event)
    _, late = negated(acl, other)
    acl.aclrtRecordEvent(event, other)
    assert (acl.read(early) == -X).all()
    assert is_poison(acl.peek(late))
    acl.aclrtSynchronizeEvent(event)
    assert (acl.peek(late) == -X).all()


def test_events_need_their_flags_and_a_sync(acl):
    start, end = (acl.new("aclrtCreateEventExWithFlag", TIME_LINE) for _ in range(2))
    with violation(acl, "without ACL_EVENT_SYNC"):
        acl.aclrtStreamWaitEvent(acl.stream, start)
    acl.aclrtRecordEvent(start, acl.stream)
    acl.aclrtRecordEvent(end, acl.stream)
    elapsed = np.array(-1, "f4")
    with violation(acl, "not been reached"):
        acl.aclrtEventElapsedTime(elapsed, start, end)
    acl.aclrtSynchronizeStream(acl.stream)
    acl.aclrtEventElapsedTime(elapsed, start, end)
    assert elapsed >= 0


def test_a_plain_event_is_not_reused_while_pending(acl):
    event = acl.new("aclrtCreateEvent")
    acl.aclrtRecordEvent(event, acl.stream)
    with violation(acl, "while it is pending"):
        acl.aclrtRecordEvent(event, acl.stream)


def test_a_graph_replays_with_the_addresses_that_it_captured(acl):
    x, y, elsewhere = acl.tensor(X), acl.empty(X), acl.empty(X)
    executor = repeatable(acl, "Neg", x, y)
    acl.aclmdlRICaptureBegin(acl.stream, GLOBAL)
    acl.launch("Neg", executor)
    graph = end_capture(acl)
    assert is_poison(acl.read(y))
    acl.aclSetOutputTensorAddr(executor, 0, y, elsewhere.address)
    acl.aclrtMemcpy(x.address, 32, 2 * X, 32, TO_DEVICE)
    acl.aclmdlRIExecuteAsync(graph, acl.stream)
    assert (acl.read(y) == -2 * X).all()
    assert is_poison(acl.peek(elsewhere))
    acl.aclmdlRIExecuteAsync(graph, acl.stream)
    with violation(acl, "before its replay"):
        acl.aclmdlRIDestroy(graph)


@pytest.mark.parametrize(
    ("status", "action"),
    [
        (107027, lambda acl, x: acl.aclrtSynchronizeStream(acl.stream)),
        (107041, lambda acl, x: acl.peek(x)),
        (107041, lambda acl, x: acl.aclrtMemcpyAsync(x.address, 4, X, 4, TO_DEVICE, acl.stream)),
    ],
    ids=["sync", "blocking copy", "pageable copy"],
)
def test_blocking_breaks_a_capture(acl, status, action):
    x = acl.tensor(X)
    acl.aclmdlRICaptureBegin(acl.stream, THREAD_LOCAL)
    with violation(acl, "capture", status):
        action(acl, x)
    with pytest.raises(AclError, match="507903"):
        end_capture(acl)


@pytest.mark.parametrize(("mode", "violations"), [(GLOBAL, 1), (THREAD_LOCAL, 0)])
def test_only_a_global_capture_binds_other_threads(acl, mode, violations):
    address = ctypes.c_void_p(acl.malloc(4))

    def fill():
        acl.aclrtSetCurrentContext(acl.context)
        return acl.library.aclrtMemset(address, ctypes.c_size_t(4), 0, ctypes.c_size_t(4))

    acl.aclmdlRICaptureBegin(acl.stream, mode)
    on_another_thread(fill)
    acl.library.aclmdlRICaptureEnd(ctypes.c_void_p(acl.stream), ctypes.byref(ctypes.c_void_p()))
    assert len(acl.control.violations()) == violations


# Initialisation, contexts and handles


def test_a_process_from_start_to_end(tmp_path):
    acl = Client(standin.copy_without("ascend", tmp_path, "aclmdlRI*"))
    assert not hasattr(acl.library, "aclmdlRIDestroy")
    with violation(acl, "aclInit", 100001):
        acl.aclrtSetDevice(0)
    acl.control.reset()
    acl.aclInit(None)
    with refusal(acl, "already", 100002):
        acl.aclInit(None)
    with refusal(acl, "no device 2", 107001):
        acl.aclrtSetDevice(2)
    acl.aclrtSetDevice(1)
    acl.aclrtSetDevice(1)
    acl.aclrtResetDevice(1)
    assert acl.control.live_handles() == {"context": 1}
    acl.aclrtResetDevice(1)
    acl.aclFinalize()
    assert acl.control.live() == {"device bytes": 0, "pinned bytes": 0}


def test_contexts_belong_to_threads_and_streams_to_contexts(acl):
    with refusal(acl, "no context", 107002):
        on_another_thread(lambda: acl.new("aclrtGetCurrentContext"))
    with violation(acl, "no context", 107002):
        on_another_thread(lambda: acl.malloc(4))
    acl.new("aclrtCreateContext", 0)
    with violation(acl, "another context", 107003):
        acl.aclrtDestroyStream(acl.stream)
    with violation(acl, "before its streams"):
        acl.aclrtDestroyContext(acl.context)


def test_handles_are_checked(acl):
    x, _ = negated(acl)
    with violation(acl, "found a handle of kind tensor"):
        acl.aclDestroyScalar(x)
    acl.aclDestroyTensor(x)
    with violation(acl, "found a destroyed handle"):
        acl.aclDestroyTensor(x)
    with violation(acl, "no sync has waited"):
        acl.aclrtDestroyStream(acl.stream)
    with violation(acl, "found a destroyed handle"):
        acl.aclrtSynchronizeStream(acl.stream)


def test_the_error_text_is_per_thread_and_read_once(acl):
    assert acl.library.aclrtSetDevice(7)
    assert on_another_thread(acl.recent_error) is None
    assert "no device 7" in acl.recent_error()
    assert acl.recent_error() is None


def test_threads_share_the_library_safely(acl):
    def work(device):
        acl.new("aclrtCreateContext", device % 2)
        stream = acl.new("aclrtCreateStream")
        results = [negated(acl, stream)[1] for _ in range(50)]
        acl.aclrtSynchronizeStream(stream)
        return all((acl.peek(y) == -X).all() for y in results)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(4)))
    assert acl.control.counts()["aclnnNeg"] == 200


# Tensors and executors


@pytest.mark.parametrize(
    ("words", "shift", "view"),
    [
        ("aligned", 16, {}),
        ("negative stride", 0, {"strides": [-1], "offset": 7}),
        ("outside its storage", 0, {"offset": 1}),
        ("outside its storage", 0, {"strides": [2]}),
    ],
)
def test_bad_tensors(acl, words, shift, view):
    with violation(acl, words):
        acl.view(acl.malloc(256) + shift, X, **view)


def test_storage_must_be_inside_its_allocation(acl):
    with violation(acl, "overrun"):
        acl.run("Neg", acl.view(acl.malloc(32), X, storage=9), X)


def test_phase_one_checks_its_arguments(acl):
    image, kernel = np.ones((1, 1, 4, 4), "f4"), np.ones((1, 1, 1, 1), "f4")
    convolved = [acl.tensor(image, NCHW), kernel, None, [1, 1], [0, 0], [1, 1], 0, [0, 0], 1, image]
    spaced = {"strides": [2], "storage": 16}
    for words, name, arguments in [
        ("dtype for self, found uint8", "Neg", [X.astype("u1")] * 2),
        ("dtype for other", "Mul", [X, X.astype("f2"), X]),
        ("shapes that broadcast", "Mul", [X, X[:3], X]),
        ("shape .8. for out", "Neg", [X, X[:4]]),
        ("rank of 0 to 8", "Neg", [np.ones([1] * 9)] * 2),
        ("not to overlap", "Neg", [X, acl.view(acl.malloc(32), X, strides=[0])]),
        ("contiguous", "SwiGlu", [acl.view(acl.malloc(64), X, **spaced), 0, X[:4]]),
        ("contiguous", "Cast", [acl.view(acl.malloc(16), X > 0, **spaced), "f4", X]),
        ("distinct axes", "Amax", [X, [0, -1], True, X[:1]]),
        ("approximate", "GeluV2", [X, -1, X]),
        ("format 0", "AvgPool2d", [image, [1], [1], [0], False, False, 0, 0, image]),
        ("other than HF32", "AvgPool2d", [image, [1], [1], [0], False, False, 0, 1, image]),
        ("format 0 for weight", "Convolution", [*convolved, 1]),
    ]:
        with refusal(acl, words):
            acl.plan(name, *arguments)


def test_operators_need_the_kernel_folder(acl, monkeypatch):
    monkeypatch.delenv("ASCEND_OPP_PATH")
    with refusal(acl, "ASCEND_OPP_PATH", 561107):
        acl.plan("Neg", X, X)


def test_phase_two_frees_a_one_shot_executor(acl):
    executor, _ = acl.plan("Neg", X, X)
    acl.launch("Neg", executor)
    with violation(acl, "found a destroyed handle"):
        acl.launch("Neg", executor)
    with violation(acl, "found a destroyed handle"):
        acl.aclDestroyAclOpExecutor(executor)
    with violation(acl, "is of aclnnNeg"):
        acl.launch("Abs", *acl.plan("Neg", X, X))


def test_repeatable_must_follow_phase_one(acl):
    first, second = acl.plan("Neg", X, X)[0], acl.plan("Neg", X, X)[0]
    with violation(acl, "directly follow"):
        acl.aclSetAclOpExecutorRepeatable(first)
    with violation(acl, "directly follow"):
        on_another_thread(lambda: acl.aclSetAclOpExecutorRepeatable(second))
    acl.aclSetAclOpExecutorRepeatable(second)


def test_repeatable_can_be_refused(acl):
    with refusal(acl, "cannot be repeated", 561000):
        repeatable(acl, "Exp", X.astype(float), X.astype(float))
    acl.control.set(refuse_repeatable="aclnnAbs,aclnnSinh")
    repeatable(acl, "Sin", X, X)
    with refusal(acl, "cannot be repeated", 561000):
        repeatable(acl, "Sinh", X, X)
    part = acl.view(acl.malloc(64), X, storage=16)
    repeatable(acl, "Neg", X, part)
    acl.control.set(chip="Ascend910A")
    with refusal(acl, "cannot be repeated", 561000):
        repeatable(acl, "Neg", X, part)


def test_addresses_stay_until_they_are_set(acl):
    a, b, y, new = acl.tensor(X), acl.tensor(X), acl.empty(X), acl.tensor(X + 1)
    with violation(acl, "not repeatable"):
        acl.aclSetInputTensorAddr(acl.plan("Mul", a, b, y)[0], 1, b, new.address)
    sharing = repeatable(acl, "Neg", b, y)
    executor = repeatable(acl, "Mul", a, b, y)
    acl.launch("Mul", executor)
    acl.aclSetInputTensorAddr(executor, 1, b, new.address)
    assert (acl.read(y) == X * X).all()
    acl.launch("Mul", executor)
    assert (acl.read(y) == X * (X + 1)).all()
    with violation(acl, "not at index 0"):
        acl.aclSetInputTensorAddr(executor, 0, b, new.address)
    with violation(acl, "not at index 2"):
        acl.aclSetOutputTensorAddr(executor, 2, y, new.address)
    with violation(acl, "changed through another"):
        acl.launch("Neg", sharing)
    acl.aclDestroyTensor(a)
    with violation(acl, "expected a live tensor"):
        acl.launch("Mul", executor)


def test_a_null_tensor_uses_up_an_index(acl):
    bias = acl.tensor(X)
    executor = repeatable(acl, "LayerNorm", X, [8], None, bias, 1e-5, X, None, None)
    acl.aclSetInputTensorAddr(executor, 2, bias, bias.address)
    with violation(acl, "not at index 1"):
        acl.aclSetInputTensorAddr(executor, 1, bias, bias.address)


def test_the_workspace_is_needed_and_used(acl):
    executor, size = acl.plan("Softmax", X, 0, X)
    with violation(acl, "expected a workspace"):
        acl.launch("Softmax", executor, size - 1)
    with violation(acl, "overrun"):
        acl.aclnnSoftmax(acl.malloc(size - 1), size, acl.plan("Softmax", X, 0, X)[0], acl.stream)
    workspace = acl.tensor(np.zeros(size, "u1"))
    acl.aclnnSoftmax(workspace.address, size, acl.plan("Softmax", X, 0, X)[0], acl.stream)
    assert is_poison(acl.read(workspace))
    acl.control.set(workspace_bytes=96)
    assert acl.plan("Neg", X, X)[1] == 96


def test_only_element_wise_operators_work_in_place(acl):
    x = acl.tensor(X)
    acl.run("Neg", x, x)
    assert (acl.read(x) == -X).all()
    with violation(acl, "out overlaps self"):
        acl.run("Softmax", x, 0, x)
    with violation(acl, "out overlaps self"):
        acl.run("Neg", acl.view(x.address, X[1:], offset=1, storage=8), acl.view(x.address, X[1:]))


@pytest.mark.parametrize(("math", "least", "most"), [(0, 0, 1e-6), (1, 1e-4, 1e-3)])
def test_cube_math_type_decides_the_precision(acl, math, least, most):
    y, exact = acl.empty(SQUARE), SQUARE.astype("f8") @ SQUARE
    acl.run("Matmul", SQUARE, SQUARE, y, math)
    assert least < np.linalg.norm(acl.read(y) - exact) / np.linalg.norm(exact) < most


@pytest.mark.parametrize("chip", ["Ascend310P3", "Ascend910A"])
def test_older_chips_lack_bfloat16_and_float32_products(acl, chip):
    acl.control.set(chip=chip)
    with refusal(acl, "found bfloat16"):
        acl.plan("Neg", *[X.astype(ml_dtypes.bfloat16)] * 2)
    with refusal(acl, "cubeMathType"):
        acl.plan("Matmul", SQUARE, SQUARE, SQUARE, 0)


@pytest.mark.parametrize("index", [8, -1])
def test_a_bad_index_faults_at_the_sync(acl, index):
    acl.run("GatherV2", X, 0, np.array([index]), X[:1])
    with refusal(acl, f"aclnnGatherV2: index {index}", 507015):
        acl.aclrtSynchronizeStream(acl.stream)
    acl.aclrtSynchronizeStream(acl.stream)


def test_what_is_not_promised_is_unfriendly(acl):
    y = acl.empty(np.zeros(2, "i4"))
    acl.run("Cast", np.array([1e10, np.nan], "f4"), "i4", y)
    assert acl.read(y).tolist() == [0x5A5A5A5A, 0]
    acl.run("FloorDivide", np.ones(2, "i4"), np.zeros(2, "i4"), y)
    assert acl.read(y).all()
    acl.run("InplaceIndexCopy", y, 0, np.array([0, 0]), np.array([1, 2], "i4"))
    assert acl.read(y)[0] == 1
    order = acl.empty(np.zeros(2, "i8"))
    acl.run("Sort", np.ones(2, "i4"), False, 0, False, y, order)
    assert acl.read(order).tolist() == [1, 0]
    angles = acl.tensor(np.array([1e7, 2e7], "f4"))
    acl.run("Sin", angles, angles)
    assert (abs(acl.read(angles)) <= 1).tolist() == [True, False]


@pytest.mark.parametrize(("bias_shape", "expected"), [((1,), 1), ((2, 1), 0)])
def test_addmm_rounds_the_product_unless_the_bias_is_a_row(acl, bias_shape, expected):
    y, column = acl.empty(np.zeros((2, 1), "f2")), np.array([[2048], [1]], "f2")
    acl.run("Addmm", np.full(bias_shape, -2048, "f2"), np.ones((2, 2), "f2"), column, 1, 1, y, 0)
    assert (acl.read(y) == expected).all()


# Fault injection


def test_the_nth_call_fails_once_and_does_nothing(acl):
    before = acl.control.device_bytes()
    acl.control.clear_calls()
    acl.control.fail_call(2)
    acl.malloc(1)
    assert acl.control.failed_call() is None
    with refusal(acl, "injected", 507000):
        acl.malloc(10)
    acl.aclrtFree(acl.malloc(100))
    assert acl.control.device_bytes() == before + 1
    assert acl.control.calls() == ["aclrtMalloc"] * 3 + ["aclrtFree"]


def test_a_failing_free_or_sync_does_its_work(acl):
    acl.control.fail_call(name="aclrtSynchronizeStream")
    _, y = negated(acl)
    with refusal(acl, "injected", 507000):
        acl.read(y)
    assert (acl.peek(y) == -X).all()
    before = acl.control.device_bytes()
    acl.control.fail_call()
    with refusal(acl, "injected", 507000):
        acl.aclrtFree(y.address)
    assert (acl.control.failed_call(), acl.control.device_bytes()) == ("aclrtFree", before - 32)


def test_the_nth_kernel_faults_at_the_sync(acl):
    acl.control.fault_kernel(2)
    results = [negated(acl)[1] for _ in range(3)]
    with refusal(acl, "injected fault in aclnnNeg", 507015):
        acl.aclrtSynchronizeStream(acl.stream)
    assert [is_poison(acl.peek(y)) for y in results] == [False, True, False]


def test_switches_come_from_the_environment_too(acl, monkeypatch):
    monkeypatch.setenv("STANDIN_NO_CAPTURE", "1")
    with refusal(acl, "cannot capture", 207000):
        acl.aclmdlRICaptureBegin(acl.stream, GLOBAL)
