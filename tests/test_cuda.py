"""The CUDA backend as far as a machine without a card can take it: compiled, linked and loaded."""

import os
import re
import subprocess
import sys

import pytest

import opgraph as og
from opgraph_cuda import CudaBackend


def build_strictly(folder):
    """The library for sm_90, and what ptxas says of its kernels."""
    root = CudaBackend.sdk.find() or pytest.skip("there is no CUDA toolkit")
    library, report = folder / "cuda.so", ""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OPGRAPH_CUDA_ARCHITECTURES", "sm_90")
        *kernels, link = CudaBackend.compile_commands(root, library)
    strict = ["--Werror=all-warnings", "-Xcompiler=-Werror", "-Xptxas=-v"]
    for command in [*(kernel + strict for kernel in kernels), [*link, "-Werror", "-Wl,-z,defs"]]:
        finished = subprocess.run(command, capture_output=True, text=True)
        assert finished.returncode == 0, finished.stderr
        report += finished.stderr
    return library, report


def test_it_builds_loads_and_says_what_is_missing(tmp_path):
    library, report = build_strictly(tmp_path)
    hidden = {"OPGRAPH_CUDA_LIBRARY": str(library), "CUDA_VISIBLE_DEVICES": ""}
    command = [sys.executable, "-c", "import opgraph; opgraph.Context('cuda')"]
    error = subprocess.run(command, env=os.environ | hidden, capture_output=True, text=True).stderr
    cause = r"(35 \(cudaErrorInsufficientDriver|100 \(cudaErrorNoDevice)\): \w"
    assert re.search(rf"BackendError: cuda:0: cudaGetDeviceCount failed with code {cause}", error)
    assert "check that the CUDA driver is installed and that `nvidia-smi` lists a device" in error

    pattern = r"properties for (\S+)\n\s*(\d+) bytes stack frame, (\d+) bytes spill.*\n.*Used (\d+)"
    kernels = {name: [*map(int, numbers)] for name, *numbers in re.findall(pattern, report)}
    assert len(kernels) == report.count("Compiling entry function") > 10
    assert [name for name, (_, spills, _) in kernels.items() if spills] == []
    # Only the sine of a huge angle uses the stack. 64 registers let 1,024 threads be resident.
    assert all("map_kernel" in name for name, (stack, _, _) in kernels.items() if stack)
    (narrow,) = (numbers for name, numbers in kernels.items() if "map_kernelIjLb0" in name)
    assert narrow[0] <= 32
    assert narrow[2] <= 64


def fake_toolkit(folder, *files):
    for name in ("bin/nvcc", "include/cuda_runtime_api.h", *files):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("#define CUDART_VERSION  12080\n")
    return folder


def test_cublas_is_the_toolkits_or_else_the_packages(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    root = fake_toolkit(tmp_path / "cuda")
    assert CudaBackend.sdk_version(root) == "12.8"
    with pytest.raises(og.BackendError, match="run `pip install nvidia-cublas-cu12`"):
        CudaBackend.compile_commands(root, tmp_path / "out.so")
    for folder, libraries in ((tmp_path / "nvidia/cublas", "lib"), (root, "lib64")):
        fake_toolkit(folder, "include/cublas_v2.h", library := f"{libraries}/libcublas.so.12")
        assert CudaBackend.find_cublas(root) == (folder / "include", folder / library)


def test_it_is_built_for_the_machines_cards(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("OPGRAPH_CUDA_ARCHITECTURES", raising=False)
    assert CudaBackend.architectures() == [90]
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 12.0; echo 8.6; echo 8.6\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    assert CudaBackend.architectures() == [86, 120]
    monkeypatch.setenv("OPGRAPH_CUDA_ARCHITECTURES", "sm_80")
    assert CudaBackend.architectures() == [80]
