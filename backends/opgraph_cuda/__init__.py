"""The NVIDIA backend: opgraph_gpu's kernels, built by nvcc."""

from __future__ import annotations

import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import opgraph as og
from opgraph_gpu import GpuBackend, gpu_settings

__all__ = ["CudaBackend"]

_WITHOUT_A_CARD = 90


class CudaBackend(GpuBackend):
    name = "cuda"
    sdk = og.Sdk(
        title="the NVIDIA CUDA toolkit",
        variables=("CUDA_HOME", "CUDA_PATH"),
        roots=("/usr/local/cuda", "/opt/cuda"),
        marker="bin/nvcc",
        fix="install version 12 or later, or set CUDA_HOME",
    )
    driver_fix = "install the NVIDIA driver and cuBLAS, then run `opgraph build-backend cuda`"
    settings = gpu_settings(name, "sm_", "this machine's cards, or sm_90")
    version_pattern = r"CUDART_VERSION\s+(\d+)(\d\d)\d\b"

    @classmethod
    def default_architectures(cls) -> Sequence[int]:
        """Those of this machine's cards."""
        query = ["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"]
        listed = ""
        if shutil.which(query[0]):
            listed = subprocess.run(query, capture_output=True, text=True).stdout
        cards = re.findall(r"^(\d+)\.(\d)$", listed, re.MULTILINE)
        return [int(major + minor) for major, minor in cards] or [_WITHOUT_A_CARD]

    @classmethod
    def kernel_compiler(cls, root: Path, architectures: Sequence[int]) -> list[str]:
        return [
            *(str(root / "bin/nvcc"), "-O2", "--fmad=false"),
            *(f"-gencode=arch=compute_{number},code=sm_{number}" for number in architectures),
            "-Xcompiler=-Wall,-Wextra,-fPIC,-fvisibility=hidden,-fno-strict-aliasing",
        ]

    @classmethod
    def host_options(cls, root: Path) -> list[str]:
        headers, library = cls.find_cublas(root)
        return [
            *("-isystem", str(root / "include"), "-isystem", str(headers)),
            *cls.search_folders(library.parent, root / "lib64", root / "lib"),
            *(f"-l:{library.name}", "-lcudart_static", "-ldl", "-lrt", "-pthread"),
        ]

    @classmethod
    def find_cublas(cls, root: Path) -> tuple[Path, Path]:
        """Its headers' folder and its library: the toolkit's, or else the pip package's."""
        major = (cls.sdk_version(root) or "").partition(".")[0]
        packages = [Path(p, "nvidia", name) for p in sys.path for name in (f"cu{major}", "cublas")]
        for folder in (root, *packages):
            libraries = sorted(folder.glob(f"lib*/libcublas.so.{major}"))
            if libraries and (folder / "include/cublas_v2.h").exists():
                return folder.absolute() / "include", libraries[0].absolute()
        package = "nvidia-cublas-cu12" if major == "12" else f"'nvidia-cublas=={major}.*'"
        raise og.BackendError(
            f"cuBLAS was found neither in {root} nor among Python's packages; "
            f"run `pip install {package}`, then `opgraph build-backend cuda`"
        )
