"""Which aclnn ops a device has, and for which dtypes, after CANN's manual and sources."""

from __future__ import annotations

import re
from collections.abc import Mapping, Set
from typing import Any

import opgraph as og

_FAMILIES = {
    "950": r"Ascend(950|910_95).*",
    "A3": r"Ascend910_93.*",
    "A2": r"Ascend910B\d.*",
    "910": r"Ascend910(Pro|Premium)?[AB]?",
    "310P": r"Ascend310P.*",
}

_NARROW = {"float16", "bfloat16", "float32"}
_FLOATS = _NARROW | {"float64"}
_IEEE = _FLOATS - {"bfloat16"}
_WORDS = {"int32", "int64"}
_BITS = _WORDS | {"bool", "int8", "uint8", "int16"}
_COMMON = _FLOATS | _BITS
_ALL = _COMMON | {"uint16", "uint32", "uint64"}
# The rest are narrower than the manual's lists. It does not say that small integers wrap, or that
# sums of 16-bit floats are kept in 32 bits; and it limits the range of float32 angles.
_NUMBERS = _FLOATS | _WORDS
_SUMS = _WORDS | {"float32", "float64"}
_PERIODIC = {"float16", "float64"}

# The dtypes that an op is used for, and the families that lack it. Integer division is used only
# on int64, and fmod only on float64: the narrower kernels round the quotient. The manual
# denies basic ops such as Add to some chips whose sources accept them; there aclnn decides.
_OPERATORS: dict[str, tuple[Set[str], str]] = {
    "Abs": (_NUMBERS, ""),
    "Acos": (_IEEE, ""),
    "Acosh": (_IEEE, ""),
    "Add": (_NUMBERS, ""),
    "Addmm": (_NARROW, ""),
    "Amax": (_COMMON, ""),
    "Amin": (_COMMON, ""),
    "Asin": (_IEEE, ""),
    "Asinh": (_IEEE, ""),
    "Atan": (_IEEE, ""),
    "Atanh": (_IEEE, ""),
    "AvgPool2d": ({"float32"}, "910 310P"),
    "BatchNorm": (_NARROW, ""),
    "BitwiseAndTensor": (_BITS, ""),
    "BitwiseNot": (_BITS, ""),
    "BitwiseOrTensor": (_BITS, ""),
    "BitwiseXorTensor": (_BITS, ""),
    "Cast": (_ALL, ""),
    "Ceil": (_FLOATS, ""),
    "Convolution": (_NARROW, "910"),
    "Cos": (_PERIODIC, ""),
    "Cosh": (_IEEE, ""),
    "Cumprod": (_SUMS, "950 910 310P"),
    "Cumsum": (_SUMS, ""),
    "Div": (_FLOATS, ""),
    "EqTensor": (_COMMON, ""),
    "Erf": (_IEEE, ""),
    "Exp": (_FLOATS, ""),
    "Expm1": (_NARROW, ""),
    "Flip": (_COMMON, "910 310P"),
    "Floor": (_FLOATS, ""),
    "FloorDivide": ({"int64"}, ""),
    "FmodTensor": ({"float64"}, ""),
    "Gather": (_ALL, "950 910 310P"),
    "GatherV2": (_COMMON, ""),
    "GeTensor": (_COMMON, ""),
    "GeluV2": (_NARROW, ""),
    "GtTensor": (_COMMON, ""),
    "InplaceIndexCopy": (_COMMON, "910 310P"),
    "InplaceScatter": (_SUMS, "910 310P"),
    "LayerNorm": (_NARROW, ""),
    "LeTensor": (_COMMON, ""),
    "LeftShift": (_WORDS, "910 310P"),
    "Log": (_FLOATS, ""),
    "Log1p": (_FLOATS, ""),
    "LogSoftmax": ({"float32", "float64"}, ""),
    "LtTensor": (_COMMON, ""),
    "Matmul": (_NARROW, ""),
    "MaxPool": ({"float16", "float32"}, "910 310P"),
    "Maximum": (_NUMBERS, ""),
    "Mean": (_SUMS, ""),
    "Minimum": (_NUMBERS, ""),
    "Mul": (_NUMBERS, ""),
    "NeTensor": (_COMMON, ""),
    "Neg": (_NUMBERS, ""),
    "PowTensorTensor": (_FLOATS, ""),
    "ProdDim": (_SUMS, ""),
    "PromptFlashAttentionV3": ({"float16", "bfloat16"}, "950 910 310P"),
    "ReduceSum": (_SUMS, ""),
    "Relu": (_NARROW | _WORDS, ""),
    "RightShift": (_WORDS | {"uint64"}, "910 310P"),
    "RmsNorm": (_NARROW, "910 310P"),
    "RotaryPositionEmbedding": (_NARROW, "950 910 310P"),
    "Round": (_FLOATS, ""),
    "Rsqrt": (_FLOATS, ""),
    "SWhere": (_ALL, ""),
    "Sigmoid": (_NARROW, ""),
    "Sign": (_NUMBERS, ""),
    "Silu": (_NARROW, ""),
    "Sin": (_PERIODIC, ""),
    "Sinh": (_FLOATS, ""),
    "Softmax": (_FLOATS, ""),
    "Sort": (_WORDS, ""),
    "Sqrt": (_FLOATS, ""),
    "Sub": (_NUMBERS, ""),
    "SwiGlu": (_NARROW, "910 310P"),
    "Tan": (_PERIODIC, ""),
    "Tanh": (_NARROW, ""),
}


class Toolkit:
    """One chip with the installed CANN release."""

    def __init__(self, properties: Mapping[str, Any]) -> None:
        self.chip: str = properties["chip"]
        self.reduced_precision = bool(properties["reduced_precision"])
        self._installed = set(properties["operators"].split())
        families = [name for name, form in _FAMILIES.items() if re.fullmatch(form, self.chip)]
        if not families:
            raise og.BackendError(
                f"expected an Ascend chip of a known family ({', '.join(_FAMILIES)}), "
                f"found {self.chip!r}"
            )
        self.family = families[0]
        self.is_first_generation = self.family in ("910", "310P")

    def lacks(self, name: str) -> str | None:
        """Why an op cannot be called at all."""
        if self.family in _OPERATORS[name][1].split():
            return f"CANN does not offer aclnn{name} on {self.chip}"
        if name not in self._installed:
            return f"the installed CANN has no aclnn{name}; upgrade it and rebuild the backend"
        return None

    def dtypes(self, name: str) -> Set[str]:
        return _OPERATORS[name][0] - ({"bfloat16"} if self.is_first_generation else set())

    def rounds_float32(self, name: str) -> bool:
        """Whether an op takes float32 only with a cubeMathType that loses precision."""
        return self.is_first_generation and name in ("Matmul", "Addmm", "Convolution")
