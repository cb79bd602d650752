"""Every error that opgraph raises."""

import functools
from collections.abc import Callable, Sequence
from typing import Any


class OpGraphError(Exception):
    """The base of all opgraph errors. The message starts with the nodes or the call at fault."""

    subjects: Sequence[str] = ()
    call = ""

    def __str__(self) -> str:
        subjects = list(dict.fromkeys(self.subjects)) or [self.call]
        if len(subjects) > 4:  # deep nesting
            subjects[2:-2] = ["..."]
        return ": ".join(filter(None, [*subjects, super().__str__()]))


class GraphError(OpGraphError):
    """A graph is miswired: a wrong name or arity, a cycle, a tensor never written."""


class ShapeError(OpGraphError):
    """A shape or an axis does not suit an operation or an input."""


class SizeConflictError(ShapeError):
    """Two inputs give different values to one named size."""


class DTypeError(OpGraphError):
    """A dtype, or a value for that dtype, does not suit an operation or an input."""


class ArgumentError(OpGraphError):
    """A call was given a missing, unknown or unusable feed, buffer or option."""


class PoolError(OpGraphError):
    """A memory block is unknown, already freed or too small."""


class OutOfMemoryError(PoolError):
    """The pool's limit, or the memory of the device or the host, is exhausted."""


class BackendError(OpGraphError):
    """A backend is missing, cannot run a node, or failed."""


class UnsupportedError(BackendError):
    """A backend declines nodes. `reasons` has each one's description, and why."""

    reasons: Sequence[tuple[str, str]] = ()


class ExecutionError(OpGraphError):
    """A node met bad data, such as an index out of range."""


class NumericsError(ExecutionError):
    """Under `check_numerics`, a node made a NaN or an infinity, or a feed or weight brought one."""


class CommunicationError(OpGraphError):
    """The ranks of a Group disagree, or one has ended."""


class MemoryCorruptionError(BackendError):
    """Under `memory_coloring`, a kernel used memory that is not its own, or was never written."""


class VerificationError(OpGraphError):
    """A compiled program differs from the numpy reference."""


class ModelFileError(OpGraphError):
    """A model file is unreadable or uses something that opgraph does not support."""


class MissingWeightError(ModelFileError, KeyError):
    """Also a KeyError, as a mapping's users expect."""

    def __str__(self) -> str:
        return str(self.args[0])


def require_type(value: object, kind: Any, what: str) -> None:
    if not isinstance(value, kind):
        raise ArgumentError(f"expected {what}, found {type(value).__name__}")


def no_host_memory(error: MemoryError) -> OutOfMemoryError:
    return OutOfMemoryError(": ".join(filter(None, ["no host memory", str(error)])))


def reports_memory[**Given, Result](function: Callable[Given, Result]) -> Callable[Given, Result]:
    """For a public call, in which any use of numpy may raise MemoryError. `Blame` does this too."""

    @functools.wraps(function)
    def reporting(*arguments: Given.args, **options: Given.kwargs) -> Result:
        try:
            return function(*arguments, **options)
        except MemoryError as error:
            raise no_host_memory(error) from error

    return reporting
