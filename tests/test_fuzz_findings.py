"""Faults that tests/fuzzing found. Some show only under `make sanitize`, which runs these too."""

import numpy as np
import pytest

import opgraph as og
from opgraph import ops
from support import assert_same, noise, run
from tensorflow_graphs import Graph
from test_onnx import assert_like_peer, parse


def test_a_product_of_no_depth():
    found = run(lambda x, w: x @ w.T + 1, noise(33, 0), noise(130, 0))
    assert_same(found, np.ones((33, 130), np.float32))


@pytest.mark.parametrize("index", [2**63 - 1, -(2**63), 2**62])
@pytest.mark.parametrize(
    "function", [ops.gather, lambda x, i: ops.scatter(x, i, x), lambda x, i: ops.gather(x, i, 1)]
)
def test_extreme_indices(function, index):
    with pytest.raises(og.ExecutionError, match=f"out of range.*found {index}"):
        run(function, noise(3, 4), np.array([0, index, 1]))


@pytest.mark.parametrize("stride", [2**10, 2**16])
def test_a_stride_far_past_the_image(stride):
    x = noise(1, 2, 5, 20)
    assert_same(
        run(lambda x: ops.max_pool(x, 2, stride), x), x[..., :2, :2].max((2, 3), keepdims=True)
    )
    halves = np.full((2, 1, 1, 1), 0.5, np.float32)
    assert_same(run(lambda x: ops.conv(x, halves, stride=stride, groups=2), x), x[..., :1, :1] / 2)


@pytest.mark.parametrize("text", [b"Relu", b"first", b"middle", b"rows", b"local"])
def test_a_name_that_is_not_utf8(text, tmp_path):
    model = parse("(float[rows] first) => (y) { middle = Relu (first) y = Neg (middle) }")
    path = tmp_path / "model.onnx"
    path.write_bytes(model.SerializeToString().replace(text, b"\xff" + text[1:]))
    with pytest.raises(og.ModelFileError, match=r"model.onnx: .*expected UTF-8"):
        og.load(path)


def test_an_empty_list_of_axes_squeezes_all_before_opset_13():
    model = parse("(float[1, 3, 1] x) => (y) { y = Squeeze <axes: ints = []> (x) }", 11)
    assert_like_peer(model, [noise(1, 3, 1)])


def test_a_ceil_mode_that_is_no_flag():
    body = "y = MaxPool <kernel_shape = [2], ceil_mode = -2> (x)"
    with pytest.raises(og.ModelFileError, match="ceil_mode of 0 or 1, found -2"):
        og.load(parse(f"(float[1, 1, 5] x) => (y) {{ {body} }}"))


def test_absurd_counts_of_outputs():
    body = f"y, z = Split <num_outputs = {2**40}> (x)"
    with pytest.raises(og.ModelFileError, match=f"num_outputs to be 2.*found {2**40}"):
        og.load(parse(f"(float[n] x) => (y) {{ {body} }}"))
    graph = Graph()
    graph.Neg(graph.Unpack(graph.fed(noise(2)), num=2**40))
    with pytest.raises(og.ShapeError, match="at most 1,048,576 parts"):
        og.load(graph.proto, outputs=["n2"])


@pytest.mark.parametrize("combine", ["add", "multiply"])
def test_scattered_integers_wrap(combine):
    x = np.array([2**31 - 1, 5], np.int32)
    found = run(lambda x, i: ops.scatter_elements(x, i, x, 0, combine), x, np.array([0, 1]))
    assert_same(found, getattr(np, combine)(x, x))


def test_a_shape_of_floats():
    body = "s = Constant <value = float[2] {0.6, 2.5}> () y = Expand (x, s)"
    with pytest.raises(og.DTypeError, match=r"Expand.*integer.*float32"):
        og.load(parse(f"(float[h, w] x) => (y) {{ {body} }}"))
