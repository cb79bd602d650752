"""TensorFlow graphs against numpy. against_tensorflow.py compares each op with TensorFlow."""

import subprocess
import sys

import numpy as np
import pytest
import scipy.special
from google.protobuf import text_format

import opgraph as og
from opgraph import ops
from opgraph.importers import DeclaredOutput, FileInfo
from support import assert_close, assert_same, f32, noise, run
from tensorflow_graphs import Graph

X = noise(3, 4)


def i32(items):
    return np.array(items, np.int32)


@pytest.mark.parametrize("is_fed", [False, True])
@pytest.mark.parametrize(
    ("op", "operands", "attributes", "expected"),
    [
        ("FloorDiv", [i32([-7]), 2], {}, i32([-4])),
        ("FloorMod", [i32([-7]), 2], {}, i32([1])),
        ("Div", [i32([-7]), 2], {}, i32([-3])),
        ("TruncateMod", [i32([-7]), 2], {}, i32([-1])),
        ("FloorDiv", [f32([1]), 0.1], {}, f32([10])),
        (
            "Select",
            [np.array([True, False]), f32([[1, 1]] * 2), f32([[0, 0]] * 2)],
            {},
            f32([[1, 1], [0, 0]]),
        ),
        ("SelectV2", [np.array([True, False]), f32([[1, 1]] * 2), 0.0], {}, f32([[1, 0], [1, 0]])),
        ("StridedSlice", [i32([5, 6, 7]), [-1], [0], [1]], {"shrink_axis_mask": 1}, i32(7)),
        (
            "StridedSlice",
            [X, [0, 0, 2], [0] * 3, [1, 1, -1]],
            {"new_axis_mask": 1, "ellipsis_mask": 2, "end_mask": 4},
            X[None, ..., 2::-1],
        ),
        ("Slice", [X, [1, 1], [-1, 2]], {}, X[1:, 1:3]),
        ("OneHot", [i32([1, -1]), 2, 1.0, 0.0], {}, f32([[0, 1], [0, 0]])),
        (
            "GatherV2",
            [X, i32([[3], [0], [1]]), 1],
            {"batch_dims": 1},
            X[[0, 1, 2], [3, 0, 1], None],
        ),
        ("Mean", [i32([[-3, -4]]), 1], {}, i32([-3])),
        (
            "AvgPool",
            [f32([1, 2, 6]).reshape(1, 1, 3, 1)],
            {"ksize": [1, 1, 2, 1], "strides": [1, 1, 2, 1], "padding": b"SAME"},
            f32([1.5, 6]).reshape(1, 1, 2, 1),
        ),
    ],
)
def test_meaning(op, operands, attributes, expected, is_fed):
    g = Graph()
    operands = [g.fed(x) if is_fed and isinstance(x, np.ndarray) else x for x in operands]
    getattr(g, op)(*operands, **attributes)
    assert_same(g.run(), expected)


@pytest.mark.parametrize(("dtype", "end", "tolerance"), [("f4", 9, 2e-6), ("f8", 26, 1e-13)])
def test_erfc_is_accurate_in_its_tail(dtype, end, tolerance):
    x = np.array([*np.linspace(-6, end, 999), np.inf, -np.inf, np.nan], dtype)
    np.testing.assert_allclose(run(ops.erfc, x), scipy.special.erfc(x.astype("f8")), tolerance)


@pytest.mark.parametrize("is_fed", [False, True])
@pytest.mark.parametrize("index", [-1, -3, 3])
def test_a_bad_index_names_its_node_and_itself(index, is_fed):
    g = Graph()
    g.GatherV2(f32([10, 20, 30]), g.fed(i32([0, index])) if is_fed else [0, index], 0, name="table")
    with pytest.raises(og.ExecutionError, match=rf"'table' \(GatherV2\).*\[0, 3\), found {index}"):
        g.run()


def test_a_negative_index_is_refused_on_a_device(vendor):
    g = Graph()
    g.GatherV2(f32([10, 20, 30]), g.fed(i32([2, 0]), "ids"), 0, name="table")
    program = og.load(g.proto).compile(vendor)
    assert program.run(g.feeds)["table:0"].tolist() == [30, 10]
    with pytest.raises(og.ExecutionError, match=r"'table'.*\[0, 3\), found -1"):
        program.run({"ids:0": [0, -1]})


def test_a_slice_past_the_batch_is_refused_when_the_batch_is_known():
    g = Graph()
    g.Slice(g.fed(X), [1, 0], [2, -1], name="cut")
    program = og.load(g.proto).compile()
    assert_same(program.run(g.feeds)["cut:0"], X[1:])
    with pytest.raises(og.ShapeError, match="'cut'"):
        program.run({"n0:0": X[:2]})


def test_inputs_are_the_placeholders_and_outputs_the_unconsumed_nodes():
    g = Graph()
    x = g.Placeholder(dtype=np.float32, shape=[None, None], name="in/x")
    g.Placeholder(dtype=np.int32, shape=[None], name="idle")
    g.Placeholder(dtype=object, shape=[None], name="label")
    g.Split(0, g.Mul(x, g.PlaceholderWithDefault(2.0, dtype=np.float32)), num_split=2, name="half")
    g.NoOp()
    model = og.load(g.proto)
    shapes = {name: desc.shape for name, desc in model.inputs.items()}
    assert shapes == {"in/x:0": ("batch", "in_x_dim1"), "idle:0": ("batch",)}
    results = model.compile().run({"in/x:0": [[1], [2]], "idle:0": [0] * 7})
    assert {name: y.tolist() for name, y in results.items()} == {"half:0": [[2]], "half:1": [[4]]}


def test_named_inputs_and_outputs_cut_the_graph():
    g = Graph()
    parsed = g.StringToNumber(
        g.Placeholder(dtype=object, shape=[None]), out_type=np.float32, name="parsed"
    )
    scale = g.PlaceholderWithDefault(2.0, dtype=np.float32, shape=[], name="scale")
    g.Unique(g.Neg(g.Mul(parsed, scale, name="scaled"), name="y"))
    program = og.load(g.proto, inputs=["parsed:0", "scale"], outputs=["y"]).compile(
        keep=["scaled:0"]
    )
    results = program.run({"parsed:0": [1, 2], "scale:0": 5})
    assert [y.tolist() for y in results.values()] == [[-5, -10], [5, 10]]
    with pytest.raises(og.ModelFileError, match="'scald', which is no node; did you mean 'scaled'"):
        og.load(g.proto, outputs=["scald"])


def test_a_placeholder_that_is_left_out_is_named():
    g = Graph()
    g.AddV2(g.fed(X, "a"), g.fed(X, "b"))
    with pytest.raises(og.ModelFileError, match="not among the inputs: 'b'"):
        og.load(g.proto, inputs=["a"])


def test_an_input_that_decides_a_shape():
    g = Graph()
    g.Reshape(g.fed(X), g.fed(i32([2, -1])))
    assert_same(g.run(), X.reshape(2, 6))


def spec_with_variables():
    g = Graph()
    x = g.Placeholder(dtype=np.float32, shape=[None, None], _output_shapes=[None, 2], name="x")
    weight = g.VariableV2(dtype=np.float32, shape=[4, 500], name="w")
    g.Assign(weight, g.RandomUniform([4, 500]))
    bias = g.ReadVariableOp(g.VarHandleOp(dtype=np.float32, shape=[500], name="b"))
    product = g.MatMul(g.Slice(x, [0, 1], [-1, 4]), g.Identity(weight))
    g.BiasAdd(product, bias, name="y", _output_shapes=[None, 500])
    return g.spec(["x", "w"], ["y"])


def test_a_spec_is_filled_from_a_seed_only_when_asked(tmp_path):
    path = tmp_path / "model.spec"
    path.write_bytes(spec_with_variables().SerializeToString())
    with pytest.raises(og.ModelFileError, match=r"no values for its 2 variable.*seed="):
        og.load(path)
    model = og.load(path, seed=1)
    assert model.inputs == {"x:0": og.TensorDesc(["batch", 5])}
    assert model.file == FileInfo("tensorflow", {"y:0": DeclaredOutput("BiasAdd", (None, 500))}, 2)
    x = noise(3, 5)
    y, w, b = model.compile(keep=["w:0", "b:0"]).run({"x:0": x}).values()
    assert_close(y, x[:, 1:] @ w + b)
    assert_close(f32([w.mean(), w.std(), np.corrcoef(w[0], b)[0, 1]]), [0, 1, 0], 0.15)
    for seed in (1, 2):
        alone = og.load(path, seed=seed, outputs=["w"]).compile().run({})["w:0"]
        assert np.array_equal(alone, w) == (seed == 1)


def test_variables_that_fit_only_one_by_one_are_refused(monkeypatch):
    monkeypatch.setattr("opgraph.importers.tensorflow.variables.available_host_bytes", lambda: 9000)
    with pytest.raises(og.OutOfMemoryError, match="room for 10,000 bytes of variables, found 9,0"):
        og.load(spec_with_variables(), seed=1)


def test_a_frozen_graph_supplies_a_specs_weights():
    frozen, w, b, x = Graph(), noise(4, 500), noise(500), noise(3, 5)
    frozen.constant(w, "w")
    with pytest.raises(og.ModelFileError, match="variable 'b': expected a constant"):
        og.load(spec_with_variables(), weights=frozen.proto, seed=1)
    frozen.constant(b[1:], "b")
    with pytest.raises(og.ModelFileError, match=r"expected float32\[500\], found float32\[499\]"):
        og.load(spec_with_variables(), weights=frozen.proto)
    del frozen.proto.node[-1]
    frozen.constant(b, "b")
    model = og.load(spec_with_variables(), weights=frozen.proto)
    assert (model.file.filled_variables, model.file.loaded_variables) == (0, 2)
    assert_close(model.compile().run({"x:0": x})["y:0"], x[:, 1:] @ w + b)


@pytest.mark.parametrize(
    ("dtype", "field", "listed", "expected"),
    [
        ("f4", "float_val", [1, 2], [1, 2, 2]),
        ("f2", "half_val", [0x3C00], [1, 1, 1]),
        ("i1", "int_val", [-1, 2, 3], [-1, 2, 3]),
        ("i8", "int64_val", [], [0, 0, 0]),
        ("?", "bool_val", [False, True], [False, True, True]),
    ],
)
def test_the_last_listed_value_of_a_constant_repeats(dtype, field, listed, expected):
    g = Graph()
    g.Identity(np.zeros(3, dtype))
    tensor = g.proto.node[0].attr["value"].tensor
    tensor.ClearField("tensor_content")
    getattr(tensor, field).extend(listed)
    assert_same(g.run(), np.array(expected, dtype))


def test_control_edges_are_followed_only_to_find_what_changes_results():
    g = Graph()
    check = g.Assert(True, g.AsString(1.0))
    g.Neg(g.fed(X), f"^{g.NoOp(f'^{check}', name='wait')}")
    assert_same(g.run(), -X)
    update = g.AssignAdd(g.VariableV2(dtype=np.float32, shape=[]), 1.0, name="count")
    next(node for node in g.proto.node if node.name == "wait").input.append(f"^{update}")
    with pytest.raises(
        og.ModelFileError, match=r"'AssignAdd' \(it changes a variable\): node 'count'"
    ):
        g.run()


def calling(body):
    g = Graph()
    function = g.proto.library.function.add()
    signature = 'signature { name: "f" input_arg { name: "a" } output_arg { name: "r" } }'
    text_format.Parse(signature + body, function)
    g.PartitionedCall(g.f(g.fed(X)))
    g.proto.node[-1].attr["f"].func.name = "f"
    return g


def test_functions_are_spliced_in():
    body = """node_def { name: "n" op: "Neg" input: "a" }
        node_def { name: "m" op: "Exp" input: "n:y:0" } ret { key: "r" value: "m:y:0" }"""
    assert_close(calling(body).run(), np.exp(-np.exp(-X)))
    with pytest.raises(og.ModelFileError, match="nested at most"):
        calling('node_def { name: "n" op: "f" input: "a" } ret { key: "r" value: "n:r:0" }').run()


def test_everything_unsupported_is_listed_together():
    g = Graph()
    text = g.Placeholder(dtype=object, shape=[None], name="text")
    g.AddN(g.Where(g.fed(X), name="a"), g.Where(text, name="b"), g.Mystery(name="c"))
    with pytest.raises(og.ModelFileError) as caught:
        og.load(g.proto)
    assert str(caught.value).splitlines()[1:] == [
        "  dtype string: input 'text:0'",
        "  op 'Where' (its output's shape depends on the data): node 'a', node 'b'",
        "  op 'Mystery' (not supported): node 'c'",
    ]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda g: g.Neg("nowhere"), "names 'nowhere', which is no node"),
        (lambda g: (g.Neg("b", name="a"), g.Neg("a", name="b"), g.Neg("a")), "cycle"),
        (lambda g: (g.Neg(X, name="a"), g.Neg(X, name="a")), "two nodes are called 'a'"),
        (lambda g: g.Neg(g.Neg(X) + ":1"), "no supported output 1"),
        (lambda g: g.MatMul(X), "'n1' .MatMul.*invalid"),
        (lambda g: g.MatMul(X, X.T, scale=2.0), "invalid.*scale"),
        (lambda g: g.fed(X), "expected a graph with an output"),
        (lambda g: g.Neg(g.VariableV2(dtype=np.float32, shape=[None])), "fully known"),
    ],
)
def test_a_malformed_graph(build, message):
    g = Graph()
    build(g)
    with pytest.raises(og.ModelFileError, match=message):
        og.load(g.proto, seed=0)


def small_graph():
    g = Graph()
    g.Mul(g.fed(X, "x"), f32([1, 2, 3, 4]), name="y")
    return g


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_text_as_editors_save_it(encoding, tmp_path):
    path = tmp_path / "graph.PBTXT"
    path.write_text(f"# é\n{small_graph().proto}\n", encoding, newline="\r\n")
    assert_close(og.load(path).compile().run({"x:0": X})["y:0"], X * [1, 2, 3, 4])


BINARY = small_graph().proto.SerializeToString(deterministic=True)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        *((f"a.{suffix}", b"", "the file is empty") for suffix in ("pb", "pbtxt", "spec")),
        ("a.pb", None, "No such file"),
        ("a.pb", b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        ("a.spec", b"<!DOCTYPE html><html>", "an HTML page"),
        ("a.pb", b"\x08\x01\x12\x09\n\x07\x22\x05serve", "SavedModel"),
        ("a.pb", b"\x08\x08\x12\x07pytorch", "an ONNX model"),
        ("a.pb", str(small_graph().proto).encode(), "found text"),
        ("a.pbtxt", BINARY, "not a GraphDef as text"),
        ("a.pbtxt", b'node { name: "x', "truncated"),
        ("a.pb", BINARY[:70], "truncated"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else None,
)
def test_a_broken_file_is_named_for_what_it_is(name, content, message, tmp_path):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(og.ModelFileError, match=f"{name}: .*{message}"):
        og.load(tmp_path / name)


def test_every_truncation_of_a_spec_is_refused(tmp_path):
    data = small_graph().spec(["x"], ["y"]).SerializeToString()
    for size in range(len(data)):
        (tmp_path / "a.spec").write_bytes(data[:size])
        with pytest.raises(og.ModelFileError):
            og.load(tmp_path / "a.spec")


def test_options_are_checked():
    with pytest.raises(og.ArgumentError, match="expected a TensorFlow graph"):
        og.load("model.onnx", seed=1)
    with pytest.raises(og.ArgumentError, match="as the seed, found -1"):
        og.load(small_graph().proto, seed=-1)


def test_a_chain_far_past_the_recursion_limit_in_reverse_order():
    g = Graph()
    for step in range(3000):
        g.Identity(f"n{step + 1}", f"^n{step + 1}")
    g.fed(X)
    assert_same(g.run(), X)


def test_tensorflow_is_never_imported(tmp_path):
    (tmp_path / "tensorflow.py").write_text("raise SystemExit('TensorFlow was imported')")
    (tmp_path / "a.pb").write_bytes(small_graph().proto.SerializeToString())
    code = "import opgraph; print(*opgraph.load('a.pb').outputs)"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path) == b"y:0\n"


@pytest.mark.parametrize(("op", "expected"), [("ArgMax", [2, 0, 0]), ("ArgMin", [1, 0, 2])])
def test_the_place_of_an_extreme_passes_over_nan(op, expected):
    graph = Graph()
    getattr(graph, op)(graph.fed(np.float32([[np.nan, 1, 2], [np.nan] * 3, [3, np.nan, 1]])), 1)
    assert graph.run().tolist() == expected
