"""What a converter knows about its node, and the table that converters sign into."""

from __future__ import annotations

from collections.abc import Mapping

import attrs

from opgraph.errors import ShapeError
from opgraph.importers.converting import ConverterTable, FileNode
from opgraph.ops import Value

CONVERTERS = ConverterTable()
"""Each takes a TensorFlowNode, the inputs, then the attributes that are no dtypes, by name.

A file may leave out attributes that have their default values, so converters repeat those.
"""
converts = CONVERTERS.converts


@attrs.frozen
class TensorFlowNode(FileNode):
    name: str
    types: Mapping[str, str]
    """The attributes that are dtypes."""


def require_rank(rank: int, *tensors: Value, or_more: bool = False) -> None:
    for x in tensors:
        if x.ndim < rank or (x.ndim > rank and not or_more):
            raise ShapeError(f"expected {rank}{' or more' * or_more} axes, found {x.desc}")
