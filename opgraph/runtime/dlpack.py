"""DLPack for device memory. numpy makes and frees the capsules; this only reads and labels them."""

from __future__ import annotations

import ctypes
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from opgraph.errors import ArgumentError
from opgraph.ir import dtypes
from opgraph.ir.desc import TensorDesc
from opgraph.ir.layout import Layout

HOST = (1, 0)
"""kDLCPU, device 0."""

CUDA = 2
"""kDLCUDA."""

CUDA_DEFAULT_STREAMS = (None, 1)
"""How a consumer names CUDA's legacy default stream."""

_TYPE_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4, "bool": 6}

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class Borrowed(NamedTuple):
    """Another library's tensor. Its capsule gives the memory back when it is dropped."""

    desc: TensorDesc
    address: int
    capsule: object


def export(desc: TensorDesc, address: int, device: tuple[int, int], owner: object) -> Any:
    """A capsule for a dense tensor, which keeps `owner` alive."""
    interface = {
        "version": 3,
        "shape": desc.static_shape,
        "typestr": f"=u{desc.dtype.itemsize}",
        "data": (address, False),
    }
    capsule = np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner)).__dlpack__()
    tensor = _tensor_in(capsule)
    tensor.device_type, tensor.device_id = device
    tensor.code = _code_of(dtypes.name_of(desc.dtype))
    return capsule


def borrow(capsule: object) -> Borrowed:
    tensor = _tensor_in(capsule)
    found = (tensor.code, tensor.bits, tensor.lanes)
    names = [name for name in dtypes.KINDS if _code_of(name) == tensor.code]
    fitting = [n for n in names if (tensor.code, 8 * dtypes.as_dtype(n).itemsize, 1) == found]
    if not fitting:
        raise ArgumentError(f"expected a supported dtype, found DLPack's code, bits, lanes {found}")
    desc = TensorDesc(tensor.shape[: tensor.ndim], fitting[0])
    strides = tuple(tensor.strides[: tensor.ndim]) if tensor.strides else None
    if strides and 0 not in desc.shape and not Layout(desc.shape, strides).is_dense:
        raise ArgumentError(f"expected a contiguous tensor, found the strides {list(strides)}")
    return Borrowed(desc, tensor.data + tensor.byte_offset, capsule)


def _tensor_in(capsule: object) -> _DLTensor:
    return _DLTensor.from_address(_capsule_pointer(capsule, b"dltensor"))


def _code_of(dtype_name: str) -> int:
    return _TYPE_CODES[dtype_name.rstrip("0123456789")]
