"""Builds the kernel against CANN, as a plain shared library that opgraph loads."""

import os
from pathlib import Path

from setuptools import Extension, setup

if not os.environ.get("ASCEND_HOME_PATH"):
    raise SystemExit("ASCEND_HOME_PATH is not set: source the CANN toolkit's set_env.sh first")
CANN = Path(os.environ["ASCEND_HOME_PATH"])
# Newer toolkits split the operators over several libraries.
OPERATORS = "opapi_nn" if (CANN / "lib64/libopapi_nn.so").exists() else "opapi"

KERNEL = Extension(
    "opgraph_aclnn_gelu._kernel",
    ["gelu.cpp"],
    # In your own package, include/ is a copy of the folder og.get_include().
    include_dirs=["include", str(CANN / "include")],
    library_dirs=[str(CANN / "lib64")],
    runtime_library_dirs=[str(CANN / "lib64")],
    libraries=[OPERATORS, "nnopbase", "ascendcl"],
    extra_compile_args=["-std=c++17", "-fvisibility=hidden", "-Wall", "-Wextra"],
)

setup(ext_modules=[KERNEL])
