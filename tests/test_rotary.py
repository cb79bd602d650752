"""Rotary embedding, against complex multiplication."""

import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

import opgraph as og
from opgraph import ops


def pairs_of(style, count):
    i = np.arange(count)
    if style == "quarters":
        first = i + (i >= count // 2) * (count // 2)
        return first, first + count // 2
    return (i, i + count) if style == "halves" else (2 * i, 2 * i + 1)


def turned(x, angles, style):
    first, second = pairs_of(style, angles.shape[-1])
    y = x.astype(np.float64)
    z = (y[..., first] + 1j * y[..., second]) * np.exp(1j * angles)
    y[..., first], y[..., second] = z.real, z.imag
    return y


@pytest.mark.parametrize("style", ["halves", "interleaved", "quarters"])
@pytest.mark.parametrize(
    ("width", "dtype", "tolerance"),
    [(24, "float32", 2e-6), (8, "float32", 2e-6), (24, "float16", 2e-3)],
)
def test_pairs_turn_by_their_positions(style, width, dtype, tolerance):
    model = og.Model("rotary")
    x = model.input("x", ("batch", "tokens", 3, 24), dtype)
    positions = model.input("positions", ("batch", "tokens"), "int32")
    tables = ops.rotary_tables(positions[:, :, None], ops.rotary_frequencies(width, 500.0))
    model.output("y", ops.rotary(x, *tables, style))
    random = np.random.default_rng(0)
    feeds = {
        "x": random.normal(size=(2, 5, 3, 24)).astype(dtype),
        "positions": random.integers(0, 200_000, (2, 5)),
    }
    angles = feeds["positions"][:, :, None, None] / 500.0 ** (np.arange(width // 2) * 2 / width)
    y = model.compile().run(feeds)["y"]
    assert y.dtype == dtype
    np.testing.assert_allclose(y, turned(feeds["x"], angles, style), atol=tolerance)


@pytest.mark.parametrize("fed", [False, True])
def test_angles_stay_accurate_at_long_positions(fed):
    frequencies = ops.rotary_frequencies(128, 1e6).astype("float32" if fed else "float64")
    positions = np.array([0, 1, -7, 131_071, 2**24 + 1, 10**8])
    model = og.Model("tables")
    rates = model.input("rates", (64,))
    cos, sin = ops.rotary_tables(model.input("p", (6,), "int64"), rates if fed else frequencies)
    model.output("cos", cos)
    model.output("sin", sin)
    found = model.compile().run({"p": positions, "rates": frequencies})
    angles = positions[:, None] * frequencies.astype(np.float64)
    np.testing.assert_allclose(found["cos"], np.cos(angles), atol=1e-6)
    np.testing.assert_allclose(found["sin"], np.sin(angles), atol=1e-6)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: ops.rotary(x, x, x), "one cosine for each pair of at most 6"),
        (lambda x: ops.rotary(x, x[:, :3], x[:, :2]), "sines"),
        (lambda x: ops.rotary(x, x[:3, :3], x[:3, :3]), "cosines"),
        (lambda x: ops.rotary(x, x[:, :3], x[:, :3], "quarters"), "even number of pairs"),
        (lambda x: ops.rotary(x, x[:, :3], x[:, :3], "neox"), "a style among"),
        (lambda x: ops.rotary_tables(x, [1.0]), "integer"),
        (lambda x: ops.rotary_tables(x.astype("int32"), [np.nan]), "frequencies below"),
        (lambda x: ops.rotary_frequencies(7), "even rotary width"),
        (lambda x: ops.rotary_frequencies(8, 0), "positive base"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises(og.OpGraphError, match=message):
        build(og.Model("bad").input("x", (4, 6)))


@pytest.mark.parametrize("style", ["halves", "interleaved", "quarters"])
def test_it_is_one_step_on_the_cpu(style):
    model = og.Model("rotary")
    qkv, cos, sin = (
        model.input(name, ("tokens", *shape))
        for name, shape in {"qkv": (5, 16), "cos": (1, 8), "sin": (1, 8)}.items()
    )
    model.output("y", ops.rotary(qkv[:, :4], cos, sin, style))
    feeds = {"qkv": np.ones((3, 5, 16)), "cos": np.ones((3, 1, 8)), "sin": np.ones((3, 1, 8))}
    assert len(model.compile().profile(feeds)) == 1


@pytest.mark.parametrize("vendor", ["ascend"], indirect=True)
@pytest.mark.parametrize(
    ("shape", "table", "style", "calls"),
    [
        ((2, 3, 5, 16), (5, 8), "halves", 1),
        ((2, 5, 3, 16), (2, 5, 1, 8), "interleaved", 1),
        ((5, 3, 16), (5, 1, 8), "quarters", 1),
        ((5, 3, 16), (5, 1, 2), "halves", 1),
        ((2, 1100, 4), (2, 1, 2), "interleaved", 1),
        ((2, 896), (448,), "halves", 0),
    ],
)
def test_ascend_uses_its_fused_call(standin, shape, table, style, calls):
    random = np.random.default_rng(0)
    x, angles = random.normal(size=shape).astype(np.float32), random.normal(size=table)
    model = og.Model("rotary")
    fed = model.input("x", ("first", *shape[1:]))
    model.output("y", ops.rotary(fed, np.cos(angles), np.sin(angles), style))
    y = model.compile("ascend").run({"x": x})["y"]
    np.testing.assert_allclose(y, turned(x, angles, style), atol=2e-6)
    assert standin.calls().count("aclnnRotaryPositionEmbedding") == calls


@pytest.mark.parametrize(("shape", "width"), [((2, 3, 5, 8), 0), ((2, 5, 24), 4)])
@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("has_positions", [False, True])
def test_onnx_rotary_embedding_is_the_op(shape, width, interleaved, has_positions):
    random = np.random.default_rng(0)
    angles = random.normal(size=(*((9,) if has_positions else (2, 5)), (width or 8) // 2))
    arrays = {"x": random.normal(size=shape), "cos": np.cos(angles), "sin": np.sin(angles)}
    feeds = {name: array.astype(np.float32) for name, array in arrays.items()}
    if has_positions:
        feeds["positions"] = random.integers(0, 9, (2, 5))
    options = {"interleaved": interleaved, "rotary_embedding_dim": width, "num_heads": 3}
    node = helper.make_node("RotaryEmbedding", list(feeds), ["y"], **options)
    *inputs, output = (
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in {**feeds, "y": feeds["x"]}.items()
    )
    graph = helper.make_graph([node], "rotary", inputs, [output])
    file = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)])
    model = og.load(file)
    assert any(isinstance(node.operation, ops.Rotary) for node in model.graph.nodes)
    (expected,) = ReferenceEvaluator(file).run(None, feeds)
    np.testing.assert_allclose(model.compile().run(feeds)["y"], expected, atol=1e-6)
