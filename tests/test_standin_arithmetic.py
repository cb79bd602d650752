"""The stand-in's operators agree with numpy, so that a backend's wrong result is the backend's."""

import math

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from standin.ascend import operators
from standin.ascend.client import DTYPES, NCHW, acl_fixture  # noqa: F401

OUT = object()
random = np.random.default_rng(0)


def floats(*shape):
    return random.uniform(-0.9, 0.9, shape).astype("f4")


def gelu_tanh(x):
    return x / 2 * (1 + np.tanh((2 / math.pi) ** 0.5 * (x + 0.044715 * x**3)))


def silu(x):
    return x / (1 + np.exp(-x))


def windows(x, size, stride, padding, fill):
    padded = np.pad(x, [(0, 0), (0, 0), *padding], constant_values=fill)
    return sliding_window_view(padded, size, (2, 3))[:, :, ::stride, ::stride]


def scattered(ufunc, x, index, source):
    result = x.copy()
    ufunc.at(result, (np.arange(len(x))[:, None], index), source)
    return result


erf = np.vectorize(math.erf, ["f4"])
X, ROW, POSITIVE, CUBE = floats(3, 4), floats(4), floats(3, 4) + 2, floats(2, 3, 4)
# Beyond what a float64 holds exactly.
BIG, OTHER = random.integers(-(2**62), 2**62, (3, 4)), np.array([-7, 2**55 + 1, 3, -(2**40)])
SPECIAL, NEXT = np.array([np.nan, 1, 2, 2], "f4"), np.array([1, np.nan, 2, 3], "f4")
INDEX, COUNTS = np.array([[3, 0], [1, 1], [2, 0]]), np.array([0, 1, 33, 63])
IMAGE, FILTERS = floats(2, 4, 7, 6), floats(6, 2, 2, 2)
NORMAL = (X - X.mean(1, keepdims=True)) / np.sqrt(X.var(1, keepdims=True) + 0.5)
SOFTMAX = np.exp(CUBE) / np.exp(CUBE).sum(1, keepdims=True)
HEAD = random.integers(-9, 9, (1, 1, 3, 16)).astype("f2")
ANGLES = np.arange(4, dtype="f4").repeat(2).reshape(2, 1, 1, 4)
TIES = np.array([[2, 1, 2, 1]])

UNARY = {
    **{name: getattr(np, name.lower()) for name in ["Abs", "Sign", "Floor", "Ceil", "Round"]},
    **{name: getattr(np, name.lower()) for name in ["Exp", "Expm1", "Log1p", "Sin", "Cos", "Tan"]},
    **{name: getattr(np, name.lower()) for name in ["Sinh", "Cosh", "Tanh"]},
    **{name: getattr(np, name.lower()) for name in ["Asin", "Acos", "Atan", "Asinh", "Atanh"]},
    "Neg": np.negative,
    "Erf": erf,
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "Silu": silu,
    "Gelu": gelu_tanh,
    "Relu": lambda x: np.maximum(x, 0),
}
OF_POSITIVE = {"Log": np.log, "Sqrt": np.sqrt, "Rsqrt": lambda x: x**-0.5, "Acosh": np.acosh}
ARITHMETIC = {"Mul": np.multiply, "FloorDivide": np.floor_divide, "FmodTensor": np.fmod}
ORDERING = {
    "Maximum": np.maximum,
    "Minimum": np.minimum,
    "EqTensor": np.equal,
    "NeTensor": np.not_equal,
    "LtTensor": np.less,
    "LeTensor": np.less_equal,
    "GtTensor": np.greater,
    "GeTensor": np.greater_equal,
}
BITWISE = {
    f"Bitwise{name}Tensor": getattr(np, f"bitwise_{name.lower()}") for name in ["And", "Or", "Xor"]
}

# The operator, its arguments and the result. Without OUT, the first argument holds the result.
CASES = [
    *[(name, [X, OUT], function(X)) for name, function in UNARY.items()],
    *[(name, [POSITIVE, OUT], function(POSITIVE)) for name, function in OF_POSITIVE.items()],
    *[(name, [X, ROW, OUT], function(X, ROW)) for name, function in ARITHMETIC.items()],
    *[(name, [SPECIAL, NEXT, OUT], f(SPECIAL, NEXT)) for name, f in ORDERING.items()],
    *[
        (name, [BIG, OTHER, OUT], function(BIG, OTHER))
        for name, function in (ARITHMETIC | ORDERING | BITWISE).items()
    ],
    ("Add", [BIG, OTHER, 3, OUT], BIG + 3 * OTHER),
    ("Sub", [X, ROW, 0.5, OUT], X - ROW / 2),
    ("Div", [X, ROW, OUT], X / ROW),
    ("PowTensorTensor", [POSITIVE, ROW, OUT], POSITIVE**ROW),
    ("PowTensorTensor", [BIG, COUNTS, OUT], BIG**COUNTS),
    ("BitwiseNot", [BIG, OUT], ~BIG),
    ("BitwiseNot", [X > 0, OUT], X <= 0),
    ("LeftShift", [BIG, COUNTS, OUT], BIG << COUNTS),
    ("RightShift", [BIG, COUNTS, OUT], BIG >> COUNTS),
    ("RightShift", [BIG.view("u8"), COUNTS.view("u8"), OUT], BIG.view("u8") >> COUNTS.view("u8")),
    ("GeluV2", [3 * X, 0, OUT], 3 * X / 2 * (1 + erf(3 * X / 2**0.5))),
    ("GeluV2", [3 * X, 1, OUT], gelu_tanh(3 * X)),
    ("SwiGlu", [X, -1, OUT], silu(X[:, :2]) * X[:, 2:]),
    ("SWhere", [ROW > 0, BIG, OTHER, OUT], np.where(ROW > 0, BIG, OTHER)),
    ("Cast", [BIG, "i2", OUT], BIG.astype("i2")),
    ("InplaceCopy", [BIG, OTHER], np.broadcast_to(OTHER, BIG.shape)),
    ("InplaceFillScalar", [BIG, 2**60 + 1], np.full_like(BIG, 2**60 + 1)),
    ("Flip", [CUBE, [0, -1], OUT], CUBE[::-1, :, ::-1]),
    ("ReduceSum", [BIG, [0], False, "i8", OUT], BIG.sum(0)),
    ("Mean", [CUBE, [0, 2], True, "f4", OUT], CUBE.mean((0, 2), keepdims=True)),
    ("ProdDim", [CUBE, 1, False, "f4", OUT], CUBE.prod(1)),
    ("Amax", [BIG, [], True, OUT], BIG.max(keepdims=True)),
    ("Amin", [CUBE, [-2], False, OUT], CUBE.min(1)),
    ("Cumsum", [CUBE, 1, "f4", OUT], CUBE.cumsum(1)),
    ("Cumprod", [BIG, np.int32(0), "i8", OUT], BIG.cumprod(0)),
    ("Sort", [TIES, True, 1, True, TIES, OUT], np.argsort(-TIES, stable=True)),
    ("Sort", [SPECIAL, True, 0, False, OUT, TIES[0]], np.sort(SPECIAL)),
    ("GatherV2", [CUBE, 1, INDEX % 3, OUT], CUBE[:, INDEX % 3]),
    ("Gather", [X, 1, -INDEX, OUT], np.take_along_axis(X, -INDEX, 1)),
    ("InplaceIndexCopy", [X, 0, np.array([2, 0]), POSITIVE[:2]], [POSITIVE[1], X[1], POSITIVE[0]]),
    ("InplaceScatter", [X, 1, INDEX, POSITIVE, 1], scattered(np.add, X, INDEX, POSITIVE[:, :2])),
    ("InplaceScatter", [X, 1, INDEX, X, 2], scattered(np.multiply, X, INDEX, X[:, :2])),
    ("Softmax", [CUBE, 1, OUT], SOFTMAX),
    ("LogSoftmax", [CUBE, 1, OUT], np.log(SOFTMAX)),
    ("LayerNorm", [X, [4], ROW, -ROW, 0.5, OUT, None, None], NORMAL * ROW - ROW),
    ("RmsNorm", [X, ROW, 0.5, OUT, X[:, :1]], X * ROW / np.sqrt((X**2).mean(1)[:, None] + 0.5)),
    (
        "BatchNorm",
        [IMAGE, ROW, X[0], X[1], POSITIVE[0], False, 0.1, 0.5, OUT, ROW, ROW],
        ((IMAGE.swapaxes(1, 3) - X[1]) / np.sqrt(POSITIVE[0] + 0.5) * ROW + X[0]).swapaxes(1, 3),
    ),
    ("Matmul", [CUBE[:, None], CUBE.mT, OUT, 0], CUBE[:, None] @ CUBE.mT),
    ("Matmul", [CUBE, ROW, OUT, 0], CUBE @ ROW),
    ("Matmul", [ROW, CUBE.mT, OUT, 0], ROW @ CUBE.mT),
    ("Addmm", [ROW, X.T, POSITIVE, 2.0, 3.0, OUT, 0], 2 * ROW + 3 * X.T @ POSITIVE),
    (
        "Convolution",
        [IMAGE, FILTERS, X.ravel()[:6], [2, 2], [1, 0], [2, 1], False, [0, 0], 2, OUT, 0],
        np.einsum(
            "ngchwij,gfcij->ngfhw",
            windows(IMAGE, (3, 2), 2, [(1, 1), (0, 0)], 0)[..., ::2, :].reshape(
                2, 2, 2, 4, 3, 2, 2
            ),
            FILTERS.reshape(2, 3, 2, 2, 2),
        ).reshape(2, 6, 4, 3)
        + X.ravel()[:6, None, None],
    ),
    (
        "RotaryPositionEmbedding",
        [CUBE[:, None], np.cos(ANGLES), np.sin(ANGLES), 1, OUT],
        (CUBE[:, None].view("c8") * np.exp(1j * ANGLES[..., ::2])).astype("c8").view("f4"),
    ),
    (
        "PromptFlashAttentionV3",
        [
            np.zeros((1, 2, 1, 16), "f2"),
            HEAD,
            HEAD,
            None,
            np.array([[[[0, 1, 0]]]], bool),
            *[None] * 7,
            2,
            0.25,
            2**31 - 1,
            2**31 - 1,
            "BNSD",
            1,
            0,
            2,
            OUT,
        ],
        np.tile(HEAD[:, :, ::2].mean(2, keepdims=True), (1, 2, 1, 1)),
    ),
    (
        "AvgPool2d",
        [IMAGE, [3], [2], [1], False, False, 0, 0, OUT],
        np.nanmean(windows(IMAGE, (3, 3), 2, [(1, 1), (1, 1)], np.nan), (4, 5)),
    ),
    (
        "AvgPool2d",
        [IMAGE, [3], [2], [1], True, True, 0, 0, OUT],
        np.nanmean(
            windows(np.pad(IMAGE, [(0, 0)] * 2 + [(1, 1)] * 2), (3, 3), 2, [(0, 1)] * 2, np.nan),
            (4, 5),
        ),
    ),
    (
        "MaxPool",
        [IMAGE, [2, 3], [2], 0, [0, 1, 0, 0], [1], 1, OUT],
        windows(IMAGE, (2, 3), 2, [(0, 1), (1, 0)], -np.inf).max((4, 5)),
    ),
]


def test_every_operator_has_a_case():
    assert {name for name, _, _ in CASES} == {name for name, _, _ in operators()}


@pytest.mark.parametrize(("name", "arguments", "expected"), CASES, ids=[case[0] for case in CASES])
def test_operator(acl, name, arguments, expected):
    def placed(value):
        if value is OUT:
            return result
        return acl.tensor(value, NCHW) if value is IMAGE or value is FILTERS else value

    expected = np.array(expected)
    if any(argument is OUT for argument in arguments):
        result = acl.empty(expected, NCHW) if arguments[0] is IMAGE else acl.empty(expected)
    else:
        result, arguments = acl.tensor(arguments[0]), [OUT, *arguments[1:]]
    acl.run(name, *map(placed, arguments))
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(acl.read(result), expected, rtol=1e-5, atol=1e-6)
    else:
        np.testing.assert_array_equal(acl.read(result), expected)


def test_strided_views_are_read_and_written(acl):
    source, target = acl.tensor(X), acl.tensor(np.zeros((4, 4), "f4"))
    like = X[1:].T
    transposed = acl.view(source.address, like, strides=[1, 4], offset=4, storage=12)
    acl.run("Neg", transposed, acl.view(target.address, like, [4, 2], offset=1, storage=16))
    expected = np.zeros((4, 4), "f4")
    expected[:, 1::2] = -like
    np.testing.assert_array_equal(acl.read(target), expected)


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_casts_between_all_dtypes(acl, source):
    x = np.array([0, 1, 2.75, 100, 127]).astype(source)
    for target in DTYPES:
        y = acl.empty(x.astype(target))
        acl.run("Cast", x, target, y)
        np.testing.assert_array_equal(acl.read(y), x.astype(target))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_every_narrow_float_is_widened_and_rounded_to(acl, dtype):
    every = np.arange(2**16, dtype="u2").view(dtype)
    with np.errstate(all="ignore"):
        wide = every.astype("f4")
        halfway = wide[:-1] / 2 + wide[1:] / 2
        near = [wide, halfway, np.nextafter(halfway, 0), wide * np.float32(1.002)]
        for x, target in [(every, "f4"), (np.concatenate(near), dtype)]:
            y = acl.empty(x.astype(target))
            acl.run("Cast", x, target, y)
            np.testing.assert_array_equal(acl.read(y).astype("f4"), x.astype(target).astype("f4"))
