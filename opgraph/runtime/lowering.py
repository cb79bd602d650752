"""The part of a program that no shape changes: kernels chosen, weights packed and in place."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any, NamedTuple

import attrs

from opgraph import ops
from opgraph.compiler.branch_runs import find_branch_runs
from opgraph.compiler.free_list import round_up
from opgraph.compiler.placement import Buffer, Place
from opgraph.compiler.row_runs import find_row_runs
from opgraph.compiler.schedule import Step, schedule
from opgraph.compiler.target import refusal
from opgraph.errors import UnsupportedError
from opgraph.ir.graph import Graph, Node
from opgraph.ir.origin import Blame, blame_call, describe
from opgraph.ir.precision import DEFAULT
from opgraph.ops.identity import key_of
from opgraph.runtime import abi
from opgraph.runtime.backend import KernelCall, Operand, Packing
from opgraph.runtime.device import Device
from opgraph.runtime.dispatch import Dispatch
from opgraph.runtime.fallback import Moved, Run, move_nodes
from opgraph.runtime.memory import MemoryManager
from opgraph.runtime.optimized import Optimized, optimize
from opgraph.runtime.placement import HostCopy, HostNode, Placement
from opgraph.runtime.recycler import Recycler
from opgraph.runtime.settings import Settings
from opgraph.runtime.weights import Weights

_BAND_BYTES = 512


@attrs.frozen(eq=False)
class KernelChoice:
    """Shared by the steps that differ only in their addresses, which then share one kernel."""

    call: KernelCall
    attributes: abi.Attributes
    library: Any

    @functools.cached_property
    def attributes_in_task(self) -> abi.Attributes:
        return abi.Attributes({**self.call.attributes, "in_task": 1})


class Launch(NamedTuple):
    """A step and its operands, in the kernel's order. Without a choice it runs on the host."""

    step: Step
    choice: KernelChoice | None
    places: tuple[Place, ...]
    packings: tuple[Packing | None, ...]


class LoweredProgram:
    """With a `fallback`, declined nodes go to `build_on_host`, and there at last to numpy."""

    def __init__(
        self,
        source: Graph | Optimized,
        device: Device,
        memory: MemoryManager,
        skip: Collection[str],
        settings: Settings,
        fallback: Device | None,
        build_on_host: Callable[[Graph], Run],
    ) -> None:
        self.device, self.memory, self.target = device, memory, Dispatch(device)
        self.arithmetic = _describe_arithmetic(settings.precision, device)
        optimized = (
            optimize(source, self.target, skip, settings) if isinstance(source, Graph) else source
        )
        graph, self.symbols, self.guards = optimized.graph, optimized.symbols, optimized.guards
        self.outputs, self.original = optimized.outputs, optimized.original
        self.dump_folder = optimized.dump_folder
        self.band_bytes = round_up(_BAND_BYTES, device.alignment) if settings.memory_coloring else 0
        """Of the guard band on each side of everything in the arena."""
        moved: list[HostNode] = []
        if fallback and fallback.name != device.name and (declined := self._declined_nodes(graph)):
            moved = [HostNode(str(node), reason) for node, reason in declined.items()]
            graph = move_nodes(graph, declined, sorted(self.symbols), build_on_host)
        self.schedule = schedule(graph, self.target)
        self.recycler = Recycler(len(self.outputs))
        self._packs = "pack" not in skip
        self._choices: dict[Hashable, KernelChoice | str] = {}
        self._refusals: dict[Step, str] = {}
        self.launches = [self._lower(step) for step in self.schedule.steps]
        self.may_fault = any(each.choice and each.choice.call.may_fault for each in self.launches)
        self.placement = self._placement(moved, may_fall_back=fallback is not None)
        may_tile = device.offers("run_tasks") and "fuse" not in skip and not settings.has_checks
        tiled = self.schedule.steps if may_tile else ()
        self.row_runs = find_row_runs(tiled, {*self._refusals})
        self.branch_runs = find_branch_runs(tiled, {*self._refusals})
        with blame_call(f"the weights of {graph.name!r}"):
            self.weights: Weights[tuple[Buffer, Packing | None]] = Weights(
                memory,
                {
                    (place.buffer, packing): (graph.constants[place.buffer.name], packing)
                    for launch in self.launches
                    for place, packing in zip(launch.places, launch.packings, strict=True)
                    if place.buffer.kind == "constant"
                },
                name_of=lambda key: key[0].name,
            )
        # Without its constants, so that a packed weight's source can be freed with the model.
        self.graph = attrs.evolve(
            graph, constants={}, outputs={name: graph.outputs[name] for name in self.outputs}
        )
        self._stored = {key[0].name: key for key in self.weights.readable}
        constants = optimized.graph.constants
        self._optimized = optimized.with_constants(
            {name: array for name, array in constants.items() if name not in self._stored}
        )

    def recovered(self) -> Optimized:
        """What this was lowered from, with the weights read back from the device."""
        read = {name: self.weights.read(key) for name, key in self._stored.items()}
        known = self._optimized.graph
        return self._optimized.with_constants(
            {**known.constants, **{name: read[name] for name in read if name in known.descs}}
        )

    def _declined_nodes(self, graph: Graph) -> dict[Node, str]:
        return {
            node: reason
            for node in graph.nodes
            if not self.target.is_written_in_numpy(node.operation)
            and (reason := refusal(self.target, graph.descs, node))
        }

    def _placement(self, moved: list[HostNode], may_fall_back: bool) -> Placement:
        """There is no silent fallback: unasked, only an op written in numpy runs in numpy."""
        refused, copies = [], []
        for step, reason in self._refusals.items():
            if not self.device.host_memory:
                copies += [HostCopy(p.buffer.name, p.desc, "host") for p in step.inputs]
                copies += [HostCopy(p.buffer.name, p.desc, "device") for p in step.outputs]
            if isinstance(step.operation, Moved):
                continue
            if self.target.is_written_in_numpy(step.operation):
                why = "it uses MPI" if step.operation.has_effects else "it is written in numpy"
                moved.append(HostNode(describe(step.origins), why))
            else:
                refused.append(HostNode(describe(step.origins) or str(step.operation), reason))
        operations = [step.operation for step in self._refusals]
        has_numpy = all(isinstance(op, Moved) or op.reference or op.decompose for op in operations)
        if refused and not (may_fall_back and has_numpy):
            raise _unsupported(self.device, refused, suggests_fallback=has_numpy)
        return Placement(self.device.name, tuple(dict.fromkeys(moved + refused)), tuple(copies))

    def _lower(self, step: Step) -> Launch:
        inputs, outputs = ([*map(self._operand, group)] for group in (step.inputs, step.outputs))
        key = (key_of(step.operation), *inputs, *outputs)
        if key not in self._choices:
            with Blame(*step.origins):
                self._choices[key] = self._choose(step.operation, inputs, outputs)
        choice = self._choices[key]
        if isinstance(choice, str):
            self._refusals[step] = choice
            return Launch(step, None, step.places, (None,) * len(step.places))
        order = range(len(inputs)) if choice.call.inputs is None else choice.call.inputs
        places = (*(step.inputs[position] for position in order), *step.outputs)
        packings = (*map(choice.call.packings.get, order), *[None] * len(outputs))
        return Launch(step, choice, places, packings)

    def _choose(
        self, operation: ops.Operation, inputs: Sequence[Operand], outputs: Sequence[Operand]
    ) -> KernelChoice | str:
        """The kernel, or why there is none."""
        if reason := self.target.declines(operation, [operand.desc for operand in inputs]):
            return reason
        call, library = self.target.lower(operation, inputs, outputs)
        return KernelChoice(call, abi.Attributes(call.attributes), library)

    def _operand(self, place: Place) -> Operand:
        is_weight = place.buffer.kind == "constant" and place.coincides(place.buffer.whole)
        layout = attrs.evolve(place.layout, offset=0) if place.layout.offset != 0 else place.layout
        return Operand(place.desc, layout, is_weight and self._packs)


def _unsupported(
    device: Device, refused: Sequence[HostNode], suggests_fallback: bool
) -> UnsupportedError:
    reasons = list(dict.fromkeys((each.node, each.reason) for each in refused))
    lines = "".join(f"\n  {node}: {reason}" for node, reason in reasons)
    has_hint = suggests_fallback and not device.host_memory
    hint = '\nWith fallback="cpu" they run on the CPU.' if has_hint else ""
    error = UnsupportedError(f"{device.name} cannot run these nodes:{lines}{hint}")
    error.reasons = reasons
    return error


def _describe_arithmetic(precision: str, device: Device) -> str:
    """The precision, and the device's options that lower it."""
    rounding = "".join(f", {name}" for name in device.rounding_options)
    return f"{'reduced' if rounding and precision == DEFAULT else precision} precision{rounding}"
