"""DLPack for device tensors. Capsules are read here by the offsets of dlpack.h."""

import ctypes
import gc
import struct

import ml_dtypes
import numpy as np
import pytest

import backends
import opgraph as og
from support import assert_same, noise

CUDA, EXTENSION_DEVICE = 2, 12

pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@pytest.fixture
def context(vendor, monkeypatch):
    """On a device with a DLPack type, which is lent one if it has none."""
    context = og.Context(vendor, memory=og.MemoryManager(vendor))
    monkeypatch.setattr(
        context.device, "dlpack_type", context.device.dlpack_type or EXTENSION_DEVICE
    )
    return context


@pytest.mark.parametrize(
    "dtype, code, bits",
    [
        (np.float32, 2, 32),
        (ml_dtypes.bfloat16, 4, 16),
        (np.int8, 0, 8),
        (np.uint64, 1, 64),
        (bool, 6, 8),
    ],
)
def test_a_capsule_describes_the_tensor_and_keeps_it_alive(context, dtype, code, bits):
    values = np.arange(6).reshape(2, 3).astype(dtype)
    tensor = context.tensor(values)
    address, capsule = tensor.data_ptr, tensor.__dlpack__(stream=None, max_version=(1, 0))
    *fields, shape, _, offset = struct.unpack(
        "PiiiBBHPPQ", ctypes.string_at(pointer_in(capsule, b"dltensor"), 48)
    )
    assert (*fields, offset) == (address, context.device.dlpack_type, 0, 2, code, bits, 1, 0)
    assert struct.unpack("qq", ctypes.string_at(shape, 16)) == (2, 3)
    shared = context.from_dlpack(tensor)
    del tensor, capsule
    assert (shared.data_ptr, context.memory.stats().blocks) == (address, 1)
    assert_same(shared.numpy(), values)
    del shared
    gc.collect()
    assert context.memory.stats().blocks == 0


@pytest.mark.parametrize("vendor", ["musa"], indirect=True)  # its runtime is like CUDA's
@pytest.mark.parametrize("stream, waits", [(None, 1), (1, 1), (-1, 0), (0x7000, 0)])
def test_memory_lent_to_cudas_default_stream_is_kept_until_that_is_idle(
    context, standin, monkeypatch, stream, waits
):
    monkeypatch.setattr(context.device, "dlpack_type", CUDA)
    capsule = context.tensor(noise(2)).__dlpack__(stream=stream)
    dispose, blocks = context.device.dispose, []

    def spy(*arguments):
        dispose(*arguments)
        blocks.append(context.memory.stats().blocks)

    gc.collect()
    standin.clear_calls()
    monkeypatch.setattr(context.device, "dispose", spy)
    del capsule
    assert (backends.count("musa", "sync"), blocks) == (waits, [1] * waits)
    assert context.memory.stats().blocks == 0


def test_a_borrowed_tensor_feeds_a_run(context):
    (y,) = og.ops.Negative().forward([context.from_dlpack(context.tensor(noise(2, 3)))], context)
    assert_same(np.from_dlpack(y, device="cpu"), -noise(2, 3))


def test_a_tensor_from_elsewhere_is_refused(context):
    with pytest.raises(og.ArgumentError, match=r"expected the DLPack device.*found \(1, 0\)"):
        context.from_dlpack(noise(2))
    with pytest.raises(og.ArgumentError, match="in host memory"):
        og.Tensor.from_dlpack(context.tensor(noise(2)))


def test_a_view_is_refused(context):
    class Transposed:
        def __dlpack_device__(self):
            return context.device.dlpack_device()

        def __dlpack__(self, stream):
            return noise(2, 3).T.__dlpack__()

    with pytest.raises(og.ArgumentError, match=r"contiguous tensor, found the strides \[1, 3\]"):
        context.from_dlpack(Transposed())


def test_a_device_without_a_type_says_so(context, monkeypatch):
    monkeypatch.setattr(context.device, "dlpack_type", 0)
    with pytest.raises(og.BackendError, match="DLPack has no device type"):
        context.tensor(noise(2)).__dlpack__()
