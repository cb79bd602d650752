"""Builds the C halves. Everything else is in pyproject.toml."""

import copy
import os
import platform
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cffi
import numpy
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

HEADERS = [str(path) for path in Path("csrc").rglob("*.h")]
WARNINGS = ["-Wall", "-Wextra", *(["-Werror"] if os.environ.get("OPGRAPH_WERROR") else [])]
# Without contraction, an element's bits cannot depend on how the compiler shaped its loop.
ARITHMETIC = ["-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math", "-fwrapv"]
KERNEL_FLAGS = ["-std=c11", "-O3", "-g0", "-fvisibility=hidden", "-fno-strict-aliasing", "-pthread"]

ISA_FLAGS: dict[str, list[str]] = {"baseline": []}
if platform.machine() == "x86_64":
    # Few processors lack AVX2, and this halves the time that their kernels take to compile.
    ISA_FLAGS["baseline"] = ["-O1", "-foptimize-sibling-calls"]
    ISA_FLAGS["avx2"] = ["-mavx2", "-mfma", "-mf16c"]
    ISA_FLAGS["avx512"] = [*ISA_FLAGS["avx2"], *(f"-mavx512{x}" for x in ("f", "dq", "bw", "vl"))]
VECTOR_SOURCES = sorted(map(str, Path("csrc/cpu/vector").glob("*.c")))

EXECUTOR = Extension(
    "opgraph.runtime._native",
    sorted(map(str, Path("csrc/runtime").glob("*.c"))),
    include_dirs=["csrc/include", "csrc/runtime", numpy.get_include()],
    depends=HEADERS,
    extra_compile_args=["-fvisibility=hidden", *WARNINGS],
    libraries=["dl", "pthread"],
)
CPU_KERNELS = Extension(
    "opgraph_cpu._kernels",
    sorted(map(str, Path("csrc/cpu").glob("*.c"))),
    include_dirs=["csrc/include"],
    depends=[*HEADERS, *VECTOR_SOURCES],
    extra_compile_args=KERNEL_FLAGS + ARITHMETIC + WARNINGS,
    extra_link_args=["-pthread"],
    libraries=["m"],
)


BUILD_IF_FOUND = """
import opgraph, pkgutil, sys
kind = pkgutil.resolve_name(sys.argv[1])
if hasattr(kind, "sdk") and kind.sdk.find():
    try:
        print("built", kind.build())
    except opgraph.BackendError as error:
        sys.exit(str(error))
"""


def write_cffi_module(folder: str) -> str:
    ffi = cffi.FFI()
    runtime = [f"csrc/runtime/{name}.h" for name in ("log", "run_log", "executor")]
    for header in ("csrc/include/opgraph.h", *runtime):
        text = Path(header).read_text().replace("\\\n", "")
        ffi.cdef(re.sub(r"#ifdef __cplusplus.*?#endif|^#[^\n]*", "", text, flags=re.S | re.M))
    # Unlike callbacks, these need no executable memory, which a hardened service is denied.
    ffi.cdef('extern "Python+C" int og_run_signal_handlers(void);')
    ffi.cdef('extern "Python" void og_check_step(void *, int32_t);')
    ffi.set_source(EXECUTOR.name, '#include "executor.h"')
    path = str(Path(folder, "_native.c"))
    ffi.emit_c_code(path)
    return path


def on_all_cores(function, jobs):
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        return list(pool.map(lambda job: function(*job), jobs))


class BuildNative(build_ext):
    def run(self) -> None:
        super().run()
        entries = self.distribution.entry_points["opgraph.backends"]
        on_all_cores(self.build_vendor_backend, [entry.split("=") for entry in entries])

    def build_vendor_backend(self, name: str, kind: str) -> None:
        """By the code just built. A broken SDK spoils no install: `opgraph doctor` has the fix."""
        folders = [".", "backends"] if self.inplace else [self.build_lib]
        search = os.pathsep.join([*folders, *filter(None, [os.environ.get("PYTHONPATH")])])
        command = [sys.executable, "-BP", "-c", BUILD_IF_FOUND, kind.strip()]
        if subprocess.run(command, env={**os.environ, "PYTHONPATH": search}).returncode:
            self.warn(f"the backend {name.strip()} was not built")

    def build_extension(self, extension: Extension) -> None:
        """setuptools compiles one file at a time, so it is left only the linking."""
        Path(self.build_temp).mkdir(parents=True, exist_ok=True)
        if extension.name == EXECUTOR.name:
            jobs = [(extension, write_cffi_module(self.build_temp))]
        else:  # the long jobs come first, so that the cores finish together
            jobs = [(extension, source, isa) for source in VECTOR_SOURCES for isa in ISA_FLAGS]
        jobs += [(extension, source) for source in extension.sources]
        linked = copy.copy(extension)
        linked.sources, linked.extra_objects = [], on_all_cores(self.compile, jobs)
        linked.depends = linked.extra_objects
        super().build_extension(linked)

    def compile(self, extension: Extension, source: str, isa: str = "") -> str:
        (built,) = self.compiler.compile(
            [source],
            output_dir=str(Path(self.build_temp, isa)),
            macros=[("OG_ISA", isa)] if isa else [],
            include_dirs=extension.include_dirs,
            extra_postargs=extension.extra_compile_args + ISA_FLAGS.get(isa, []),
        )
        return str(built)


if __name__ == "__main__":  # tools/sanitize.py imports the sources and flags
    setup(ext_modules=[EXECUTOR, CPU_KERNELS], cmdclass={"build_ext": BuildNative})
