"""Builds the C halves. Everything else is in pyproject.toml."""

import itertools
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


class BuildNative(build_ext):
    def run(self) -> None:
        super().run()
        self.build_vendor_backends()

    def build_vendor_backends(self) -> None:
        """By the code just built. A broken SDK spoils no install: `opgraph doctor` has the fix."""
        folders = [".", "backends"] if self.inplace else [self.build_lib]
        search = os.pathsep.join([*folders, *filter(None, [os.environ.get("PYTHONPATH")])])
        for entry in self.distribution.entry_points["opgraph.backends"]:
            command = [sys.executable, "-BP", "-c", BUILD_IF_FOUND, entry.partition("=")[2].strip()]
            if subprocess.run(command, env={**os.environ, "PYTHONPATH": search}).returncode:
                self.warn(f"the backend {entry} was not built")

    def build_extension(self, extension: Extension) -> None:
        Path(self.build_temp).mkdir(parents=True, exist_ok=True)
        if extension.name == EXECUTOR.name:
            extension.sources = [*extension.sources, write_cffi_module(self.build_temp)]
        else:
            with ThreadPoolExecutor() as pool:
                jobs = itertools.product(VECTOR_SOURCES, ISA_FLAGS)
                extension.extra_objects = list(pool.map(lambda job: self.compile_isa(*job), jobs))
        super().build_extension(extension)

    def compile_isa(self, source: str, isa: str) -> str:
        (built,) = self.compiler.compile(
            [source],
            output_dir=str(Path(self.build_temp, isa)),
            macros=[("OG_ISA", isa)],
            include_dirs=CPU_KERNELS.include_dirs,
            extra_postargs=CPU_KERNELS.extra_compile_args + ISA_FLAGS[isa],
        )
        return str(built)


if __name__ == "__main__":  # tools/sanitize.py imports the sources and flags
    setup(ext_modules=[EXECUTOR, CPU_KERNELS], cmdclass={"build_ext": BuildNative})
