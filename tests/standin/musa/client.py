"""Calls the stand-in through ctypes, for the tests of the stand-in itself."""

import ctypes
import functools
import subprocess
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_int64, c_void_p
from pathlib import Path

import numpy as np
import pytest

from standin.building import copy_without
from standin.control import Control

SAMPLES = Path(__file__).with_name("samples") / "kernels.mu"
TO_DEVICE, TO_HOST, WITHIN_DEVICE = 1, 2, 3


class MusaError(Exception):
    """Its text starts with the status."""


class Client:
    """`client.musaFree(address)` makes that call, and raises MusaError unless it succeeds."""

    def __init__(self, sdk):
        self.sdk = sdk
        self.control = Control(sdk)
        self.library = self.control.library
        self.library.musaGetErrorString.restype = c_char_p
        self.stream = None

    def __getattr__(self, name):
        def call(*arguments):
            if status := getattr(self.library, name)(*map(_widened, arguments)):
                raise MusaError(f"{status} {self.library.musaGetErrorString(status).decode()}")

        return call

    @functools.cached_property
    def samples(self):
        """The sample kernels, built for mp_21 and mp_22."""
        output, libraries = self.sdk / "samples.so", self.sdk / "lib"
        command = [self.sdk / "bin/mcc", "--offload-arch=mp_21", "--offload-arch=mp_22", SAMPLES]
        command += ["-std=c++17", "-Wall", "-Wextra", "-Werror", "-fPIC", "-shared", "-o", output]
        subprocess.run([*command, libraries / "libmusart.so"], check=True)
        return ctypes.CDLL(output)

    def new(self, name, *arguments):
        """What the call returns through its first parameter."""
        result = c_void_p()
        getattr(self, name)(byref(result), *arguments)
        return result.value or 0

    def new_stream(self):
        return self.new("musaStreamCreateWithFlags", 1)

    def empty(self, count):
        return self.new("musaMalloc", 4 * count)

    def upload(self, array):
        address = self.new("musaMalloc", array.nbytes)
        self.musaMemcpy(address, np.ascontiguousarray(array), array.nbytes, TO_DEVICE)
        self.musaStreamSynchronize(None)
        return address

    def peek(self, address, shape, dtype="f4"):
        """The memory as it is now, without a sync."""
        array = np.empty(shape, dtype)
        self.musaMemcpy(array, address, array.nbytes, TO_HOST)
        return array

    def read(self, address, shape, dtype="f4"):
        self.musaStreamSynchronize(self.stream)
        return self.peek(address, shape, dtype)

    def launch(self, name, x=None, y=None, n=0, grid=1, block=1, shared=0, stream=None):
        sizes = np.array([[*np.atleast_1d(size), 1, 1][:3] for size in (grid, block)], "u4")
        arguments = [sizes, shared, stream or self.stream, x, y, n]
        self.library.musaGetLastError()
        getattr(self.samples, name)(*map(_widened, arguments))
        self.musaGetLastError()

    def run(self, name, x, count=None, **launch):
        """The first `count` floats that a sample kernel writes, by default as many as it got."""
        y = self.empty(count or x.size)
        self.launch(name, self.upload(x), y, **launch)
        return self.read(y, count or x.size)

    @contextmanager
    def violation(self, status, words):
        """The block must break a rule, which is recorded and fails a call."""
        with pytest.raises(MusaError, match=f"^{status} "):
            yield
        assert words in self.control.violations()[-1]


def _widened(argument):
    if isinstance(argument, np.ndarray):
        return argument.ctypes.data_as(c_void_p)
    return c_int64(argument) if isinstance(argument, int) else argument


@pytest.fixture(name="musa")
def musa_fixture(tmp_path_factory):
    """A client on device 0, with a stream of its own and default switches."""
    client = _private_client(tmp_path_factory.getbasetemp() / "private-musa-sdk")
    client.control.reset()
    client.musaSetDevice(0)
    client.library.musaGetLastError()
    client.stream = client.new_stream()
    return client


@functools.cache
def _private_client(folder):
    """On a copy of the SDK, so that the backend's tests do not see rules broken here, or leaks."""
    return Client(copy_without("musa", folder))
