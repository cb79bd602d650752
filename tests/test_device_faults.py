"""What goes wrong on a device: bad indices, failing calls, faults that surface later, leaks."""

import gc
import itertools

import numpy as np
import pytest

import opgraph as og
from backends import count, is_call
from opgraph import ops
from support import assert_close, build, f32, noise

WEIGHT = noise(4, 4)


def three_steps():
    model = og.Model()
    x = model.input("x", ("rows", 4))
    first = ops.Matmul()(x, WEIGHT, name="first")
    second = ops.Matmul()(first, WEIGHT, name="second")
    model.output("y", ops.Matmul()(second, WEIGHT, name="third"))
    return model


def three_products(x):
    return x @ np.linalg.matrix_power(WEIGHT.astype(np.float64), 3)


def first_call(vendor, standin, kind):
    return next(call for call in standin.calls() if is_call(vendor, kind, call))


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("bad", [3, -4, 2**31 - 1])
def test_a_bad_index_names_its_node(vendor, dtype, bad):
    model = og.Model()
    table, rows = f32([10, 20, 30]), model.input("rows", ("count",), dtype)
    model.output("z", ops.Gather()(model.constant(f32([1] * 5)), rows * 0, name="harmless"))
    model.output("y", ops.Gather()(model.constant(table), rows, name="lookup"))
    program = model.compile(vendor, capture=True)
    assert list(program.outputs) == ["z", "y"]
    for _ in range(3):  # launched, captured, replayed
        with pytest.raises(og.ExecutionError, match=rf"'lookup'.*\[-3, 3\), found {bad}"):
            program.run({"rows": np.array([0, bad], dtype)})
        assert program.run({"rows": np.array([-1, 0], dtype)})["y"].tolist() == [30, 10]
    assert program.run({"rows": np.array([], dtype)})["y"].shape == (0,)


@pytest.mark.parametrize("combine", ["replace", "add"])
@pytest.mark.parametrize("token, position", [(0, 4), (9, 0)])
def test_a_bad_index_leaves_the_state_as_it_was(vendor, combine, token, position):
    model = og.Model()
    cache, steps = model.state("cache", (4, 2)), model.state("steps", (1,))
    entry = ops.gather(f32([[1, 2], [3, 4]]), model.input("token", (1,), "int64"))
    written = ops.scatter(cache, model.input("position", (1,), "int64"), entry, combine=combine)
    model.update(cache, written)
    model.update(steps, steps + written.sum())
    program = model.compile(vendor)
    state = program.new_state()
    program.run({"token": [1], "position": [-1]}, state=state)
    with pytest.raises(og.ExecutionError, match="index out of range"):
        program.run({"token": [token], "position": [position]}, state=state)
    assert state["cache"].numpy().tolist() == [[0, 0], [0, 0], [0, 0], [3, 4]]
    assert state["steps"].numpy().tolist() == [7]


def test_a_vendor_failure_gives_node_shapes_call_code_and_text(vendor, standin):
    program, feeds = three_steps().compile(vendor, capture=False), {"x": noise(2, 4)}
    program.run(feeds)
    call = first_call(vendor, standin, "launch")
    standin.fail_call(2, call)
    shapes = r"\(float32\[2, 4\], float32\[4, 4\]\) -> float32\[2, 4\]"
    with pytest.raises(
        og.BackendError, match=rf"'second'.*{shapes}: {call} failed with .*\d.*: \w"
    ):
        program.run(feeds)
    assert_close(program.run(feeds)["y"], three_products(feeds["x"]))


def test_a_later_fault_lists_the_nodes_since_the_last_sync(vendor, standin, monkeypatch):
    program, feeds = three_steps().compile(vendor, capture=True), {"x": noise(2, 4)}
    suspects = r"(?s)sync_each_node=True.*'first'.*float32\[2, 4\].*'second'.*'third'"
    for _ in range(2):  # launched, then replayed
        standin.fault_kernel(1)
        with pytest.raises(og.BackendError, match=suspects):
            program.run(feeds)
        assert_close(program.run(feeds)["y"], three_products(feeds["x"]))
    standin.fault_kernel(1)
    pending = program.run_async(feeds)
    with pytest.raises(og.BackendError, match=suspects):
        pending.wait()

    monkeypatch.setenv("OPGRAPH_SYNC_EACH_NODE", "1")
    for finds_it in (program.profile, three_steps().compile(vendor).run):
        standin.fault_kernel(2)
        with pytest.raises(og.BackendError, match=r"^node 'second'") as raised:
            finds_it(feeds)
        assert "'first'" not in str(raised.value)
        assert "'third'" not in str(raised.value)


def test_a_full_device_is_out_of_memory(vendor, standin):
    standin.set(capacity=standin.device_bytes(0) + (8 << 20))
    program = three_steps().compile(vendor, memory=og.MemoryManager(vendor))
    with pytest.raises(og.OutOfMemoryError):
        program.run({"x": np.zeros((1 << 20, 4), np.float32)})
    assert_close(program.run({"x": noise(2, 4)})["y"], three_products(noise(2, 4)))


def use_everything(vendor, kept):
    """Calls every slot of the ABI. Whatever owns a handle goes into `kept`."""
    x, indices = noise(2, 4), np.array([1, -2])
    memory = og.MemoryManager(vendor)
    kept.append(memory)
    model, feeds = build(lambda x, i: ops.gelu(x @ WEIGHT)[:, ::-1] - x[i], x, indices)
    program = model.compile(vendor, memory=memory, copy_stream=True, capture=True)
    context = og.Context(vendor, memory=memory)
    kept += [program, context]
    results = [program.run(feeds)["y0"] for _ in range(3)]
    kept.append(resident := context.tensor(x))
    kept.append(pending := program.run_async({**feeds, "x0": resident}, resident=True))
    results.append(pending.wait()["y0"].numpy())
    kept.append(bound := program.bind(feeds))
    bound.time()
    expected = model.compile().run(feeds)["y0"]
    for result in results:
        assert_close(result, expected)


def test_failing_each_call_in_turn_is_an_error_and_leaks_nothing(vendor, standin):
    use_everything(vendor, [])
    gc.collect()
    gc.freeze()  # so that the collections below look only at this test's objects
    before, errors, survived = standin.live(), set(), set()
    try:
        for nth in itertools.count(1):
            kept = []
            standin.clear_calls()
            standin.fail_call(nth)
            try:
                use_everything(vendor, kept)
                outcome = survived
            except og.OpGraphError as error:
                assert standin.failed_call() in str(error)
                outcome = errors
            failed, calls = standin.failed_call(), standin.calls()
            standin.fail_call(0)
            kept.clear()
            gc.collect()
            assert (standin.live(), standin.violations()) == (before, []), (nth, failed)
            if failed is None:
                break
            if not (outcome is survived and is_capturing(vendor, calls[:nth])):
                outcome.add(failed)
    finally:
        gc.unfreeze()
    assert {call for call in survived if not is_call(vendor, "recoverable", call)} == set()
    for kind in ("allocate", "queued copy", "sync", "launch"):
        assert any(is_call(vendor, kind, call) for call in errors), kind


def is_capturing(vendor, calls):
    """Whether the last of `calls` is part of a capture, whose failure means plain launches."""
    begun = sum(is_call(vendor, "begin capture", call) for call in calls)
    return begun > sum(is_call(vendor, "end capture", call) for call in calls[:-1])


@pytest.mark.parametrize("capture", [True, False])
def test_ten_thousand_runs_allocate_and_plan_nothing(vendor, standin, capture):
    model, feeds = build(lambda a, b: ops.gelu(a @ WEIGHT + b), noise(2, 4), noise(2, 4, seed=1))
    program = model.compile(vendor, capture=capture)
    residents = [og.Tensor(feeds["x0"]).to(vendor) for _ in range(2)]
    expected = model.compile().run(feeds)["y0"]
    for _ in range(3):
        program.run(feeds)
    gc.collect()
    before = standin.live()
    standin.clear_calls()
    for run in range(10_000):  # one in ten moves an address
        y = program.run({**feeds, "x0": residents[run % 20 // 10]} if run % 10 == 0 else feeds)[
            "y0"
        ]
    assert_close(y, expected)
    assert standin.live() == before
    assert count(vendor, "allocate") == count(vendor, "plan") == 0
