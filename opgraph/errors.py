"""Every error that opgraph raises."""


class OpGraphError(Exception):
    """The base of all opgraph errors."""


class GraphError(OpGraphError):
    """A graph is miswired: a wrong name or arity, a cycle, a tensor never written."""


class ShapeError(OpGraphError):
    """A shape or an axis does not suit an operation or an input."""


class DTypeError(OpGraphError):
    """A dtype, or a value for that dtype, does not suit an operation or an input."""


class ArgumentError(OpGraphError):
    """A call was given a missing, unknown or unusable feed, buffer or option."""


class PoolError(OpGraphError):
    """A memory block is unknown, already freed or too small."""


class OutOfMemoryError(PoolError):
    """The pool's limit or the device's memory is exhausted."""


class BackendError(OpGraphError):
    """A backend is missing, cannot run a node, or failed."""


class ExecutionError(OpGraphError):
    """A node met bad data, such as an index out of range."""


class ModelFileError(OpGraphError):
    """A model file is unreadable or uses something that opgraph does not support."""
