"""What lies past a stated limit is refused at once, and what is merely large works."""

import numpy as np
import onnx
import pytest
from onnx import helper

import opgraph as og
from opgraph import ops
from opgraph.ops import builder
from support import assert_close, build, noise, run


def test_graphs_that_double_at_each_level():
    operation = ops.Relu()
    with pytest.raises(og.GraphError, match=r"at most 4,194,304 nodes.*found 8,388,606"):
        for level in range(40):
            nodes = [og.Node(operation, "x", "half"), og.Node(operation, "half", "y")]
            operation = og.GraphOperation(f"level{level}", ["x"], ["y"], nodes)


def test_onnx_functions_that_double_at_each_level():
    def calls(name, domain):
        return [helper.make_node(name, [a], [b], domain=domain) for a, b in ("xh", "hy")]

    opsets = [helper.make_opsetid("", 20), helper.make_opsetid("own", 1)]
    bodies = [calls("Relu", ""), *(calls(f"f{level}", "own") for level in range(40))]
    functions = [
        helper.make_function("own", f"f{level}", ["x"], ["y"], body, opsets)
        for level, body in enumerate(bodies[:-1])
    ]
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1]) for name in "xy")
    graph = helper.make_graph(bodies[-1], "doubling", [x], [y])
    with pytest.raises(og.GraphError, match=f"found {2**42 - 2:,}"):
        og.load(helper.make_model(graph, opset_imports=opsets, functions=functions))


def test_one_node_too_many(monkeypatch):
    monkeypatch.setattr(builder, "MAX_NODES", 2)
    y = ops.relu(ops.relu(og.Model().input("x", (1,))))
    with pytest.raises(og.GraphError, match=r"relu.*at most 2 nodes"):
        ops.relu(y)


@pytest.mark.parametrize("size", [2**17, 2**62, 2**70])
@pytest.mark.parametrize("groups", [1, 4])
def test_windows_whose_scratch_would_overflow(size, groups):
    x, weight = og.Model().input("x", (1, 4, 6, 6)), noise(4, 4 // groups, 3, 3)
    for options in ({"stride": size}, {"dilation": size, "padding": size}):
        with pytest.raises(og.ShapeError, match=r"within 2\*\*32 places"):
            ops.conv(x, weight, groups=groups, **options)
        with pytest.raises(og.ShapeError, match=r"within 2\*\*32 places"):
            ops.max_pool(x, 3, **options)


@pytest.mark.parametrize("groups", [1, 4])
def test_the_longest_stride(groups):
    x, weight = noise(1, 4, 6, 6), noise(4, 4 // groups, 1, 1)
    found = run(lambda x: ops.conv(x, weight, stride=(2**32, 1), groups=groups), x)
    matrix = weight[:, :, 0, 0] if groups == 1 else np.diag(weight.ravel())
    assert_close(found[0, :, 0], matrix @ x[0, :, 0])


@pytest.mark.parametrize("count", [1, 257])
def test_sizes_that_are_squared_again_and_again(count):
    model = og.Model()
    x = ops.concat([model.input(f"x{k}", (f"n{k}",)) for k in range(count)])
    with pytest.raises(og.ShapeError, match="at most 65,536 terms of 64 factors"):
        for _ in range(40):
            x = (x[:, None] * x).reshape(-1)


def test_a_size_that_nests_deeper_than_the_stack():
    model = og.Model()
    x = model.input("x", ("n",))
    (size,), expected = x.shape, 7
    for _ in range(1500):
        size, expected = (size * 3 + 4) // 3, (expected * 3 + 4) // 3
    model.output("y", ops.broadcast_to(x[0], (size,)))
    assert model.compile().run({"x": np.ones(7)})["y"].shape == (expected,)


def test_absurd_counts():
    with pytest.raises(og.ShapeError, match="at most 1,048,576 parts"):
        ops.split(og.Model().input("x", (2**33,)), 2**33)
    with pytest.raises(og.ShapeError, match=r"2\*\*48 bytes"):
        ops.rotary_frequencies(2**62)


def test_more_than_2_to_the_31_elements():
    """Untouched pages of zeros cost no memory, so this needs only the 2 GiB of its output."""
    rows, width = 2**15 + 1, 2**16
    x = np.zeros((rows, width), np.int8)
    x[-1, -3:] = 1, 5, 2

    def several(x, places):
        flat = x.reshape(-1)
        return x + 1, ops.max(flat), ops.gather(flat, places), x.T[-2:, -2:], ops.sum(x, 1)

    model, feeds = build(several, x, np.array([x.size - 1, 0]))
    added, highest, picked, corner, sums = model.compile().run(feeds).values()
    assert (added[0, 0], added[-2, -1], added[-1, -4:].tolist()) == (1, 1, [1, 2, 6, 3])
    assert (highest, picked.tolist(), corner.tolist()) == (5, [2, 0], [[0, 5], [0, 2]])
    assert (np.flatnonzero(sums).tolist(), sums[-1]) == ([rows - 1], 8)
