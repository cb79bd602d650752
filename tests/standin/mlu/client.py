"""Calls the stand-in through ctypes, for the tests of the stand-in itself."""

import functools
import shutil
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_float, c_int, c_int64, c_void_p
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest

from standin.building import build
from standin.control import Control
from standin.mlu import VARIANTS

BF16 = np.dtype(ml_dtypes.bfloat16)
CODES = {"f2": 1, "f4": 2, "i1": 3, "i2": 4, "i4": 6, "u1": 7, "?": 8, "i8": 9, "f8": 14, BF16: 17}
DTYPES = {np.dtype(dtype): code for dtype, code in CODES.items()}
NHWC, ARRAY = 1, 4
HOST_TO_DEVICE, DEVICE_TO_DEVICE, DEVICE_TO_HOST = 0, 1, 2
ONE, ZERO = byref(c_float(1)), byref(c_float(0))
# Stands for an address and a size that are enough for any operator.
WORKSPACE = object()


class NeuwareError(Exception):
    """Its text starts with the status."""


@dataclass
class Tensor:
    """As an argument it is two: the descriptor, then the address."""

    descriptor: int
    address: int
    like: np.ndarray


@dataclass
class Result:
    """Among the arguments of `Client.apply`, an output."""

    like: np.ndarray
    layout: int = ARRAY


class Client:
    """`client.cnrtFree(address)` makes that call, and raises NeuwareError unless it succeeds."""

    def __init__(self, sdk, major):
        self.sdk, self.major, self.control = sdk, major, Control(sdk)
        self.control.library.cnrtGetErrorStr.restype = c_char_p
        self.queue = self.handle = None

    def __getattr__(self, name):
        return functools.partial(self.call, getattr(self.control.library, name))

    def call(self, function, *arguments):
        words = [word for argument in arguments for word in self._words(argument)]
        if status := function(*words):
            raise NeuwareError(f"{status} {self.control.library.cnrtGetErrorStr(status).decode()}")

    def _words(self, argument):
        match argument:
            case Tensor():
                return [c_void_p(argument.descriptor), c_void_p(argument.address)]
            case np.ndarray():
                return [argument.ctypes.data_as(c_void_p)]
            case list():
                return [(c_int * len(argument))(*argument)]
            case int() | float():
                return [(c_float if isinstance(argument, float) else c_int64)(argument)]
        if argument is WORKSPACE:
            return [c_void_p(self.new("cnrtMalloc", 8192)), c_int64(8192)]
        return [argument]

    def by_major(self, first, second):
        return first if self.major == "1" else second

    def new(self, name, *arguments):
        made = c_int64()
        getattr(self, name)(byref(made), *arguments)
        return made.value

    def descriptor(self, operator, setter, *settings):
        made = self.new(f"cnnlCreate{operator}Descriptor")
        getattr(self, f"cnnlSet{setter}")(made, *settings)
        return made

    def size(self, name, *arguments):
        """The answer of a workspace query, to which tensors give only their descriptors."""
        size = c_int64()
        described = [getattr(argument, "descriptor", argument) for argument in arguments]
        getattr(self, f"cnnlGet{name}")(self.handle, *described, byref(size))
        return size.value

    def view(self, address, like, layout=ARRAY):
        """With the shape and strides of `like`."""
        sizes = np.array(like.shape, "i8"), np.array(like.strides, "i8") // like.itemsize
        settings = [layout, DTYPES[like.dtype], like.ndim, *sizes]
        return Tensor(self.descriptor("Tensor", "TensorDescriptorEx_v2", *settings), address, like)

    def empty(self, like, layout=ARRAY):
        return self.view(self.new("cnrtMalloc", like.nbytes), like.copy(), layout)

    def tensor(self, array, layout=ARRAY):
        tensor = self.empty(array, layout)
        self.cnrtMemcpy(tensor.address, tensor.like, array.nbytes, HOST_TO_DEVICE)
        return tensor

    def read(self, tensor, sync=True):
        if sync:
            self.cnrtQueueSync(self.queue)
        array = tensor.like.copy()
        self.cnrtMemcpy(array, tensor.address, array.nbytes, DEVICE_TO_HOST)
        return array

    def apply(self, name, *arguments):
        """Runs an operator on arrays, and returns what it wrote to the first Result."""
        placed, results = [], []
        for argument in arguments:
            if isinstance(argument, Result):
                results.append(argument := self.empty(argument.like, argument.layout))
            placed.append(self.tensor(argument) if isinstance(argument, np.ndarray) else argument)
        getattr(self, f"cnnl{name}")(self.handle, *placed)
        return self.read(results[0])

    @contextmanager
    def breaking(self, words, status=r"\d+"):
        """The block must fail a call, and be recorded as a violation."""
        with pytest.raises(NeuwareError, match=f"^{status} .*{words}"):
            yield
        assert words in self.control.violations()[-1]


@functools.cache
def _client(major, folder):
    # A library is loaded once for each path, so a copy keeps broken rules from other tests.
    return Client(shutil.copytree(build("mlu", major), folder / f"mlu-{major}", True), major)


def _connected(major, factory):
    client = _client(major, factory.getbasetemp())
    client.control.reset()
    client.cnrtSetDevice(0)
    client.control.library.cnrtGetLastError()
    client.queue, client.handle = client.new("cnrtQueueCreate"), client.new("cnnlCreate")
    client.cnnlSetQueue(client.handle, client.queue)
    return client


@pytest.fixture(name="mlu")
def mlu_fixture(tmp_path_factory):
    """A client on device 0, with a new queue and handle, and default switches."""
    return _connected(VARIANTS[0], tmp_path_factory)


@pytest.fixture(name="cnnl", params=VARIANTS)
def cnnl_fixture(request, tmp_path_factory):
    """The same, for each major version of CNNL."""
    return _connected(request.param, tmp_path_factory)
