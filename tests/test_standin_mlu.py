"""Each guard of the MLU stand-in's CNRT and CNNL fires."""

from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_float, c_int, c_int64

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from standin.mlu.client import (  # noqa: F401
    BF16,
    DEVICE_TO_DEVICE,
    DEVICE_TO_HOST,
    HOST_TO_DEVICE,
    NHWC,
    ONE,
    WORKSPACE,
    ZERO,
    NeuwareError,
    Result,
    cnnl_fixture,
    mlu_fixture,
)

X = np.arange(-3, 5, dtype="f4")
GLOBAL, THREAD_LOCAL, RELAXED = 0, 1, 2


def negate(mlu, x=None, y=None):
    y = y or mlu.empty(X)
    mlu.cnnlNegTensor(mlu.handle, x or mlu.tensor(X), y)
    return y


def test_each_thread_must_set_its_device(mlu):
    with ThreadPoolExecutor(1) as pool, mlu.breaking("has not called cnrtSetDevice"):
        pool.submit(mlu.new, "cnrtQueueCreate").result()


def test_objects_belong_to_the_device_that_was_current(mlu):
    x, notifier = mlu.tensor(X), mlu.new("cnrtNotifierCreate")
    mlu.cnrtSetDevice(1)
    for words, action in {
        "the queue is of device 0": lambda: mlu.cnrtQueueSync(mlu.queue),
        "the notifier is of device 0": lambda: mlu.cnrtWaitNotifier(notifier),
        "the CNNL handle is of device 0": lambda: negate(mlu),
        "found that of device 0": lambda: mlu.cnrtFree(x.address),
    }.items():
        with mlu.breaking(words):
            action()


@pytest.mark.parametrize(
    ("switches", "call", "status"),
    [
        ({}, ("cnrtSetDevice", 2), 100005),
        ({"device_count": 0}, ("cnrtGetDeviceCount", byref(c_int())), 100004),
        ({"capacity": 64}, ("cnrtMalloc", byref(c_int64()), 65), 100100),
    ],
)
def test_a_correct_program_may_be_refused(mlu, switches, call, status):
    mlu.control.set(**switches)
    with pytest.raises(NeuwareError, match=f"^{status} "):
        getattr(mlu, call[0])(*call[1:])
    assert [mlu.control.library.cnrtGetLastError() for _ in range(2)] == [status, 0]
    assert mlu.control.violations() == []


@pytest.mark.parametrize(
    ("switches", "expected"),
    [
        ({}, [592, 524288, 1, 12, 8, 4]),
        ({"chip": "mtp_372", "clusters": 3}, [372, 786432, 0, 3, 2, 4]),
    ],
)
def test_attributes_follow_the_chip(mlu, switches, expected):
    mlu.control.set(**switches)
    attributes = [0x20A, 0x302, 0x07, 0x205, 0x209, 0x206]
    assert [mlu.new("cnrtDeviceGetAttribute", code, 0) for code in attributes] == expected


def test_a_queued_copy_reads_its_source_at_the_sync(mlu):
    source, first, second = X.copy(), mlu.empty(X), mlu.empty(X)
    mlu.cnrtMemcpyAsync(first.address, source, X.nbytes, mlu.queue, HOST_TO_DEVICE)
    mlu.cnrtMemcpyAsync(second.address, first.address, X.nbytes, mlu.queue, DEVICE_TO_DEVICE)
    source += 1
    assert np.isnan(mlu.read(second, sync=False)).all()
    assert_array_equal(mlu.read(second), X + 1)


def test_a_copy_in_the_manner_of_cuda_is_refused(mlu):
    x = mlu.empty(X)
    with mlu.breaking("is not device memory"):
        mlu.cnrtMemcpy(x.address, X, X.nbytes, 1)
    with mlu.breaking("a direction from 0 to 2"):
        mlu.cnrtMemcpy(x.address, x.address, X.nbytes, 3)
    with mlu.breaking("expected a live stream"):
        mlu.cnrtMemcpyAsync(X.copy(), x.address, X.nbytes, DEVICE_TO_HOST, mlu.queue)


def test_a_notifier_orders_two_queues(mlu):
    y, other, notifier = negate(mlu), mlu.new("cnrtQueueCreate"), mlu.new("cnrtNotifierCreate")
    mlu.cnrtPlaceNotifier(notifier, mlu.queue)
    mlu.cnrtQueueSync(other)
    assert np.isnan(mlu.read(y, sync=False)).all()
    mlu.cnrtQueueWaitNotifier(notifier, other, 0)
    mlu.cnrtQueueSync(other)
    assert_array_equal(mlu.read(y, sync=False), -X)


def test_duration_is_in_microseconds_and_needs_one_queue(mlu):
    start, end = mlu.new("cnrtNotifierCreate"), mlu.new("cnrtNotifierCreate")
    micro, milli = c_float(), c_float()
    mlu.cnrtPlaceNotifier(start, mlu.queue)
    negate(mlu)
    mlu.cnrtPlaceNotifier(end, mlu.queue)
    with mlu.breaking("has not been reached"):
        mlu.cnrtNotifierDuration(start, end, byref(micro))
    mlu.cnrtWaitNotifier(end)
    mlu.cnrtNotifierDuration(start, end, byref(micro))
    mlu.cnrtNotifierElapsedTime(start, end, byref(milli))
    assert micro.value == pytest.approx(1000 * milli.value)
    mlu.cnrtPlaceNotifier(end, mlu.new("cnrtQueueCreate"))
    mlu.cnrtWaitNotifier(end)
    with mlu.breaking("of two queues"):
        mlu.cnrtNotifierDuration(start, end, byref(micro))


def test_a_busy_queue_may_not_be_destroyed(mlu):
    negate(mlu)
    with mlu.breaking("no sync has waited for"):
        mlu.cnrtQueueDestroy(mlu.queue)


def test_captured_work_runs_only_when_invoked(mlu):
    topo = c_int64()
    mlu.cnrtQueueBeginCapture(mlu.queue, RELAXED)
    y = negate(mlu)
    mlu.cnrtQueueEndCapture(mlu.queue, byref(topo))
    entity = mlu.new("cnrtTaskTopoInstantiate", topo, None, None, 0)
    mlu.cnrtTaskTopoDestroy(topo)
    assert np.isnan(mlu.read(y)).all()
    mlu.cnrtTaskTopoEntityInvoke(entity, mlu.queue)
    assert_array_equal(mlu.read(y), -X)


def test_the_limits_of_capture(mlu):
    with mlu.breaking("only the Global and Relaxed", 100050):
        mlu.cnrtQueueBeginCapture(mlu.queue, THREAD_LOCAL)
    with mlu.breaking("found NULL"):
        mlu.cnrtQueueBeginCapture(None, GLOBAL)
    mlu.cnrtQueueBeginCapture(mlu.queue, GLOBAL)
    with mlu.breaking("a blocking call during a capture", 100360):
        mlu.new("cnrtMalloc", 4)
    with pytest.raises(NeuwareError, match=r"^100361 "):
        mlu.cnrtQueueEndCapture(mlu.queue, byref(c_int64()))


def test_each_major_version_has_only_its_own_forms(cnnl):
    names = ["Exp", "Exp_v2", "Div_v3", "Div_v2", "CreateMatMulAlgo", "MatMulAlgoCreate"]
    present = [name for name in names if hasattr(cnnl.control.library, f"cnnl{name}")]
    assert present == cnnl.by_major(names[1::2], names[::2])
    version = [c_int() for _ in range(3)]
    cnnl.control.library.cnnlGetLibVersion(*map(byref, version))
    assert version[0].value == int(cnnl.major)


def test_a_descriptor_is_set_once_between_resets(mlu):
    x = mlu.tensor(X)
    again = [x.descriptor, 4, 2, 1, np.array([8]), np.array([1])]
    with mlu.breaking("cnnlResetTensorDescriptor before"):
        mlu.cnnlSetTensorDescriptorEx_v2(*again)
    mlu.cnnlResetTensorDescriptor(x.descriptor)
    with mlu.breaking("a tensor descriptor that has been set"):
        negate(mlu, x)
    mlu.cnnlSetTensorDescriptorEx_v2(*again)
    y = negate(mlu, x)
    mlu.cnnlDestroyTensorDescriptor(x.descriptor)
    assert_array_equal(mlu.read(y), -X)
    with mlu.breaking("found a destroyed handle"):
        negate(mlu, x)


def added(mlu, a, *scalars, compute=2):
    how = mlu.descriptor("OpTensor", "OpTensorDescriptor", 0, compute, 0)
    mlu.apply("OpTensor", how, scalars[0], a, scalars[0], a, WORKSPACE, scalars[1], Result(a))


def softmax(mlu, x, alpha=None):
    mlu.apply("SoftmaxForward", 1, 0, alpha, x, None, Result(x))


def rms_norm(mlu, bias=None, saved=None):
    x, norm = X[None], mlu.new("cnnlCreateNormDesc")
    arguments = [1, 0.0, norm, x, X, bias, WORKSPACE, Result(x), mlu.view(saved, X[:1])]
    mlu.apply("RmsNormForward_v2", *arguments)


MISUSES = {
    "a rank from 1 to 8, found 0": lambda mlu: mlu.empty(np.zeros((), "f4")),
    "a rank from 1 to 8, found 9": lambda mlu: mlu.empty(np.zeros([1] * 9, "f4")),
    "no negative size or stride": lambda mlu: mlu.view(0, X[::-1]),
    "to be dense": lambda mlu: negate(mlu, mlu.view(mlu.empty(X).address, X[::2])),
    "in layout 4, found 1": lambda mlu: negate(mlu, mlu.tensor(X, NHWC)),
    "y of shape": lambda mlu: negate(mlu, y=mlu.empty(X[:4])),
    "aligned to its elements": lambda mlu: negate(mlu, mlu.view(mlu.empty(X).address + 1, X[:4])),
    "overrun a device allocation": lambda mlu: negate(mlu, mlu.view(mlu.empty(X[:4]).address, X)),
    "y not to overlap x": lambda mlu: negate(
        mlu, mlu.view(start := mlu.empty(X).address, X[:4]), mlu.view(start + 4, X[:4])
    ),
    "no two elements of y in one place": lambda mlu: mlu.cnnlCopy_v2(
        mlu.handle,
        mlu.tensor(X),
        mlu.view(mlu.empty(X).address, np.broadcast_to(X[0], 8)),
        WORKSPACE,
    ),
    "a live stream, found NULL": lambda mlu: mlu.cnnlAbs(
        mlu.new("cnnlCreate"), mlu.tensor(X), mlu.empty(X)
    ),
    "to broadcast with": lambda mlu: mlu.apply("Maximum", X, X[:3], Result(X), WORKSPACE),
    "alpha1 to be 1 as int32": lambda mlu: added(mlu, X.astype("i4"), ONE, ZERO, compute=6),
    "a compute type that suits int32": lambda mlu: added(mlu, X.astype("i4"), ONE, ZERO),
    "beta to be 0": lambda mlu: added(mlu, X, ONE, ONE),
    "x of rank 3": lambda mlu: softmax(mlu, X),
    "NULL for a parameter": lambda mlu: softmax(mlu, X[None, None], ONE),
    "is not device memory": rms_norm,
    "parameter that is not used": lambda mlu: rms_norm(mlu, bias=mlu.tensor(X).address),
    "a known mode, found -1": lambda mlu: mlu.apply(
        "TrigonForward", mlu.new("cnnlCreateTrigonDescriptor"), X, Result(X)
    ),
    "an attribute of 1 bytes, found 4": lambda mlu: mlu.descriptor(
        "Activation", "ActivationDescAttr", 3, [0], 4
    ),
    "all that pooling has": lambda mlu: mlu.descriptor(
        "Pooling", "Pooling2dDescriptor_v2", 0, 1, 2, 2, 0, 0, 0, 0, 1, 1, 1, 1, 0
    ),
}


@pytest.mark.parametrize("words", MISUSES)
def test_a_misuse_of_cnnl_is_a_violation(mlu, words):
    with mlu.breaking(words, 3):
        MISUSES[words](mlu)


@pytest.mark.parametrize(("chip", "dtype"), [("mtp_592", "f8"), ("mtp_372", BF16)])
def test_a_dtype_that_an_operator_lacks_only_fails_the_call(mlu, chip, dtype):
    mlu.control.set(chip=chip)
    with pytest.raises(NeuwareError, match=f"^3 .*x cannot be {np.dtype(dtype)}"):
        mlu.apply("Floor", X.astype(dtype), Result(X.astype(dtype)))
    assert mlu.control.violations() == []


def test_a_workspace_is_needed_whole_and_is_overwritten(mlu):
    x, y = mlu.tensor(X), mlu.empty(X)
    size = mlu.size("CopyWorkspaceSize", x, y)
    room = mlu.tensor(np.zeros(size, "u1"))
    for words, source, workspace in [
        (f"a workspace of {size} bytes", x, (room.address, size - 1)),
        ("overrun a device allocation", x, (room.address + 1, size)),
        ("the workspace not to overlap x", mlu.view(room.address, X), (room.address, size)),
    ]:
        with mlu.breaking(words):
            mlu.cnnlCopy_v2(mlu.handle, source, y, *workspace)
    mlu.cnnlCopy_v2(mlu.handle, x, y, room.address, size)
    assert_array_equal(mlu.read(room), 255)


def test_a_copy_may_interleave_with_its_source_but_not_meet_it(mlu):
    x, half = mlu.tensor(X), X.reshape(2, 4)[:, :2]
    left, middle, right = (mlu.view(x.address + offset, half) for offset in (0, 4, 8))
    with mlu.breaking("y not to overlap x"):
        mlu.cnnlCopy_v2(mlu.handle, middle, left, WORKSPACE)
    mlu.cnnlCopy_v2(mlu.handle, left, right, WORKSPACE)
    assert_array_equal(mlu.read(x), np.tile(half, 2).ravel())


def test_with_an_empty_operand_nothing_is_written(mlu):
    how = mlu.descriptor("Reduce", "ReduceDescriptor_v2", [0], 1, 0, 2, 0, 0, 0, 0.0)
    arguments = [how, mlu.view(0, X[:0]), None, None, WORKSPACE, Result(X[:1]), None, None]
    assert np.isnan(mlu.apply("Reduce_v2", *arguments))


@pytest.mark.parametrize("index", [-1, 8])
def test_an_index_out_of_range_faults_at_the_sync(mlu, index):
    with pytest.raises(NeuwareError, match=f"^632015 cnrtQueueSync.*index {index} is outside"):
        mlu.apply("IndexSelect", 0, X, np.array([index]), Result(X[:1]))
