"""The composed ops through the public API, on named sizes, against numpy and scipy."""

import numpy as np
import pytest
from scipy import ndimage, signal, special

import opgraph as og
from opgraph import ops
from support import (
    DTYPES,
    FLOATS,
    INTEGERS,
    assert_close,
    assert_same,
    awkward_values,
    noise,
    run,
    steps,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

MATHS = {
    **{
        name: name
        for name in ["floor", "ceil", "sin", "cos", "tan", "sinh", "cosh", "expm1", "log1p"]
    },
    **{f"a{name}": f"arc{name}" for name in ["sin", "cos", "tan", "sinh", "cosh", "tanh"]},
    "round": "rint",
}


@pytest.mark.parametrize("name", MATHS)
@pytest.mark.parametrize(
    "dtype, tolerance", list(zip(FLOATS, [1e-3, 8e-3, 4e-7, 1e-15], strict=True))
)
def test_maths(name, dtype, tolerance, isa):
    halves = np.array([-2.5, -1.5, -0.5, 1.5, 2.5, 2**23 - 0.5, 2**23 + 1, 2**52 - 0.5])
    x = np.concatenate([awkward_values(dtype), halves.astype(dtype)])
    expected = getattr(np, MATHS[name])(x.astype(np.float64)).astype(dtype).astype(np.float64)
    found = run(getattr(ops, name), x, isa=isa).astype(np.float64)
    np.testing.assert_allclose(
        found, expected, 0 if name in ("floor", "ceil", "round") else tolerance
    )
    assert_same(np.signbit(found[expected == 0]), np.signbit(expected[expected == 0]))


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_shifts(dtype, isa):
    x, count = np.meshgrid(
        awkward_values(dtype), np.array([0, 1, 7, 8, 31, 32, 63, 64, -1]).astype(dtype)
    )
    left, right = run(lambda a, b: [a << b, a >> b], x, count, isa=isa)
    assert_same(left, x << count)
    assert_same(right, x >> count)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_sorting_is_stable_in_every_dtype(dtype):
    x = np.random.default_rng(0).choice(awkward_values(dtype), (3, 200, 2))
    keys = x.astype(np.float64) if dtype in FLOATS else x
    ranks = np.unique(keys, return_inverse=True)[1]
    up, down, (_, top) = (np.argsort(ranks, 1, "stable"), np.argsort(-ranks, 1, "stable"), (0, 7))
    found = run(
        lambda v: [ops.argsort(v, 1), ops.argsort(v, 1, True), *ops.top_k(v, top, 1)],
        x,
        verify=True,
    )
    for array, expected in zip(
        found, [up, down, np.take_along_axis(x, down[:, :top], 1), down[:, :top]], strict=True
    ):
        assert_same(array, expected)


@pytest.mark.parametrize("dtype", INTEGERS + FLOATS, ids=str)
@pytest.mark.parametrize("combine", ["add", "multiply", "maximum", "minimum"])
def test_scatter_combines_duplicates(dtype, combine, isa):
    data, updates = (np.random.default_rng(n).integers(1, 4, (n, 19)).astype(dtype) for n in (3, 4))
    indices = np.array([2, -1, 0, 2])
    expected = data.copy()
    getattr(np, combine).at(expected, indices, updates)
    spread = np.broadcast_to(indices[:, None], updates.shape)
    assert_same(run(ops.Scatter(0, combine), data, indices, updates, isa=isa), expected)
    assert_same(run(ops.ScatterElements(0, combine), data, spread, updates, isa=isa), expected)


def standardized(x, axes):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)


def windows(x, size, stride):
    return np.lib.stride_tricks.sliding_window_view(x, size, -1)[..., ::stride, :]


def correlate(x, weight):
    return np.array([[signal.correlate(image, w, "valid")[0] for w in weight] for image in x])


W = noise(5, 4, 3)
WIDTHS = [(0, 0), (1, 0), (9, 2)]
CASES = {
    "leaky_relu": (ops.leaky_relu, lambda x: np.where(x < 0, x / 100, x)),
    "elu": (ops.elu, lambda x: np.where(x < 0, np.expm1(x), x)),
    "softplus": (lambda x: ops.softplus(x * 100), lambda x: np.logaddexp(0, x * 100)),
    "mish": (ops.mish, lambda x: x * np.tanh(np.logaddexp(0, x))),
    "hard_swish": (lambda x: ops.hard_swish(x * 3), lambda x: x * np.clip(3 * x + 3, 0, 6) / 2),
    "logic": (lambda x: ops.logical_xor(x > 0, ops.relu(x - 1)), lambda x: (x > 0) ^ (x > 1)),
    "any": (lambda x: ops.any(x > 1, 1), lambda x: (x > 1).any(1)),
    "var": (lambda x: ops.var(x, (0, 2)), lambda x: x.var((0, 2))),
    "vector_norm": (lambda x: ops.vector_norm(x, 1, order=3), lambda x: np.linalg.norm(x, 3, 1)),
    "logsumexp": (lambda x: ops.logsumexp(x * 200, 1), lambda x: special.logsumexp(x * 200, 1)),
    "log_softmax": (lambda x: ops.log_softmax(x, 1), lambda x: special.log_softmax(x, 1)),
    "argmax": (lambda x: ops.argmax(x, 1), lambda x: x.argmax(1)),
    "argmin": (lambda x: ops.argmin(ops.sqrt(x)), lambda x: np.sqrt(x).argmin(-1)),
    "cumsum": (lambda x: ops.cumsum(x, 1), lambda x: x.cumsum(1)),
    "cumsum back": (
        lambda x: ops.cumsum(x, -1, True, True),
        lambda x: x.sum(-1, keepdims=True) - x.cumsum(-1),
    ),
    "cumprod": (lambda x: ops.cumprod(x, 0), lambda x: x.cumprod(0)),
    "sort": (ops.sort, np.sort),
    **{
        f"pad {mode}": (
            lambda x, m=mode: ops.pad(x, WIDTHS, m),
            lambda x, m=mode: np.pad(x, WIDTHS, m),
        )
        for mode in ("constant", "edge", "reflect", "wrap")
    },
    "tile": (lambda x: ops.tile(x, [2, 1, 3]), lambda x: np.tile(x, [2, 1, 3])),
    "triu": (lambda x: ops.triu(x, 1), lambda x: np.triu(x, 1)),
    "tril": (ops.tril, np.tril),
    "one_hot": (
        lambda x: ops.one_hot(ops.argmax(x), x.shape[-1]),
        lambda x: x == x.max(-1, keepdims=True),
    ),
    "arange": (
        lambda x: ops.arange(x, x.shape[2], -3, -2),
        lambda x: np.arange(x.shape[2], -3, -2),
    ),
    "gather_nd": (
        lambda x: ops.gather_nd(x, x.builder.constant([[0, -1], [-1, 2]])),
        lambda x: x[[0, -1], [-1, 2]],
    ),
    **{
        equation: (
            lambda x, e=equation: ops.einsum(e, *[x] * (e.count(",") + 1)),
            lambda x, e=equation: np.einsum(e, *[x] * (e.count(",") + 1)),
        )
        for equation in ["bik,bjk->bij", "...ik,...jk", "abc,abc->", "abc,dbe,fgc->gda", "bca"]
    },
    "diagonal": (
        lambda x: ops.einsum("bii->ib", x @ x.transpose(0, 2, 1)),
        lambda x: (x * x).sum(-1).T,
    ),
    "instance_norm": (ops.instance_norm, lambda x: standardized(x, -1)),
    "group_norm": (
        lambda x: ops.group_norm(x, 2),
        lambda x: standardized(x.reshape(len(x), 2, -1), -1).reshape(x.shape),
    ),
    "conv": (lambda x: ops.conv(x, W, stride=2), lambda x: correlate(x, W)[..., ::2]),
    "conv same": (
        lambda x: ops.conv(x, W, padding="same"),
        lambda x: correlate(np.pad(x, [(0, 0), (0, 0), (1, 1)]), W),
    ),
    "max_pool": (lambda x: ops.max_pool(x, 3, 2), lambda x: windows(x, 3, 2).max(-1)),
    "avg_pool": (
        lambda x: ops.avg_pool(x, 3, 2, padding=1),
        lambda x: np.nanmean(
            windows(np.pad(x, [(0, 0), (0, 0), (1, 1)], constant_values=np.nan), 3, 2), -1
        ),
    ),
    "resize": (
        lambda x: ops.resize(x, scales={2: 2}, mode="linear"),
        lambda x: ndimage.zoom(x, (1, 1, 2), order=1, mode="nearest", grid_mode=True),
    ),
    "quantize": (
        lambda x: ops.dequantize(ops.quantize(x, 1 / 128, 3, "int8"), 1 / 128, 3),
        lambda x: (np.clip(np.rint(x * 128) + 3, -128, 127) - 3) / 128,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_one_program_serves_many_shapes(name):
    ours, theirs = CASES[name]
    model = og.Model()
    model.output("y", ours(model.input("x", ("batch", 4, "length"))))
    program = model.compile(verify=True)
    for batch, length in [(1, 3), (3, 8), (2, 37)]:
        x = noise(batch, 4, length)
        assert_close(program.run({"x": x})["y"], theirs(x.astype(np.float64)), 2e-5)
        program.plan(batch=batch, length=length).check()


def test_log_softmax_keeps_small_probabilities():
    np.testing.assert_allclose(run(ops.log_softmax, np.float32([0, -30]))[0], -np.exp(-30), 1e-6)


def test_a_convolutional_block_is_products_and_copies_with_one_transpose_at_each_end():
    def block(x):
        def layer(y, size, seed):
            y = ops.conv(y, noise(8, 8, size, size, seed=seed), padding=size // 2)
            return ops.batch_norm(y, *[1 + noise(8) ** 2] * 4)

        y = ops.relu(layer(x, 1, 0))
        return ops.relu(layer(ops.relu(layer(y, 3, 1)), 1, 2) + y)

    found = steps(block, noise(1, 8, 6, 6))
    kernels = [step for step in found if not step.startswith("copy")]
    assert kernels == [
        "matmul+fused<add relu>",
        "window_product<3x3>+fused<add relu>",
        "matmul+fused<add add relu>",
    ]
