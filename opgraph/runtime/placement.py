"""The report of what runs on the host."""

from __future__ import annotations

from typing import Literal

import attrs

from opgraph.ir.desc import TensorDesc


@attrs.frozen
class HostNode:
    node: str
    reason: str


@attrs.frozen
class HostCopy:
    tensor: str
    desc: TensorDesc
    to: Literal["host", "device"]


@attrs.frozen
class Placement:
    """The nodes of a program that do not run on its device, and the copies that they cost a run."""

    device: str
    moved: tuple[HostNode, ...]
    copies: tuple[HostCopy, ...]

    def __str__(self) -> str:
        if not self.moved:
            return f"every node runs on {self.device}"
        heading = (
            f"{len(self.moved)} node(s) run on the host instead of {self.device}, "
            f"with {len(self.copies)} copies a run:"
        )
        nodes = [f"  {each.node}: {each.reason}" for each in self.moved]
        copies = [f"  copy {each.tensor}: {each.desc} to the {each.to}" for each in self.copies]
        return "\n".join([heading, *nodes, *copies])
