"""Asking for intermediate tensors, and finding the node that goes wrong."""

import numpy as np
import pytest

import opgraph as og
from opgraph import ops
from opgraph_cpu import assembler
from support import assert_close, noise


def pipeline():
    model = og.Model()
    x = model.input("x", ["n", 8])
    hidden = ops.Relu()(x @ noise(8, 8), name="hidden")
    squashed = ops.tanh(ops.add(hidden, 1, name="shifted"), name="squashed")
    model.output("y", ops.softmax(squashed @ noise(8, 3)))
    return model


def test_a_tensor_that_would_be_fused_away_can_be_kept():
    x = noise(2, 8)
    outputs = pipeline().compile(keep=["shifted"]).run({"x": x})
    assert list(outputs) == ["y", "shifted"]
    assert_close(outputs["shifted"], np.maximum(x @ noise(8, 8), 0) + 1)
    with pytest.raises(og.GraphError, match="did you mean 'shifted'"):
        pipeline().compile(keep=["shifed"])


def test_verify_passes_a_right_program_and_names_the_first_wrong_node(monkeypatch):
    feeds = {"x": noise(5, 8)}
    assert pipeline().compile(verify=True).run(feeds)["y"].shape == (5, 3)
    emit = assembler.Assembler._emit

    def faulty(self, function, *rest):
        return emit(self, function.replace("tanh", "sigmoid"), *rest)

    monkeypatch.setattr(assembler.Assembler, "_emit", faulty)
    with pytest.raises(og.VerificationError, match=r"^node 'squashed'.*fused with.*'hidden'"):
        pipeline().compile(verify=True).run(feeds)
    bound = pipeline().compile(verify=True).bind(feeds)
    with pytest.raises(og.VerificationError, match=r"^node 'squashed'"):
        bound.run()


def test_verify_updates_state_once():
    model = og.Model()
    total = model.state("total", [2])
    model.update(total, ops.scatter(total, [0], model.input("x", [1]), combine="add"))
    program = model.compile(verify=True)
    state = program.new_state()
    program.run({"x": [3]}, state=state)
    assert state["total"].numpy().tolist() == [3, 0]
    program.bind({"x": np.float32([4])}, state=state).run()
    assert state["total"].numpy().tolist() == [7, 0]
