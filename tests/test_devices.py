"""The shared runtime on each vendor's backend: tensors, transfers, queued runs and captures."""

import copy
import gc
import pickle
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import onnx.parser
import pytest

import opgraph as og
from backends import count
from opgraph import ops
from opgraph.runtime.execution import Execution
from opgraph.runtime.tensor import DeviceTensor
from support import assert_close, assert_same, build, f32, noise

# The copies of the fault word in a run that has no indices.
FAULT_WORDS = {"ascend": 1, "mlu": 1, "musa": 0}


def layer_model(weight):
    model = og.Model()
    x = model.input("x", ("rows", weight.shape[0]))
    model.output("y", ops.relu(x @ weight) + 1)
    return model


def layer(x, weight):
    return np.maximum(x.astype(np.float64) @ weight, 0) + 1


def counter_model():
    model = og.Model()
    total = model.state("total", (3,))
    summed = total + model.input("x", (3,))
    model.update(total, summed)
    model.output("y", summed * 2)
    return model


WEIGHT = noise(8, 5)


def test_a_tensor_goes_to_a_device_and_back(vendor):
    array = noise(3, 4).T
    tensor = og.Tensor(array).to(vendor)
    assert (tensor.device, tensor.desc) == (f"{vendor}:0", og.TensorDesc((4, 3)))
    assert tensor.to(f"{vendor}:0") is tensor
    for twin in (tensor.to("cpu"), copy.deepcopy(tensor), pickle.loads(pickle.dumps(tensor))):
        assert twin.data_ptr != tensor.data_ptr
        assert_same(np.asarray(twin), array)
    tensor.copy_from(np.ones((4, 3), int))
    assert_same(tensor.numpy(), np.ones((4, 3), np.float32))
    tensor.copy_from(og.Context(vendor).tensor(array * 2))
    assert_same(tensor.numpy(), array * 2)
    with pytest.raises(og.ShapeError, match=r"copy_from.*\[4, 3\].*\[3\]"):
        tensor.copy_from([1, 2, 3])
    assert og.Tensor(np.ones((0, 2))).to(vendor).numpy().shape == (0, 2)


def test_a_tensor_of_another_device_or_dtype_is_refused(vendor):
    tensor = og.Tensor(noise(2, 8)).to(vendor)
    with pytest.raises(og.ArgumentError, match=f"'x'.*on cpu:0, found one on {vendor}:0"):
        layer_model(WEIGHT).compile().run({"x": tensor})
    with pytest.raises(og.DTypeError, match=r"'x'.*expected float32, found float64"):
        layer_model(WEIGHT).compile(vendor).run({"x": og.Tensor(np.ones((2, 8))).to(vendor)})


def test_resident_tensors_cross_no_bus(vendor, standin):
    square = noise(8, 8)
    program, x = layer_model(square).compile(vendor), noise(2, 8)
    y = program.run({"x": x}, resident=True)["y"]
    standin.clear_calls()
    z = program.run({"x": y}, resident=True)["y"]
    assert (count(vendor, "queued copy"), count(vendor, "blocking copy")) == (
        FAULT_WORDS[vendor],
        0,
    )
    assert z.device == f"{vendor}:0"
    assert_close(z.numpy(), layer(layer(x, square), square))


def test_runs_may_mix_and_alternate_host_and_device_arguments(vendor):
    program = build(lambda a, b: [a + b, a - b], f32([0, 0]), f32([0, 0]))[0].compile(vendor)
    for round_ in range(32):
        given = [f32([round_, 1]), f32([2, -round_]), f32([0, 0]), f32([0, 0])]
        is_resident = [round_ // 2 >> bit & 1 for bit in range(4)]
        a, b, y0, y1 = (
            og.Tensor(x).to(vendor) if there else x
            for x, there in zip(given, is_resident, strict=True)
        )
        program.run({"x0": a, "x1": b}, out={"y0": y0, "y1": y1})
        assert_same(np.asarray(y0), given[0] + given[1])
        assert_same(np.asarray(y1), given[0] - given[1])


def test_a_resident_output_may_be_its_own_feed_but_not_another_output(vendor):
    program = build(lambda x: [x[::-1] + 1, x * 2], f32([0, 0, 0]))[0].compile(vendor)
    tensor = og.Tensor(f32([1, 2, 3])).to(vendor)
    bound = program.bind({"x0": tensor}, out={"y0": tensor})
    assert [bound.run()["y1"].tolist() for _ in range(3)] == [[2, 4, 6], [8, 6, 4], [6, 8, 10]]
    with pytest.raises(og.ArgumentError, match="'y0' and 'y1' not to share memory"):
        program.run({"x0": f32([1, 2, 3])}, out={"y0": tensor, "y1": tensor})


def test_state_lives_on_the_device_or_is_carried_there(vendor):
    program = counter_model().compile(vendor)
    resident, carried = program.new_state(), {"total": og.Tensor(f32([0, 0, 0]))}
    assert resident["total"].device == f"{vendor}:0"
    for state in (resident, carried, resident, carried, carried, carried, resident, resident):
        program.run({"x": f32([1, 2, 3])}, state=state)
    assert resident["total"].numpy().tolist() == carried["total"].numpy().tolist() == [4, 8, 12]


def test_the_atb_level_keeps_tensors_on_the_device(vendor):
    graph = layer_model(WEIGHT).to_operation()
    with og.Context(vendor) as context:
        x = context.tensor(noise(2, 8))
        pack = og.VariantPack([x], [context.empty(og.TensorDesc((2, 5)))])
        block = context.memory.allocate_block(graph.setup(pack, context))
        graph.execute(pack, context.memory.get_block_ptr(block), context)
        context.memory.free_block(block)
        (y,) = graph.forward([x], context)
    assert y.device == f"{vendor}:0"
    for result in (y, *pack.out_tensors):
        assert_close(result.numpy(), layer(noise(2, 8), WEIGHT))


@pytest.mark.parametrize("copy_stream", [False, True])
def test_all_feeds_travel_in_one_copy_and_weights_in_none(vendor, standin, copy_stream):
    arrays = [noise(2, 8, seed=seed) for seed in range(30)]
    model, feeds = build(lambda *xs: [sum(xs) @ WEIGHT, -xs[0]], *arrays)
    program = model.compile(vendor, copy_stream=copy_stream)
    program.run(feeds)
    standin.clear_calls()
    assert_close(program.run(feeds)["y0"], sum(arrays) @ WEIGHT.astype(np.float64), 1e-4)
    assert count(vendor, "queued copy") == 2 + FAULT_WORDS[vendor]  # feeds and outputs
    assert count(vendor, "blocking copy") == count(vendor, "allocate") == 0
    assert count(vendor, "wait for event") == (2 if copy_stream else 0)


def test_feeds_may_be_staged_in_pageable_memory(vendor, standin, monkeypatch):
    monkeypatch.setenv("OPGRAPH_PINNED_FEED", "0")
    x = noise(2, 8)
    assert_close(layer_model(WEIGHT).compile(vendor).run({"x": x})["y"], layer(x, WEIGHT))
    assert count(vendor, "pin") == 0
    layer_model(WEIGHT).compile(vendor, pinned_feed=True).run({"x": x})
    assert count(vendor, "pin") == 1


def test_a_bad_switch_is_refused(monkeypatch):
    with pytest.raises(og.ArgumentError, match="True or False for capture, found 'no'"):
        layer_model(WEIGHT).compile(capture="no")
    monkeypatch.setenv("OPGRAPH_COPY_STREAM", "maybe")
    with pytest.raises(og.ArgumentError, match="1 or 0 in OPGRAPH_COPY_STREAM, found 'maybe'"):
        og.Context()


def check_queued_runs(backend, **options):
    program, x = layer_model(WEIGHT).compile(backend, **options), np.empty((2, 8), np.float32)
    for _ in range(3):
        pending = []
        for seed in range(4):
            x[...] = noise(2, 8, seed=seed)
            pending.append(program.run_async({"x": x}))
        x[...] = np.nan
        for seed in (2, 0, 3, 1, 1):
            assert_close(pending[seed].wait()["y"], layer(noise(2, 8, seed=seed), WEIGHT))


@pytest.mark.parametrize("copy_stream", [False, True])
def test_queued_runs_keep_the_feeds_that_they_were_given(vendor, copy_stream):
    check_queued_runs(vendor, copy_stream=copy_stream)


def test_the_cpu_takes_the_same_calls():
    check_queued_runs("cpu", copy_stream=True)
    y = layer_model(WEIGHT).compile().run({"x": noise(2, 8)}, resident=True)["y"]
    assert y.device == "cpu:0"
    assert_close(y.numpy(), layer(noise(2, 8), WEIGHT))


def test_queueing_does_not_wait(vendor, standin):
    bound = layer_model(WEIGHT).compile(vendor).bind({"x": noise(2, 8)})
    standin.clear_calls()
    pending = bound.run_async()
    assert count(vendor, "sync") == 0
    for second in (bound.run, bound.run_async):
        with pytest.raises(og.ArgumentError, match=r"a wait\(\) after each run_async"):
            second()
    with ThreadPoolExecutor(1) as other_thread:
        assert_close(other_thread.submit(pending.wait).result()["y"], layer(noise(2, 8), WEIGHT))
    bound.run()


def test_what_would_race_with_a_queued_run_waits_for_it(vendor):
    program = counter_model().compile(vendor)
    state, x = program.new_state(), og.Tensor(f32([1, 2, 3])).to(vendor)
    pending = [program.run_async({"x": x}, state=state) for _ in range(3)]
    x.copy_from([10, 10, 10])
    pending.append(program.run_async({"x": x}, state=state))
    assert state["total"].numpy().tolist() == [13, 16, 19]
    assert [run.wait()["y"][0] for run in reversed(pending)] == [26, 6, 4, 2]


def test_a_dropped_run_still_finishes_and_its_failure_is_logged(vendor, caplog):
    model, feeds = build(ops.gather, f32([5, 6]), np.array([1]))
    program, y = model.compile(vendor), f32([0])
    program.run_async(feeds, out={"y0": y})
    assert y.tolist() == [6]
    program.run_async({**feeds, "x1": np.array([2])})
    assert "nobody waited for failed" in caplog.text
    assert "found 2" in caplog.text


def test_a_steady_plan_is_replayed_with_new_data(vendor, standin):
    if not og.Context(vendor).device.offers("begin_capture"):
        pytest.skip("the backend has no graph capture")
    x = noise(2, 8)
    bound = layer_model(WEIGHT).compile(vendor, capture=True).bind({"x": x})
    bound.run()
    assert not bound.is_captured
    bound.run()
    standin.clear_calls()
    x[...] = noise(2, 8, seed=1)
    assert_close(bound.run()["y"], layer(x, WEIGHT))
    assert bound.is_captured
    assert (count(vendor, "replay"), count(vendor, "launch")) == (1, 0)
    bound.cancel()
    with pytest.raises(og.ExecutionError, match="cancelled"):
        bound.run()


@pytest.mark.parametrize("refuser", ["user", "sdk"])
def test_without_capture_kernels_are_launched_one_by_one(vendor, standin, refuser):
    standin.set(no_capture=refuser == "sdk")
    program = layer_model(WEIGHT).compile(vendor, capture=refuser != "user")
    for seed in range(4):
        x = noise(2, 8, seed=seed)
        assert_close(program.run({"x": x})["y"], layer(x, WEIGHT))
    assert count(vendor, "replay") == 0
    assert count(vendor, "begin capture") <= (refuser == "sdk")  # it is not asked again


def test_a_capture_does_not_outlive_its_addresses(vendor):
    program = layer_model(WEIGHT).compile(vendor, capture=True, memory=og.MemoryManager(vendor))
    for seed, rows in enumerate([2, 2, 2, 3000, 2, 2, 2, 3000, 3000, 3000, 90000, 2, 0, 0, 0]):
        x = noise(rows, 8, seed=seed)
        assert_close(program.run({"x": x})["y"], layer(x, WEIGHT))
    tensors = [og.Tensor(noise(2, 8, seed=seed)).to(vendor) for seed in range(2)]
    for which in (0, 0, 0, 1, 1, 1, 0):
        found = program.run({"x": tensors[which]})["y"]
        assert_close(found, layer(noise(2, 8, seed=which), WEIGHT))


def test_one_model_on_each_device_from_a_thread_each(vendor, standin):
    def serve(index):
        program = layer_model(WEIGHT * (index + 1)).compile(f"{vendor}:{index}")
        return program, [program.run({"x": noise(2, 8, seed=seed)})["y"] for seed in range(30)]

    with ThreadPoolExecutor(2) as threads:
        served = list(threads.map(serve, range(2)))
    assert min(standin.device_bytes(0), standin.device_bytes(1)) > 0
    for index, (program, results) in enumerate(served):
        results.append(program.run({"x": noise(2, 8, seed=30)})["y"])  # here, on a third thread
        for seed, y in enumerate(results):
            assert_close(y, layer(noise(2, 8, seed=seed), WEIGHT * (index + 1)))
    moved = og.Tensor(WEIGHT).to(f"{vendor}:0").to(f"{vendor}:1")
    assert_same(moved.numpy(), WEIGHT)
    del served, program
    gc.collect()  # each stream is destroyed under its own device, or the stand-in objects


def test_one_program_serves_several_threads(vendor):
    program = layer_model(WEIGHT).compile(vendor)
    inputs = [noise(1 + seed % 3, 8, seed=seed) for seed in range(120)]
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda x: program.run({"x": x})["y"], inputs))
    for x, y in zip(inputs, results, strict=True):
        assert_close(y, layer(x, WEIGHT))


def test_a_run_is_timed_between_two_events(vendor, standin):
    bound = layer_model(WEIGHT).compile(vendor).bind({"x": noise(2, 8)})
    assert min(bound.time() for _ in range(3)) > 0
    assert_close(bound.outputs["y"], layer(noise(2, 8), WEIGHT))
    assert layer_model(WEIGHT).compile().bind({"x": noise(2, 8)}).time() > 0


def test_verify_and_profile_work_on_a_device(vendor):
    model, feeds = build(lambda x, i: ops.softmax(x[i] @ WEIGHT), noise(4, 8), np.array([-1, 2]))
    assert_close(model.compile(vendor, verify=True).run(feeds)["y0"].sum(-1), [1, 1])
    program = model.compile(vendor)
    assert [step for step, _ in program.profile(feeds)] == program.plan().steps


@pytest.mark.parametrize("pinned", [True, False])
@pytest.mark.parametrize("switch", ["pinned", "pageable"])
def test_each_kind_of_memory_has_its_own_choice_of_stream(
    vendor, standin, monkeypatch, pinned, switch
):
    monkeypatch.setenv(f"OPGRAPH_{switch.upper()}_H2D_ON_COMPUTE_STREAM", "0")
    x = noise(2, 8)
    y = layer_model(WEIGHT).compile(vendor, pinned_feed=pinned).run({"x": x})["y"]
    assert_close(y, layer(x, WEIGHT))
    assert count(vendor, "wait for event") == (2 if pinned == (switch == "pinned") else 0)


def test_queued_runs_on_host_memory_happen_in_order(vendor):
    program = counter_model().compile(vendor)
    state, y = {"total": og.Tensor(f32([0, 0, 0]))}, f32([0, 0, 0])
    program.run({"x": y}, state=state)  # so that the next `run` could take its short cut
    pending = [program.run_async({"x": f32([1, 2, 3])}, state=state) for _ in range(3)]
    assert state["total"].numpy().tolist() == [3, 6, 9]
    negate = build(lambda x: -x, y[1:])[0].compile()
    bound = negate.bind({"x0": y[1:]})
    negate.run({"x0": y[1:]})
    for total, run in [(7, lambda: negate.run({"x0": y[1:]})), (8, bound.run)]:
        pending.append(program.run_async({"x": f32([1, 1, 1])}, state=state, out={"y": y}))
        assert run()["y0"][0] == -2 * total


def test_a_part_of_a_tensor_waits_for_the_run_that_writes_the_whole(vendor):
    context, x = og.Context(vendor), noise(2, 64)
    whole = context.tensor(0 * x)
    row = DeviceTensor(context.device, og.TensorDesc((64,)), whole.data_ptr + x[0].nbytes, whole)
    pending = build(lambda x: -x, x)[0].compile(vendor).run_async({"x0": x}, out={"y0": whole})
    assert_same(row.numpy(), -x[1])
    pending.wait()


@pytest.mark.parametrize("index", [1, 2])
def test_an_interrupted_wait_can_be_repeated(vendor, monkeypatch, index):
    model, feeds = build(ops.gather, f32([5, 6]), np.array([index]))
    y = np.zeros(2, np.float32)[::2]
    pending = model.compile(vendor).run_async(feeds, out={"y0": y})
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Execution, "check", mock.Mock(side_effect=KeyboardInterrupt))
        pending.wait()
    if index == 1:
        assert pending.wait()["y0"].tolist() == [6]
    else:
        with pytest.raises(og.ExecutionError, match="found 2"):
            pending.wait()


def test_idle_callers_give_way_under_a_limit(vendor):
    program = layer_model(WEIGHT).compile(vendor, memory=og.MemoryManager(vendor, limit=8 << 20))
    for run in [program.run_async({"x": noise(12000, 8)}) for _ in range(4)]:
        run.wait()
    assert_close(program.run({"x": noise(64000, 8)})["y"], layer(noise(64000, 8), WEIGHT))


def test_a_file_that_depends_on_shapes_reads_no_resident_feed(vendor, standin):
    graph = "squeeze (float[n, m] x) => (float[k] y) { y = Squeeze(x) }"
    model = og.load(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["" : 17]> {graph}'))
    program = model.compile(vendor, memory=og.MemoryManager(vendor))
    feeds = {"x": og.Tensor(noise(1, 9)).to(vendor)}
    program.run(feeds)
    standin.clear_calls()
    assert_same(program.run(feeds)["y"], noise(1, 9)[0])
    assert count(vendor, "blocking copy") == 0
    assert program.trim() > 0
