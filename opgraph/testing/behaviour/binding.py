"""Kernels stay bound between runs, and must follow every change of address or shape."""

from __future__ import annotations

import numpy as np

from opgraph.ir.desc import TensorDesc
from opgraph.model import Model
from opgraph.testing.behaviour.workload import (
    Workload,
    compile_required,
    require_equal,
    sample,
)
from opgraph.testing.subject import Subject


def check_new_addresses(subject: Subject) -> None:
    """The input moves, then the output, then both, and then both move back."""
    workload = Workload(subject)
    inputs, outputs = ([subject.tensor(sample(0)) for _ in range(3)] for _ in range(2))
    for seed, (source, target) in enumerate([(0, 0), (1, 0), (1, 1), (2, 2), (0, 0)], 1):
        inputs[source].copy_from(x := sample(seed))
        workload.program.run({"x": inputs[source]}, out={"y": outputs[target]})
        workload.require_right(f"run {seed}", x, outputs[target])


def check_new_shapes(subject: Subject) -> None:
    """The largest shape moves the arena, under the kernels that the others have bound."""
    workload = Workload(subject)
    for seed, rows in enumerate([3, 5, 3, 2500, 3, 0, 5], 1):
        workload.run(f"run {seed}, of {rows} rows", sample(seed, rows))


def check_one_buffer_two_shapes(subject: Subject) -> None:
    """A cache of launches that knows only addresses and sizes would confuse these."""
    model = Model("two_shapes")
    x = model.input("x", ["rows", "columns"])
    model.output("y", x + x[:, :1])
    program = compile_required(subject, model)
    source, target = (subject.guarded.block(TensorDesc([6])) for _ in range(2))
    for shape in [(2, 3), (3, 2), (2, 3)]:
        numbers, desc = np.arange(6, dtype=np.float32).reshape(shape), TensorDesc(shape)
        source.tensor(desc).copy_from(numbers)
        program.run({"x": source.tensor(desc)}, out={"y": target.tensor(desc)})
        require_equal(f"as {desc}: y", target.tensor(desc), numbers + numbers[:, :1])


def check_state(subject: Subject) -> None:
    """Two callers take turns with one program."""
    model = Model("running_total")
    total = model.state("total", sample(0).shape)
    model.output("before", total)
    model.update(total, total + model.input("x", total.shape))
    program = compile_required(subject, model)
    callers = [(program.new_state(), np.zeros_like(sample(0))) for _ in range(2)]
    for seed in range(6):
        state, expected = callers[seed % 2]
        before = program.run({"x": sample(seed)}, state=state)["before"]
        require_equal(f"run {seed}: the old state", before, expected)
        expected += sample(seed)
        require_equal(f"run {seed}: the new state", state["total"], expected)
