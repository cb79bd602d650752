"""Building the C half against CANN, and answering the compiler."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import opgraph as og
from opgraph import ops
from opgraph.expansions import Expanding, Obstacle, unwrapped
from opgraph_ascend import calls
from opgraph_ascend.obstacles import find_obstacle
from opgraph_ascend.toolkit import Toolkit

_TENSOR_ALIGNMENT = 32
_SET_UP = "source the toolkit's set_env.sh"


class AscendBackend(Expanding, og.VendorBackend):
    """Option: `reduced_precision`, which lets float32 products and convolutions round operands."""

    name = "ascend"
    sdk = og.Sdk(
        title="the Huawei CANN toolkit",
        variables=("ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME"),
        roots=tuple(
            f"{prefix}/Ascend/{folder}"
            for prefix in ("/usr/local", "~")
            for folder in ("cann", "ascend-toolkit/latest")
        ),
        marker="include/acl/acl.h",
        fix=f"install it with its ops (kernels) package, and {_SET_UP}",
    )

    driver_fix = f"install the Ascend driver, and {_SET_UP}"

    precision_modes: ClassVar = {
        "KEEP_DTYPE": {"reduced_precision": False},
        "ALLOW_FP32_DOWN_PRECISION": {"reduced_precision": True},
    }
    checks_indices = False
    max_fused_instructions = 1

    def __init__(self, properties: Mapping[str, Any]) -> None:
        super().__init__(properties)
        self._toolkit = Toolkit(properties)

    @classmethod
    def compile_commands(cls, root: Path, output: Path) -> list[list[str]]:
        libraries, header = root / "lib64", root / "include/acl/acl_rt.h"
        has_capture = b"aclmdlRICaptureBegin" in header.read_bytes()
        runtime = "ascendcl" if (libraries / "libascendcl.so").exists() else "acl_rt"
        command = [
            *shlex.split(os.environ.get("CXX") or "c++"),
            *("-std=c++17", "-O2", "-Wall", "-Wextra", "-shared", "-fPIC", "-fvisibility=hidden"),
            *(["-DOG_ASCEND_CAPTURE"] if has_capture else []),
            *(f"-I{og.get_include()}", "-isystem", str(root / "include")),
            *map(str, sorted(Path(__file__).with_name("csrc").glob("*.cpp"))),
            *(f"-L{libraries}", "-Xlinker", "-rpath", "-Xlinker", str(libraries)),
            *(f"-l{runtime}", "-lnnopbase", "-ldl", "-o", str(output)),
        ]
        return [command]

    @classmethod
    def sdk_version(cls, root: Path) -> str | None:
        for path in sorted(root.glob("*/version.info")):
            if found := re.search(
                r"^Version=(\S+)", path.read_text(errors="replace"), re.MULTILINE
            ):
                return found[1]
        return None

    @classmethod
    def diagnose(cls) -> Mapping[str, str]:
        kernels = os.environ.get("ASCEND_OPP_PATH") or f"not set; {_SET_UP}"
        return {**super().diagnose(), "ASCEND_OPP_PATH": kernels}

    @classmethod
    def device_options(cls, options: Mapping[str, Any]) -> Mapping[str, int]:
        cls.require_options(options, "reduced_precision")
        reduced = options.get("reduced_precision", False)
        if not isinstance(reduced, bool):
            raise og.ArgumentError(
                f"expected reduced_precision to be True or False, found {reduced!r}"
            )
        return {"reduced_precision": reduced}

    def find_obstacle(
        self, operation: og.Operation, inputs: Sequence[og.TensorDesc]
    ) -> Obstacle | None:
        return find_obstacle(self._toolkit, operation, inputs)

    def fuses(self, operation: og.Operation, inputs: Sequence[og.TensorDesc]) -> bool:
        return type(operation) in (ops.Matmul, ops.Add) and not self.declines(operation, inputs)

    def takes_layout(self, operation: og.Operation, position: int, layout: og.Layout) -> bool:
        """An unaligned start can change an op's workspace, so only copies are given one."""
        operation = unwrapped(operation)
        if isinstance(operation, ops.Copy | ops.Bitcast):
            return True
        if layout.offset % _TENSOR_ALIGNMENT != 0:
            return False
        return layout.is_dense or (layout.is_forward and position in _strided_inputs(operation))

    def lower(
        self, operation: og.Operation, inputs: Sequence[og.Operand], outputs: Sequence[og.Operand]
    ) -> og.KernelCall:
        return calls.lower(self._toolkit, unwrapped(operation), [x.desc for x in inputs])


def _strided_inputs(operation: og.Operation) -> Sequence[int]:
    """Other ops would only make a dense copy of their own, or are documented not to."""
    match operation:
        case ops.Cast() | ops.Less():
            return ()
        case ops.Elementwise() | ops.Reduction() | ops.Matmul():
            return range(operation.input_count[-1])
        case ops.Linear() | ops.FusedMatmul():
            return (1,)
    return ()
