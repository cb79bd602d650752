"""Repeating a scenario until each of its allocations has been refused."""

import ctypes
import gc
import os
from collections import Counter
from pathlib import Path

import opgraph as og
from opgraph.runtime import _native, device, memory
from opgraph_cpu import CpuBackend

LIBRARIES = [os.path.realpath(path) for path in (_native.__file__, CpuBackend.library())]
ALL = 2**31 - 1

shim = ctypes.PyDLL(None)
refused = Counter()
"""How often each function has failed."""


def variable(name, kind=ctypes.c_int):
    return kind.in_dll(shim, name)


def watch():
    og.Context()  # loads the kernels
    for line in Path("/proc/self/maps").read_text().splitlines():
        addresses, _, _, _, _, *path = line.split(maxsplit=5)
        if path and path[0] in LIBRARIES:
            shim.watch_code(*(ctypes.c_size_t(int(end, 16)) for end in addresses.split("-")))
    shim.watch_numpy()
    shim.live_bytes.restype = ctypes.c_size_t


def live_bytes():
    """Once the shared devices and pools are closed, so that a trial opens its own."""
    device._open_once.cache_clear()
    memory._shared_memory.cache_clear()
    while gc.collect():
        pass
    return shim.live_bytes()


class Trial:
    """Of the allocations made in its calls, those numbered from `first` up to `end` fail."""

    def __init__(self, first, end, error=og.OutOfMemoryError):
        self.error, self.has_refused, self.has_raised = error, False, False
        variable("first_refused").value, variable("end_refused").value = first, end
        variable("requests").value = 0

    def __call__(self, function, *arguments, **options):
        """A call that fails is made again, on the same objects, with memory to spare."""
        variable("refusals").value, variable("is_counting").value = 0, not self.has_raised
        try:
            return function(*arguments, **options)
        except self.error:
            assert variable("refusals").value
            self.has_raised = True
        finally:
            variable("is_counting").value = False
            if variable("refusals").value:
                self.has_refused = True
                refused[variable("last_refused", ctypes.c_char_p).value.decode()] += 1
        return function(*arguments, **options)


def starve(scenario):
    """One failure may be got around, but with no memory left at all there must be an error.

    Returns how many allocations it makes.
    """
    scenario(Trial(0, 0))  # fills what is cached for good
    gc.freeze()
    before, first = live_bytes(), 0
    while True:
        for end in (first + 1, ALL):
            trial = Trial(first, end)
            scenario(trial)
            assert live_bytes() == before, f"a leak after refusing allocation {first}"
            if not trial.has_refused:
                return first
        assert trial.has_raised, f"no error from allocation {first} on"
        first += 1
