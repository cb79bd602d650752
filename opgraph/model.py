"""The model builder."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, overload

import attrs

from opgraph import ops
from opgraph.compiler.pipeline import skipped_passes
from opgraph.errors import GraphError, ShapeError
from opgraph.ir import dims, dtypes
from opgraph.ir.desc import MAX_RANK, TensorDesc, require_shape
from opgraph.ir.dims import DimLike, SymbolicDim
from opgraph.ir.dtypes import DTypeLike
from opgraph.ir.graph import Graph, as_names
from opgraph.ir.origin import Blame, Origin, blame_call, user_location
from opgraph.ir.text import suggestion
from opgraph.ops.builder import GraphBuilder
from opgraph.ops.views import expect_shape
from opgraph.runtime.memory import MemoryManager
from opgraph.runtime.program import Program
from opgraph.runtime.settings import open_with_settings

_MOST_NODES_DRAWN = 500


class Model:
    """Declare inputs, combine them with operators and `opgraph.ops`, name the outputs, compile."""

    def __init__(self, name: str = "model") -> None:
        (self.name,) = as_names([name])
        self.builder = GraphBuilder(name)
        self._outputs: dict[str, str] = {}
        self._updates: dict[str, str] = {}

    def input(self, name: str, shape: Iterable[DimLike], dtype: DTypeLike = "float32") -> ops.Value:
        """A tensor that each run feeds. A size given as a name may vary between runs."""
        return self._declare("input", name, shape, dtype)

    def state(self, name: str, shape: Iterable[DimLike], dtype: DTypeLike = "float32") -> ops.Value:
        """A tensor that the caller keeps between runs. This is its value when a run starts."""
        return self._declare("state", name, shape, dtype)

    @overload
    def host_input(self, name: str) -> SymbolicDim: ...
    @overload
    def host_input(self, name: str, count: int) -> tuple[SymbolicDim, ...]: ...
    def host_input(self, name: str, count: int | None = None) -> Any:
        """A size, or `count` of them, that each run feeds. Each new value makes a new plan."""
        origin = Origin(name, "input", user_location())
        with Blame(origin):
            if count is not None and not (isinstance(count, int) and 0 <= count <= MAX_RANK):
                raise ShapeError(f"expected a count of 0 to {MAX_RANK} sizes, found {count!r}")
            self.builder.claim(origin)
        names = (name,) if count is None else tuple(f"{name}_{i}" for i in range(count))
        self.builder.host_inputs[name] = names
        return dims.symbol(name) if count is None else tuple(map(dims.symbol, names))

    def constant(
        self, value: Any, dtype: DTypeLike | None = None, name: str | None = None
    ) -> ops.Value:
        """An array, a number or a named size as a tensor. A writable array is copied."""
        with blame_call("constant"):
            return self.builder.constant(
                value, None if dtype is None else dtypes.as_dtype(dtype), name
            )

    @blame_call("tensor")
    def tensor(self, name: str) -> ops.Value:
        """The tensor that has this name in `print(model)`, or in the file that it was read from."""
        found = self.builder.aliases.get(name, name)
        if found not in self.builder.descs:
            hint = suggestion(name, self.builder.aliases or self.builder.descs)
            raise GraphError(f"expected a tensor of {self.name!r}, found {name!r}{hint}")
        return ops.Value(self.builder, found)

    def output(self, name: str, value: ops.Value) -> None:
        """Return `value` from each run under `name`."""
        as_names([name])
        with blame_call(f"output {name!r}"):
            if name in self._outputs:
                raise GraphError("expected a new name, but an output already has it")
            self._outputs[name] = self.builder.own(value).name

    def update(self, state: ops.Value, value: ops.Value) -> None:
        """Make `value` what `state` holds when a run ends."""
        with blame_call("update"):
            name = self.builder.own(state).name
            if name not in self.builder.states or name in self._updates:
                raise GraphError(f"expected a state that has no update yet, found {name!r}")
            dtypes.require_same(state.dtype, self.builder.own(value).dtype)
            require_shape("a new value", value.shape, state.shape)
        self._updates[name] = expect_shape(value, state.shape).name

    @property
    def inputs(self) -> Mapping[str, TensorDesc]:
        return {name: self.builder.descs[name] for name in self.builder.inputs}

    @property
    def outputs(self) -> Mapping[str, TensorDesc]:
        return {name: self.builder.descs[tensor] for name, tensor in self._outputs.items()}

    @property
    def graph(self) -> Graph:
        """The model as it stands. Later changes do not affect the result."""
        return self.builder.finish(self._outputs, self._updates)

    def to_operation(self) -> ops.GraphOperation:
        """This model as an operation, to nest in another or to run on a Context."""
        with blame_call("to_operation"):
            return ops.GraphOperation.from_graph(self.graph)

    def compile(
        self,
        backend: str = "cpu",
        *,
        threads: int | None = None,
        precision: str | None = None,
        optimize: bool = True,
        skip: Iterable[str] = (),
        keep: Iterable[str] = (),
        verify: bool = False,
        memory: MemoryManager | None = None,
        **options: Any,
    ) -> Program:
        """Optimise for a backend, such as "cpu" or "ascend:1", and put the weights on it.

        `precision` narrows matrix products to "bfloat16", "float16" or "int8".
        `skip` names passes of `opgraph.PASSES` to leave out, and `optimize=False` leaves out all.
        `keep` names tensors to return after the outputs. With `verify`, each run is compared with
        numpy; `check_numerics` looks for NaN, and `memory_coloring` for stray accesses.
        `memory` replaces the device's shared pool. `fallback`, `capture`, `copy_stream`,
        `pinned_feed` and `sync_each_node` are for devices. Other options go to the backend.
        """
        with blame_call("compile"):
            kept = {
                name: self.tensor(name).name for name in as_names(keep) if name not in self._outputs
            }
            graph = attrs.evolve(self.graph, outputs=self._outputs | kept)
            has_effects = any(node.operation.has_effects for node in graph.nodes)
            if not (graph.results or has_effects):
                raise GraphError(f"expected {self.name!r} to have an output; call model.output()")
            options |= {"threads": threads, "precision": precision}
            device, settings = open_with_settings(backend, options)
            skipped = skipped_passes(skip, optimize)
        if verify:
            from opgraph.runtime.verify import VerifyingProgram  # most programs never verify

            return VerifyingProgram(graph, device, memory, skipped, settings)
        return Program(graph, device, memory, skipped, settings)

    def _repr_svg_(self) -> str | None:
        """The picture that a notebook shows."""
        from opgraph.pictures import graph_svg  # most programs never draw

        return graph_svg(self.graph, limit=_MOST_NODES_DRAWN)

    def _declare(self, kind: str, name: str, shape: Any, dtype: Any) -> ops.Value:
        origin = Origin(name, kind, user_location())
        with Blame(origin):
            return self.builder.declare(origin, TensorDesc(shape, dtype))

    def __str__(self) -> str:
        return str(self.graph)

    def __repr__(self) -> str:
        return f"<Model {self.name}: {self.inputs} -> {self.outputs}>"
