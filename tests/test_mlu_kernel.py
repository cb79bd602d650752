"""The BANG C kernel for element-wise chains: its tiles and tasks, its accuracy and its limits."""

import ctypes
import re
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from scipy import special

import backends
import opgraph as og
from opgraph import ops
from support import assert_same, awkward_values, build, f32, noise, run

pytestmark = backends.only("mlu")

FLOATS = [np.dtype(kind) for kind in (np.float32, np.float16, ml_dtypes.bfloat16)]
BLOCK, UNION1, UNION2 = 1, 4, 8  # cnrtFunctionType_t


def run_chain(function, *arrays, **options):
    """Like `run`, for a function that must become one launch of the kernel."""
    (launch,) = build(function, *arrays)[0].compile("mlu", **options).plan().launches
    assert launch.choice.call.name == "chain"
    return run(function, *arrays, backend="mlu", **options)


def last_launch(standin):
    """Its type, its number of tasks, and the most float32 that it stored at once."""
    standin.library.standin_last_launch.restype = ctypes.c_char_p
    kind, tasks, stored = map(int, standin.library.standin_last_launch().split())
    return kind, tasks, stored // 4


@pytest.mark.parametrize(
    "task_type, tasks", [(None, None), ("block", 3), ("union1", 4), ("union2", None)]
)
@pytest.mark.parametrize("tile", [None, 7, 64, 1000])
def test_every_size_and_tail(tile, task_type, tasks):
    model = og.Model()
    a, b = (model.input(name, ("count",)) for name in "ab")
    model.output("y", ops.relu(total := a + b) * a)
    model.output("total", total)
    program = model.compile("mlu", tile=tile, task_type=task_type, tasks=tasks)
    for count in (0, 1, 31, 32, 33, 127, 128, 129, 3000, 3001, 9007):
        a, b = noise(count), noise(count, seed=1)
        found = program.run({"a": a, "b": b})
        assert_same(found["y"], np.maximum(a + b, 0) * a)
        assert_same(found["total"], a + b)


@pytest.mark.parametrize(
    "count, options, expected",
    [
        (100, {}, (BLOCK, 1, 100)),
        (3072, {}, (BLOCK, 3, 1024)),
        (3072, {"task_type": "union2"}, (UNION2, 8, 384)),
        (3072, {"task_type": "union1", "tasks": 8, "tile": 50}, (UNION1, 8, 50)),
        (2**18, {"tasks": 1}, (BLOCK, 1, 360 * 1024 // 3 // 4)),  # in place, and one scratch tile
    ],
)
def test_the_grid_and_the_tile(standin, count, options, expected):
    x = noise(count)
    assert_same(run_chain(ops.relu, x, **options), np.maximum(x, 0))
    assert last_launch(standin) == expected


def test_much_work_takes_every_core_as_a_union_task(standin):
    facts = og.Context("mlu").device.backend.properties
    cores = facts["clusters"] * facts["cores_per_cluster"]
    run_chain(ops.relu, noise(cores * 8192))
    assert last_launch(standin) == (UNION1, cores, 2048)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("tile", [None, 50, 300])
def test_rows_and_scalars_are_broadcast_and_each_value_is_rounded(dtype, tile):
    def chain(x, row, plane, scale, maximum=ops.maximum):
        return maximum(x * scale + row, plane) * x - abs(-(row * x))

    arrays = [noise(*shape, dtype=dtype) for shape in [(3, 5, 67), (67,), (1, 5, 67), ()]]
    assert_same(run_chain(chain, *arrays, tile=tile, tasks=2), chain(*arrays, np.maximum))


def test_casts_within_a_chain_round():
    x = f32([1e-10, 7e4, 1 + 2**-11, 1 + 3 * 2**-11, np.nan])
    found = run_chain(lambda x: [h := x.astype("float16"), h.astype("float32") * 2], x)
    with np.errstate(over="ignore"):
        assert_same(found[0], x.astype(np.float16))
    assert_same(found[1], f32([0, np.inf, 2, 2 + 2**-8, np.nan]))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("name", ["maximum", "minimum", "divide"])
def test_special_values_in_either_operand(dtype, name):
    a, b = (grid.ravel() for grid in np.meshgrid(*[awkward_values(dtype)] * 2))
    found = run_chain(lambda a, b: -getattr(ops, name)(a, b), a, b)
    with np.errstate(all="ignore"):
        expected = -getattr(np, name)(a.astype(float), b.astype(float)).astype(dtype)
    np.testing.assert_allclose(found.astype(float), expected.astype(float), 3e-7, 2e-38)


def gelu_tanh(x):
    return x * special.expit(np.sqrt(8 / np.pi) * (x + 0.044715 * x**3))


@pytest.mark.parametrize(
    "function, reference, absolute, limits",
    [
        (ops.relu, lambda x: np.maximum(x, 0), 0, [0, np.inf]),
        (ops.exp, np.exp, 0, [0, np.inf]),
        (ops.sigmoid, special.expit, 0, [0, 1]),
        (ops.silu, lambda x: x * special.expit(x), 0, [0, np.inf]),
        (ops.gelu, lambda x: x * special.ndtr(x), 1e-7, [0, np.inf]),
        (lambda x: ops.gelu(x, "tanh"), gelu_tanh, 1e-7, [0, np.inf]),
    ],
)
def test_accuracy_and_limits(function, reference, absolute, limits):
    small = np.geomspace(1e-30, 8, 2000)
    x = f32([*np.linspace(-87, 88.7, 4001), *np.linspace(-7, 7, 4001), *small, *-small])
    np.testing.assert_allclose(run_chain(function, x), reference(x.astype(float)), 1e-6, absolute)
    ends = run_chain(function, f32([-np.inf, np.inf, -3e38, np.nan]))
    assert_same(ends, f32([*limits, 0, np.nan]))


def test_the_longest_and_widest_chains_fit():
    def wide(*inputs):
        values = [inputs[0]]
        for step in range(60):
            values.append(values[-1] + inputs[step % len(inputs)])
        return values[1:]

    arrays = [noise(700, dtype=np.float16, seed=seed) for seed in range(14)]
    for given in (arrays, arrays[:12]):
        for found, expected in zip(run(wide, *given, backend="mlu"), wide(*given), strict=True):
            assert_same(found, expected)


@pytest.mark.parametrize(
    "function, other",
    [
        (lambda x, y: ops.tanh(x + y), noise(5, 64)),
        (lambda x, y: ops.relu(x + y), noise(5, 1)),
        (lambda x, y: ops.relu(x.reshape(40, 8) + y), noise(8)),
    ],
)
def test_what_the_kernel_declines_goes_to_cnnl(standin, function, other):
    x = noise(5, 64)
    found = run(function, x, other, backend="mlu")
    np.testing.assert_allclose(found, run(function, x, other), 1e-6)
    assert "cnnlOpTensor" in standin.calls()


@pytest.mark.parametrize(
    "options, message",
    [
        ({"tile": 30721}, r"at most 30720 elements.* 3 buffers fit in 360 KiB.*leave it out"),
        ({"tasks": 6, "task_type": "union1"}, "multiple of 4 .* found 6; use tasks=8, or"),
        ({"tasks": 4, "task_type": "union2"}, "multiple of 8 .* found 4; use tasks=8, or"),
        ({"task_type": "Union"}, "among block, union1.* found 'Union'"),
        ({"task_type": []}, "among block"),
        ({"tile": 0}, "tile to be an int from 1"),
        ({"tile": 1.5}, "tile to be an int from 1"),
        ({"tile": np.array([1, 2])}, "tile to be an int from 1"),
        ({"tile": 64, "bang": False}, "no tile while bang=False"),
        ({"tasks": 65535, "task_type": "union1"}, "use tasks=65532, or"),
        ({"tasks": True}, "tasks to be an int from 1"),
        ({"tasks": 65536}, "tasks to be an int from 1 to 65535"),
        ({"bang": "no"}, "True or False for bang"),
        ({"tiles": 4}, r"backend \(enable_tf32.* found 'tiles'; did you mean 'tile'"),
    ],
)
def test_bad_options_are_refused_when_compiling(standin, options, message):
    model, _ = build(ops.relu, noise(8))
    with pytest.raises(og.ArgumentError, match=message):
        model.compile("mlu", **options)
    assert backends.count("mlu", "launch") == 0


def test_the_suggested_tile_fits_every_chain():
    def chains(x):
        return ops.gelu(ops.softmax(ops.relu(x)) + x)

    x = noise(7, 333)
    with pytest.raises(og.ArgumentError) as refusal:
        run(chains, x, backend="mlu", tile=10**6)
    (tile,) = re.findall(r"use tile=(\d+)", str(refusal.value))
    found = run(chains, x, backend="mlu", tile=int(tile))
    np.testing.assert_allclose(found, run(chains, x), atol=1e-6)


@pytest.mark.parametrize("bang", [True, False])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_relu_gives_no_negative_zero(dtype, bang):
    found = run(ops.relu, f32([-0.0, 0, -1]).astype(dtype), backend="mlu", bang=bang)
    assert found.tobytes() == bytes(found.nbytes)


def test_a_failed_launch_is_reported(standin):
    standin.fail_call(1, "cnrtInvokeKernel")
    with pytest.raises(og.BackendError, match=r"relu.*cnrtInvokeKernel failed with code \d+: \w"):
        run(ops.relu, noise(8), backend="mlu")


def test_the_sweep():
    script = backends.ROOT / "examples/mlu_relu_sweep.py"
    command = [sys.executable, script, "--elements", "70001", "--repeats", "2"]
    rows = subprocess.check_output(command, text=True).splitlines()[1:]
    assert len(rows) == 25
    assert all(row.endswith("correct") for row in rows), rows
