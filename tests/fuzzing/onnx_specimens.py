"""Small ONNX models that between them use every family of operators."""

import re

import onnx

from support import noise
from test_onnx import ON_IMAGES, parse

SHAPES = {"x": "float[n, 4, h, w]", "m": "float[n, 6]", "i": "int64[2, 3]", "on": "bool[6]"}
SIZES = {"n": 2, "h": 5, "w": 6}
# An operand such as f4x6 is a weight of that shape, and {1, -2} or {0.5} a list. The result is y.
BODIES = """
c = Conv <pads = [1, 0, 2, 1], strides = [2, 1], dilations = [1, 2]> (x, f6x4x3x2, f6) y = Relu (c)
y = Conv <group = 4, auto_pad = "SAME_UPPER", kernel_shape = [3, 3]> (x, f4x1x3x3)
c = Conv <group = 2> (x, f4x2x1x1) v = Abs (f4) y = BatchNormalization <epsilon = 0.1> (c, f4, f4, f4, v)
y = ConvTranspose <strides = [2, 3], pads = [1, 0, 0, 1], output_padding = [1, 0]> (x, f4x3x3x2)
y = MaxPool <kernel_shape = [2, 2], dilations = [1, 2], strides = [1, 2], storage_order = 0> (x)
y = LpPool <kernel_shape = [2, 3], p = 2, pads = [1, 1, 0, 1]> (x)
a = GlobalAveragePool (x) c = GlobalMaxPool (x) s = Sub (a, c) y = Flatten <axis = 1> (s)
g = Gemm <alpha = 0.5, beta = 2.0, transA = 0, transB = 1> (m, f5x6, f5) y = Gelu <approximate = "tanh"> (g)
p = MatMul (x, f6x3) q = Add (p, f3) y = LayerNormalization <axis = -1, epsilon = 0.01> (q, f3, f3)
y = Einsum <equation = "abcd,ed->abec"> (x, f3x6)
y = GroupNormalization <num_groups = 2, epsilon = 0.1> (x, f4, f4)
r = RMSNormalization <axis = -1, epsilon = 0.1> (m, f6) y = LpNormalization <axis = 1, p = 2> (r)
y = Attention <is_causal = 1, scale = 0.5> (x, f2x2x5x6, f2x2x5x3)
y = RotaryEmbedding <interleaved = 1> (x, f2x5x3, f2x5x3)
r = Reshape <allowzero = 0> (x, {0, 2, -1, 3}) y = Transpose <perm = [3, 0, 2, 1]> (r)
s = Shape <start = 0, end = 2> (x) t = Concat <axis = 0> (s, {-1}) y = Reshape (x, t)
y = Slice (x, {1, -1}, {4, 0}, {1, 3}, {2, -2})
p, y = Split <axis = 3> (x, {2, 4})
p, q, y = Split <axis = -1, num_outputs = 3> (m)
u = Unsqueeze (m, {0, 2}) e = Expand (u, {3, 1, 2, 6}) y = Tile (e, {1, 2, 1, 2})
y = Pad <mode = "reflect"> (m, {1, 2, 0, 3})
y = Pad <mode = "edge"> (x, {1, 2}, , {-1})
e = DepthToSpace <blocksize = 2, mode = "CRD"> (x) y = SpaceToDepth <blocksize = 2> (e)
y = Gather <axis = 1> (m, i)
y = GatherElements <axis = 1> (m, i)
y = GatherND <batch_dims = 0> (x, i)
y = ScatterElements <axis = 1, reduction = "add"> (m, i, f2x3)
y = ScatterND <reduction = "max"> (x, i, f2x6)
y = OneHot <axis = -1> (i, {4}, {0.5, 2.0})
v, y = TopK <axis = -1, largest = 1, sorted = 1> (m, {3})
y = ArgMax <axis = 1, keepdims = 0, select_last_index = 1> (x)
a = Squeeze ({1}) y = CumSum <exclusive = 1, reverse = 1> (x, a)
a = ReduceMean <keepdims = 1> (x, {2, 3}) d = Sub (x, a) y = ReduceSumSquare <keepdims = 0> (d, {1})
a = ReduceLogSumExp (m, {1}) p = ReduceProd <noop_with_empty_axes = 0> (m) y = Max (a, p, m)
s = ReduceSum (i, {0}) t = Mod <fmod = 0> (s, {3}) d = Div (t, {2}) y = BitwiseXor (d, i)
l = Less (m, f6) a = And (l, on) y = Where (a, m, f2x1)
h = Cast <to = 10> (m) s = Sigmoid (h) y = CastLike (s, m)
a = LeakyRelu <alpha = 0.2> (m) e = Elu <alpha = 0.5> (a) h = HardSigmoid <beta = 0.4> (e) y = PRelu (h, f6)
a = Abs (m) p = Pow (a, {1.5}) l = Log (p) s = Sin (l) y = Mean (s, a, m)
a = Squeeze ({-0.5}) c = Clip (m, a) r = Round (c) y = Softmax <axis = 0> (r)
a = Squeeze ({1}) e = Squeeze ({9}) d = Squeeze ({3}) r = Range (a, e, d) y = Mul (r, i)
c = ConstantOfShape <value = float[1] {2.0}> ({2, 6}) e = EyeLike <k = 1> (c) y = Sum (c, e, m)
k = Squeeze ({1}) y = Trilu <upper = 0> (x, k)
y = ReverseSequence <batch_axis = 0, time_axis = 1> (m, {3, 6})
y = Resize <mode = "linear", coordinate_transformation_mode = "align_corners"> (x, , , {2, 4, 7, 3})
s = Squeeze ({0.05}) q = QuantizeLinear <axis = 1> (m, s) y = DequantizeLinear (q, s)
q, s, z = DynamicQuantizeLinear (m) t = Transpose (q) y = MatMulInteger (q, t, z, z)
c = Cast <to = 9> ({1}) y = If (c) <then_branch = t () => (p) { p = Neg (m) }, else_branch = e () => (q) { q = Exp (m) }>
t = local.twice <by = 1> (m) y = local.twice <by = 0> (t)
"""  # noqa: E501
FUNCTION = """<domain: "local", opset_import: ["": 23]>
twice <by> (a) => (c) { s = Softmax <axis: int = @by> (a) c = Add (s, s) }"""


def with_weights(body):
    weights = {}

    def listed(match):
        numbers = [float(n) if "." in n else int(n) for n in match[1].split(",")]
        kind = onnx.TensorProto.FLOAT if "." in match[1] else onnx.TensorProto.INT64
        name = f"list{len(weights)}"
        weights[name] = onnx.helper.make_tensor(name, kind, [len(numbers)], numbers)
        return name

    body = re.sub(r"(?<!\] )\{([-\d., ]+)\}", listed, body)
    for shape in re.findall(r"\bf([\dx]+)\b", body):
        array = noise(*map(int, shape.split("x")))
        weights[f"f{shape}"] = onnx.numpy_helper.from_array(array, f"f{shape}")
    return body, weights.values()


def specimen(opset, body):
    body, weights = with_weights(body)
    inputs = [
        f"{kind} {name}" for name, kind in SHAPES.items() if re.search(rf"[( ]{name}[,)]", body)
    ]
    model = parse(f"({', '.join(inputs)}) => (y) {{ {body} }}", opset, FUNCTION * ("local" in body))
    model.graph.initializer.extend(weights)
    return model


def specimens():
    bodies = [*ON_IMAGES, *((23, body) for body in BODIES.strip().splitlines())]
    return [specimen(*each) for each in bodies]
