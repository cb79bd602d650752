"""mcc derives from clang, whose CUDA mode keeps host and device code apart."""

import re
import shutil
import subprocess

import pytest

import opgraph as og
import standin
from backends import ROOT

# In place of the SDK's device headers, which no public source has.
LANGUAGE = """
#define __MUSACC__
#define __global__ __attribute__((global))
#define __host__ __attribute__((host))
#define __device__ __attribute__((device))
#define __shared__ __attribute__((shared))
#define __forceinline__ inline __attribute__((always_inline))
#define __launch_bounds__(...) __attribute__((launch_bounds(__VA_ARGS__)))
#include <stdlib.h>
#include <math.h>
#include <__clang_cuda_builtin_vars.h>
int cudaConfigureCall(unsigned, unsigned, size_t, void *);
int __cudaPushCallConfiguration(unsigned, unsigned, size_t, void *);
struct __half { unsigned short bits; };
__device__ __half __float2half(float), __ushort_as_half(unsigned short);
__device__ unsigned short __half_as_ushort(__half);
__device__ float __half2float(__half), __uint_as_float(unsigned), fmaf(float, float, float);
__device__ double __longlong_as_double(long long), fma(double, double, double);
__device__ long long __double_as_longlong(double);
__device__ unsigned __float_as_uint(float), __umulhi(unsigned, unsigned);
__device__ int atomicCAS(int *, int, int);
#define UNARY(name) __device__ float name##f(float); __device__ double name(double);
#define BINARY(name) __device__ float name##f(float, float); __device__ double name(double, double);
UNARY(floor) UNARY(ceil) UNARY(rint) UNARY(fabs) UNARY(sqrt) UNARY(erf) BINARY(fmod) BINARY(pow)
UNARY(exp) UNARY(expm1) UNARY(log) UNARY(log1p) UNARY(sin) UNARY(cos) UNARY(tan)
UNARY(asin) UNARY(acos) UNARY(atan) UNARY(sinh) UNARY(cosh) UNARY(tanh)
UNARY(asinh) UNARY(acosh) UNARY(atanh)
"""


@pytest.mark.skipif(not shutil.which("clang++"), reason="there is no clang")
def test_clang_accepts_the_kernels_as_device_code(tmp_path):
    (tmp_path / "language.h").write_text(LANGUAGE)
    (tmp_path / "musa_fp16.h").touch()
    command = [
        *("clang++", "-x", "cuda", "--cuda-device-only", "-nocudainc", "-nocudalib"),
        *(f"--cuda-path={tmp_path}", "-std=c++17", "-Wall", "-Wextra", "-Werror"),
        *("-O2", "-S", "-Wno-pass-failed"),  # it cannot unroll around these mere declarations
        *("-DOG_MUSA", "-include", tmp_path / "language.h", f"-I{tmp_path}"),
        *(f"-I{standin.build('musa')}/include", f"-I{og.get_include()}"),
        *sorted(ROOT.glob("csrc/gpu/*.cu")),
    ]
    finished = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert finished.returncode == 0, finished.stderr
    # A helper that is not inlined makes every thread copy the kernel's arguments to its stack.
    code = "".join(path.read_text() for path in tmp_path.glob("*.s"))
    assert "map_kernel" in code
    assert max(map(int, re.findall(r"__local_depot\d+\[(\d+)\]", code)), default=0) <= 64
