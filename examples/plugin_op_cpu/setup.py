"""Builds the kernel, as a plain shared library that opgraph loads."""

from setuptools import Extension, setup

KERNEL = Extension(
    "opgraph_quantile._kernel",
    ["quantile.c"],
    include_dirs=["include"],  # in your own package, a copy of the folder og.get_include()
    libraries=["m"],
    extra_compile_args=["-std=c11", "-fvisibility=hidden", "-Wall", "-Wextra"],
)

setup(ext_modules=[KERNEL])
