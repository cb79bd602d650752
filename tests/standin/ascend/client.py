"""Calls the stand-in through ctypes, for the tests of the stand-in itself."""

import ctypes
import functools
from ctypes import byref, c_bool, c_double, c_int, c_int8, c_int64, c_uint64, c_void_p
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import pytest

from standin.ascend import operators
from standin.building import copy_without, environment
from standin.control import Control

DTYPES = {
    np.dtype(dtype): code
    for dtype, code in [
        *[("f4", 0), ("f2", 1), ("i1", 2), ("i4", 3), ("u1", 4), ("i2", 6), ("u2", 7)],
        *[("u4", 8), ("i8", 9), ("u8", 10), ("f8", 11), ("?", 12), (ml_dtypes.bfloat16, 27)],
    ]
}
NCHW, ND, NCDHW, NCL = 0, 2, 30, 47
TO_DEVICE, TO_HOST, WITHIN_DEVICE = 1, 2, 3
PLAIN = {"int64_t": c_int64, "int8_t": c_int8, "bool": c_bool, "double": c_double}
PLAIN["char"] = str.encode


class AclError(Exception):
    """Its text starts with the status."""


@dataclass
class Tensor:
    _as_parameter_: c_void_p
    address: int
    like: np.ndarray


class Client:
    """`client.aclrtFree(address)` makes that call, and raises AclError unless it succeeds."""

    def __init__(self, sdk):
        self.sdk = sdk
        self.control = Control(sdk)
        self.library = self.control.library
        self.parameters = {name: listed.split(",") for name, _, listed in operators()}
        self.context = self.stream = None

    def __getattr__(self, name):
        function = getattr(self.library, name)
        creates = name.startswith("aclCreate")
        function.restype = c_void_p if creates else c_int

        def call(*arguments):
            result = function(*map(_widened, arguments))
            if result is None or (result and not creates):
                raise AclError(f"{result} {self.recent_error()}")
            return c_void_p(result)

        return call

    def recent_error(self):
        self.library.aclGetRecentErrMsg.restype = ctypes.c_char_p
        message = self.library.aclGetRecentErrMsg()
        return message and message.decode()

    def new(self, name, *arguments):
        """What the call returns through its first parameter."""
        result = c_void_p()
        getattr(self, name)(byref(result), *arguments)
        return result.value

    def malloc(self, size):
        return self.new("aclrtMalloc", size, 0)

    def pinned(self, values):
        memory = (ctypes.c_float * len(values)).from_address(
            self.new("aclrtMallocHost", 4 * len(values))
        )
        memory[:] = values
        return np.ctypeslib.as_array(memory)

    def view(self, address, like, strides=None, offset=0, storage=None, format=ND):
        storage = [storage or like.size]
        arguments = [_sizes(like.shape), like.ndim, DTYPES[like.dtype], _sizes(strides), offset]
        handle = self.aclCreateTensor(*arguments, format, _sizes(storage), 1, address)
        return Tensor(handle, address, like)

    def empty(self, like, format=ND):
        return self.view(self.malloc(like.nbytes), like, format=format)

    def tensor(self, array, format=ND):
        array = np.array(array, order="C")
        tensor = self.empty(array, format)
        self.aclrtMemcpy(tensor.address, array.nbytes, array, array.nbytes, TO_DEVICE)
        return tensor

    def peek(self, tensor):
        """The tensor's memory as it is now, without a sync."""
        array = np.empty(tensor.like.shape, tensor.like.dtype)
        self.aclrtMemcpy(array, array.nbytes, tensor.address, array.nbytes, TO_HOST)
        return array

    def read(self, tensor):
        self.aclrtSynchronizeStream(self.stream)
        return self.peek(tensor)

    def plan(self, name, *arguments):
        """Phase 1: the executor and its workspace's size."""
        pairs = zip(self.parameters[name], arguments, strict=True)
        converted = [self._argument(parameter.split(), value) for parameter, value in pairs]
        size, executor = c_uint64(), c_void_p()
        getattr(self, f"aclnn{name}GetWorkspaceSize")(*converted, byref(size), byref(executor))
        return executor, size.value

    def launch(self, name, executor, size=0, stream=None):
        workspace = self.malloc(size) if size else None
        getattr(self, f"aclnn{name}")(workspace, size, executor, stream or self.stream)

    def run(self, name, *arguments, stream=None):
        self.launch(name, *self.plan(name, *arguments), stream)

    def _argument(self, words, value):
        if value is None or isinstance(value, Tensor):
            return value
        if "aclTensor" in words:
            return self.tensor(value)
        if "aclScalar" in words:
            return self.aclCreateScalar(np.array(value), DTYPES[np.array(value).dtype])
        if "aclIntArray" in words:
            return self.aclCreateIntArray(_sizes(value), len(value))
        if "aclDataType" in words:
            return DTYPES[np.dtype(value)]
        return PLAIN[words[0]](value)


def _sizes(values):
    return None if values is None else (c_int64 * len(values))(*values)


def _widened(argument):
    """Without declared parameters, ctypes would cut an int to 32 bits."""
    if isinstance(argument, np.ndarray):
        return argument.ctypes.data_as(c_void_p)
    return c_int64(argument) if isinstance(argument, int) else argument


@pytest.fixture(name="acl")
def acl_fixture(tmp_path_factory, monkeypatch):
    """A client with a context and a stream of its own, and default switches."""
    client = _private_client(tmp_path_factory.getbasetemp() / "private-ascend-sdk")
    for name, value in environment("ascend", client.sdk).items():
        monkeypatch.setenv(name, value)
    client.control.reset()
    client.context = client.new("aclrtCreateContext", 0)
    client.stream = client.new("aclrtCreateStream")
    return client


@functools.cache
def _private_client(folder):
    """On a copy of the SDK, so that the backend's tests do not see rules broken here, or leaks."""
    client = Client(copy_without("ascend", folder))
    client.aclInit(None)
    return client
