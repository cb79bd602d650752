"""Which nodes a GPU takes, with which kernel, and how its library is built."""

from __future__ import annotations

import functools
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import opgraph as og
from opgraph import ops
from opgraph.settings import ENABLE_TF32, Kind, Setting
from opgraph_gpu import attention
from opgraph_gpu.assembler import Assembler, plain_copy

_SOURCES = Path(__file__).with_name("csrc")
_INDEXED = (ops.Gather, ops.GatherElements, ops.Scatter, ops.ScatterElements)
_SCANS: dict[type, str] = {ops.Cumsum: "add", ops.Cumprod: "multiply"}
_REDUCTIONS = (ops.Sum, ops.Prod, ops.Mean, ops.Max, ops.Min)
_FUNCTIONS = {
    *re.findall(r"^FUNCTION\((\w+)", (_SOURCES / "functions.def").read_text(), re.MULTILINE),
    *("cast", "bitcast"),
}


def gpu_settings(name: str, prefix: str, default: str) -> tuple[Setting[Any], ...]:
    """For a subclass's `settings`. `default` describes its default architectures."""

    def parse(text: str) -> list[int]:
        words = [word.removeprefix(prefix) for word in text.replace(",", " ").split()]
        if not all(re.fullmatch(r"[1-9]\d+", word) for word in words):
            raise ValueError
        return list(map(int, words))

    architectures: Setting[list[int]] = Setting(
        "architectures",
        Kind(f"names like {prefix}NN", parse),
        [],
        "The chip generations that `opgraph build-backend` builds for",
        is_option=False,
        stem=f"{name.upper()}_ARCHITECTURES",
        shown_default=default,
    )
    return ENABLE_TF32, architectures


class GpuBackend(og.VendorBackend):
    """Option: `enable_tf32`, which lets large float32 products round their operands to 11 bits."""

    version_pattern: ClassVar[str]
    """Finds the major and the minor version in the runtime's header."""
    precision_modes: ClassVar = {"default": {"enable_tf32": False}, "tf32": {"enable_tf32": True}}
    compiles_in_parallel = True
    max_fused_instructions = 40
    max_fused_inputs = 20

    @classmethod
    def default_architectures(cls) -> Sequence[int]:
        raise NotImplementedError

    @classmethod
    def kernel_compiler(cls, root: Path, architectures: Sequence[int]) -> list[str]:
        """The start of the command that compiles a file of kernels."""
        raise NotImplementedError

    @classmethod
    def host_options(cls, root: Path) -> list[str]:
        """The host compiler's options for the SDK's headers and libraries."""
        raise NotImplementedError

    @classmethod
    def architectures(cls) -> Sequence[int]:
        """The chip generations to build for, such as 22 for mp_22."""
        (declared,) = (each for each in cls.settings if each.name == "architectures")
        return sorted(set(declared.read() or cls.default_architectures()))

    @classmethod
    def compile_commands(cls, root: Path, output: Path) -> list[list[str]]:
        architectures = cls.architectures()
        common = ["-std=c++17", f"-I{og.get_include()}"]
        objects = {
            str(source): str(output.with_name(f"{output.stem}-{source.stem}.o"))
            for source in sorted(_SOURCES.glob("*.cu"))
        }
        compiler = [*cls.kernel_compiler(root, architectures), *common]
        link = [
            *shlex.split(os.environ.get("CXX") or "c++"),
            *(*common, "-O1", "-Wall", "-Wextra", "-shared", "-fPIC", "-fvisibility=hidden"),
            f"-DOG_ARCHITECTURES={','.join(map(str, architectures))}",
            *map(str, sorted(_SOURCES.glob("*.cpp"))),
            *(*objects.values(), *cls.host_options(root), "-o", str(output)),
        ]
        return [*([*compiler, "-c", source, "-o", made] for source, made in objects.items()), link]

    @classmethod
    def sdk_version(cls, root: Path) -> str | None:
        header = root / f"include/{cls.name}_runtime_api.h"
        text = header.read_text(errors="replace") if header.exists() else ""
        found = re.search(rf"#define\s+{cls.version_pattern}", text)
        return f"{found[1]}.{int(found[2])}" if found else None

    @staticmethod
    def search_folders(*folders: Path) -> list[str]:
        """Options that find libraries in these folders, when linking and when loading."""
        return [
            word
            for folder in folders
            for word in (f"-L{folder}", "-Xlinker", "-rpath", "-Xlinker", str(folder))
        ]

    @classmethod
    def device_options(cls, options: Mapping[str, Any]) -> Mapping[str, int]:
        cls.require_options(options, "enable_tf32")
        return {"enable_tf32": cls.setting(ENABLE_TF32, options)}

    def declines(self, operation: og.Operation, inputs: Sequence[og.TensorDesc]) -> str | None:
        if isinstance(operation, ops.Fused | ops.FusedMatmul):
            return self._exceeded_limit(operation, inputs)
        if type(operation) is ops.Attention:
            return attention.declines(operation, inputs[0])
        if type(operation) is ops.Matmul:
            if min(desc.rank for desc in inputs) < 2:
                return "it multiplies only matrices"
            if inputs[0].dtype not in (inputs[1].dtype, "float32"):
                return "it widens a right operand only to float32"
            return None
        if isinstance(operation, _REDUCTIONS) and not operation.is_row_wise(inputs[0].rank):
            return "it reduces only the last axis"
        combines = isinstance(operation, ops.Scatter) and operation.combine != "replace"
        if combines and inputs[0].dtype.itemsize < 4:
            return "it combines only elements of 32 bits or more"
        if type(operation) in (*_INDEXED, *_SCANS, *_REDUCTIONS, ops.Argsort):
            return None
        return None if _is_function(operation) else "there is no kernel for it"

    def fuses(self, operation: og.Operation, inputs: Sequence[og.TensorDesc]) -> bool:
        # A register holds a 16-bit float as a float32, which does not keep a NaN's bits.
        if isinstance(operation, ops.Bitcast) and operation.dtype.itemsize == 2:
            return False
        return self.declines(operation, inputs) is None

    def lower(
        self, operation: og.Operation, inputs: Sequence[og.Operand], outputs: Sequence[og.Operand]
    ) -> og.KernelCall:
        descs = [operand.desc for operand in inputs]
        if isinstance(operation, ops.Gather | ops.Scatter):
            attributes: dict[str, Any] = {
                "axis": operation.axis % descs[0].rank,
                "by_element": isinstance(operation, ops.GatherElements | ops.ScatterElements),
            }
            if isinstance(operation, ops.Gather):
                return og.KernelCall("gather", attributes)
            return og.KernelCall("scatter", {**attributes, "combine": operation.combine})
        if isinstance(operation, ops.Attention):
            return attention.lower(operation)
        call = functools.partial(og.KernelCall, may_fault=False)
        if isinstance(operation, ops.Argsort):
            return call("argsort", {"descending": bool(operation.descending)})
        if type(operation) in _SCANS:
            return call("scan", {"combine": _SCANS[type(operation)]})
        if isinstance(operation, ops.Copy | ops.Bitcast):
            return call("map", plain_copy(descs[0].dtype.itemsize).attributes())
        if isinstance(operation, ops.Matmul):
            operation = ops.FusedMatmul(operation, ops.Fused((), (0,)), 0)
        if not isinstance(operation, ops.Fused | ops.FusedMatmul):
            operation = ops.Fused.of(operation, len(inputs))
        attributes = {}
        for prefix, code in Assembler(operation, descs).codes().items():
            attributes |= code.attributes(prefix)
        return call("map" if isinstance(operation, ops.Fused) else "matmul", attributes)

    def _exceeded_limit(
        self, operation: ops.Fused | ops.FusedMatmul, inputs: Sequence[og.TensorDesc]
    ) -> str | None:
        """A program travels in a launch's arguments, and its registers in shared memory."""
        operands = [*inputs, *operation.infer_shape(inputs)]
        codes = Assembler(operation, inputs).codes().values()
        registers = "wide_registers" if any(code.is_wide for code in codes) else "registers"
        needs = {
            "operands": len(operands),
            "strides": len(operands) * (max(desc.rank for desc in operands) - 2),
            "instructions": max(len(code.lines) for code in codes),
            registers: max(code.register_count for code in codes),
        }
        for what, count in needs.items():
            if count > (limit := self.properties[f"max_{what}"]):
                return f"its program has {count} {what.replace('_', ' ')}, and the most is {limit}"
        return None


def _is_function(operation: og.Operation) -> bool:
    """Not a user's own class, whatever its name or base."""
    is_built_in = getattr(ops, type(operation).__name__, None) is type(operation)
    return is_built_in and isinstance(operation, ops.Elementwise) and operation.name in _FUNCTIONS
