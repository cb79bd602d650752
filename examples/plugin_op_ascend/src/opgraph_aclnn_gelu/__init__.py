"""A GELU written with aclnn, as the GeluOperation of ATB's sample model is."""

import importlib.util
from collections.abc import Sequence
from typing import ClassVar

import attrs

import opgraph as og

DTYPES = ("float16", "bfloat16", "float32")


@attrs.frozen
class AclnnGelu(og.NativeOperation):
    """`approximate` is the sample's parameter.

    -1 calls aclnnGelu, which is the tanh form. 0 (exact) and 1 (tanh) go to aclnnGeluV2.
    """

    approximate: int = -1

    libraries: ClassVar = {"ascend": importlib.util.find_spec("opgraph_aclnn_gelu._kernel").origin}

    def __attrs_post_init__(self) -> None:
        if type(self.approximate) is not int or self.approximate not in (-1, 0, 1):
            raise og.ArgumentError(f"expected approximate -1, 0 or 1, found {self.approximate!r}")

    def infer_shape(self, descs: Sequence[og.TensorDesc]) -> list[og.TensorDesc]:
        if len(descs) != 1:
            raise og.GraphError(f"expected one input, found {len(descs)}")
        return list(descs)

    def declines(self, inputs: Sequence[og.TensorDesc]) -> str | None:
        return None if inputs[0].dtype.name in DTYPES else f"aclnn takes only {', '.join(DTYPES)}"
