"""The part of a program that no shape changes: kernels chosen, weights packed and in place."""

from __future__ import annotations

from collections.abc import Collection, Hashable

import attrs

from opgraph.compiler import pipeline
from opgraph.compiler.guards import collect_guards
from opgraph.compiler.passes.decompose import decompose
from opgraph.compiler.placement import Buffer, Place
from opgraph.compiler.schedule import Step, schedule
from opgraph.compiler.target import refusal
from opgraph.errors import BackendError, GraphError
from opgraph.ir import dims
from opgraph.ir.graph import Graph, Node
from opgraph.ir.origin import Blame, blame_call
from opgraph.ops.identity import is_built_in, key_of
from opgraph.runtime import abi
from opgraph.runtime.backend import KernelCall, Operand, Packing
from opgraph.runtime.device import Device
from opgraph.runtime.memory import MemoryManager
from opgraph.runtime.recycler import Recycler
from opgraph.runtime.weights import Weights


@attrs.frozen(eq=False)
class KernelChoice:
    """Shared by the steps that differ only in their addresses, which then share one kernel."""

    call: KernelCall
    attributes: abi.Attributes


@attrs.frozen(eq=False)
class Launch:
    """A step and its operands, in the kernel's order. Without a choice it runs in numpy."""

    step: Step
    choice: KernelChoice | None
    places: tuple[Place, ...]
    packings: tuple[Packing | None, ...]


class LoweredProgram:
    def __init__(
        self, graph: Graph, device: Device, memory: MemoryManager, skip: Collection[str]
    ) -> None:
        self.device, self.memory = device, memory
        self.symbols = _defined_symbols(graph)
        inlined = decompose(graph, device.backend, keep_coarse=True)
        self.guards = collect_guards(graph, inlined)
        graph = pipeline.optimize(inlined, device.backend, skip)
        _refuse_declined(graph, device)
        self.schedule = schedule(graph, device.backend)
        self.recycler = Recycler(len(graph.outputs))
        self._packs = "pack" not in skip
        self._choices: dict[Hashable, KernelChoice | None] = {}
        self.launches = [self._lower(step) for step in self.schedule.steps]
        with blame_call(f"the weights of {graph.name!r}"):
            self.weights: Weights[tuple[Buffer, Packing | None]] = Weights(
                memory,
                {
                    (place.buffer, packing): (graph.constants[place.buffer.name], packing)
                    for launch in self.launches
                    for place, packing in zip(launch.places, launch.packings, strict=True)
                    if place.buffer.kind == "constant"
                },
            )
        # Without its constants, so that a packed weight's source can be freed with the model.
        self.graph = attrs.evolve(graph, constants={})

    def _lower(self, step: Step) -> Launch:
        operation, backend = step.operation, self.device.backend
        inputs, outputs = ([*map(self._operand, group)] for group in (step.inputs, step.outputs))
        key = (key_of(operation), *inputs, *outputs)
        if key not in self._choices:
            self._choices[key] = None
            if backend.declines(operation, [operand.desc for operand in inputs]) is None:
                with Blame(*step.origins):
                    call = backend.lower(operation, inputs, outputs)
                self._choices[key] = KernelChoice(call, abi.Attributes(call.attributes))
        choice = self._choices[key]
        call = choice.call if choice else KernelCall("numpy")
        order = range(len(inputs)) if call.inputs is None else call.inputs
        places = (*(step.inputs[position] for position in order), *step.outputs)
        packings = (*map(call.packings.get, order), *[None] * len(outputs))
        return Launch(step, choice, places, packings)

    def _operand(self, place: Place) -> Operand:
        is_weight = place.buffer.kind == "constant" and place.coincides(place.buffer.whole)
        layout = attrs.evolve(place.layout, offset=0) if place.layout.offset != 0 else place.layout
        return Operand(place.desc, layout, is_weight and self._packs)


def _defined_symbols(graph: Graph) -> set[str]:
    """The named sizes that a run's arguments give values to. No tensor may use another."""
    declared = graph.descs_of((*graph.inputs, *graph.states))
    defined = {name for desc in declared for name in map(dims.name_of, desc.shape) if name}
    defined.update(*graph.host_inputs.values())
    origins = graph.origins
    first_use = {graph.descs[name].shape: origins[name] for name in reversed(origins)}
    for shape, origin in reversed(first_use.items()):
        if unknown := dims.symbols_of(shape) - defined:
            with Blame(*origin):
                raise GraphError(f"expected a size that an input defines, found {min(unknown)!r}")
    return defined


def _is_users_numpy_op(node: Node) -> bool:
    return node.operation.reference is not None and not is_built_in(node.operation)


def _refuse_declined(graph: Graph, device: Device) -> None:
    """There is no silent fallback: only an op that its author wrote in numpy runs in numpy."""
    reasons = [
        f"\n  {node}: {reason}"
        for node in graph.nodes
        if not _is_users_numpy_op(node) and (reason := refusal(device.backend, graph.descs, node))
    ]
    if reasons:
        raise BackendError(f"{device.name} cannot run these nodes:{''.join(reasons)}")
