"""The Moore Threads backend: opgraph_gpu's kernels, built by mcc."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import attrs

import opgraph as og
from opgraph import ops
from opgraph.settings import CAPTURE
from opgraph_gpu import GpuBackend, gpu_settings

__all__ = ["MusaBackend"]

_FIRST_GENERATION = 21


class MusaBackend(GpuBackend):
    name = "musa"
    sdk = og.Sdk(
        title="the Moore Threads MUSA toolkit",
        variables=("MUSA_HOME", "MUSA_PATH", "MUSA_ROOT"),
        roots=("/usr/local/musa", "/opt/musa"),
        marker="include/musa_runtime.h",
        fix="install it with muBLAS, or set MUSA_HOME",
    )
    driver_fix = "install the MUSA driver, and add $MUSA_HOME/lib to LD_LIBRARY_PATH"
    variable_prefixes = ("MUSA_",)
    settings = (
        *gpu_settings(name, "mp_", "mp_21, mp_22 and mp_31"),
        attrs.evolve(
            CAPTURE,
            default=False,
            meaning="As above. Others report MUSA's graphs as unstable; `check-backend` tries them",
        ),
    )
    version_pattern = r"MUSART_VERSION\s+(\d+)(\d\d)\d\d\b"

    @classmethod
    def default_architectures(cls) -> Sequence[int]:
        return (21, 22, 31)

    @classmethod
    def kernel_compiler(cls, root: Path, architectures: Sequence[int]) -> list[str]:
        return [
            *(str(root / "bin/mcc"), "-x", "musa", "-mtgpu", "-DOG_MUSA"),
            *(f"--offload-arch=mp_{number}" for number in architectures),
            *("-O3", "-ffp-contract=off", "-fno-strict-aliasing", "-Wall", "-Wextra"),
            *("-fPIC", "-fvisibility=hidden"),
        ]

    @classmethod
    def host_options(cls, root: Path) -> list[str]:
        folders = cls.search_folders(root / "lib", root / "lib64")
        return ["-DOG_MUSA", "-isystem", str(root / "include"), *folders, "-lmusart", "-lmublas"]

    def declines(self, operation: og.Operation, inputs: Sequence[og.TensorDesc]) -> str | None:
        if self._is_first_generation:
            if any(x.dtype.name == "bfloat16" for x in (*inputs, *operation.infer_shape(inputs))):
                return "bfloat16 needs a chip of mp_22 or later"
            if self._lacks_product(operation, inputs):
                return "mp_21 multiplies float16 matrices as float32"
        return super().declines(operation, inputs)

    def expand(self, operation: og.Operation, inputs: Sequence[og.Value]) -> og.Value | None:
        descs = [x.desc for x in inputs]
        if not self._lacks_product(operation, descs):
            return None
        product = ops.matmul(*(x.astype("float32") for x in inputs))
        return product.astype(operation.infer_shape(descs)[0].dtype)

    @property
    def _is_first_generation(self) -> bool:
        return bool(self.properties["architecture"] <= _FIRST_GENERATION)

    def _lacks_product(self, operation: og.Operation, inputs: Sequence[og.TensorDesc]) -> bool:
        is_of_halves = type(operation) is ops.Matmul and inputs[0].dtype.name == "float16"
        return is_of_halves and self._is_first_generation
