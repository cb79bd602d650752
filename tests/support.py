"""Small helpers that many tests share."""

import ctypes

import ml_dtypes
import numpy as np

import opgraph as og

FLOATS = [np.dtype(t) for t in (np.float16, ml_dtypes.bfloat16, np.float32, np.float64)]
INTEGERS = [np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = [np.dtype(bool), *INTEGERS, *FLOATS]


def f32(values):
    return np.array(values, np.float32)


def noise(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def misaligned(array, elements):
    storage = np.empty(array.size + elements, array.dtype)[elements:].reshape(array.shape)
    storage[...] = array
    return storage


def build(function, *arrays):
    """The model of `function` on inputs like `arrays`, and its feeds."""
    model = og.Model()
    feeds = {f"x{i}": array for i, array in enumerate(arrays)}
    results = function(*(model.input(name, a.shape, a.dtype) for name, a in feeds.items()))
    for i, value in enumerate(results if isinstance(results, tuple | list) else [results]):
        model.output(f"y{i}", value)
    return model, feeds


def run(function, *arrays, **options):
    """The output of `function`, or a list of several. The memory plan is checked on the way."""
    model, feeds = build(function, *arrays)
    program = model.compile(**options)
    program.plan().check()
    outputs = list(program.run(feeds).values())
    return outputs[0] if len(outputs) == 1 else outputs


def steps(function, *arrays, **options):
    return build(function, *arrays)[0].compile(**options).plan().steps


def operations(function, *arrays):
    """The operations after recognition, for a backend that takes everything and fuses nothing."""
    from opgraph.compiler.pipeline import optimize
    from opgraph.compiler.target import Target

    class TakesAll(Target):
        def declines(self, operation, inputs):
            return None

    graph = optimize(build(function, *arrays)[0].graph, TakesAll(), skip=())
    return [node.operation for node in graph.nodes]


def assert_same(found, expected):
    """Equal dtypes, shapes and values, where NaN equals NaN."""
    expected = np.asarray(expected)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    if found.dtype in FLOATS:
        found, expected = found.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(found, expected)


def assert_close(found, expected, tolerance=1e-5):
    expected = np.asarray(expected, np.float64)
    assert found.shape == expected.shape
    np.testing.assert_allclose(found.astype(np.float64), expected, tolerance, tolerance)


def awkward_values(dtype):
    """Limits, zeros and ordinary values."""
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype in INTEGERS:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        values = {0, 1, 2, 3, 7, 100, -1, -2, -7, low, low + 1, high, high - 1, high // 3}
        return np.array(sorted(v for v in values if low <= v <= high), dtype)
    limits = ml_dtypes.finfo(dtype)
    sizes = [0, 0.1, 0.5, 1, 1.7, 2, 3, 7, 300, limits.max, limits.smallest_subnormal, np.inf]
    return np.array([*sizes, *(-size for size in map(float, sizes)), np.nan]).astype(dtype)


def memory_at(pointer, size):
    return np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(pointer))
