"""The base class of all operations, built in or the user's own."""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Sequence
from typing import Any, ClassVar, Protocol, Self

import attrs

from opgraph import ops
from opgraph.errors import ArgumentError, GraphError, require_type
from opgraph.ir import dtypes
from opgraph.ir.desc import TensorDesc
from opgraph.ir.dims import Bindings, Dim, SymbolicDim
from opgraph.ir.dtypes import DType
from opgraph.ir.origin import blame_call

MAX_INPUTS = 2**20


class ExecutionContext(Protocol):
    """What `Operation.setup` and `execute` need of `opgraph.Context`."""

    def setup(self, operation: Operation, pack: Any) -> int: ...
    def execute(self, operation: Operation, pack: Any, workspace: Any) -> None: ...
    def forward(self, operation: Operation, inputs: Sequence[Any]) -> list[Any]: ...


class _ClassName:
    """The default name. Unlike a property, it lets an instance set its own."""

    def __get__(self, instance: object, owner: type) -> str:
        return _snake_case(owner.__name__)


class Operation:
    """A pure function from tensors to tensors. Call an instance to add it to a model.

    A subclass defines either `decompose(self, *tensors)`, in terms of other operations, or
    `infer_shape` and `reference(self, *arrays)`, in numpy. Its parameters must not change once it
    is in a graph; `attrs.frozen` ensures that, and lets equal nodes be merged.
    """

    coarse: ClassVar[bool] = False
    """Whether it stays whole through the early passes, for a backend to take as one kernel."""

    overwrites: ClassVar[int | None] = None
    """The input whose memory a kernel turns into the first output, without copying it."""

    folds: ClassVar[bool] = True
    """Whether the compiler may compute it in numpy when its inputs are constants."""

    has_effects: ClassVar[bool] = False
    """Whether it must run even if nothing reads its outputs, as an exchange between ranks must."""

    is_native: ClassVar[bool] = False
    """Whether it brings its own kernel, and so needs neither of the next two."""

    decompose: ClassVar[Any] = None
    reference: ClassVar[Any] = None

    name: Any = _ClassName()

    @property
    def input_count(self) -> range:
        """The numbers of inputs that it accepts, by default from its method's signature."""
        return _accepted_counts(self.__class__)  # type: ignore[arg-type]

    def infer_shape(self, descs: Sequence[TensorDesc]) -> list[TensorDesc]:
        """The descriptors of the outputs, given those of the inputs."""
        with blame_call(self.name):
            require_type(descs, (list, tuple), "a list of TensorDesc")
            self.check_arity(len(descs))
            for desc in descs:
                require_type(desc, TensorDesc, "a TensorDesc for each input")
            return self.output_descs(*descs)

    def output_descs(self, *descs: Any, **_: Any) -> list[TensorDesc]:
        """`infer_shape` once the number of inputs is known to be right."""
        if self.decompose is None:
            raise GraphError(
                f"expected {type(self).__name__} to define decompose, or infer_shape and reference"
            )
        graph = ops.builder.trace(self, descs, self.decompose)
        return list(graph.descs_of(graph.outputs.values()))

    def check_arity(self, found: int) -> None:
        counts = self.input_count
        if found not in counts:
            expected = f"{counts[0]}" if len(counts) == 1 else f"{counts[0]} to {counts[-1]}"
            raise GraphError(f"expected {expected} input(s), found {found}")

    def constant_dtype(self, position: int, value: Any, peers: Sequence[DType | None]) -> DType:
        """The dtype for an array or scalar operand. `peers` has None for each such operand.

        By default floats and Python numbers follow the first tensor, if they fit its kind.
        """
        own = ops.builder.natural_dtype(value)
        peer = next((dtype for dtype in peers if dtype is not None), own)
        if type(value) is int and peer != dtypes.BOOL:
            return peer
        return peer if dtypes.is_float(own) and dtypes.is_float(peer) else own

    def substitute(self, bindings: Bindings) -> Self:
        """This operation with the named sizes in its parameters replaced."""
        changes = {}
        for field in _parameters(self):
            old = getattr(self, field.name)
            new = _substitute(old, bindings)
            if new is not old:
                changes[field.alias] = new
        return attrs.evolve(self, **changes) if changes else self  # type: ignore[misc]

    @property
    def is_symbolic(self) -> bool:
        """Whether a parameter holds a named size."""
        bindings = _Watching({})
        self.substitute(bindings)
        return bindings.was_asked

    def __call__(self, *operands: Any, name: str | None = None) -> Any:
        """Add a node to the operands' model. Returns its output, or a tuple of several."""
        outputs = ops.builder.builder_of(self, operands).apply(self, operands, name)
        return outputs[0] if len(outputs) == 1 else outputs

    def setup(self, pack: Any, context: ExecutionContext) -> int:
        """Compile and plan for the tensors of a VariantPack. Returns the workspace's bytes."""
        return _checked(context).setup(self, pack)

    def execute(self, pack: Any, workspace: Any, context: ExecutionContext) -> None:
        """Compute the pack's outputs. `workspace` is a block's pointer; None borrows one."""
        _checked(context).execute(self, pack, workspace)

    def forward(self, inputs: Sequence[Any], context: ExecutionContext) -> list[Any]:
        """Infer shapes, allocate the outputs, set up and execute. Returns the output Tensors."""
        return _checked(context).forward(self, inputs)

    def __str__(self) -> str:
        shown = ", ".join(f"{each.name}={getattr(self, each.name)}" for each in _parameters(self))
        return f"{self.name}<{shown}>" if shown else self.name


class SameType(Operation):
    """An operation whose array and scalar operands take the dtype of its first tensor."""

    def constant_dtype(self, position: int, value: Any, peers: Sequence[DType | None]) -> DType:
        known = [dtype for dtype in peers if dtype is not None]
        return known[0] if known else ops.builder.natural_dtype(value)

    @staticmethod
    def common_dtype(descs: Sequence[TensorDesc]) -> DType:
        return dtypes.require_same(*[desc.dtype for desc in descs])


class _Watching(Bindings):
    was_asked = False

    def substitute(self, dim: Dim) -> Dim:
        self.was_asked = True
        return dim


@functools.cache
def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower().strip("_")


@functools.cache
def _accepted_counts(kind: type[Operation]) -> range:
    method = kind.reference or kind.decompose or kind.output_descs
    parameters = list(inspect.signature(method).parameters.values())
    if not isinstance(inspect.getattr_static(kind, method.__name__, None), staticmethod):
        parameters = parameters[1:]
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    required = sum(p.default is p.empty for p in positional)
    variadic = any(p.kind is p.VAR_POSITIONAL for p in parameters)
    return range(required, (MAX_INPUTS if variadic else len(positional)) + 1)


def _checked(context: ExecutionContext) -> ExecutionContext:
    if not hasattr(context, "forward"):
        with blame_call("an operation"):
            raise ArgumentError(f"expected a Context, found {type(context).__name__}")
    return context


def _parameters(operation: Any) -> tuple[attrs.Attribute[Any], ...]:
    return getattr(operation, "__attrs_attrs__", ())


def _substitute(value: Any, bindings: Bindings) -> Any:
    if isinstance(value, SymbolicDim):
        return bindings.substitute(value)
    if isinstance(value, Operation):
        return value.substitute(bindings)
    if type(value) in (tuple, list):
        items = [_substitute(item, bindings) for item in value]
        if any(new is not old for new, old in zip(items, value, strict=True)):
            return type(value)(items)
    return value
