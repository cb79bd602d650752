"""The precisions that a program can be compiled for."""

DEFAULT = "default"

TOLERANCES = {DEFAULT: 0.0, "bfloat16": 5e-2, "float16": 1e-2, "int8": 1e-1}
"""The error that each may add to a tensor, in norm and relative to the tensor's."""

PRECISIONS = tuple(TOLERANCES)
"""The names that `precision=` accepts."""
