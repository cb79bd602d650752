"""What each rank does in test_mpi.py: `mpiexec -n 3 python mpi_ranks.py NAME [ARGUMENT]`."""

import os
import sys

import ml_dtypes
import numpy as np
import pytest

import opgraph as og
from opgraph import ops

GROUP = og.Group()
RANK, RANKS = GROUP.rank, range(GROUP.size)


def held_by(rank, shape=(6, 3), dtype=np.float32):
    return np.random.default_rng(rank).integers(1, 6, shape).astype(dtype)


def run(function, x, backend="cpu", **options):
    model = og.Model()
    model.output("y", function(model.input("x", ("n", *x.shape[1:])[: x.ndim], x.dtype)))
    return model.compile(backend, **options).run({"x": x})["y"]


def same(found, expected):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(found.astype(float), expected.astype(float))


def collectives():
    for dtype in ("float32", "float64", "float16", ml_dtypes.bfloat16, "int8", "int64", "uint16"):
        for rows in (6, 0):
            check_collectives([held_by(rank, (rows, 3), dtype) for rank in RANKS])
    flag = np.array(RANK == 1)
    same(run(lambda x: ops.broadcast(x, GROUP, 1), flag), np.array(True))
    same(run(lambda x: ops.all_reduce(x, GROUP), np.array(2**60 + RANK)), np.array(3 * 2**60 + 3))
    # Added in float16, 2048 + 1 + 1 would stay 2048.
    same(
        run(lambda x: ops.all_reduce(x, GROUP), np.float16([1 if RANK else 2048])),
        np.float16([2050]),
    )
    spoilt = np.where(np.arange(4) == RANK, np.nan, RANK).astype("float32")
    same(run(lambda x: ops.all_reduce(x, GROUP, "max"), spoilt), np.float32([np.nan] * 3 + [2]))


def check_collectives(held):
    own, dtype = held[RANK], held[0].dtype
    for name in ("sum", "prod", "max", "min"):
        total = getattr(np, name)(np.array(held, float), 0).astype(dtype)
        same(run(lambda x, name=name: ops.all_reduce(x, GROUP, name), own), total)
        found = run(lambda x, name=name: ops.reduce_scatter(x, GROUP, name), own)
        same(found, np.split(total, 3)[RANK])
    same(run(lambda x: ops.all_gather(x.T, GROUP, -1), own), np.vstack(held).T)
    same(run(lambda x: ops.broadcast(x, GROUP, 2), own), held[2])
    same(run(lambda x: ops.all_to_all(x, GROUP, 1, 0), own), np.vstack(held)[:, [RANK]])


def ring(backend="cpu"):
    """Fusing `x * 2` with `x + received` would make rank 0 wait before it sends."""
    model, after, before = og.Model(), (RANK + 1) % 3, (RANK - 1) % 3
    x = model.input("x", ("n", 3))
    if RANK == 0:
        ops.send(x * 2, GROUP, after)
    received = ops.receive(model, GROUP, before, x.shape)
    if RANK == 0:
        model.output("y", x + received)
    else:
        ops.send(x + received, GROUP, after)
    program = model.compile(backend)
    for rows in (6, 1, 50_000):
        held = [held_by(rank, (rows, 3)) for rank in RANKS]
        outputs = program.run({"x": held[RANK]})
        if RANK == 0:
            same(outputs["y"], 3 * held[0] + held[1] + held[2])
    assert "it uses MPI" in str(program.placement)


def nothing_is_optimised_away():
    """Only rank 0 has constants, equal nodes or results that nothing reads."""
    model = og.Model()
    x = model.input("x", (2,))
    first, second = (model.constant([1.0, 1.0]),) * 2 if RANK == 0 else (x, x * 10)
    sums = [ops.all_reduce(each, GROUP) for each in (first, second, first)]
    model.output("y", sums[1] if RANK == 0 else sums[0] + sums[1] + sums[2])
    for options in ({}, {"optimize": False}, {"check_numerics": True}, {"memory_coloring": True}):
        y = model.compile(**options).run({"x": np.float32([1, 2])})["y"]
        same(y, np.float32([21, 41] if RANK == 0 else [27, 51]))
    with og.Context() as context:
        (y,) = model.to_operation().forward([np.float32([1, 2])], context)
        same(y.numpy(), np.float32([21, 41] if RANK == 0 else [27, 51]))


def parallel_layers():
    random = np.random.default_rng(0)
    x, up, down, up_bias, down_bias = (
        random.normal(size=shape).astype("float32") for shape in [(5, 8), (12, 8), (7, 12), 12, 7]
    )
    hidden = x.astype(float) @ up.T + up_bias

    def layers(x):
        part = ops.relu(ops.column_parallel_linear(x, up, GROUP, up_bias))
        return ops.row_parallel_linear(part, down, GROUP, down_bias)

    expected = np.maximum(hidden, 0) @ down.T + down_bias
    np.testing.assert_allclose(run(layers, x), expected, atol=1e-5)
    np.testing.assert_allclose(run(layers, x.astype("float16")), expected, atol=3e-2)
    whole = run(lambda x: ops.column_parallel_linear(x, up, GROUP, up_bias, gather=True), x)
    np.testing.assert_allclose(whole, hidden, atol=1e-5)


def mistakes():
    def total(x):
        return ops.all_reduce(x, GROUP)

    x = held_by(RANK)
    for function, feed, pattern in [
        (total, x[: 5 if RANK == 1 else 6], r"all_reduce.*\[5, 3\]"),
        (total, x.view("int32") if RANK == 2 else x, "int32"),
        (lambda x: ops.broadcast(x, GROUP, RANK), x, "root=0"),
    ]:
        with pytest.raises(og.CommunicationError, match=pattern):
            run(function, feed)
    for function, pattern in [
        (lambda x: ops.reduce_scatter(x[:4], GROUP), "3 ranks divide, found 4"),
        (lambda x: ops.broadcast(x, GROUP, 3), "from 0 to 2, found 3"),
        (lambda x: ops.send(x, GROUP, RANK), "found this one"),
        (lambda x: ops.all_reduce(x, GROUP, "mean"), "'mean'"),
        (lambda x: ops.all_reduce(x, None), "a Group"),
        (lambda x: ops.column_parallel_linear(x, np.ones((4, 3)), GROUP), "divide, found 4"),
    ]:
        with pytest.raises(og.OpGraphError, match=pattern):
            run(function, x)
    with pytest.raises(og.ArgumentError, match="verify would repeat it"):
        run(total, x, verify=True)
    same(run(total, x), sum(map(held_by, RANKS)))


def llama(folder):
    import llama_chat
    import tiny_llama
    from llama_checkpoint import Checkpoint

    checkpoint, prompt = Checkpoint(folder), [5, 17, 3, 99, 42]
    alone, spread = (llama_chat.build_model(checkpoint, g).compile() for g in (None, GROUP))
    assert list(llama_chat.generate(spread, prompt, 12)) == list(
        llama_chat.generate(alone, prompt, 12)
    )
    ends = 2 * 4 * tiny_llama.VOCABULARY * tiny_llama.WIDTH  # the table and the head are whole
    assert spread.weight_bytes - ends < (alone.weight_bytes - ends) / 2


def passing():
    for check in (collectives, ring, nothing_is_optimised_away, parallel_layers, mistakes):
        check()


def failing(how):
    """Rank 1 fails between two collectives, while the others wait in the second."""
    model = og.Model()
    x, ids = model.input("x", (6, 3)), model.input("ids", (1,), "int64")
    model.output("y", ops.all_reduce(ops.gather(ops.all_reduce(x, GROUP), ids), GROUP))
    program, feeds = model.compile(), {"x": held_by(RANK), "ids": np.array([0])}
    program.run(feeds)
    if RANK == 1 and how == "exits":
        sys.exit("out of patience")
    if RANK == 1 and how == "returns":
        return
    if RANK == 1 and how == "is_killed":
        os.kill(os.getpid(), 9)
    if RANK == 1 and how == "retries":
        with pytest.raises(og.ExecutionError):
            program.run(feeds | {"ids": np.array([99])})
    program.run(feeds | {"ids": np.array([99 if RANK == 1 and how == "raises" else 0])})


def mismatched_receive():
    model = og.Model()
    if RANK == 0:
        ops.send(model.constant([1.0, 2.0]), GROUP, 1)
    else:
        model.output("y", ops.receive(model, GROUP, 0, (2,), "int32"))
    model.compile().run({})


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
    print("finished")
