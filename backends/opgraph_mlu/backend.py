"""Building the C half against Neuware, and answering the compiler."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import opgraph as og
from opgraph import ops
from opgraph.expansions import Expanding, Obstacle, retyping, unwrapped
from opgraph.settings import ENABLE_TF32, SWITCH, Kind, Setting
from opgraph_mlu import calls, chains, integers
from opgraph_mlu.device import Device, kernel_options
from opgraph_mlu.obstacles import find_obstacle


def _architectures(text: str) -> list[str]:
    archs = [word.removeprefix("mtp_") for word in text.replace(",", " ").split()]
    if not archs or not all(re.fullmatch(r"\d{3}", arch) and int(arch) >= 372 for arch in archs):
        raise ValueError
    return archs


_ARCHITECTURES = Setting(
    "architectures",
    Kind("numbers from 372 up", _architectures),
    ["372", "592"],
    "The chips that `opgraph build-backend` builds for",
    is_option=False,
    stem="MLU_ARCHITECTURES",
    shown_default="372 592",
)
_SWITCHES = (
    ENABLE_TF32,
    Setting("bang", SWITCH, True, "Use the chain kernel. Off: each float node is a CNNL call"),
)
_OPTIONS = (*(each.name for each in _SWITCHES), "tile", "tasks", "task_type")


class MluBackend(Expanding, og.VendorBackend):
    """Options: `enable_tf32`, and `bang`, `tile`, `tasks` and `task_type` for the BANG C kernel."""

    name = "mlu"
    compiles_in_parallel = True
    sdk = og.Sdk(
        title="Cambricon Neuware",
        variables=("NEUWARE_HOME",),
        roots=("/usr/local/neuware",),
        marker="include/cnnl.h",
        fix="install CNToolkit and CNNL, or set NEUWARE_HOME",
    )

    driver_fix = "install the Cambricon driver, and add $NEUWARE_HOME/lib64 to LD_LIBRARY_PATH"

    settings = (*_SWITCHES, _ARCHITECTURES)
    precision_modes: ClassVar = {"default": {"enable_tf32": False}, "tf32": {"enable_tf32": True}}
    checks_indices = False
    max_fused_instructions, max_fused_inputs = chains.MAX_INSTRUCTIONS, chains.MAX_INPUTS

    def __init__(self, properties: Mapping[str, Any]) -> None:
        super().__init__(properties)
        self._device = Device(**properties)

    @classmethod
    def compile_commands(cls, root: Path, output: Path) -> list[list[str]]:
        archs, sources = _ARCHITECTURES.read(), Path(__file__).with_name("csrc")
        objects = {
            path: output.with_name(f"{path.stem}.o") for path in sorted(sources.glob("*.mlu"))
        }
        cncc = [str(root / "bin/cncc"), "-fPIC", "-std=c++17", "-O3", f"-I{root}/include"]
        cncc += [f"--bang-mlu-arch=mtp_{arch}" for arch in archs]
        link = [
            *shlex.split(os.environ.get("CXX") or "c++"),
            *("-std=c++17", "-O1", "-Wall", "-Wextra", "-shared", "-fPIC", "-fvisibility=hidden"),
            *(f"-DOG_ARCHITECTURES={','.join(archs)}", f"-I{og.get_include()}"),
            *(
                "-isystem",
                f"{root}/include",
                *map(str, [*sorted(sources.glob("*.cpp")), *objects.values()]),
            ),
            *(f"-L{root}/lib64", "-Xlinker", "-rpath", "-Xlinker", f"{root}/lib64"),
            *("-lcnnl", "-lcnrt", "-o", str(output)),
        ]
        return [
            *([*cncc, "-c", str(path), "-o", str(made)] for path, made in objects.items()),
            link,
        ]

    @classmethod
    def sdk_version(cls, root: Path) -> str | None:
        header = (root / cls.sdk.marker).read_text(errors="replace")
        numbers = re.findall(r"#define\s+CNNL_(?:MAJOR|MINOR|PATCHLEVEL)\s+(\d+)", header)
        return f"with CNNL {'.'.join(numbers)}" if numbers else None

    @classmethod
    def device_options(cls, options: Mapping[str, Any]) -> Mapping[str, int]:
        cls.require_options(options, *_OPTIONS)
        switches = {each.name: cls.setting(each, options) for each in _SWITCHES}
        if not switches["bang"] and options.get("tile") is not None:
            raise og.ArgumentError(
                "expected no tile while bang=False or OPGRAPH_BANG=0 turns the chain kernel off, "
                f"found {options['tile']!r}; leave it out, or use bang=True"
            )
        return {**switches, **kernel_options(options)}

    def find_obstacle(
        self, operation: og.Operation, inputs: Sequence[og.TensorDesc]
    ) -> Obstacle | None:
        return find_obstacle(self._device, operation, inputs)

    def fuses(self, operation: og.Operation, inputs: Sequence[og.TensorDesc]) -> bool:
        return chains.takes(self._device, operation, inputs)

    def takes_layout(self, operation: og.Operation, position: int, layout: og.Layout) -> bool:
        if layout.is_dense or isinstance(operation, ops.Copy | ops.Bitcast):
            return True
        if not isinstance(operation, ops.Matmul) or position != 1:
            return False
        *batch, rows, columns = range(len(layout.shape))
        return layout.transposed([*batch, columns, rows]).is_dense

    def lower(
        self, operation: og.Operation, inputs: Sequence[og.Operand], outputs: Sequence[og.Operand]
    ) -> og.KernelCall:
        descs = [x.desc for x in inputs]
        if retyping.is_copy(operation, descs):
            return og.KernelCall("copy")
        if program := chains.program_of(self._device, operation, descs):
            return chains.lower(self._device, program, descs)
        if integers.takes(operation, descs):
            return og.KernelCall(
                "integers", {"function": integers.FUNCTIONS.index(type(operation))}
            )
        return calls.lower(unwrapped(operation), descs)
