"""Builds the C half. Everything else is in pyproject.toml."""

from glob import glob

from setuptools import Extension, setup

# opgraph's integers wrap, which C promises only with -fwrapv.
FLAGS = ["-std=gnu11", "-O2", "-fwrapv", "-fvisibility=hidden", "-Wall", "-Wextra"]

# A plain shared library: opgraph loads it, and Python never imports it.
KERNELS = Extension(
    "opgraph_acme._kernels",
    sorted(glob("csrc/*.c")),
    depends=[*glob("csrc/*.h"), *glob("include/*.h")],
    include_dirs=["include"],  # VENDOR: add the SDK's headers
    libraries=["m"],  # VENDOR: add its libraries, with library_dirs and runtime_library_dirs
    extra_compile_args=FLAGS,
)

setup(ext_modules=[KERNELS])
