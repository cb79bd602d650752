"""A one-op plugin for every backend, whose kernel has the fault that it is asked for."""

import functools
import subprocess
import tempfile
from pathlib import Path

import attrs

import opgraph as og
from opgraph.runtime.abi import address_of

_FOLDER = tempfile.TemporaryDirectory()


@functools.cache
def _library():
    source, library = Path(__file__).with_name("kernels.c"), f"{_FOLDER.name}/faulty.so"
    flags = ["-std=c11", "-Wall", "-Werror", "-shared", "-fPIC", f"-I{og.get_include()}"]
    subprocess.run(["cc", *flags, source, "-o", library], check=True)
    return library


@attrs.frozen
class Faulty(og.NativeOperation):
    """Meant to copy its input. kernels.c has the names of the faults."""

    backend: str
    fault: str

    @property
    def libraries(self):
        return {self.backend: _library()}

    def infer_shape(self, descs):
        return list(descs)

    def lower(self, inputs, outputs):
        device = og.Context(self.backend).device
        where = {"table": address_of(device.table), "handle": address_of(device.handle)}
        return og.KernelCall("copy", {"fault": self.fault, "padding": device.padding, **where})

    def __str__(self):
        return "faulty"
