"""Building a Graph one node at a time, with shapes and dtypes inferred on the way."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from opgraph import ops
from opgraph.errors import DTypeError, GraphError, OpGraphError
from opgraph.ir import dtypes
from opgraph.ir.desc import TensorDesc
from opgraph.ir.dims import SymbolicDim
from opgraph.ir.dtypes import Array, DType
from opgraph.ir.graph import Graph, Node, as_names
from opgraph.ir.lazy import Constant, LazyArray
from opgraph.ir.origin import Blame, Origin, user_location
from opgraph.ops.operation import Operation
from opgraph.ops.value import Value

MAX_NESTING = 64
MAX_NODES = 2**22
_MOST_EAGER_BYTES = 1024
_MOST_LAZY_STEPS = 100


class GraphBuilder:
    """The mutable side of a Graph. A node that is refused leaves the builder usable."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.inputs: list[str] = []
        self.states: list[str] = []
        self.host_inputs: dict[str, tuple[str, ...]] = {}
        self.declarations: dict[str, Origin] = {}
        self.constants: dict[str, Constant] = {}
        self.descs: dict[str, TensorDesc] = {}
        self.nodes: list[Node] = []
        self.aliases: dict[str, str] = {}
        self._counts: dict[str, int] = {}
        self._origins: tuple[Origin, ...] = ()
        self._copies: dict[tuple[int, DType], tuple[weakref.ref[Array], str]] = {}
        self._lazy: dict[tuple[int, DType], tuple[LazyArray, str]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_copies": {}, "_lazy": {}}  # their keys are ids

    @classmethod
    def continuing(cls, graph: Graph) -> GraphBuilder:
        """A builder that knows every tensor of `graph` and has none of its nodes yet."""
        builder = cls(graph.name)
        builder.inputs, builder.states = list(graph.inputs), list(graph.states)
        builder.host_inputs, builder.declarations = {**graph.host_inputs}, {**graph.declarations}
        builder.constants, builder.descs = dict(graph.constants), dict(graph.descs)
        return builder

    def claim(self, origin: Origin) -> None:
        """Reserve the name of something that the caller passes to a run."""
        (name,) = as_names([origin.name])
        if name in self.descs or name in self.declarations:
            taken = self.declarations.get(name, "another tensor")
            raise GraphError(f"expected a new name, but it is taken by {taken}")
        self.declarations[name] = origin

    def declare(self, origin: Origin, desc: TensorDesc) -> Value:
        """Add an input or a state."""
        self.claim(origin)
        (self.states if origin.kind == "state" else self.inputs).append(origin.name)
        self.descs[origin.name] = desc
        return Value(self, origin.name)

    def constant(self, value: Any, dtype: DType | None = None, name: str | None = None) -> Value:
        """Add a constant. An array that could still be written to is copied."""
        dtype = natural_dtype(value) if dtype is None else dtype
        if isinstance(value, SymbolicDim):
            return self.apply(ops.Sizes(value, dtype), ())[0]
        if isinstance(value, LazyArray):
            return self._lazy_constant(value, dtype, name)
        array = dtypes.convert(value, dtype)
        if isinstance(value, np.ndarray):
            source, known = self._copies.get((id(value), dtype), (None, ""))
            if source and source() is value and _same_bits(self.values_of(known), array):
                return Value(self, known)  # a tied weight is stored once
        name = self.fresh_name(name or "constant", numbered=not name)
        self.adopt(name, array.copy(order="K") if _can_change(array) else array)
        if isinstance(value, np.ndarray):
            self._copies[id(value), dtype] = weakref.ref(value), name
        return Value(self, name)

    def adopt(self, name: str, array: Constant) -> None:
        """Make `array`, which nobody else will write to, the constant called `name`."""
        if isinstance(array, LazyArray):
            # Passes look at small constants, and a long recipe would be redone by each reader.
            if array.nbytes > _MOST_EAGER_BYTES and array.steps <= _MOST_LAZY_STEPS:
                self.descs[name], self.constants[name] = TensorDesc(array.shape, array.dtype), array
                return
            array = array.read()
        self.descs[name] = TensorDesc.of(array)
        array.flags.writeable = False
        self.constants[name] = array

    def values_of(self, constant: str) -> Array:
        return np.asarray(self.constants[constant])

    def apply(
        self, operation: Operation, operands: Sequence[Any], name: str | None = None
    ) -> tuple[Value, ...]:
        """Add a node. Operands that are not Values become constants."""
        kind = operation.name
        (stem,) = as_names((name or kind,))
        name = self.fresh_name(stem, numbered=not name)
        origins = self._origins or (Origin(name, kind, user_location()),)
        with Blame(*(() if self._origins else origins)):
            operation.check_arity(len(operands))
            require_node_count(len(self.nodes) + 1)
            values = self.as_values(operation, operands)
            if isinstance(operation, ops.GraphOperation):
                return operation.expand(self, values, f"{name}/")
            inputs = [value.name for value in values]
            try:
                descs = infer(operation, [self.descs[tensor] for tensor in inputs])
            except OpGraphError as error:
                labels = {known: source.label for source, known in self._lazy.values()}
                error.subjects = [*(labels[n] for n in inputs if n in labels), *error.subjects]
                raise
        outputs = [self.fresh_name(name, numbered=False)]  # a constant may just have taken it
        if len(descs) > 1:
            outputs = [self.fresh_name(f"{name}:{i}", numbered=False) for i in range(len(descs))]
        self.descs.update(zip(outputs, descs, strict=True))
        self.nodes.append(Node(operation, inputs, outputs, origins=origins))
        return tuple([Value(self, output) for output in outputs])

    @contextlib.contextmanager
    def standing_for(self, origins: tuple[Origin, ...]) -> Iterator[None]:
        """Give `origins` to the nodes added, and the errors raised, in this context."""
        outer, self._origins = self._origins, origins
        try:
            with Blame(*origins):
                yield
        finally:
            self._origins = outer

    def fresh_name(self, stem: str, numbered: bool = True) -> str:
        name = stem
        while numbered or name in self.descs:
            self._counts[stem] = count = self._counts.get(stem, 0) + 1
            name, numbered = f"{stem}_{count}", False
        return name

    def own(self, value: object) -> Value:
        if not isinstance(value, Value):
            raise GraphError(f"expected a tensor of {self.name!r}, found {type(value).__name__}")
        if value.builder is not self:
            raise GraphError(
                f"expected a tensor of {self.name!r}, found {value.name!r} "
                f"of another model, {value.builder.name!r}"
            )
        return value

    def own_all(self, values: object) -> tuple[Value, ...]:
        """What a decomposition returned: one tensor or several."""
        return tuple(map(self.own, values if isinstance(values, (tuple, list)) else [values]))

    def finish(self, outputs: Mapping[str, str], updates: Mapping[str, str]) -> Graph:
        return Graph(
            self.name,
            tuple(self.inputs),
            tuple(self.states),
            dict(self.host_inputs),
            dict(self.declarations),
            dict(self.constants),
            dict(self.descs),
            tuple(self.nodes),
            dict(outputs),
            dict(updates),
            dict(self.aliases),
        )

    def _lazy_constant(self, value: LazyArray, dtype: DType, name: str | None) -> Value:
        if (id(value), dtype) not in self._lazy:
            name = self.fresh_name(name or "constant", numbered=not name)
            self.adopt(name, value.astype(dtype))
            self._lazy[id(value), dtype] = value, name
        return Value(self, self._lazy[id(value), dtype][1])

    def as_values(self, operation: Operation, operands: Sequence[Any]) -> list[Value]:
        peers = [item.dtype if isinstance(item, Value) else None for item in operands]
        return [
            self.own(item)
            if isinstance(item, Value)
            else self.constant(item, operation.constant_dtype(position, item, peers))
            for position, item in enumerate(operands)
        ]


def require_node_count(count: int) -> None:
    if count > MAX_NODES:
        raise GraphError(
            f"expected at most {MAX_NODES:,} nodes, nested ones included, found {count:,}"
        )


def infer(operation: Operation, descs: Sequence[TensorDesc]) -> Sequence[TensorDesc]:
    """`infer_shape`, with a clear error if a user's own rule returns something else."""
    runs_itself = operation.is_native or operation.has_effects
    if operation.decompose is None and operation.reference is None and not runs_itself:
        raise GraphError(f"expected {type(operation).__name__} to define decompose or reference")
    try:
        found: object = operation.infer_shape(descs)
    except (OpGraphError, RecursionError):
        raise
    except Exception as error:
        raise GraphError(f"its shape rule raised {error!r} for {list(descs)}") from error
    if not (found and isinstance(found, (list, tuple)) and {*map(type, found)} == {TensorDesc}):
        raise GraphError(f"expected a list of TensorDesc from infer_shape, found {found!r}")
    return found


def builder_of(operation: Operation, operands: Iterable[object]) -> GraphBuilder:
    for operand in operands:
        if isinstance(operand, Value):
            return operand.builder
    raise GraphError(
        f"{operation.name} at {user_location()}: expected a model's tensor among the operands, "
        "found none; wrap an array in model.constant()"
    )


def natural_dtype(value: object) -> DType:
    """An array's own dtype; float32 or int64 for Python numbers."""
    if isinstance(value, SymbolicDim):
        return dtypes.INT64
    if isinstance(value, LazyArray):
        return value.dtype
    dtype = dtypes.as_array(value).dtype
    if dtype.kind == "O":
        raise DTypeError(f"expected numbers of at most 64 bits, found {type(value).__name__}")
    is_python_float = dtype == dtypes.FLOAT64 and not hasattr(value, "dtype")
    return dtypes.FLOAT32 if is_python_float else dtypes.as_dtype(dtype)


def trace(
    operation: Operation, descs: Sequence[TensorDesc], function: Callable[..., Any] | None = None
) -> Graph:
    """The graph that `function` builds on inputs of `descs`; by default, the lone operation."""
    builder = GraphBuilder(operation.name)
    location = user_location()
    inputs = [
        builder.declare(Origin(f"in{position}", "input", location), desc)
        for position, desc in enumerate(descs)
    ]
    try:
        results = function(*inputs) if function else builder.apply(operation, inputs)
    except RecursionError:
        raise GraphError(f"expected the decomposition of {operation.name} to end") from None
    outputs = builder.own_all(results)
    return builder.finish({f"out{i}": value.name for i, value in enumerate(outputs)}, {})


def _can_change(array: object) -> bool:
    """Whether the array, or the memory that it is a view of, is writable."""
    while isinstance(array, np.ndarray):
        if array.flags.writeable:
            return True
        array = array.base
    if array is None:
        return False
    try:
        return not memoryview(array).readonly  # type: ignore[arg-type]
    except TypeError:
        return True


def _same_bits(a: Array, b: Array) -> bool:
    bits = f"u{a.itemsize}"
    return np.array_equal(a.view(bits), b.view(bits))
