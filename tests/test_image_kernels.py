"""The CPU's convolutions and pools, against sums of shifted images in float64."""

import itertools
import pickle

import numpy as np
import pytest

import opgraph as og
from opgraph import ops
from support import FLOATS, assert_close, assert_same, build, noise, run, steps


def shifts(x, size, stride, dilation, padding, fill):
    """Each tap of a window, with the pixels that it meets."""
    x = np.pad(x.astype(np.float64), [(0, 0), (0, 0), *padding], constant_values=fill)
    for tap in itertools.product(*map(range, size)):
        cuts = [
            slice(at * step, length - (count - 1 - at) * step, jump)
            for at, count, step, jump, length in zip(
                tap, size, dilation, stride, x.shape[2:], strict=True
            )
        ]
        yield tap, x[(..., *cuts)]


def convolved(x, weight, stride=(1, 1), dilation=(1, 1), padding=((1, 1), (1, 1)), groups=1):
    total = 0
    for tap, pixels in shifts(x, weight.shape[2:], stride, dilation, padding, 0):
        taps = weight[(..., *tap)].astype(np.float64).reshape(groups, -1, weight.shape[1])
        pixels = pixels.reshape(len(x), groups, -1, *pixels.shape[2:])
        sums = np.einsum("goc,ngc...->ngo...", taps, pixels)
        total = total + sums.reshape(len(x), -1, *sums.shape[3:])
    return total


def in_both_layouts(function, x, *others, **options):
    """The results with the channels of x second in memory, and last."""

    def turned(x, *others):
        return function(x.transpose(0, x.ndim - 1, *range(1, x.ndim - 1)), *others)

    last = np.moveaxis(x, 1, -1).copy()
    return run(function, x, *others, **options), run(turned, last, *others, **options)


def random_windows(random, rank):
    size, stride, dilation = (random.integers(1, most, rank).tolist() for most in (8, 4, 3))
    padding = [random.integers(0, count, 2).tolist() for count in size]
    lengths = [n * step + random.integers(0, 40) for n, step in zip(size, dilation, strict=True)]
    return size, lengths, {"stride": stride, "dilation": dilation, "padding": padding}


@pytest.mark.parametrize("seed", range(24))
def test_convolutions_of_any_geometry(seed, isa):
    random = np.random.default_rng(seed)
    size, lengths, options = random_windows(random, rank=1 + (seed % 4 > 0))
    groups, inputs, outputs = [
        (1, 3, 20),
        (1, 37, 70),
        (3, 5, 9),
        (70, 1, 1),
        (4, 1, 2),
        (1, 9, 1),
    ][seed // 4]
    x = noise(1 + seed % 3, groups * inputs, *lengths)
    weight = noise(groups * outputs, inputs, *size) / np.float32(inputs * np.prod(size)) ** 0.5
    bias = noise(groups * outputs)
    sums = convolved(x, weight, groups=groups, **options) + bias.reshape(-1, *[1] * len(size))

    def gated(x, weight=weight):
        y = ops.conv(x, weight, bias, groups=groups, **options)
        return y, ops.relu(y) * y

    for found in *in_both_layouts(gated, x, isa=isa, threads=3), run(gated, x, weight, isa=isa):
        assert_close(found[0], sums)
        assert_close(found[1], np.maximum(sums, 0) * sums, 3e-5)


@pytest.mark.parametrize("dtype", FLOATS[:2])
@pytest.mark.parametrize("groups", [1, 2, 20])
def test_narrow_convolutions_round_once(dtype, groups):
    x = np.rint(4 * noise(2, 20, 6, 17)).astype(dtype)
    weight = np.rint(9 * noise(20, 20 // groups, 3, 3)).astype(dtype)
    found = run(lambda x: ops.conv(x, weight, padding=1, groups=groups), x)
    assert_same(found, convolved(x, weight, groups=groups).astype(dtype))


@pytest.mark.parametrize("seed", range(16))
def test_pools_of_any_geometry(seed, isa):
    random = np.random.default_rng(seed)
    size, lengths, options = random_windows(random, rank=1 + (seed % 4 > 0))
    x = noise(2, [1, 3, 16, 75][seed // 4], *lengths)
    x.flat[random.integers(0, x.size, 3)] = np.nan, np.inf, -np.inf

    def taps(x, fill):
        return np.stack([pixels for _, pixels in shifts(x, size, fill=fill, **options)])

    def pools(x):
        return [ops.Pool(kind, size, **options)(x) for kind in ("max", "mean", "padded_mean")]

    for largest, mean, padded_mean in in_both_layouts(pools, x, isa=isa, threads=3):
        assert_same(largest, taps(x, -np.inf).max(0).astype(np.float32))
        with np.errstate(invalid="ignore"):
            assert_close(mean, taps(x, 0).sum(0) / taps(np.ones_like(x), 0).sum(0))
            assert_close(padded_mean, taps(x, 0).mean(0))


def test_an_image_of_many_blocks():
    x, weight = noise(1, 9, 70, 1100), noise(9, 1, 3, 3)
    for found in in_both_layouts(lambda x: ops.conv(x, weight, padding=1, groups=9), x, threads=2):
        assert_close(found, convolved(x, weight, groups=9))


def test_padding_that_depends_on_a_named_size():
    weight, model = noise(4, 3, 3, 3), og.Model()
    model.output(
        "y", ops.conv(model.input("x", (1, 3, "h", 6), "float32"), weight, None, 2, "same")
    )
    program = model.compile()
    for height, above in (6, 0), (7, 1):
        x = noise(1, 3, height, 6)
        expected = convolved(x, weight, stride=(2, 2), padding=((above, 1), (0, 1)))
        assert_close(program.run({"x": x})["y"], expected)


def test_a_pool_and_a_convolution_copy_no_windows():
    def block(x):
        y = ops.relu(ops.conv(ops.max_pool(x, 3, 2, 1), noise(8, 8, 3, 3), padding=1))
        return ops.conv(y, noise(8, 1, 3, 3), noise(8), groups=8)

    found = steps(block, noise(1, 8, 12, 12))
    assert [step.split("<")[0] for step in found] == [
        "window_pool",
        *["window_product"] * 2,
        "copy",
    ]


@pytest.mark.parametrize("dtype", FLOATS[:3])
def test_a_pointwise_convolution_of_planes(dtype):
    x, weight = np.rint(4 * noise(2, 9, 3, 17)).astype(dtype), np.rint(9 * noise(5, 9, 1, 1))
    weight, bias = weight.astype(dtype), np.arange(5).astype(dtype)
    expected = convolved(x, weight, padding=((0, 0), (0, 0))) + np.arange(5)[:, None, None]
    for found in in_both_layouts(lambda x: ops.conv(x, weight, bias), x):
        assert_same(found, expected.astype(dtype))
    assert len(steps(lambda x: ops.conv(x, weight, bias), x)) == 1


def test_channels_that_come_second_stay_there():
    row, weight = noise(16), noise(16, 1, 3, 3)

    def block(x):
        return ops.conv(ops.avg_pool(x, 1), weight, padding=1, groups=16) + row

    x = noise(1, 16, 5, 16)
    assert len(steps(block, x)) == 2
    assert_close(run(block, x), convolved(x, weight, groups=16) + row)


@pytest.mark.parametrize("groups", [1, 2])
def test_packed_weights_survive_pickling(groups):
    x, weight = noise(1, 18, 9, 9), noise(22, 18 // groups, 3, 3) / 8
    model, feeds = build(lambda x: ops.conv(x, weight, padding=1, groups=groups), x)
    found = pickle.loads(pickle.dumps(model.compile())).run(feeds)["y0"]
    assert_close(found, convolved(x, weight, groups=groups))


def by_tiles(x, weight, **options):
    """3 by 3, with enough channels and pixels for Winograd's method."""
    return run(lambda x: ops.conv(x, weight, padding=1), x, **options)


@pytest.mark.parametrize(
    "shape",
    [(1, 1, 16, 16, 8, 8), (3, 1, 21, 83, 9, 13), (2, 1, 300, 40, 7, 15), (2, 3, 17, 57, 21, 22)],
)
@pytest.mark.parametrize("threads", [1, 5])
def test_tiles_with_a_bias_and_a_residual(shape, threads, isa):
    batch, groups, inputs, outputs, *lengths = shape
    x, other = noise(batch, groups * inputs, *lengths), noise(batch, *lengths, outputs)
    weight, bias = noise(outputs, inputs, 3, 3) / np.float32(3 * inputs**0.5), noise(outputs)

    def block(x, other):
        y = ops.conv(x, weight, bias, padding=[(2, 0), (1, 1)], groups=groups)
        return ops.relu(y.transpose(0, 2, 3, 1) + other)

    sums = convolved(x, weight, padding=((2, 0), (1, 1)), groups=groups).transpose(0, 2, 3, 1)
    found = run(block, x, other, isa=isa, threads=threads)
    assert_close(found, np.maximum(sums + bias + other, 0), 3e-6)


def test_tiles_are_as_accurate_as_plain_sums_whatever_the_scale_of_a_channel():
    scales = np.float32(1000) ** np.random.default_rng(0).integers(-2, 3, (2, 64)).astype(
        np.float32
    )
    x = noise(1, 64, 12, 12) * scales[0, :, None, None]
    weight = noise(64, 64, 3, 3) * (scales[1, :, None] / scales[0])[..., None, None]
    exact = convolved(x, weight)
    errors = [
        np.linalg.norm((found - exact) / scales[1, :, None, None])
        for found in (by_tiles(x, weight), by_tiles(x, weight, skip=["pack"]))
    ]
    assert errors[0] != errors[1], "expected two methods"
    assert errors[0] < 1.1 * errors[1]


@pytest.mark.parametrize("odd", [np.nan, np.inf, -np.inf, 1e30, 3e38])
def test_an_odd_pixel_reaches_only_its_own_windows(odd):
    x, weight = noise(2, 16, 10, 10), noise(16, 16, 3, 3) / 8
    model, feeds = build(lambda x: ops.conv(x, weight, padding=1), x)
    program = model.compile()
    clean = program.run(feeds)["y0"]
    assert_same(clean[1:], by_tiles(x[1:], weight, threads=1))
    for y in 4, 5:
        spoiled = x.copy()
        spoiled[0, 3, y, 6:8] = odd
        found, reached = program.run({"x0": spoiled})["y0"], np.s_[0, :, y - 1 : y + 2, 5:9]
        with np.errstate(invalid="ignore"):
            expected = convolved(spoiled, weight)[reached]
        size = abs(odd) if np.isfinite(odd) else 1
        assert_close(found[reached] / size, expected / size, 1e-6)
        found[reached] = clean[reached]
        assert_same(found, clean)


def test_an_infinity_in_a_later_group():
    x, weight = noise(2, 32, 9, 9), noise(34, 16, 3, 3) / 8
    x[1, 20, 4, 4] = np.inf
    found = run(lambda x: ops.conv(x, weight, padding=1, groups=2), x)
    assert_close(found, convolved(x, weight, groups=2))


def test_a_masked_tap_hides_a_huge_pixel():
    x, weight = noise(1, 16, 10, 10), noise(16, 16, 3, 3)
    x[0, :, 5, 5], weight[..., 2, :] = 1e30, 0
    assert_close(by_tiles(x, weight)[:, :, :5], convolved(x, weight)[:, :, :5])
