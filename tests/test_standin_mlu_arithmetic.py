"""Each CNNL operator of the stand-in agrees with numpy, and is no kinder than its documents."""

import math
from ctypes import byref, c_int, c_int64

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

from standin.mlu.client import (  # noqa: F401
    BF16,
    DTYPES,
    NHWC,
    ONE,
    WORKSPACE,
    ZERO,
    NeuwareError,
    Result,
    cnnl_fixture,
    mlu_fixture,
)

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(scale=2, size=(2, 3, 4)).astype("f4")
ROW, POSITIVE = X[1, 2], abs(X)
WHOLE = (X * 3).astype("i4")
IMAGE = RANDOM.normal(size=(2, 5, 6, 4)).astype("f4")
FAST, PRECISE = 0, 1
RELU, GELU = 1, 3
erf = np.vectorize(math.erf, otypes=["f4"])


def close(found, expected):
    assert_allclose(found, expected, rtol=1e-5, atol=1e-6, strict=True)


def unary(cnnl, name, x, *between, preference=PRECISE):
    """`name` is that of CNNL 1, in which these take a preference."""
    newer = name.removesuffix("_v2") if name.endswith("_v2") else f"{name}_v2"
    return cnnl.apply(*cnnl.by_major([name, preference], [newer]), *between, x, Result(x))


@pytest.mark.parametrize(
    ("name", "function"),
    [
        *[("Abs", abs), ("NegTensor", np.negative), ("Sign", np.sign)],
        *[("Floor", np.floor), ("Ceil", np.ceil), ("Round", np.rint)],
    ],
)
def test_exact_functions(mlu, name, function):
    x = (WHOLE / 2).astype("f4")
    assert_array_equal(mlu.apply(name, x, Result(x)), function(x))


def test_rounded_functions(cnnl):
    functions = {"Exp_v2": np.exp, "Expm1": np.expm1, "Log1p": np.log1p, "Sqrt_v2": np.sqrt}
    functions |= {"Rsqrt_v2": lambda x: x**-0.5, "Sin_v2": np.sin, "Cos_v2": np.cos}
    for name, function in functions.items():
        close(unary(cnnl, name, POSITIVE), function(POSITIVE))
    close(unary(cnnl, "Log_v2", POSITIVE, 0), np.log(POSITIVE))
    close(cnnl.apply("Erf_v2", PRECISE, X, Result(X)), erf(X))
    assert 1e-4 < abs(cnnl.apply("Erf_v2", FAST, X, Result(X)) - erf(X)).max() < 1e-2


def test_outside_its_domain_a_function_is_wrong(cnnl):
    assert_array_equal(unary(cnnl, "Log_v2", np.array([0, -1], "f4"), 0), 12345)
    assert_array_equal(unary(cnnl, "Log1p", np.array([-1, 1e-30, 1e11], "f4")), 12345)
    angle = np.array([1001], "f4")
    assert 1e-5 < abs(unary(cnnl, "Sin_v2", angle) - np.sin(angle)) < 1e-3


def test_trigonometric_functions(mlu):
    names = ["tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh"]
    for mode, name in enumerate(names):
        x = POSITIVE + 1 if name == "acosh" else X / 10
        how = mlu.descriptor("Trigon", "TrigonDescriptor_v2", mode, PRECISE)
        close(mlu.apply("TrigonForward", how, x, Result(x)), getattr(np, name)(x))


def activate(cnnl, mode, x, **settings):
    """CNNL 2 is told only the `settings` given. CNNL 1 has no defaults, so it is told them too."""
    how = cnnl.new("cnnlCreateActivationDescriptor")
    chosen = {"preference": FAST, "nan": 0, "approximate": 1} | settings
    if cnnl.major == "1":
        preference, nan, approximate = chosen.values()
        cnnl.cnnlSetActivationDescriptor_v6(
            how, mode, preference, nan, 0.0, 0, 0.0, 0.0, 0, approximate
        )
    else:
        for name, value in {"mode": mode, **settings}.items():
            size = 1 if name == "approximate" else 4
            cnnl.cnnlSetActivationDescAttr(how, ["mode", *chosen].index(name), [value], size)
    return cnnl.apply("ActivationForward", how, None, x, None, Result(x))


def test_activations(cnnl):
    sigmoid, gelu = 1 / (1 + np.exp(-X)), X / 2 * (1 + erf(X / 2**0.5))
    for mode, expected in enumerate([sigmoid, X.clip(0), np.tanh(X), gelu, X * sigmoid]):
        close(activate(cnnl, mode, X, preference=PRECISE, approximate=0), expected)


def test_an_activation_is_unfriendly_until_told_otherwise(cnnl):
    tanh_form = X / 2 * (1 + np.tanh((2 / math.pi) ** 0.5 * (X + 0.044715 * X**3)))
    close(activate(cnnl, GELU, X, preference=PRECISE), tanh_form)
    assert abs(activate(cnnl, GELU, X) - tanh_form).max() > 1e-3
    nan = np.array([np.nan], "f4")
    assert activate(cnnl, RELU, nan) == 0
    assert np.isnan(activate(cnnl, RELU, nan, nan=1))


@pytest.mark.parametrize(
    ("source", "target"), [("f4", "f2"), ("f4", BF16), ("f4", "i8"), ("?", "i4")]
)
def test_casts(mlu, source, target):
    x = X.astype(source)
    pair = 100 * DTYPES[x.dtype] + DTYPES[np.dtype(target)]
    assert (mlu.apply("CastDataType", x, pair, Result(x.astype(target))) == x.astype(target)).all()


@pytest.mark.parametrize(("a", "one"), [(X, ONE), (WHOLE << 20, [1])])
def test_arithmetic_of_two_tensors(mlu, a, one):
    b = a[0, 0] + 99
    for mode, expected in enumerate([a + b, a - b, a * b]):
        how = mlu.descriptor("OpTensor", "OpTensorDescriptor", mode, DTYPES[a.dtype], 0)
        found = mlu.apply("OpTensor", how, one, a, one, b, WORKSPACE, ZERO, Result(a))
        assert_array_equal(found, expected)


def test_division_and_powers(cnnl):
    if cnnl.major == "1":
        divide, power = ["Div_v2", PRECISE], ["Pow", PRECISE]
    else:
        divide, power = ["Div_v3", cnnl.descriptor("Div", "DivDescAttr", 0, [0], 4)], ["Pow_v2"]
    close(cnnl.apply(*divide, X, ROW, WORKSPACE, Result(X)), X / ROW)
    close(cnnl.apply(*power, POSITIVE, ROW, WORKSPACE, Result(X)), POSITIVE**ROW)


def test_comparisons_and_selection(mlu):
    x = np.where(X > 2, np.nan, X)
    for mode, expected in enumerate([x == ROW, x != ROW, x > ROW, x >= ROW, x < ROW, x <= ROW]):
        assert_array_equal(
            mlu.apply("LogicOp", mode, x, ROW, WORKSPACE, Result(expected)), expected
        )
    assert_array_equal(mlu.apply("Maximum", ROW, x, Result(x), WORKSPACE), np.maximum(ROW, x))
    assert_array_equal(mlu.apply("Minimum", ROW, x, Result(x), WORKSPACE), np.minimum(ROW, x))
    found = mlu.apply("SelectV2", X > 0, ROW, x, WORKSPACE, Result(x))
    assert_array_equal(found, np.where(X > 0, ROW, x))


def test_bits(mlu):
    a, b = WHOLE, WHOLE[0, 1]
    for mode, expected in enumerate([a & b, a | b, a ^ b]):
        assert_array_equal(mlu.apply("BitCompute_v2", mode, a, b, Result(a), WORKSPACE), expected)


def test_movement(mlu):
    turned = mlu.view(mlu.tensor(X).address, X.T)
    assert_array_equal(mlu.apply("Copy_v2", turned, Result(X.T), WORKSPACE), X.T)
    assert_array_equal(mlu.apply("Flip", [0, -1], 2, X, Result(X)), X[::-1, :, ::-1])
    assert_array_equal(mlu.apply("Fill_v3", 0, [-7], Result(WHOLE)), -7)


def test_indexing(mlu):
    rows, index = np.array([2, 0]), abs(WHOLE[:, :2]) % 3
    assert_array_equal(mlu.apply("IndexSelect", 1, X, rows, Result(X[:, rows])), X[:, rows])
    gathered = np.take_along_axis(X, index, 1)
    assert_array_equal(mlu.apply("Gather_v2", 1, X, index, WORKSPACE, Result(gathered)), gathered)
    replaced = X.copy()
    replaced[:, rows] = gathered
    found = mlu.apply("IndexCopy", 1, False, X, gathered, rows, WORKSPACE, Result(X))
    assert_array_equal(found, replaced)
    places, updates = index.ravel(), gathered.ravel()
    found = mlu.apply("Scatter_v2", 0, ROW, places, updates, WORKSPACE, Result(ROW), 1)
    close(found, (ROW + np.bincount(places, updates, 4)).astype("f4"))


def reduce(cnnl, mode, x, axes):
    setter = cnnl.by_major("ReduceDescriptor", "ReduceDescriptor_v2")
    how = cnnl.descriptor("Reduce", setter, list(axes), len(axes), mode, 2, 1, 0, 0, 0.0)
    y = Result(x.sum(axes, keepdims=True))
    if cnnl.major == "1":
        return cnnl.apply("Reduce", how, WORKSPACE, None, x, 0, None, None, y)
    return cnnl.apply("Reduce_v2", how, x, None, None, WORKSPACE, y, None, None)


def test_reductions(cnnl):
    for mode, function in enumerate([np.sum, np.mean, np.prod, np.max, np.min]):
        close(reduce(cnnl, mode, X, (0, 2)), function(X, (0, 2), keepdims=True))


@pytest.mark.parametrize(("chip", "expected"), [("mtp_372", 2), ("mtp_592", np.nan)])
def test_the_372_loses_nan_from_a_maximum(mlu, chip, expected):
    mlu.control.set(chip=chip)
    assert_array_equal(reduce(mlu, 3, np.array([1, np.nan, 2], "f4"), (0,)), expected)


def test_scans_and_sorts(mlu):
    close(mlu.apply("Cumsum_v2", X, 1, False, False, 1, Result(X), WORKSPACE), X.cumsum(1))
    close(mlu.apply("Cumprod_v2", X, -1, False, False, Result(X), WORKSPACE), X.cumprod(-1))
    x = WHOLE // 8
    order = np.argsort(-x, 1, stable=True)[:, :2]
    index = mlu.empty(order)
    found = mlu.apply(
        "TopKTensor_v3", x, 2, 1, True, True, True, WORKSPACE, Result(x[:, :2]), index
    )
    assert_array_equal(found, np.take_along_axis(x, order, 1))
    assert_array_equal(mlu.read(index), order)


@pytest.mark.parametrize("axis", range(3))
def test_softmax(mlu, axis):
    shares = np.exp(X) / np.exp(X).sum(axis, keepdims=True)
    for algorithm, expected in [(1, shares), (2, np.log(shares))]:
        close(mlu.apply("SoftmaxForward", algorithm, axis, None, X, None, Result(X)), expected)


def test_norms(cnnl):
    x, epsilon = X[0], 0.5
    mean, rstd = cnnl.empty(x[:, :1]), cnnl.empty(x[:, :1])
    name = cnnl.by_major(["LayerNormForward"], ["LayerNormForward_v2", None])
    bias, outputs = cnnl.tensor(-ROW).address, [WORKSPACE, Result(x)]
    found = cnnl.apply(*name, x, 1, ROW, bias, epsilon, *outputs, mean, rstd.address)
    close(cnnl.read(mean), x.mean(1, keepdims=True))
    close(cnnl.read(rstd), (x.var(1, keepdims=True) + epsilon) ** -0.5)
    close(found, (x - cnnl.read(mean)) * cnnl.read(rstd) * ROW - ROW)
    if cnnl.major == "1":
        start = ["RmsNormForward", 1, x, ROW, None, epsilon]
    else:
        start = ["RmsNormForward_v2", 1, epsilon, cnnl.new("cnnlCreateNormDesc"), x, ROW, None]
    expected = x / np.sqrt((x * x).mean(1, keepdims=True) + epsilon) * ROW
    close(cnnl.apply(*start, *outputs, rstd), expected)


def multiply(cnnl, a, b, like, attributes, changed=None):
    how = cnnl.new(cnnl.by_major("cnnlMatMulDescCreate", "cnnlCreateMatMulDescriptor"))
    algorithm = cnnl.new(cnnl.by_major("cnnlMatMulAlgoCreate", "cnnlCreateMatMulAlgo"))
    result, size = c_int64(cnnl.new("cnnlCreateMatMulHeuristicResult")), c_int64()
    for attribute, value in attributes.items():
        cnnl.cnnlSetMatMulDescAttr(how, attribute, [value], 4)
    a, b, y = cnnl.tensor(a), cnnl.tensor(b), cnnl.empty(like)
    batched = cnnl.by_major(("BatchMatMul", "BatchMatMulBCast_v2"), ("BatchMatMulEx",) * 2)
    (family, name), last = (batched, []) if like.ndim > 2 else (("MatMul", "MatMul_v2"), [y])
    described = [tensor.descriptor for tensor in [a, b, y, *last]]
    outcome = [None, 1, byref(result), byref(c_int())]
    getattr(cnnl, f"cnnlGet{family}AlgoHeuristic")(cnnl.handle, how, *described, *outcome)
    getattr(cnnl, f"cnnlGet{family}HeuristicResult")(result, algorithm, byref(size))
    if changed:
        cnnl.cnnlSetMatMulDescAttr(how, changed, [0], 4)
    workspace = [cnnl.new("cnrtMalloc", size), size]
    getattr(cnnl, f"cnnl{name}")(cnnl.handle, how, algorithm, ONE, a, b, ZERO, y, *workspace, *last)
    return cnnl.read(y)


def test_products(cnnl):
    transpose_a, transpose_b, tf32 = 3, 4, 10
    a, b, expected = X[0], X[1], X[0].T @ X[1]
    close(multiply(cnnl, a, b, expected, {transpose_a: 1, tf32: 0}), expected)
    assert 1e-4 < abs(multiply(cnnl, a, b, expected, {transpose_a: 1}) - expected).max() < 0.1
    with cnnl.breaking("an algorithm chosen for"):
        multiply(cnnl, a, b, expected, {transpose_a: 1}, changed=tf32)
    with cnnl.breaking("shapes that multiply"):
        multiply(cnnl, a, b, expected, {})
    close(multiply(cnnl, X, b[None], X @ b.T, {transpose_b: 1, tf32: 0}), X @ b.T)


def test_only_a_single_product_may_have_a_wider_result(mlu):
    a, in_float = X.astype("f2"), {0: DTYPES[X.dtype], 4: 1}
    expected = a.astype("f4") @ a.astype("f4").swapaxes(1, 2)
    close(multiply(mlu, a[0], a[0], expected[0], in_float), expected[0])
    with pytest.raises(NeuwareError, match="y cannot be float32"):
        multiply(mlu, a, a, expected, in_float)
    with mlu.breaking("the compute type FLOAT"):
        multiply(mlu, a[0], a[0], expected[0], {4: 1})


def windows(image, fill):
    """Of 3 by 2, with strides 2 and 1, and padding at the top and on the right."""
    padded = np.pad(image, [(0, 0), (1, 0), (0, 1), (0, 0)], constant_values=fill)
    return sliding_window_view(padded, (3, 2), (1, 2))[:, ::2]


def test_convolution(mlu):
    weight = IMAGE[:, :3, :2, :2].copy()
    grouped = windows(IMAGE, 0).reshape(2, 2, 6, 2, 2, 3, 2)
    expected = np.einsum("nyxgchw,ghwc->nyxg", grouped, weight) + ROW[:2]
    how = mlu.descriptor(
        "Convolution", "ConvolutionDescriptor", 4, [1, 0, 0, 1], [2, 1], [1, 1], 2, 2
    )
    inputs = [mlu.tensor(IMAGE, NHWC), mlu.tensor(weight, NHWC)]
    inputs.append(mlu.tensor(ROW[:2].reshape(1, 1, 1, 2), NHWC))
    arguments = [
        "ConvolutionForward",
        how,
        0,
        None,
        *inputs,
        WORKSPACE,
        None,
        Result(expected, NHWC),
    ]
    assert 1e-4 < abs(mlu.apply(*arguments) - expected).max() < 0.1
    mlu.cnnlSetConvolutionDescriptorAllowTF32(how, 0)
    close(mlu.apply(*arguments), expected)
    with mlu.breaking("y in layout 1, found 4"):
        mlu.apply(*arguments[:-1], Result(expected))
    with mlu.breaking("in layout 1, found 4"):
        mlu.apply(*arguments[:6], ROW[:2], *arguments[7:])


def pool(cnnl, mode, image, initialise=True):
    how = cnnl.descriptor(
        "Pooling", "Pooling2dDescriptor_v2", mode, 0, 3, 2, 1, 0, 0, 1, 2, 1, 1, 1, 0
    )
    x, y = cnnl.tensor(image, NHWC), cnnl.empty(image[:, :2], NHWC)
    if cnnl.major == "1":
        name, extra, size = "PoolingForward", [], cnnl.size("PoolingWorkspaceSize", mode, 6, 2)
    else:
        name, size = "PoolingForward_v2", cnnl.size("PoolingWorkspaceSize_v2", how, x, y)
        table = np.zeros(cnnl.size("PoolingExtraInputSize", mode, 6, 2), "u1")
        if table.size and initialise:
            cnnl.cnnlInitPoolingExtraInput(cnnl.handle, how, x.descriptor, y.descriptor, table)
        extra = [cnnl.tensor(table).address if table.size else None]
    workspace = [cnnl.new("cnrtMalloc", size), size]
    getattr(cnnl, f"cnnl{name}")(cnnl.handle, how, None, x, None, *extra, y, *workspace)
    return cnnl.read(y)


def test_pooling(cnnl):
    holed = np.where(IMAGE > 1.5, np.nan, IMAGE)
    close(pool(cnnl, 0, holed), np.nanmax(windows(holed, -np.inf), (-2, -1)))
    close(pool(cnnl, 1, IMAGE), windows(IMAGE, 0).mean((-2, -1)))
    close(pool(cnnl, 2, IMAGE), np.nanmean(windows(IMAGE, np.nan), (-2, -1)))


def test_averaging_needs_its_extra_input(mlu):
    with mlu.breaking("what cnnlInitPoolingExtraInput wrote"):
        pool(mlu, 1, IMAGE, initialise=False)
