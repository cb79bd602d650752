"""conv_transpose against its definition: each input adds a copy of the weight to the result."""

import numpy as np
import pytest

import opgraph as og
from opgraph import ops


def by_definition(x, weight, strides, dilations, groups):
    lengths, sizes = np.array(x.shape[2:]), np.array(weight.shape[2:])
    full = (lengths - 1) * strides + (sizes - 1) * dilations + 1
    y = np.zeros((len(x), groups, weight.shape[1], *full))
    x = x.reshape(len(x), groups, -1, 1, *lengths).astype(np.float64)
    for tap in np.ndindex(*sizes):
        starts = np.array(tap) * dilations
        places = map(slice, starts, starts + (lengths - 1) * strides + 1, strides)
        factors = weight[(..., *tap)].reshape(groups, -1, weight.shape[1], *[1] * len(sizes))
        y[(..., *places)] += (x * factors).sum(2)
    return y.reshape(len(x), -1, *full)


@pytest.mark.parametrize("seed", range(60))
def test_an_input_reaches_only_the_outputs_that_its_taps_touch(seed):
    random = np.random.default_rng(seed)
    axes, groups, inputs, outputs = random.integers(1, 4, 4).tolist()
    lengths, sizes, strides = random.integers(1, 7 - axes, (3, axes)).tolist()
    dilations = random.choice([1, 1, 1, 2, 3, 4], axes).tolist()
    x = random.standard_normal((2, groups * inputs, *lengths), np.float32)
    x[1].flat[random.integers(x[1].size)] = [np.inf, np.nan][seed % 2]
    weight = random.standard_normal((groups * inputs, outputs, *sizes), np.float32)
    feeds = {"x": x} | ({} if seed % 3 else {"weight": weight})

    model = og.Model("upsample")
    operands = {"weight": weight} | {name: model.input(name, feeds[name].shape) for name in feeds}
    model.output(
        "y", ops.conv_transpose(**operands, stride=strides, dilation=dilations, groups=groups)
    )
    expected = by_definition(x, weight, strides, dilations, groups)
    np.testing.assert_allclose(model.compile().run(feeds)["y"], expected, atol=1e-5)
