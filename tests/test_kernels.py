"""Products, reductions and copies at the sizes where blocking and threading change."""

import ctypes
import itertools
import mmap

import numpy as np
import pytest
from scipy import special

from opgraph import ops
from support import DTYPES, FLOATS, INTEGERS, assert_close, assert_same, build, noise, run


def small_integers(*shape, dtype=np.float32):
    """Sums of these are exact in any order."""
    return np.random.default_rng(shape).integers(-3, 4, shape).astype(dtype)


@pytest.mark.parametrize("rows", [1, 2, 3, 4, 5, 6, 7, 13, 290])
def test_product_at_every_edge(rows, isa):
    for depth, columns in itertools.product([1, 5, 769, 1600], [1, 7, 16, 24, 64, 65, 129, 200]):
        a, b = small_integers(rows, depth), small_integers(depth, columns)
        bias = small_integers(columns)
        assert_same(run(ops.matmul, a, b, isa=isa), a @ b)
        found = run(lambda x, w=b, c=bias: ops.relu(x @ w + c), a, isa=isa, threads=3)
        assert_same(found, np.maximum(a @ b + bias, 0))


@pytest.mark.parametrize(
    "rows, depth, columns",
    [(13, 320, 530), (50, 321, 1100), (31, 840, 100), (2100, 3, 41), (19, 2, 2300), (20, 0, 70)],
)
def test_product_of_two_feeds_in_tall_blocks(rows, depth, columns, isa):
    for dtype, threads in itertools.product(["float32", "float16", "int64"], [1, 3]):
        shapes = (rows, depth), (depth, columns), (columns,), (rows, columns)
        arrays = a, b, bias, other = [small_integers(*shape, dtype=dtype) for shape in shapes]
        exact = (a.astype(np.float64) @ b).astype(dtype)
        plain = run(lambda x, y: x.T @ y.T, a.T.copy(), b.T.copy(), isa=isa, threads=threads)
        assert_same(plain, exact)
        fused = run(lambda x, y, c, d: (x @ y + c) * d, *arrays, isa=isa, threads=threads)
        assert np.array_equal(fused, (exact + bias) * other)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_product_has_the_same_bits_however_it_is_cut(dtype, isa):
    a, b = noise(100, 1040, dtype=dtype), noise(1040, 601, dtype=dtype)
    whole = run(lambda x: x @ b, a, isa=isa, threads=1)
    for rows, threads in [(100, 1), (100, 2), (100, 7), (13, 2), (1, 2)]:
        assert_same(run(ops.matmul, a[:rows], b, isa=isa, threads=threads), whole[:rows])


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_few_rows_times_a_deep_weight_have_the_bits_of_many(dtype, isa):
    a, b = noise(40, 4200, dtype=dtype), noise(4200, 109, dtype=dtype)
    many = run(lambda x: x @ b, a, isa=isa)
    for rows in (1, 2, 3, 4, 7):
        assert_same(run(lambda x: x @ b, a[:rows], isa=isa), many[:rows])


@pytest.mark.parametrize("dtype", INTEGERS + FLOATS, ids=str)
def test_product_in_every_dtype(dtype, isa):
    a, b = small_integers(2, 9, 800, dtype=dtype), small_integers(800, 37, dtype=dtype)
    expected = (
        (a.astype(np.float64) @ b.astype(np.float64)).astype(dtype) if dtype in FLOATS else a @ b
    )
    assert_same(run(ops.matmul, a, b, isa=isa), expected)
    assert_same(run(lambda x: x @ b, a, isa=isa), expected)


@pytest.mark.parametrize(
    "left, right",
    [
        ((5,), (5,)),
        ((5,), (3, 5, 4)),
        ((2, 3, 5), (5,)),
        ((2, 1, 3, 5), (4, 5, 6)),
        ((7, 1, 5), (7, 5, 1)),
        ((3, 5), (2, 5, 20)),
    ],
)
def test_product_shapes_follow_numpy(left, right):
    a, b = small_integers(*left), small_integers(*right)
    assert_same(run(ops.matmul, a, b), a @ b)


@pytest.mark.parametrize("narrow, wide", [(FLOATS[i], FLOATS[j]) for j in (2, 3) for i in range(j)])
def test_narrow_weights_stay_narrow(narrow, wide, isa):
    x, weight = noise(3, 256, dtype=wide), noise(512, 256, dtype=narrow)
    for function in (
        lambda v: ops.linear(v, weight),
        lambda v: v @ v.builder.constant(weight).T.astype(wide),
    ):
        model, feeds = build(function, x)
        program = model.compile(isa=isa)
        assert program.weight_bytes == weight.nbytes
        assert_close(
            program.run(feeds)["y0"], x.astype(np.float64) @ weight.T.astype(np.float64), 1e-4
        )


def test_float16_linear_rounds_once():
    x, weight = np.full((1, 2), 200, np.float16), np.full((1, 2), 200, np.float16)
    found = run(lambda v: ops.linear(v, weight, np.array([-60000], np.float16)), x)
    assert_same(found, np.array([[20000]], np.float16))


def test_a_row_has_the_same_bits_alone_in_a_batch_and_on_any_threads(isa):
    x, weight = noise(300, 1000), noise(1000, 330)

    def layer(v):
        return ops.softmax(ops.layer_norm(ops.gelu(v @ weight + weight[0])))

    whole = run(layer, x, isa=isa, threads=1)
    for threads in (2, 3, 8):
        assert run(layer, x, isa=isa, threads=threads).tobytes() == whole.tobytes()
    for rows in (1, 2, 5, 11):
        assert run(layer, x[-rows:], isa=isa).tobytes() == whole[-rows:].tobytes()


@pytest.mark.parametrize("dtype", INTEGERS + FLOATS, ids=str)
@pytest.mark.parametrize("axes", [None, 0, 1, -1, (0, 2), (1, 2), ()], ids=str)
def test_reductions(dtype, axes, isa):
    x = small_integers(3, 300, 70, dtype=dtype)
    wide = x.astype(np.float64) if dtype in FLOATS else x
    for name in ["sum", "max", "min", *(["mean"] if dtype in FLOATS else ["prod"])]:
        found = run(lambda v, f=name: getattr(ops, f)(v, axes), x, isa=isa)
        assert_same(found, np.asarray(getattr(wide, name)(axes)).astype(dtype))


def test_float_product_and_boolean_reductions(isa):
    x = 1 + noise(4, 50) / 10
    assert_close(run(lambda v: ops.prod(v, -1), x, isa=isa), x.astype(np.float64).prod(-1))
    mask = np.arange(200).reshape(4, 50) % 120 > 50
    found = run(lambda v: [v.max(-1), v.min(-1), v.max(0)], mask, isa=isa)
    for array, expected in zip(found, [mask.any(-1), mask.all(-1), mask.any(0)], strict=True):
        assert_same(array, expected)


@pytest.mark.parametrize("shape, axis", [((3_000_000,), 0), ((1_000_000, 3), 0)])
def test_long_sums_do_not_drift(shape, axis, isa):
    x = np.full(shape, 0.1, np.float32)
    assert_close(run(lambda v: v.sum(axis), x, isa=isa), x.astype(np.float64).sum(axis), 1e-7)


def test_reductions_of_nothing():
    x = np.zeros((2, 0), np.float32)
    found = run(lambda v: [f(v, 1) for f in (ops.sum, ops.prod, ops.mean, ops.max, ops.min)], x)
    assert_same(np.array(found)[:, 0], np.float32([0, 1, np.nan, -np.inf, np.inf]))
    assert_same(run(lambda v: v.max(1), x.astype(np.int8)), np.int8([-128, -128]))


@pytest.mark.parametrize("shape", [(5, 7), (3, 5000), (700, 3), (2, 40, 33)])
def test_softmax_and_norms_on_any_axis(shape, isa):
    x = noise(*shape)
    for axis in range(len(shape)):
        wide, weight, axes = x.astype(np.float64), noise(*shape[axis:]), tuple(range(axis, x.ndim))
        found = run(
            lambda v, a=axis, w=weight: [
                ops.softmax(v, a),
                ops.layer_norm(v, w, w * 2, axis=a),
                ops.rms_norm(v, w, 0.1, axis=a),
            ],
            x,
            isa=isa,
        )
        centered = wide - wide.mean(axes, keepdims=True)
        assert_close(found[0], special.softmax(wide, axis))
        deviation = np.sqrt(wide.var(axes, keepdims=True) + 1e-5)
        assert_close(found[1], centered / deviation * weight + weight * 2)
        assert_close(found[2], wide / np.sqrt((wide**2).mean(axes, keepdims=True) + 0.1) * weight)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_transposed_copies_and_gathers(dtype, isa):
    x = small_integers(3, 70, 90, dtype=dtype)
    for order in itertools.permutations(range(3)):
        assert_same(run(lambda v, o=order: v.transpose(o), x, isa=isa), x.transpose(order))
    for axis, index_type in itertools.product(range(3), [np.int8, np.uint16, np.int64, np.uint64]):
        indices = np.array([[2, 0], [1, 2]], index_type)
        assert_same(
            run(ops.Gather(axis), x, indices, isa=isa), np.take(x, indices.astype(int), axis)
        )


def at_the_end_of_memory(array):
    """A copy whose next byte cannot be read or written."""
    size = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    guard = ctypes.c_void_p(memory.ctypes.data + size)
    assert ctypes.CDLL(None).mprotect(guard, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    copy = memory[size - array.nbytes : size].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("width", [1, 3, 9, 16, 33, 67])
def test_kernels_stay_inside_their_operands(dtype, width, isa):
    arrays = [noise(*shape, dtype=dtype) for shape in [(5, width), (width, width), (width,)]]
    model, feeds = build(
        lambda x, w, b: [x @ w + b, x @ w, ops.softmax(x), x.sum(0), x * b], *arrays
    )
    program = model.compile(isa=isa)
    expected = program.run(feeds)
    guarded = {name: at_the_end_of_memory(array) for name, array in feeds.items()}
    out = {name: at_the_end_of_memory(np.zeros_like(array)) for name, array in expected.items()}
    program.run(guarded, out=out)
    for name, array in expected.items():
        assert_same(out[name], array)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int32", "int64"])
def test_a_product_with_one_column(dtype, isa):
    for rows, depth in (1, 48), (7, 61), (290, 3301):
        a, b = small_integers(rows, depth, dtype=dtype), small_integers(depth, 2, dtype=dtype)
        expected = (a.astype(np.int64) @ b[:, :1].astype(np.int64) + 2).astype(dtype)
        assert_same(run(lambda x, w=b[:, :1]: x @ w + 2, a, isa=isa, threads=2), expected)
        assert_same(run(lambda x, w: x.T @ w[:, :1] + 2, a.T.copy(), b, isa=isa), expected)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_a_few_rows_times_a_large_fed_matrix_have_the_bits_of_many(dtype, isa):
    a, b = (100 * noise(14, 531)).astype(dtype), (100 * noise(531, 2096)).astype(dtype)
    many = run(lambda x, w: x @ w + b[0], a, b, isa=isa)
    assert_close(many / 1e5, (a.astype(np.float64) @ b + b[0]) / 1e5)
    for rows, threads in (1, 1), (3, 2):
        found = run(lambda x, w: x @ w + b[0], a[:rows], b, isa=isa, threads=threads)
        assert_same(found, many[:rows])
