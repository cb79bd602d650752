"""Nodes over named tensors, and the graph that holds them in execution order."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import attrs

from opgraph.errors import GraphError
from opgraph.ir.desc import TensorDesc
from opgraph.ir.lazy import Constant
from opgraph.ir.origin import Origin, describe, user_location
from opgraph.ir.text import printable

if TYPE_CHECKING:
    from opgraph.ops.operation import Operation


def as_names(names: str | Iterable[str]) -> tuple[str, ...]:
    is_many = type(names) is tuple or (isinstance(names, Iterable) and not isinstance(names, str))
    found: tuple[Any, ...] = tuple(names) if is_many else (names,)
    for name in found:
        if not isinstance(name, str) or not name:
            raise GraphError(f"at {user_location()}: expected a name, found {name!r}")
    return found


@attrs.frozen(eq=False, init=False)
class Node:
    """One use of an operation. `origins` lists the user's nodes that it stands for."""

    operation: Operation
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    origins: tuple[Origin, ...]

    def __init__(
        self,
        operation: Operation,
        inputs: str | Iterable[str],
        outputs: str | Iterable[str],
        name: str | None = None,
        *,
        origins: tuple[Origin, ...] = (),
    ) -> None:
        if not origins:
            inputs, outputs = as_names(inputs), as_names(outputs)
            if isinstance(operation, type) or not hasattr(operation, "infer_shape"):
                raise GraphError(
                    f"at {user_location()}: expected an Operation such as ops.Add(), "
                    f"found {operation!r}"
                )
            origins = (Origin(name or ", ".join(outputs), operation.name, user_location()),)
        self.__attrs_init__(operation, tuple(inputs), tuple(outputs), origins)

    @property
    def name(self) -> str:
        return self.origins[-1].name

    def __str__(self) -> str:
        return describe(self.origins)


@attrs.frozen(eq=False)
class Graph:
    """A checked computation. Each tensor is written once, before it is read.

    `outputs` and `updates` map an output's or a state's name to the tensor that gives its value.
    `host_inputs` are the inputs whose values are sizes, with the symbols that they define.
    `declarations` says where each input and state was declared. `aliases` gives other names to
    tensors, and follows them through rewrites.
    """

    name: str
    inputs: tuple[str, ...]
    states: tuple[str, ...]
    host_inputs: Mapping[str, tuple[str, ...]]
    declarations: Mapping[str, Origin]
    constants: Mapping[str, Constant]
    descs: Mapping[str, TensorDesc]
    nodes: tuple[Node, ...]
    outputs: Mapping[str, str]
    updates: Mapping[str, str]
    aliases: Mapping[str, str]

    @property
    def given(self) -> set[str]:
        """The tensors that no node writes."""
        return {*self.inputs, *self.states, *self.constants}

    @property
    def results(self) -> list[str]:
        """The tensors that outlive a run."""
        return [*self.outputs.values(), *self.updates.values()]

    @property
    def origins(self) -> dict[str, tuple[Origin, ...]]:
        """Where each tensor but the constants comes from."""
        declared = {name: (self.declarations[name],) for name in (*self.inputs, *self.states)}
        return declared | {name: node.origins for node in self.nodes for name in node.outputs}

    def descs_of(self, names: Iterable[str]) -> tuple[TensorDesc, ...]:
        return tuple([self.descs[name] for name in names])

    def __str__(self) -> str:
        return self.text()

    def text(self, with_origins: bool = False) -> str:
        def typed(names: Iterable[str]) -> str:
            return ", ".join(f"{name}: {self.descs[name]}" for name in names)

        lines = [f"graph {self.name}({typed(self.inputs)})"]
        lines += [f"  state {typed([name])}" for name in self.states]
        lines += [f"  constant {typed([name])}" for name in self.constants]
        lines += [
            f"  {typed(node.outputs)} = {node.operation}({', '.join(node.inputs)})"
            + (f"  # {node}" if with_origins else "")
            for node in self.nodes
        ]
        lines += [f"  update {name} = {tensor}" for name, tensor in self.updates.items()]
        lines += [f"  output {name} = {tensor}" for name, tensor in self.outputs.items()]
        return "\n".join(map(printable, lines))


def order_nodes(nodes: Sequence[Node], given: Collection[str]) -> tuple[Node, ...]:
    """Put writers before readers, moving as little as possible. `given` tensors need no writer."""
    writers: dict[str, Node] = {}
    for node in nodes:
        for name in node.outputs:
            if name in given or name in writers:
                first = f"written by {writers[name]}" if name in writers else "an input"
                raise GraphError(f"{node}: expected a new name, but {name!r} is already {first}")
            writers[name] = node
    ordered: dict[Node, None] = {}
    entered: set[Node] = set()
    pending = list(reversed(nodes))
    while pending:
        node = pending[-1]
        waiting = []
        for name in node.inputs:
            if name not in given and name not in writers:
                raise GraphError(f"{node}: reads {name!r}, which is no input and is never written")
            if name in writers and writers[name] not in ordered:
                waiting.append(writers[name])
        if not waiting:
            ordered[pending.pop()] = None
        elif node in entered:
            raise GraphError(f"expected no cycle, found {_describe_cycle(nodes, writers)}")
        else:
            entered.add(node)
            pending += reversed(waiting)
    return tuple(ordered)


def _describe_cycle(nodes: Sequence[Node], writers: Mapping[str, Node]) -> str:
    import networkx  # slow to import, so only on first use

    edges = [(writers[name], node) for node in nodes for name in node.inputs if name in writers]
    cycle = networkx.find_cycle(networkx.DiGraph(edges))
    return "one through " + describe([edge[0].origins[-1] for edge in cycle])
