"""What the node tests leave out: old opsets, named sizes, functions, refusals and pitfalls."""

import os
import pickle

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import parser

import opgraph as og
from support import assert_close, assert_same, f32, noise


def parse(text, opset=20, functions=""):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
    return parser.parse_model(f"{header} graph {text} {functions}")


def outputs_of(program, model, arrays):
    names = [info.name for info in model.graph.input]
    return list(program.run(dict(zip(names, arrays, strict=True))).values())


def run(text, *arrays, opset=20, **options):
    model = parse(text, opset)
    outputs = outputs_of(og.load(model).compile(**options), model, arrays)
    return outputs[0] if len(outputs) == 1 else outputs


def assert_like_peer(model, *feeds):
    program, peer = (
        og.load(model).compile(),
        onnxruntime.InferenceSession(model.SerializeToString()),
    )
    for arrays in feeds:
        expected = peer.run(
            None, {i.name: a for i, a in zip(model.graph.input, arrays, strict=True)}
        )
        for found, wanted in zip(outputs_of(program, model, arrays), expected, strict=True):
            assert found.dtype == wanted.dtype
            assert_close(found, wanted, 2e-5)


def constant(name, values, kind="int64"):
    return f"{name} = Constant <value = {kind}[{len(values)}] {{{str(values)[1:-1]}}}> () "


STATISTICS = constant("s", [1, 2, 3, 4], "float")
ON_IMAGES = [
    (7, "y = Softmax (x)"),
    (11, "y = LogSoftmax <axis = -2> (x)"),
    (11, "y = Hardmax <axis = 2> (x)"),
    (7, "y = Clip <min = -0.5> (x)"),
    (7, "y = Slice <starts = [1, -3], ends = [9999999999, -1], axes = [2, 3]> (x)"),
    (7, "y = Pad <pads = [0, 0, 1, 2, 0, 0, 2, -1], value = 3.0> (x)"),
    (7, "y = ReduceL2 <axes = [1, 3], keepdims = 0> (x)"),
    (11, "y, z = Split <axis = 1, split = [1, 3]> (x)"),
    (7, "u = Unsqueeze <axes = [0, 5]> (x) y = Squeeze <axes = [5]> (u)"),
    (9, "y, i = TopK <k = 2> (x)"),
    (7, 'y = Upsample <scales = [1.0, 1.0, 2.0, 1.5], mode = "linear"> (x)'),
    (9, constant("s", [1, 1, 2, 3], "float") + "y = Upsample (x, s)"),
    (10, constant("s", [1, 1, 0.6, 2.5], "float") + "y = Resize (x, s)"),
    (13, constant("s", [1, 1, 1.7, 0.6], "float") + 'y = Resize <mode = "cubic"> (x, , s)'),
    (7, STATISTICS + "y = BatchNormalization (x, s, s, s, s)"),
    (7, STATISTICS + "y = InstanceNormalization (x, s, s)"),
    (7, "y = LRN <size = 3> (x)"),
    (7, "y, mask = Dropout (x)"),
    (
        12,
        "y = MaxPool <kernel_shape = [3, 2], strides = [2, 3], pads = [1, 0, 1, 1], "
        "ceil_mode = 1> (x)",
    ),
    (
        19,
        "y = AveragePool <kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1, "
        "count_include_pad = 1> (x)",
    ),
    (11, 'y = AveragePool <kernel_shape = [3, 2], strides = [2, 1], auto_pad = "SAME_LOWER"> (x)'),
    (
        13,
        constant("a", [-99])
        + constant("b", [-999])
        + constant("c", [-1])
        + "y = Slice (x, a, b, c, c)",
    ),
    (20, "s = Shape (x) y = Expand (x, s)"),
    (20, "y = Squeeze (x)"),
]


@pytest.mark.parametrize("opset, body", ON_IMAGES)
def test_each_opset_keeps_its_own_meaning_on_named_sizes(opset, body):
    model = parse(f"(float[n, 4, h, w] x) => (y) {{ {body} }}", opset)
    assert_like_peer(model, [noise(1, 4, 6, 7)], [noise(2, 4, 9, 12)])


@pytest.mark.parametrize(
    "operator, weight, attributes",
    [
        ("Conv", (6, 4, 3, 2), "strides = [2, 1], pads = [1, 0, 2, 1], dilations = [1, 2]"),
        ("Conv", (6, 2, 3, 3), 'group = 2, auto_pad = "SAME_UPPER", strides = [2, 2]'),
        ("Conv", (4, 1, 5, 5), "group = 4, pads = [2, 2, 2, 2]"),
        ("Conv", (8, 1, 3, 3), "group = 4"),
        ("Conv", (5, 4, 1, 1), "strides = [2, 2]"),
        (
            "ConvTranspose",
            (4, 3, 3, 2),
            "strides = [2, 3], pads = [1, 0, 0, 1], output_padding = [1, 0]",
        ),
        ("ConvTranspose", (4, 2, 4, 3), "group = 2, strides = [2, 3], dilations = [3, 2]"),
        ("ConvTranspose", (4, 2, 1, 2), "strides = [3, 3], output_padding = [2, 1]"),
        ("ConvTranspose", (4, 3, 2, 2), "group = 2, dilations = [2, 1]"),
        ("ConvTranspose", (4, 1, 3, 3), 'strides = [2, 2], auto_pad = "SAME_UPPER"'),
    ],
)
def test_convolutions(operator, weight, attributes):
    body = f"c = {operator} <{attributes}> (x, weight) r = Relu (c) y = Concat <axis = 1> (r, c)"
    model = parse(f"(float[n, 4, h, w] x) => (y) {{ {body} }}")
    model.graph.initializer.append(onnx.numpy_helper.from_array(noise(*weight), "weight"))
    assert_like_peer(model, [noise(1, 4, 6, 7)], [noise(2, 4, 9, 12)])


@pytest.mark.parametrize("scale, length", [(0.7, 10), (1 / 3, 15), (1.3, 10), (0.4, 25), (2.3, 10)])
def test_a_scale_means_the_fraction_that_it_was_rounded_from(scale, length):
    how = 'coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"'
    text = (
        f"(float[n] x) => (y) {{ {constant('s', [scale], 'float')} y = Resize <{how}> (x, , s) }}"
    )
    assert_like_peer(parse(text), [np.arange(length, dtype=np.float32)])


def test_resizing_to_a_size_lands_exactly_on_pixels():
    how = 'coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"'
    text = f"(float[14] x) => (y) {{ {constant('s', [18])} y = Resize <{how}> (x, , , s) }}"
    assert run(text, np.arange(14)).tolist() == [i * 14 // 18 for i in range(18)]


def test_verify_does_not_mistake_a_new_tensor_for_a_dropped_one():
    found = run("(float[a, 2] x) => (y) { d = Mul (x, x) y = Softmax (x) }", [[1, 1]], verify=True)
    assert found.tolist() == [[0.5, 0.5]]


def test_a_variant_holds_to_what_it_was_given():
    proto = parse("(float[6] x, int64[2] s) => (y) { t = Neg (x) y = Reshape (t, s) }")
    model = og.load(proto)
    with pytest.raises(og.ArgumentError, match="nonsense"):
        model.compile(nonsense=1)
    program = model.compile(keep=iter(["t"]))
    proto.graph.node[0].op_type = "Abs"
    feeds = {"x": np.ones(6, np.float32), "s": np.array([2, 3])}
    assert program.run({**feeds, "s": [1, 6]})["y"].tolist() == [[-1] * 6]
    bound = program.bind(feeds)
    assert list(bound.run()) == ["y", "t"]
    feeds["s"][:] = 3, 2
    with pytest.raises(og.ArgumentError, match=r"'s'.*bind again"):
        bound.run()


def test_what_is_left_out_or_unused_is_no_obstacle():
    functions = """<domain: "local", opset_import: ["": 20]> f (a, c, low) => (b) {
        b = If (c) <then_branch = t () => (u) { u = Clip (a, low) },
                    else_branch = e () => (v) { v = Neg (a) }>
    }"""
    text = """(float[1, 1, 2] x) => (y) <bool yes = {1}> {
        pooled, indices = MaxPool <kernel_shape = [2]> (x)
        y = local.f (pooled, yes)
    }"""
    program = og.load(parse(text, functions=functions)).compile()
    assert program.run({"x": [[[-5, -3]]]})["y"].tolist() == [[[-3]]]


def test_shape_arithmetic_launches_nothing():
    body = (
        constant("two", [2])
        + constant("rest", [-1])
        + "n = Shape <end = 1> (x) half = Div (n, two) s = Concat <axis = 0> (half, rest) "
        + "r = Reshape (x, s) y = Neg (r)"
    )
    program = og.load(parse(f"(float[n, 3] x) => (y) {{ {body} }}")).compile()
    assert program.plan(n=4).steps == ["negative"]
    assert_same(program.run({"x": noise(4, 3)})["y"], -noise(4, 3).reshape(2, 6))


def test_dimension_names_are_only_hints():
    model = parse("(float[n] a, float[n] b) => (y) { y = Concat <axis = 0> (a, b) }")
    assert_like_peer(model, [noise(2), noise(2)], [noise(2), noise(5)], [noise(3), noise(3)])
    with pytest.raises(og.ShapeError, match=r"Add.*\[2\] and \[3\]"):
        run("(float[n] a, float[n] b) => (y) { y = Add (a, b) }", noise(2), noise(3))


def test_a_loaded_file_is_parsed_again_only_for_another_variant(tmp_path):
    proto = parse("(float[n] a, float[n] b) => (y) { y = Concat <axis = 0> (a, b) }")
    removed, overwritten = tmp_path / "removed.onnx", tmp_path / "overwritten.onnx"
    for path in (removed, overwritten):
        path.write_bytes(proto.SerializeToString())
    descriptors = set(os.listdir("/proc/self/fd"))
    intact, spoilt = (og.load(path).compile() for path in (removed, overwritten))
    assert set(os.listdir("/proc/self/fd")) <= descriptors
    removed.unlink(), overwritten.write_bytes(b"")
    for program in (pickle.loads(pickle.dumps(intact)), intact):
        assert program.run({"a": [1], "b": [2, 3]})["y"].tolist() == [1, 2, 3]
    assert spoilt.run({"a": [1], "b": [2]})["y"].tolist() == [1, 2]
    with pytest.raises(og.ModelFileError, match=r"overwritten\.onnx: it was overwritten"):
        spoilt.run({"a": [1], "b": [2, 3]})


@pytest.mark.parametrize("weights", [50_000, 1])  # as long as the loaded file, or cut short
@pytest.mark.parametrize("is_removed", [False, True])
def test_a_file_that_was_saved_over_never_gives_other_weights(tmp_path, weights, is_removed):
    def contents(weight):
        proto = parse("(float[n] a, float[n] b) => (y) { y = Concat <axis = 0> (a, b, w) }")
        proto.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
        return proto.SerializeToString()

    path, weight = tmp_path / "model.onnx", noise(50_000)
    path.write_bytes(original := contents(weight))
    program, status = og.load(path).compile(), path.stat()
    path.write_bytes(original)  # which changes nothing
    shipped = pickle.loads(pickle.dumps(program))
    assert shipped.run({"a": [1], "b": [2, 3]})["y"].tolist() == [1, 2, 3, *weight]
    path.write_bytes(contents(noise(weights, seed=1)))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))  # as `cp -p` may leave it
    if is_removed:
        path.unlink()
    for use in (lambda: pickle.dumps(program), lambda: program.run({"a": [1], "b": [2, 3]})):
        with pytest.raises(og.ModelFileError, match="it was overwritten"):
            use()


def test_shapes_axes_and_conditions_may_be_inputs():
    text = """(float[n, m] x, int64[k] shape, int64[1] axes, bool flag) => (y) {
        r = Reshape (x, shape)
        y = If (flag) <then_branch = a () => (t) { t = ReduceSum (r, axes) },
                       else_branch = b () => (e) { e = Neg (r) }>
    }"""
    x, yes, no = noise(4, 6), np.array(True), np.array(False)
    feeds = [
        [x, np.array(s), np.array(a), f]
        for s, a, f in [([-1, 3], [0], yes), ([2, 2, -1], [-1], yes), ([0, -1], [0], no)]
    ]
    assert_like_peer(parse(text), *feeds, feeds[0])
    model = og.load(parse(text))
    assert list(model.inputs) == ["x", "shape", "axes", "flag"]
    with pytest.raises(og.GraphError, match=r"'shape'.*specialize"):
        model.graph  # noqa: B018
    assert model.specialize({"shape": [-1, 2], "flag": False}).outputs["y"].shape[1] == 2


def test_local_functions_with_attributes_and_their_tensors_by_name():
    functions = """
        <domain: "local", opset_import: ["": 20]>
        leak <slope: float = 0.5> (a) => (b) { b = LeakyRelu <alpha: float = @slope> (a) }
        <domain: "local", opset_import: ["": 20, "local": 1]>
        twice <slope> (a) => (b) {
            once = local.leak <slope: float = @slope> (a)
            b = local.leak (once)
        }
    """
    model = parse(
        "(float[2] x) => (y) { [call] t = local.twice <slope = 0.25> (x) y = Neg (t) }",
        functions=functions,
    )
    outputs = og.load(model).compile(keep=["t", "call/once"]).run({"x": [-8, 8]})
    assert [array.tolist() for array in outputs.values()] == [[1, -8], [-1, 8], [-2, 8]]


def test_everything_unsupported_is_listed_at_once():
    text = """(float[2] x, string[1] words, seq(float[2]) many) => (y) {
        [find] a = NonZero (x)
        [mine] b = local.Magic (x)
        [shrink] c = Cast <to = 17> (x)
        [pick] y = SequenceAt (many, a)
    }"""
    with pytest.raises(og.ModelFileError) as caught:
        og.load(parse(text))
    lines = str(caught.value).splitlines()
    for words in [
        ("NonZero", "depends on the data", "'find'"),
        ("local.Magic", "'mine'"),
        ("float8e4m3fn", "'shrink'"),
        ("SequenceAt", "sequences", "'pick'"),
        ("string", "'words'"),
        ("sequence", "'many'"),
    ]:
        assert any(all(word in line for word in words) for line in lines), words


@pytest.mark.parametrize(
    "opset, body, says",
    [
        (6, "y = Relu (x)", "opset from 7"),
        (99, "y = Relu (x)", "found 99"),
        (20, "y = Relu (z)", "'z'.*never written"),
        (20, "y = Relu (x) y = Neg (x)", "written twice"),
        (20, 'y = CumSum (x, "")', "'axis'.*left out"),
        (20, "y = Resize (x)", "left out"),
        (20, "y = Relu (x, x)", "1 to 1 inputs"),
        (20, "y = Softmax <axes = 1> (x)", "'axes'"),
        (20, "y = Concat (x, x)", "axis"),
        (20, "[mm] y = MatMul (x, x)", r"'mm' \(MatMul\).*\[n, 100\]|\[9, 100\]"),
        (
            20,
            "i = ArgMax (x) s = ReduceMax <keepdims = 0> (i) y = Reshape (x, s)",
            "data-dependent.*'x'",
        ),
    ],
)
def test_bad_graphs(opset, body, says):
    with pytest.raises(og.OpGraphError, match=says):
        og.load(parse(f"(float[9, 100] x) => (y) {{ {body} }}", opset))


def test_a_function_that_calls_itself():
    functions = '<domain: "local", opset_import: ["local": 1]> f (a) => (b) { b = local.f (a) }'
    with pytest.raises(og.ModelFileError, match="nested at most"):
        og.load(parse("(float[1] x) => (y) { y = local.f (x) }", functions=functions))


def norm(axis, eps, keepdims=1):
    mean = f"ReduceMean <axes = [{axis}], keepdims = {keepdims}>"
    return (
        f"m = {mean} (x) d = Sub (x, m) q = Mul (d, d) v = {mean} (q) "
        f"e = Constant <value_float = {eps}> () t = Add (v, e) r = Sqrt (t) y = Div (d, r)"
    )


EYE = "i = Constant <value = float[2, 2] {1, 0, 0, 1}> () "
INF, NAN = np.inf, np.nan
PITFALLS = {
    "an intermediate is an output": (
        "(float[2] x) => (s, y) { t = Add (x, x) s = Sigmoid (t) y = Mul (x, s) }",
        [[1, -1]],
        [[0.8808, 0.1192], [0.8808, -0.1192]],
    ),
    "a second consumer": (
        f"(float[1, 2] x) => (y) {{ {EYE} h = MatMul (x, i) r = Relu (h) y = Add (h, r) }}",
        [[[-1, 2]]],
        [[-1, 4]],
    ),
    "a shared weight": (
        """(float[1, 1, 1] x, float[1, 1, 1] z) => (a, b)
        <float[1, 1, 1] w = {2}, float[1] three = {3}, float[1] zero = {0}, float[1] one = {1}> {
            c = Conv (x, w)
            a = BatchNormalization <epsilon = 0.0> (c, three, zero, zero, one)
            b = Conv (z, w)
        }""",
        [[[[1]]], [[[1]]]],
        [[[[6]]], [[[2]]]],
    ),
    "a norm over another axis": (
        f"(float[2, 2] x) => (y) {{ {norm(0, 0.0)} }}",
        [[[1, 2], [3, 6]]],
        [[-1, -1], [1, 1]],
    ),
    "no norm without keepdims": (
        f"(float[2, 2] x) => (y) {{ {norm(1, 0.0, 0)} }}",
        [[[1, 2], [3, 6]]],
        np.array([[-0.5, -2.5], [1.5, 1.5]]) / np.sqrt([3.25, 2.25]),
    ),
    "a norm's epsilon": (
        f"(float[2] x) => (y) {{ {norm(0, 0.001)} }}",
        [[0, 0.02]],
        [-0.3015, 0.3015],
    ),
    "a large mean": (
        f"(float[4] x) => (y) {{ {norm(0, 0.0)} }}",
        [[50000, 50001, 50002, 50003]],
        [-1.3416, -0.4472, 0.4472, 1.3416],
    ),
    "a column bias": (
        f"(float[2, 2] x) => (y) <float[2, 1] b = {{10, 20}}> {{ {EYE} y = Gemm (x, i, b) }}",
        [np.eye(2)],
        [[11, 10], [20, 21]],
    ),
    "casts through int32": (
        "(float[2] x) => (y) { t = Cast <to = 6> (x) y = Cast <to = 1> (t) }",
        [[1.7, -0.4]],
        [1, 0],
    ),
    "casts through float16": (
        "(float[2] x) => (y) { t = Cast <to = 10> (x) y = Cast <to = 1> (t) }",
        [[1e-10, 7e4]],
        [0, INF],
    ),
    "integer signs, fed and folded": (
        """(int64 x) => (a, b, c, d, e, f) <int64 k = {-7}, int64 two = {2}> {
            a = Div (x, two) b = Mod (x, two) c = Mod <fmod = 1> (x, two)
            d = Div (k, two) e = Mod (k, two) f = Mod <fmod = 1> (k, two)
        }""",
        [-7],
        [-3, 1, -1, -3, 1, -1],
    ),
    "softmax of a masked row": (
        "(float[2] x) => (y) { y = Softmax (x) }",
        [[-INF, -INF]],
        [NAN, NAN],
    ),
    "Where broadcasts as numpy": (
        "(bool[2] c, float[2, 2] a, float[2, 2] b) => (y) { y = Where (c, a, b) }",
        [[True, False], np.ones((2, 2)), np.zeros((2, 2))],
        [[1, 0], [1, 0]],
    ),
    "the last element": (
        "(float[3] x) => (y) <int64 i = {-1}> { y = Gather (x, i) }",
        [[5, 6, 7]],
        7,
    ),
    "a negative index": (
        "(int64 i) => (y) <float[3] t = {10, 20, 30}> { y = Gather (t, i) }",
        [-1],
        30,
    ),
    "an empty product": (
        "(float[2, 0] a, float[0, 3] b) => (y) { y = MatMul (a, b) }",
        [np.ones((2, 0)), np.ones((0, 3))],
        np.zeros((2, 3)),
    ),
    "an empty sum": ("(float[0] x) => (y) { y = ReduceSum (x) }", [[]], [0]),
}


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("name", PITFALLS)
def test_pitfalls(name, optimize):
    text, arrays, expected = PITFALLS[name]
    assert_close(np.array(run(text, *arrays, opset=17, optimize=optimize)), expected, 1e-4)


@pytest.mark.parametrize("keep, expected", [([False, True, True], 3), ([False] * 3, 0)])
def test_attention_with_left_padding_or_a_fully_masked_row(keep, expected):
    text = """(float[1, 1, 1, 1] q, float[1, 1, 3, 1] k, float[1, 1, 3, 1] v, bool[1, 3] keep)
        => (y) { y = Attention (q, k, v, keep) }"""
    values = f32([1, 2, 4]).reshape(1, 1, 3, 1)
    assert_close(run(text, [[[[0]]]], values, values, [keep], opset=23), [[[[expected]]]])


def test_a_bad_embedding_index_names_the_node():
    with pytest.raises(og.ExecutionError, match=r"'lookup' \(Gather\).*found 3"):
        run("(int64 i) => (y) <float[3] t = {10, 20, 30}> { [lookup] y = Gather (t, i) }", 3)
