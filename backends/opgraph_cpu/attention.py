"""Lowering attention to the kernel of csrc/cpu/attention.c."""

from __future__ import annotations

from typing import Any

import opgraph as og
from opgraph import ops

_FORMS = (None, "softmax", "without_nan")  # attention_form in attention.h
_NUMBERS = ("position", "lengths", "block_table")


def declines(q: og.TensorDesc) -> str | None:
    return "it attends in float32" if q.dtype.itemsize > 4 else None


def takes_layout(operation: ops.Attention, position: int, layout: og.Layout) -> bool:
    role = ("q", "k", "v", *operation.extras, "result")[position]
    if role in _NUMBERS or layout.shape[-1:] in ((), (1,)):
        return True
    return layout.strides[-1] == 1 or (layout.strides[-1] == 0 and role in operation.extras)


def lower(operation: ops.Attention) -> og.KernelCall:
    attributes: dict[str, Any] = {name: n for n, name in enumerate(operation.extras, 3)}
    attributes |= {"causal": bool(operation.causal), "fill": float(operation.fill)}
    attributes["form"] = _FORMS.index(operation.literal)
    if operation.window is not None:
        attributes["window"] = int(operation.window)
    if operation.scale is not None:
        attributes["scale"] = float(operation.scale)
    return og.KernelCall("attention", attributes)
