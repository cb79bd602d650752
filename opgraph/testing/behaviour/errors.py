"""Bad data and bad requests give errors with text, and leave the device usable."""

from __future__ import annotations

import functools

import numpy as np

from opgraph import ops
from opgraph.errors import BackendError, ExecutionError
from opgraph.model import Model
from opgraph.ops.reference import evaluate_operation
from opgraph.runtime import abi
from opgraph.runtime.context import Context
from opgraph.runtime.device import Kernel
from opgraph.testing.behaviour.workload import WIDTH, Workload, require_equal, sample
from opgraph.testing.report import require, require_error
from opgraph.testing.subject import Subject

_NODE = "the_lookup"


def _index_out_of_range(subject: Subject, operation: ops.Gather | ops.Scatter) -> None:
    """A scatter works in place on a state, and its bad index comes after good ones."""
    data, updates = sample(1), sample(2, 3)
    indices = np.array([4, -1, 0])
    if isinstance(operation, ops.GatherElements | ops.ScatterElements):
        indices = np.repeat(indices[:, None], WIDTH, axis=1)
    model = Model("bad_index")
    operands = [model.state("data", data.shape), model.input("indices", indices.shape, "int64")]
    if scatters := isinstance(operation, ops.Scatter):
        model.update(operands[0], operation(*operands, updates, name=_NODE))
    else:
        model.output("y", operation(*operands, name=_NODE))
    program, state = subject.compile(model), {"data": subject.tensor(data)}

    for bad in (len(data), -len(data) - 1, 2**32 + 1):  # the last is in range if cut to 32 bits
        wrong = indices.copy()
        wrong.flat[-1] = bad
        run = functools.partial(program.run, {"indices": wrong}, state=state)
        text = require_error(f"the index {bad}", ExecutionError, run)
        require(
            _NODE in text and f"found {bad}" in text,
            f"expected an error with the node {_NODE!r} and the index {bad}, found: {text}",
        )
        require_equal(f"after the index {bad}: data", state["data"], data)
    (expected,) = evaluate_operation(operation, [data, indices, *[updates] * scatters])
    outputs = program.run({"indices": indices}, state=state)
    require_equal("after the errors: y", state["data"] if scatters else outputs["y"], expected)


check_gather = functools.partial(_index_out_of_range, operation=ops.Gather())
check_gather_elements = functools.partial(_index_out_of_range, operation=ops.GatherElements())
check_scatter = functools.partial(_index_out_of_range, operation=ops.Scatter())
check_scatter_elements = functools.partial(_index_out_of_range, operation=ops.ScatterElements())


def _require_reason(subject: Subject, text: str) -> None:
    """The runtime's own words come first, and end with a colon."""
    require(not text.rstrip().endswith(":"), f"expected the backend's reason, found only {text!r}")
    Workload(subject).run("after the error", sample(1))


def check_unknown_kernel(subject: Subject) -> None:
    descs = [(abi.dtype_code("float32"), 1, [4], [1])] * 2
    set_up = functools.partial(
        Kernel, subject.device, None, "absent", abi.Attributes({}), descs, 1, lambda: "absent"
    )
    _require_reason(subject, require_error("a kernel called 'absent'", BackendError, set_up))


def check_unknown_device(subject: Subject) -> None:
    name = subject.device.name.partition(":")[0] + ":99999"
    opening = functools.partial(Context, name, **subject.options)
    _require_reason(subject, require_error(f"opening {name}", BackendError, opening))
