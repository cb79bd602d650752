"""The CPU's loops for each layout: copies, reductions, scans, searches, sorts and gathers."""

import itertools

import numpy as np
import pytest

import opgraph as og
from opgraph import ops
from support import assert_same, noise, run, steps

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

WIDTHS = ["uint8", "float16", "float32", "int64"]


def whole(*shape, dtype, limit=100):
    """Few enough values that there are ties."""
    low = 0 if np.dtype(dtype).kind in "ub" else -limit
    return np.random.default_rng(shape).integers(low, limit, shape).astype(dtype)


def with_specials(x):
    """Some rows along each axis get a NaN or a zero of either sign, and most get none."""
    if x.dtype.kind == "f":
        x[3, 5:9, 7:11], x[20:22, 1, 30], x[9, 9:12, 2:5] = np.nan, np.inf, -0.0
    return x


def assert_like_numpy(ours, theirs, *arrays, **options):
    for found, expected in zip(run(ours, *arrays, **options), theirs(*arrays), strict=True):
        assert_same(found, np.asarray(expected))


def rearranged(x):
    turned = [x.transpose(order) for order in itertools.permutations(range(3))]
    stepped = [x[..., ::step] for step in (-1, 2, 3, 4, 5)]
    cut = [x[..., 1 : 1 + width] for width in (1, 2, 3, 5, 9, 17, 33, 65, 129, 130)]
    few = [x.reshape(-1, count).T for count in (2, 3, 4, 5)]
    return turned + stepped + cut + few + [x.reshape(count, -1).T for count in (2, 3, 4, 5)]


@pytest.mark.parametrize("dtype", WIDTHS)
def test_strided_copies_and_conversions(dtype, isa):
    x = whole(4, 75, 131, dtype=dtype)
    assert_like_numpy(rearranged, rearranged, x, isa=isa)

    def converted(x):
        return [(part * part).astype("float64") for part in rearranged(x)[::3]]

    assert_like_numpy(converted, converted, x, isa=isa)


@pytest.mark.parametrize("dtype", WIDTHS)
def test_tiles_stacks_and_pads(dtype):
    def each(library):
        modes, widths = ("edge", "reflect", "wrap"), [(0, 9), (2, 0), (3, 80)]
        return lambda x: [
            library.tile(x, (2, 1, 3)),
            library.tile(x.reshape(1, 2, 2, 5, 1, 37), (2, 1, 3, 1, 2, 2)),
            library.stack([x, x[::-1], x], -1),
            *(library.pad(x, widths, mode) for mode in modes),
        ]

    assert_like_numpy(each(ops), each(np), whole(4, 5, 37, dtype=dtype))


@pytest.mark.parametrize("sampling", [{}, {"coordinates": "asymmetric", "nearest_mode": "floor"}])
def test_resizing_by_whole_numbers_is_one_copy(sampling):
    def enlarge(x):
        return ops.resize(x, {2: 15}, {3: 2}, **sampling)

    x = whole(2, 3, 5, 37, dtype="float32")
    assert_same(run(enlarge, x), x.repeat(3, 2).repeat(2, 3))
    assert len(steps(enlarge, x)) == 1


def test_long_copies_at_each_distance_within_a_page():
    model = og.Model()
    model.output("y", model.input("x", [5000], "uint8"))
    program, memory = model.compile(), whole(16384, dtype="uint8")
    for start in range(8192, 8192 + 70, 3):
        x, y = memory[:5000], memory[start : start + 5000]
        program.run({"x": x}, out={"y": y})
        assert_same(y, x)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "float64", "int64"])
def test_reductions_over_each_set_of_axes(dtype, isa):
    x = with_specials(whole(23, 61, 35, dtype=dtype, limit=9))
    parts = [(np.s_[:], axis) for axis in (0, 1, 2, (0, 1), (0, 2))]
    parts += [(np.s_[..., :width], axis) for width in (1, 3, 7) for axis in (1, 2)]
    cases = list(itertools.product(("sum", "max", "min"), parts))
    found = run(
        lambda x: [getattr(x[part], name)(axis) for name, (part, axis) in cases], x, isa=isa
    )
    for result, (name, (part, axis)) in zip(found, cases, strict=True):
        wide = x[part].astype(np.float64 if x.dtype.kind == "f" else np.int64)
        assert_same(result, getattr(wide, name)(axis).astype(dtype))


def test_sums_over_axes_that_lie_apart_are_kept_in_float64():
    x = np.zeros((2, 3, 32), np.float32)
    x[0, :, :2], x[1, :, 0] = (2**30, 1), -(2**30)
    assert_same(run(lambda x: x.sum((0, 2)), x), np.ones(3, np.float32))


def test_any_and_all_find_one_element_anywhere(isa):
    x = np.concatenate([np.eye(150, dtype=bool), np.zeros((1, 150), bool)])
    found = run(lambda x, y: [ops.any(x, 1), ops.all(y, 1), x | y[0]], x, ~x, isa=isa)
    for result, expected in zip(found, [x.any(1), (~x).all(1), x | ~x[0]], strict=True):
        assert_same(result, expected)


def test_a_program_of_choices_stays_in_float16(isa):
    def choose(library):
        return lambda x, y: [library.where((abs(x) < 7) ^ (-x >= y[0]), -y, x.T) == y, x != x]

    x, y = (
        with_specials(whole(61, 61, size, dtype="float16", limit=9))[..., 9] for size in (35, 36)
    )
    assert_like_numpy(choose(ops), choose(np), x, y, isa=isa)


def test_merged_activations_equal_their_steps(isa):
    def near_misses(library):
        where = library.where
        return [
            lambda x, y: where(x < y, x * y[0], x),
            lambda x, y: where(x < 1, y * x, x),
            lambda x, y: where(x < 1, y * y, x),
            lambda x, y: where(x < 1, x * y, y),
            lambda x, y: x / (y + abs(x)),
            lambda x, y: y / (abs(x) + 1),
            lambda x, y: (abs(x) + y) / x,
        ]

    x, y = with_specials(whole(23, 61, 35, dtype="float32")), whole(61, 35, dtype="float32")
    for ours, theirs in zip(near_misses(ops), near_misses(np), strict=True):
        assert_same(run(ours, x, y, isa=isa), theirs(x, y))


def test_the_extreme_of_a_large_tensor_is_found_by_rows():
    x = whole(3, 200, 130, dtype="float16")
    x[1, 7, 129], x[2, 0, 0] = 500, -500

    def extremes(x):
        return [x.max(), x.min(keepdims=True)]

    assert_like_numpy(extremes, extremes, x)


@pytest.mark.parametrize("dtype", ["int8", "float16", "float32", "float64", "int64"])
def test_scans_and_searches_along_each_axis(dtype, isa):
    x = with_specials(whole(23, 61, 35, dtype=dtype, limit=9))
    views = [(lambda x: x, axis) for axis in range(3)] + [
        (lambda x: x.reshape(5, -1), 1),
        (lambda x: x.reshape(-1, 5), 0),
        (lambda x: x.reshape(-1, 5), 1),
    ]

    def ours(x):
        searches = itertools.product((ops.argmax, ops.argmin), (False, True), views)
        found = [search(view(x), axis, last=last) for search, last, (view, axis) in searches]
        return found + [ops.cumsum(view(x), axis) for view, axis in views]

    def theirs(x):
        for search, last, (view, axis) in itertools.product(
            (np.argmax, np.argmin), (False, True), views
        ):
            rows = view(x)
            yield (
                rows.shape[axis] - 1 - search(np.flip(rows, axis), axis)
                if last
                else search(rows, axis)
            )
        wide = np.float64 if x.dtype.kind == "f" else np.int64
        yield from (view(x).cumsum(axis, wide).astype(dtype) for view, axis in views)

    assert_like_numpy(ours, theirs, x, isa=isa)


def stable_order(x, axis, descending):
    if not descending:
        return np.argsort(x, axis, kind="stable")
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, kind="stable"), axis)


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dtype", ["int16", "float32", "float64", "int64", "uint64"])
def test_sorts_keep_equals_in_order(dtype, descending, isa):
    x = with_specials(whole(23, 61, 35, dtype=dtype))
    if x.dtype.kind != "f":
        x[9, 3, :2] = np.iinfo(dtype).max, np.iinfo(dtype).min
    views = [(x, 0), (x, 1), (x, 2), (x.reshape(35, -1), 1), (x.reshape(5, -1), 1)]

    def ours(*arrays):
        for rows, (_, axis) in zip(arrays, views, strict=True):
            yield ops.sort(rows, axis, descending)
            yield ops.argsort(rows, axis, descending)
            yield from (ops.top_k(rows, k, axis, descending)[1] for k in (1, 5, 20))

    found = iter(run(lambda *xs: list(ours(*xs)), *(rows for rows, _ in views), isa=isa))
    for rows, axis in views:
        order = stable_order(rows, axis, descending)
        assert next(found).tobytes() == np.take_along_axis(rows, order, axis).tobytes()
        assert_same(next(found), order)
        for k in (1, 5, 20):
            assert_same(next(found), order.take(range(k), axis))


@pytest.mark.parametrize("rows", [1, 16])
def test_the_sorting_networks_take_every_length(rows, isa):
    model = og.Model()
    fed = model.input("x", (rows, "n"))
    model.output("up", ops.sort(fed))
    model.output("down", ops.sort(fed, descending=True))
    program = model.compile(isa=isa)
    for length in (*range(140), 256, 1000, 4096, 40_001, 2**18 // rows):
        x = np.random.default_rng(length).standard_normal((rows, length), np.float32)
        x[:, 9:12:2], x[:, 4:5], x[:, 5:6] = 0, np.inf, -np.inf
        up, down = program.run({"x": x}).values()
        assert_same(up, np.sort(x))
        assert_same(down, np.sort(x)[:, ::-1])


@pytest.mark.parametrize("dtype", WIDTHS)
def test_gathers_of_every_row_length(dtype):
    x, indices = whole(50, 9000, dtype=dtype), whole(3, 11, dtype="int64", limit=50)
    widths = (1, 2, 3, 7, 16, 17, 33, 70, 129, 9000)

    def rows(x, indices):
        return [x[:, :width][indices] for width in widths] + [x[:, indices]]

    assert_like_numpy(rows, rows, x, indices, threads=2)


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("combine", ["replace", "add", "multiply", "maximum", "minimum"])
def test_threads_keep_a_scatters_order(axis, combine):
    x, updates = whole(30, 40, 150, dtype="int32"), whole(30, 40, 150, dtype="int32", limit=9)
    indices = whole(30, 40, 150, dtype="int64", limit=30)
    places = list(np.indices(x.shape, sparse=True))
    places[axis], expected = indices, x.copy()
    if combine == "replace":
        expected[tuple(places)] = updates
    else:
        getattr(np, combine).at(expected, tuple(places), updates)

    def both(x, at, new):
        return ops.scatter_elements(x, at, new, axis, combine), ops.gather_elements(x, at, axis)

    scattered, gathered = run(both, x, indices, updates, threads=2)
    assert_same(scattered, expected)
    assert_same(gathered, x[tuple(places)])


@pytest.mark.parametrize("bad", [30, -31, 2**63 - 1, -(2**63)])
def test_any_thread_reports_a_bad_index(bad):
    x, indices = whole(30, 4000, dtype="float32"), whole(30, 4000, dtype="int64", limit=30)
    indices[-1, -2] = bad
    for function in (ops.gather_elements, lambda x, at: ops.scatter_elements(x, at, x)):
        with pytest.raises(og.ExecutionError, match=rf"\[-30, 30\), found {bad}"):
            run(function, x, indices, threads=2)


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_rows_with_consecutive_indices_move_together(dtype):
    data, updates = noise(2, 12, 40), noise(2, 14, 40, seed=1)
    indices = np.array([3, 4, 5, 5, 6, -2, -1, 0, 1, 9, 10, 11, 4, 5], dtype)
    assert_same(run(lambda x, i: ops.gather(x, i, 1), data, indices), data[:, indices])
    expected = data.copy()
    for place, index in enumerate(indices):
        expected[:, index] = updates[:, place]
    assert_same(run(lambda x, i, u: ops.scatter(x, i, u, 1), data, indices, updates), expected)
    with pytest.raises(og.ExecutionError, match="12"):
        run(lambda x, i: ops.gather(x, i, 1), data, np.arange(9, 13, dtype=dtype))
