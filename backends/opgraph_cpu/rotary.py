"""Lowering rotary embedding to a map over whole rows, with csrc/cpu/vector/rotations.c."""

from __future__ import annotations

from collections.abc import Sequence

import opgraph as og
from opgraph import ops
from opgraph_cpu.registers import Line, encode


def declines(operation: ops.Rotary, inputs: Sequence[og.TensorDesc]) -> str | None:
    x, cosines, _ = inputs
    if operation.style == "quarters" or x.shape[-1] != 2 * cosines.shape[-1]:
        return "it turns only whole rows, in halves or interleaved"
    is_taken = x.dtype.itemsize <= 4 and cosines.dtype.name == "float32"
    return None if is_taken else "it turns only in float32"


def expand(operation: ops.Rotary, x: ops.Value, *tables: ops.Value) -> ops.Value | None:
    if x.dtype.itemsize > 4 or tables[0].dtype.itemsize == 4:
        return None
    result: ops.Value = operation(x, *(table.astype("float32") for table in tables))
    return result


def lower(operation: ops.Rotary, x: og.TensorDesc) -> og.KernelCall:
    dtype = x.dtype.name
    is_wide = dtype == "float32"
    code = [Line(f"turn_{operation.style}.float32", -2, (0 if is_wide else -1, 1, 2), False)]
    if not is_wide:
        code.insert(0, Line(f"{dtype}_to_float32", -1, (0,), False))
        code.append(Line(f"float32_to_{dtype}", -3, (-2,), False))
    numbers = encode(code, {code[-1].result: 3}, first_scratch=4)
    functions = " ".join(line.function for line in code)
    return og.KernelCall("map", {"functions": functions, "code": numbers})
