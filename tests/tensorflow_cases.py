"""Calls of TensorFlow's raw ops, for against_tensorflow.py. Only arrays are fed."""

import itertools
from typing import NamedTuple

import numpy as np

from support import awkward_values, f32, noise

F16, F32, F64, I8, I32, I64, U8, BOOL = map(
    np.dtype, ["f2", "f4", "f8", "i1", "i4", "i8", "u1", "?"]
)
FLOATS, SIGNED = (F16, F32, F64), (I32, I64)
NUMBERS = (*FLOATS, *SIGNED)


class Case(NamedTuple):
    op: str
    operands: tuple
    attributes: dict


CASES = []
REFUSED = []
"""Calls that TensorFlow refuses, so that opgraph must too."""


def case(op, *operands, into=CASES, **attributes):
    into.append(Case(op, operands, attributes))


def refused(op, *operands, **attributes):
    case(op, *operands, into=REFUSED, **attributes)


def values(dtype):
    """TensorFlow flushes subnormal numbers to zero, and is loose near the largest floats."""
    found = awkward_values(dtype)
    if dtype.kind != "f":
        return found
    size = np.abs(found)
    return found[(size != np.finfo(dtype).max) & (size != np.finfo(dtype).smallest_subnormal)]


def whole(*shape, dtype=I32, low=-9, high=9):
    return np.random.default_rng(shape).integers(low, high, shape).astype(dtype)


def i32(items):
    return np.array(items, I32)


_UNARY = {
    "Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Elu Erfc Exp Expm1 Floor Inv IsFinite IsInf "
    "IsNan LeakyRelu Log Log1p Reciprocal Relu6 Rsqrt Selu Sigmoid Sin Sinh Softplus Sqrt Tan "
    "Tanh": FLOATS,
    "Erf Rint": (F32,),
    "Abs Neg Relu Round Sign Square": NUMBERS,
    "Identity OnesLike PreventGradient Snapshot StopGradient ZerosLike": (F32, I64, BOOL),
    "Invert": (I8, I32, U8),
    "LogicalNot": (BOOL,),
}
_BINARY = {
    "Add AddV2 Greater GreaterEqual Less LessEqual Maximum Minimum Mul Sub": (*NUMBERS, U8),
    "Equal NotEqual": (*NUMBERS, BOOL),
    "SquaredDifference": NUMBERS,
    "Atan2 DivNoNan MulNoNan Pow RealDiv Xdivy Xlog1py Xlogy": (F32, F64),
    "BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift": (I8, U8, *SIGNED),
    "LogicalAnd LogicalOr": (BOOL,),
}
for names, dtypes in _UNARY.items():
    for op, dtype in itertools.product(names.split(), dtypes):
        case(op, values(dtype))
for names, dtypes in _BINARY.items():
    for op, dtype in itertools.product(names.split(), dtypes):
        case(op, values(dtype)[:, None], values(dtype)[None])
for op, dtype in itertools.product(
    ("Div", "FloorDiv", "FloorMod", "Mod", "TruncateDiv", "TruncateMod"), (F32, F64, *SIGNED)
):
    divisors = [-7, -2, -1, 1, 2, 3, *([0.1, 0, np.inf] if dtype.kind == "f" else [])]
    case(op, np.arange(-8, 9, dtype=dtype)[:, None], np.array([divisors], dtype))
case("FloorMod", np.array([2**53 + 1, -(2**60) - 1]), np.array([10, 7]))
case("Pow", whole(3, 4), whole(3, 4, low=0))
case("Erfc", np.linspace(-5, 9, 200, dtype=F32))
case("Erfc", np.linspace(-6, 26, 400))
case("Erf", np.linspace(-7, 7, 99))  # TensorFlow's float64 Erf gives NaN at infinity
case("Softsign", noise(9) * 50)
case("LeakyRelu", values(F32), alpha=1.5)
case("CheckNumerics", noise(3), message="checked")
case("ClipByValue", values(F32), f32(-1), f32(2))
case("ClipByValue", whole(3, 4), whole(3, 4, low=0), whole(3, 4, low=3))
for source, result in itertools.permutations((*NUMBERS, U8, BOOL), 2):
    case("Cast", f32([0, 0.4, 1, 1.7, 100]).astype(source), DstT=result)
case("Cast", f32([-1.7, -0.4]), DstT=I32)
case("Cast", i32([-1, 300]), DstT=U8)
case("Bitcast", noise(3), type=I32)

X, ROWS, IMAGE = noise(2, 3, 4), noise(3, 4), noise(2, 7, 6, 4)
case("AddN", [X, X * 2, X * 5])
case("IdentityN", [X, whole(2)])
case("PlaceholderWithDefault", X, shape=[None, 3, 4])
case("EnsureShape", X, shape=[2, None, 4])
for op, mask in itertools.product(("Select", "SelectV2"), (noise(), noise(3), noise(3, 3))):
    case(op, np.asarray(mask > 0), noise(3, 3), noise(3, 3, seed=1))
case("SelectV2", noise(3, 1) > 0, whole(4), i32(7))
for op in ("Softmax", "LogSoftmax"):
    for x in (X * 30, X.astype(F16), X.astype(F64), f32([[-np.inf, 0, 1], [-7e4, -7e4, -7e4]])):
        case(op, x)

for axes, keep in itertools.product((0, [-1], [0, 2], []), (False, True)):
    for op, x in itertools.product(("Max", "Mean", "Min", "Prod", "Sum"), (X, whole(2, 3, 4))):
        case(op, x, axes, keep_dims=keep)
    for op in ("All", "Any"):
        case(op, X > 0, axes, keep_dims=keep)
for op in ("Max", "Mean", "Min", "Prod", "Sum"):
    case(op, noise(2, 0), 1)
    case(op, f32([[1, np.nan, 2], [1, np.inf, 3]]), 1)
case("Sum", i32([16777216, 1]), 0)
case("EuclideanNorm", X, [1, 2])
for op, axis, dtype in itertools.product(("ArgMax", "ArgMin"), (0, -1), SIGNED):
    case(op, whole(4, 9, high=-6), axis, output_type=dtype)
for op, axis, dtype in itertools.product(("ArgMax", "ArgMin"), (0, 1), FLOATS):
    case(op, np.array([[np.nan, 1, 2], [np.nan] * 3, [np.nan, 3, -np.inf]], dtype), axis)
for op, *flags in itertools.product(("Cumsum", "Cumprod"), (False, True), (False, True)):
    case(op, X if flags[0] else whole(2, 3, 4), 1, exclusive=flags[0], reverse=flags[1])
case("TopKV2", whole(3, 9, high=-5), 4)
case("TopKV2", X, 2, index_type=I64)

for a, b in itertools.product((False, True), repeat=2):
    for dtype in (F16, F32, F64, I32):
        case(
            "MatMul",
            whole(5, 5, dtype=dtype),
            whole(5, 5, dtype=dtype, low=0),
            transpose_a=a,
            transpose_b=b,
        )
    case("BatchMatMul", noise(2, 4, 4), noise(2, 4, 4, seed=1), adj_x=a, adj_y=b)
    case("BatchMatMulV2", noise(2, 1, 4, 4), noise(3, 4, 4), adj_x=a, adj_y=b)
case("MatMul", noise(2, 0), noise(0, 3))
case("BatchMatMulV3", whole(2, 3, 4, dtype=I8), whole(4, 5, dtype=I8), Tout=I32)
for equation in ("abc,dc->abd", "...c,dc->d...", "abc,bc->a"):
    case("Einsum", [X, ROWS], equation=equation)
case("Einsum", [noise(3, 3)], equation="ii->i")

for op, dtype in itertools.product(("Shape", "Size"), SIGNED):
    case(op, X, out_type=dtype)
case("Shape", f32(1))
case("ShapeN", [X, ROWS])
case("Rank", X)
case("BroadcastArgs", [2, 1, 3], [4, 1])
case("BroadcastTo", noise(3, 1), [2, 3, 4])
case("Fill", [2, 3], f32(1.5))
case("Fill", i32([2, 0]), True)
for bounds in ((0, 7, 2), (5, -3, -3), (2, 2, 1), (0.5, 2.0, 0.25), (i32(1), i32(9), i32(3))):
    case("Range", *bounds)
for shape in ([-1], [4, -1, 2], i32([6, 4])):
    case("Reshape", X, shape)
case("Reshape", noise(2, 0), [0, 5])
for axis in (0, 1, -1):
    case("ExpandDims", X, axis)
    case("ConcatV2", [X, X * 2], axis)
    case("Concat", axis, [X, X * 2])
    case("Pack", [X, X * 2], axis=axis)
    case("Unpack", X, num=X.shape[axis], axis=axis)
    case("Split", axis, noise(4, 6, 2), num_split=2)
    case("SplitV", noise(4, 6, 3), [1, -1, 0, 2], axis, num_split=4)
for axes in ([], [0], [-2, 0]):
    case("Squeeze", noise(1, 3, 1, 2), axis=axes)
case("Transpose", X, [2, 0, 1])
case("ReverseV2", X, [0, -1])
case("Tile", X, [2, 1, 3])
case("Tile", whole(2, 2), [0, 2])
case("Pad", ROWS, [[1, 2], [0, 3]])
case("PadV2", whole(3, 4), [[0, 0], [2, 1]], 7)
case("MirrorPad", ROWS, [[2, 0], [1, 3]], mode="REFLECT")
case("MirrorPad", ROWS, [[3, 1], [0, 4]], mode="SYMMETRIC")
for band in ((-1, 0), (0, -1), (1, 2), (i32(0), i32(0))):
    case("MatrixBandPart", X, *band)
case("SpaceToBatchND", IMAGE, [2, 3], [[1, 0], [1, 2]])
case("BatchToSpaceND", noise(12, 2, 3, 2), [2, 3], [[1, 0], [2, 1]])

for bounds in (([0, 1, 1], [-1, 2, -1]), ([1, 3, 0], [1, 0, 4]), (i32([1, 0, 2]), [-1, -1, 1])):
    case("Slice", X, *bounds)
case("StridedSlice", i32([5, 6, 7]), [-1], [0], [1], shrink_axis_mask=1)
case("StridedSlice", X, [1], [0], [1], shrink_axis_mask=1, begin_mask=1)
case("StridedSlice", X, [-99, 99], [99, -99], [1, -1])
_random = np.random.default_rng(0)
for _ in range(60):
    count = int(_random.integers(1, 4))
    masks = {
        f"{m}_mask": int(_random.integers(8)) for m in ("begin", "end", "new_axis", "shrink_axis")
    }
    masks["new_axis_mask"] &= int(_random.integers(8))
    masks["ellipsis_mask"] = int(_random.choice([0, 0, 1, 2, 4])) % 2**count
    steps = [
        1 if masks["shrink_axis_mask"] >> i & 1 else int(_random.choice([1, 2, -1, -2]))
        for i in range(count)
    ]
    begin, end = _random.integers(-4, 4, count).tolist(), _random.integers(-7, 7, count).tolist()
    case("StridedSlice", noise(4, 5, 6), begin, end, steps, **masks)
for indices in (1, [2, 0, 2], whole(2, 2, low=0, high=3), whole(0, dtype=I64)):
    case("Gather", ROWS, indices)
    case("GatherV2", whole(2, 3, 4), indices, -2)
for axis, shared in ((1, 1), (2, 1), (2, 2), (2, -1), (3, 1)):
    case("GatherV2", noise(2, 3, 4, 5), whole(2, 3, low=0, high=3), axis, batch_dims=shared)
for depth in (1, 2, 3):
    places = whole(5, depth, low=0, high=2)
    case("GatherNd", X, places)
    case("TensorScatterAdd", X, places, noise(5, *X.shape[depth:]))
    case("TensorScatterUpdate", X, places[:1], noise(1, *X.shape[depth:]))
    case("ScatterNd", places, noise(5, *X.shape[depth:]), list(X.shape))
case("UnsortedSegmentSum", X, i32([[0, -1, 3], [3, 1, -2]]), 5)
for axis in (0, 1, -1):
    case("OneHot", i32([[0, -1, 2], [3, 1, -3]]), 3, f32(5), f32(-1), axis=axis)

for layout in ("NHWC", "NCHW"):

    def arranged(items, layout=layout):
        return items if layout == "NHWC" else [items[0], items[3], *items[1:3]]

    image = IMAGE.transpose(arranged([0, 1, 2, 3])).copy()
    explicit = [n for pair in arranged([[0, 0], [1, 2], [0, 1], [0, 0]]) for n in pair]
    paddings = [{"padding": "SAME"}, {"padding": "VALID"}]
    paddings.append({"padding": "EXPLICIT", "explicit_paddings": explicit})
    for padding, stride in itertools.product(paddings, (1, 2)):
        sliding = {**padding, "strides": arranged([1, stride, stride, 1]), "data_format": layout}
        case("Conv2D", image, noise(3, 2, 4, 5), **sliding)
        case("DepthwiseConv2dNative", image, noise(2, 3, 4, stride), **sliding)
        if layout == "NHWC" or padding["padding"] != "EXPLICIT":  # else TensorFlow needs a GPU
            case("MaxPool", image - 3, ksize=arranged([1, 3, 2, 1]), **sliding)
        if padding["padding"] != "EXPLICIT":
            case("AvgPool", image, ksize=arranged([1, 3, 2, 1]), **sliding)
        slack = {"SAME": (0, 0), "VALID": (2, 1), "EXPLICIT": (-1, 0)}[padding["padding"]]
        sizes = arranged([2, 7 * stride + slack[0], 6 * stride + slack[1], 5])
        case("Conv2DBackpropInput", sizes, noise(3, 2, 5, 4), image, **sliding)
    plain = {"padding": "SAME", "strides": [1] * 4, "data_format": layout}
    case("Conv2D", image, noise(3, 3, 4, 2), dilations=arranged([1, 2, 3, 1]), **plain)
    case("Conv2D", image, noise(3, 3, 2, 6), **plain)
    case("BiasAdd", image, noise(4), data_format=layout)
    case("BiasAdd", noise(3, 3, 3), noise(3), data_format=layout)
    statistics = noise(4), noise(4, seed=1), noise(4, seed=2), noise(4, seed=3) ** 2
    for op, training in itertools.product(("", "V2", "V3"), (False, True)):
        for x in (image, image[:1]):
            case(f"FusedBatchNorm{op}", x, *statistics, is_training=training, data_format=layout)
    case("FusedBatchNormV3", image.astype(F16), *statistics, epsilon=0.01, data_format=layout)
case("BiasAddV1", whole(3, 4), whole(4))
for padding in ("SAME", "VALID"):
    volume, sliding = noise(2, 4, 5, 6, 3), {"strides": [1, 1, 2, 3, 1], "padding": padding}
    case("Conv3D", volume, noise(2, 3, 2, 3, 4), **sliding)
    case("MaxPool3D", volume, ksize=[1, 2, 3, 2, 1], **sliding)
    case("AvgPool3D", volume, ksize=[1, 2, 3, 2, 1], **sliding)
case("LRN", IMAGE)
case("LRN", IMAGE, depth_radius=1, bias=2.0, alpha=0.3, beta=0.75)
case("SpaceToDepth", noise(2, 4, 6, 3), block_size=2)
case("DepthToSpace", noise(2, 3, 2, 8), block_size=2)
for op, size, mode in itertools.product(
    ("ResizeBilinear", "ResizeNearestNeighbor"),
    ([14, 12], [3, 4], [1, 11]),
    ({}, {"align_corners": True}, {"half_pixel_centers": True}),
):
    case(op, IMAGE, size, **mode)
case("ResizeBilinear", whole(1, 3, 3, 2, dtype=U8, low=0), [5, 4])

for index in (-1, 3):
    refused("GatherV2", f32([10, 20, 30]), i32([0, index]), 0)
    refused("GatherV2", ROWS.T.copy(), i32([[0], [index], [0], [0]]), 1, batch_dims=1)
    refused("GatherNd", ROWS, i32([[index, 0]]))
    refused("TensorScatterAdd", ROWS, i32([[index, 0]]), f32([1]))
    refused("Slice", ROWS, [index, 0], [1, 1])
refused("UnsortedSegmentSum", ROWS, i32([0, 1, 2]), 2)
refused("StridedSlice", ROWS, [3], [4], [1], shrink_axis_mask=1)
refused("Select", noise(4) > 0, ROWS, ROWS)
refused("Select", ROWS > 0, ROWS, ROWS[:1])
refused("AddN", [ROWS, ROWS[:1]])
refused("BiasAdd", ROWS, noise(1))
refused("BatchMatMul", noise(2, 3, 3), noise(1, 3, 3))
refused("MatMul", X, noise(4, 2))
refused("Split", 0, ROWS, num_split=2)
refused("Unpack", ROWS, num=2)
refused("Squeeze", ROWS, axis=[0])
refused("Pad", ROWS, i32([[0, 0], [-1, 0]]))
refused("MirrorPad", ROWS, [[3, 0], [0, 0]], mode="REFLECT")
refused("EnsureShape", ROWS, shape=[2, 4])
refused("Reshape", ROWS, [5, -1])
