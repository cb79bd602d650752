"""The machine's multiply-add peak and memory bandwidth, on all threads at once."""

import os
import subprocess
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cffi
import numpy as np

_BYTES_READ = 1 << 30


class Limits:
    def __init__(self, folder: Path, threads: int) -> None:
        library, source = folder / "limits.so", Path(__file__).with_name("limits.c")
        flags = ["-O3", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
        subprocess.run([os.environ.get("CC", "cc"), *flags, source, "-o", library], check=True)
        self._ffi = cffi.FFI()
        self._ffi.cdef("double multiply_add(long, float);")
        self._ffi.cdef("double read_memory(char *, size_t, long);")
        self._library = self._ffi.dlopen(str(library))
        self._memory = [np.ones(_BYTES_READ // threads // 4, np.float32) for _ in range(threads)]

    def gigaflops(self) -> float:
        return self._rate(lambda _: self._library.multiply_add(30_000_000, 0.5))

    def gigabytes_per_second(self, footprint: int = _BYTES_READ) -> float:
        """A small `footprint` is read over and over, and so from the caches."""
        footprint = min(max(footprint, 4096 * len(self._memory)), _BYTES_READ)
        share, rounds = footprint // len(self._memory) - 4, _BYTES_READ // footprint
        read = self._library.read_memory
        return self._rate(lambda array: read(self._ffi.from_buffer(array), share, rounds))

    def _rate(self, work: Callable[[np.ndarray], float]) -> float:
        rates = []
        with ThreadPoolExecutor(len(self._memory)) as pool:
            for _ in range(3):
                start = time.perf_counter()
                rates.append(sum(pool.map(work, self._memory)) / (time.perf_counter() - start))
        return max(rates) / 1e9
