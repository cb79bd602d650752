"""Every element-wise op and cast, in every dtype, on the values where kernels go wrong."""

import math

import numpy as np
import pytest
from scipy import special

import opgraph as og
from opgraph import ops
from random_graphs import gelu_tanh
from support import DTYPES, FLOATS, INTEGERS, assert_same, awkward_values, run

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

NUMBERS = INTEGERS + FLOATS
BITS = [np.dtype(bool), *INTEGERS]
LIKE_NUMPY = {
    **dict.fromkeys(["add", "subtract", "multiply", "floor_divide", "mod", "fmod"], NUMBERS),
    **dict.fromkeys(["maximum", "minimum", "equal", "not_equal"], DTYPES),
    **dict.fromkeys(["less", "less_equal", "greater", "greater_equal"], DTYPES),
    **dict.fromkeys(["bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not"], BITS),
    **dict.fromkeys(["negative", "abs", "sign"], NUMBERS),
    **dict.fromkeys(["divide", "sqrt"], FLOATS),
}


def all_pairs(dtype):
    values = awkward_values(dtype)
    return np.repeat(values, len(values)), np.tile(values, len(values))


def as_constants(function, *arrays):
    """The result when the compiler folds it."""
    model = og.Model()
    model.output("y", function(*map(model.constant, arrays)))
    return model.compile().run({})["y"]


@pytest.mark.parametrize("name", LIKE_NUMPY)
def test_exact_ops_equal_numpy(name, isa):
    theirs = getattr(np, name)
    for dtype in LIKE_NUMPY[name]:
        arrays = all_pairs(dtype)[: theirs.nin]
        if dtype in FLOATS:  # numpy's own half-precision loops round twice in places
            expected = theirs(*(a.astype(np.float64) for a in arrays))
            expected = expected if expected.dtype == bool else expected.astype(dtype)
        else:
            expected = theirs(*arrays)
        assert_same(run(getattr(ops, name), *arrays, isa=isa), expected)
        assert_same(as_constants(getattr(ops, name), *arrays), expected)


def wrapped(values, dtype):
    return np.array([value % 2**64 for value in values], np.uint64).astype(dtype)


def truncated(a, b):
    return 0 if b == 0 else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


def integer_power(a, b):
    return pow(a, b, 2**64) if b >= 0 else a ** (-b % 2) if abs(a) == 1 else 0


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
@pytest.mark.parametrize(
    "ours, theirs", [(ops.trunc_divide, truncated), (ops.power, integer_power)]
)
def test_integer_ops_equal_python(ours, theirs, dtype, isa):
    a, b = all_pairs(dtype)
    expected = wrapped(map(theirs, a.tolist(), b.tolist()), dtype)
    assert_same(run(ours, a, b, isa=isa), expected)
    assert_same(as_constants(ours, a, b), expected)


@pytest.mark.parametrize("dtype", NUMBERS, ids=str)
def test_where_clip_and_relu(dtype, isa):
    a, b = all_pairs(dtype)
    c, mask = np.roll(a, 5), np.arange(len(a)) % 3 == 0
    assert_same(run(ops.where, mask, a, b, isa=isa), np.where(mask, a, b))
    assert_same(run(ops.clip, a, b, c, isa=isa), np.minimum(np.maximum(a, b), c))
    assert_same(run(ops.relu, a, isa=isa), np.maximum(a, dtype.type(0)))


def saturated(value, dtype):
    limits = np.iinfo(dtype)
    return 0 if math.isnan(value) else int(min(max(value, limits.min), limits.max))


@pytest.mark.parametrize("source", DTYPES, ids=str)
def test_casts(source, isa):
    x = np.tile(awkward_values(source), 5)
    for target in DTYPES:
        if source in FLOATS and target in INTEGERS:
            expected = np.array([saturated(float(value), target) for value in x], target)
        else:
            expected = x.astype(target)
        assert_same(run(ops.Cast(target), x, isa=isa), expected)
        assert_same(run(lambda v, t=target: v[::-1].astype(t), x, isa=isa), expected[::-1])
        assert_same(as_constants(ops.Cast(target), x), expected)


@pytest.mark.parametrize("half", FLOATS[:2], ids=str)
def test_half_precision_rounds_to_nearest_even(half, isa):
    every = np.arange(2**16, dtype=np.uint16).view(half)
    assert_same(run(ops.Cast("float32"), every, isa=isa), every.astype(np.float32))
    middles = (every[:-1].astype(np.float64) + every[1:].astype(np.float64)) / 2
    for wide in (np.float32, np.float64):
        ties = middles.astype(wide)
        x = np.concatenate([ties, np.nextafter(ties, wide(0)), np.nextafter(ties, ties * 2)])
        assert_same(run(ops.Cast(half), x, isa=isa), x.astype(half))


def limit_at_minus_infinity(function):
    return lambda x: np.where(x == -np.inf, 0, function(x))


CURVES = {
    "exp": (ops.exp, np.exp),
    "log": (ops.log, np.log),
    "expm1": (ops.expm1, np.expm1),
    "log1p": (ops.log1p, np.log1p),
    "tanh": (ops.tanh, np.tanh),
    "sigmoid": (ops.sigmoid, special.expit),
    "erf": (ops.erf, special.erf),
    "rsqrt": (ops.rsqrt, lambda x: 1 / np.sqrt(x)),
    "silu": (ops.silu, limit_at_minus_infinity(lambda x: x * special.expit(x))),
    "gelu": (ops.gelu, limit_at_minus_infinity(lambda x: x * special.ndtr(x))),
    "gelu_tanh": (ops.Gelu("tanh"), limit_at_minus_infinity(gelu_tanh)),
}


def float32_error(name, x, found):
    """The error in ULP, or for GELU in units of 1e-6 * max(1, |x|)."""
    exact = CURVES[name][1](x.astype(np.float64))
    rounded = exact.astype(np.float32)
    special_values = ~np.isfinite(rounded) | np.isinf(x)
    assert_same(found[special_values], rounded[special_values])
    if name.startswith("gelu"):
        unit = 1e-6 * np.maximum(1, abs(x.astype(np.float64)))
    else:
        unit = np.spacing(np.minimum(abs(rounded), np.float32(3e38))).astype(np.float64)
    return (abs(found - exact) / unit)[~special_values].max(initial=0)


@pytest.mark.parametrize("name", CURVES)
def test_float32_accuracy(name, isa):
    spread = np.arange(0, 2**32, 2039, dtype=np.uint32).view(np.float32)
    dense = np.linspace(-110, 110, 400_001, dtype=np.float32)
    x = np.concatenate([spread, dense, dense / 20, awkward_values(FLOATS[2])])
    if name == "silu":  # below this, its sigmoid is denormal
        x = x[~((x < -87) & (x > -110))]
    error = float32_error(name, x, run(CURVES[name][0], x, isa=isa))
    assert error <= (1 if name.startswith("gelu") else 4)


@pytest.mark.parametrize("name", CURVES)
@pytest.mark.parametrize(
    "dtype, tolerance", list(zip(FLOATS, [1e-3, 8e-3, 2e-6, 1e-14], strict=True))
)
def test_curves_in_every_float_dtype(name, dtype, tolerance, isa):
    ours, theirs = CURVES[name]
    x = np.concatenate([np.linspace(-9, 9, 101), [np.inf, -np.inf, np.nan]]).astype(dtype)
    expected = theirs(x.astype(np.float64))
    for found in (run(ours, x, isa=isa), as_constants(ours, x)):
        np.testing.assert_allclose(found.astype(np.float64), expected, tolerance, tolerance / 2)


@pytest.mark.parametrize(
    "name", ["sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh"]
)
def test_float32_trigonometry_is_within_one_ulp(name, isa):
    spread = np.arange(0, 2**32, 20389, dtype=np.uint32).view(np.float32)
    quarter_turns = (np.arange(0, 2**22, 61) * (np.pi / 2)).astype(np.float32)
    dense = np.linspace(-2, 2, 40_001, dtype=np.float32)
    x = np.concatenate([spread, quarter_turns, dense, 50 * dense, awkward_values(FLOATS[2])])
    expected = getattr(np, name)(x.astype(np.float64)).astype(np.float32)
    found, is_number = run(getattr(ops, name), x, isa=isa), ~np.isnan(expected)
    assert_same(np.isnan(found), ~is_number)
    assert_same(np.signbit(found[is_number]), np.signbit(expected[is_number]))
    np.testing.assert_array_max_ulp(found[is_number], expected[is_number], 1)


@pytest.mark.parametrize("name", ["exp", "expm1", "log", "log1p", "tanh", "sigmoid"])
def test_float64_curves_are_within_four_ulp(name, isa):
    spread = np.random.default_rng(0).integers(0, 2**64, 20_000, np.uint64).view(np.float64)
    dense = np.linspace(-2, 2, 20_001)
    x = np.concatenate([spread, dense, 20 * dense, 380 * dense, awkward_values(FLOATS[3])])
    ours, theirs = CURVES[name]
    expected = theirs(x.astype(np.longdouble)).astype(np.float64)
    found, is_number = run(ours, x, isa=isa), ~np.isnan(expected)
    assert_same(np.isnan(found), ~is_number)
    np.testing.assert_array_max_ulp(found[is_number], expected[is_number], 4)


@pytest.mark.parametrize("dtype", ["int32", "int64", "float32"])
def test_divisions_are_exact_at_every_magnitude(dtype, isa):
    random = np.random.default_rng(0)
    bits = np.repeat(np.arange(1, 63), 400)
    b = random.integers(-(2 ** (bits // random.integers(1, 9, bits.size))), 2 ** (bits // 2))
    near_multiples = random.integers(-(2**bits), 2**bits) // (b | 1) * b
    a, b = (near_multiples + random.integers(-1, 2, bits.size)).astype(dtype), b.astype(dtype)
    wide = [x.astype(np.float64) if dtype == "float32" else x for x in (a, b)]
    for name in ("floor_divide", "mod", "fmod"):
        found, expected = run(getattr(ops, name), a, b, isa=isa), getattr(np, name)(*wide)
        assert_same(found, expected.astype(dtype))
        assert_same(np.signbit(found[expected == 0]), np.signbit(expected[expected == 0]))
    if dtype != "float32":
        expected = wrapped(map(truncated, a.tolist(), b.tolist()), dtype)
        assert_same(run(ops.trunc_divide, a, b, isa=isa), expected)


@pytest.mark.parametrize("dtype", FLOATS[2:], ids=str)
def test_long_casts_with_int64_meet_a_large_number_anywhere(dtype, isa):
    x = np.tile(np.arange(-100, 100), (200, 1)) + np.eye(200, dtype=np.int64) * 2**31
    assert_same(run(lambda x: x[:, 1:].astype(dtype), x, isa=isa), x[:, 1:].astype(dtype))
    x = (x * 1.5).astype(dtype)
    assert_same(run(lambda x: x[:, 1:].astype("int64"), x, isa=isa), x[:, 1:].astype(np.int64))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_float_power(dtype, isa):
    a, b = all_pairs(dtype)
    expected = np.power(a.astype(np.float64), b.astype(np.float64)).astype(dtype).astype(np.float64)
    found = run(ops.power, a, b, isa=isa).astype(np.float64)
    np.testing.assert_allclose(found, expected, 2e-7 if dtype.itemsize > 2 else 8e-3)


def test_float32_power_is_within_one_ulp_over_its_whole_range(isa):
    random = np.random.default_rng(0)
    anywhere = random.integers(1, 0x7F800000, 20_000, np.int32).view(np.float32)
    near_one = (1 + random.uniform(-1, 1, 20_000) ** 7 / 2).astype(np.float32)
    a = np.concatenate([anywhere, near_one[near_one != 1]])
    b = (random.uniform(-152, 129, a.size) / np.log2(a.astype(np.float64))).astype(np.float32)
    a, b = np.concatenate([a, -a]), np.concatenate([b, np.rint(b)])
    expected = np.power(a.astype(np.float64), b.astype(np.float64)).astype(np.float32)
    np.testing.assert_array_max_ulp(run(ops.power, a, b, isa=isa), expected, 1)


def test_float32_power_gives_exact_results_and_the_limits_of_c(isa):
    bases = [0, 2**-140, 0.25, 1, 4, 2**126, np.inf, np.nan]
    exponents = [0, 0.5, 1, 2, 3, 2**23 + 1, 2**24, np.inf, np.nan]
    signs = (1.0, -1.0)
    pairs = [(s * a, t * b) for a in bases for b in exponents for s in signs for t in signs]
    pairs += [(a, b) for a in range(-20, 21) for b in range(6)]
    a, b = np.array(pairs, np.float32).T.copy()
    expected = np.power(a.astype(np.float64), b.astype(np.float64)).astype(np.float32)
    found = run(ops.power, a, b, isa=isa)
    np.testing.assert_array_equal(found, expected)
    assert np.array_equal(*(np.signbit(x[expected == 0]) for x in (found, expected)))


@pytest.mark.parametrize("name", CURVES)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_bits_do_not_depend_on_the_place_in_a_vector(name, dtype, isa):
    model = og.Model()
    x = model.input("x", ["n"], dtype)
    model.output("y", CURVES[name][0](x * x + x))
    program = model.compile(isa=isa)
    values = np.linspace(0.01, 2, 150).astype(dtype)
    whole = program.run({"x": values})["y"]
    for start in range(len(values)):
        assert program.run({"x": values[start:]})["y"].tobytes() == whole[start:].tobytes()
