"""A graph execution engine: compose a model in Python, and run it on C backends."""

from typing import TYPE_CHECKING

from opgraph import collector
from opgraph.loading import on_first_use

with collector.paused():
    from opgraph import ops
    from opgraph.compiler.pipeline import PASSES
    from opgraph.compiler.registers import RegisterUse, allocate_registers
    from opgraph.errors import (
        ArgumentError,
        BackendError,
        CommunicationError,
        DTypeError,
        ExecutionError,
        GraphError,
        MemoryCorruptionError,
        ModelFileError,
        NumericsError,
        OpGraphError,
        OutOfMemoryError,
        PoolError,
        ShapeError,
        UnsupportedError,
        VerificationError,
    )
    from opgraph.ir.desc import TensorDesc
    from opgraph.ir.dims import SymbolicDim
    from opgraph.ir.graph import Graph, Node
    from opgraph.ir.layout import Layout
    from opgraph.ir.lazy import LazyArray
    from opgraph.ir.precision import PRECISIONS
    from opgraph.model import Model
    from opgraph.ops import GraphOperation, Operation, Value
    from opgraph.runtime import telemetry
    from opgraph.runtime.abi import dtype_code
    from opgraph.runtime.backend import Backend, KernelCall, Operand
    from opgraph.runtime.bound import BoundProgram
    from opgraph.runtime.memory import MemoryManager, MemoryStats
    from opgraph.runtime.native_operation import NativeOperation
    from opgraph.runtime.pending import PendingRun
    from opgraph.runtime.placement import Placement
    from opgraph.runtime.plan import Plan
    from opgraph.runtime.program import Program
    from opgraph.runtime.tables import get_include
    from opgraph.runtime.tensor import Tensor

if TYPE_CHECKING:
    from opgraph.importers import load, open_weights
    from opgraph.mpi import Group
    from opgraph.runtime.context import Context, VariantPack
    from opgraph.runtime.vendor import Sdk, VendorBackend
else:
    __getattr__, __dir__ = on_first_use(
        globals(), ".mpi", ".runtime.context", ".runtime.vendor", ".importers"
    )

__version__ = "0.1.0"

__all__ = [
    "PASSES",
    "PRECISIONS",
    "ArgumentError",
    "Backend",
    "BackendError",
    "BoundProgram",
    "CommunicationError",
    "Context",
    "DTypeError",
    "ExecutionError",
    "Graph",
    "GraphError",
    "GraphOperation",
    "Group",
    "KernelCall",
    "Layout",
    "LazyArray",
    "MemoryCorruptionError",
    "MemoryManager",
    "MemoryStats",
    "Model",
    "ModelFileError",
    "NativeOperation",
    "Node",
    "NumericsError",
    "OpGraphError",
    "Operand",
    "Operation",
    "OutOfMemoryError",
    "PendingRun",
    "Placement",
    "Plan",
    "PoolError",
    "Program",
    "RegisterUse",
    "Sdk",
    "ShapeError",
    "SymbolicDim",
    "Tensor",
    "TensorDesc",
    "UnsupportedError",
    "Value",
    "VariantPack",
    "VendorBackend",
    "VerificationError",
    "allocate_registers",
    "dtype_code",
    "get_include",
    "load",
    "open_weights",
    "ops",
    "telemetry",
]
