"""Pickles, forks and signals."""

import gc
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import onnx
import pytest

import llama_chat
import opgraph as og
import tiny_llama
import workloads
from llama_checkpoint import Checkpoint
from opgraph import ops
from opgraph.testing.table import ROWS
from support import assert_close, assert_same, build, noise
from tensorflow_graphs import Graph

X, WEIGHT, TABLE = noise(5, 70), noise(70, 33), noise(9, 70)


def shipped(thing):
    return pickle.loads(pickle.dumps(thing))


def layer():
    model = og.Model("layer")
    x, ids = model.input("x", ("n", 70)), model.input("ids", ("n",), "int64")
    rows = ops.gather(model.constant(TABLE), ids)
    model.output("y", ops.relu((x + rows) @ WEIGHT + 1))
    return model, {"x": X, "ids": np.arange(5)}, np.maximum((X + TABLE[:5]) @ WEIGHT + 1, 0)


def run_in_worker(thing, feeds):
    return (thing.compile() if isinstance(thing, og.Model) else thing).run(feeds)["y"]


def test_a_pool_of_fresh_processes_runs_models_and_programs():
    model, feeds, expected = layer()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for y in pool.map(run_in_worker, [model, model.compile()], [feeds] * 2):
            assert_close(y, expected, 1e-4)


@pytest.mark.parametrize(
    "options",
    [
        *({"precision": precision} for precision in og.PRECISIONS),
        {"optimize": False, "threads": 1},
        {"verify": True},
        {"check_numerics": True},
    ],
    ids=str,
)
def test_a_program_keeps_its_options_and_its_bits(options):
    model, feeds, _ = layer()
    program = model.compile(**options)
    twin = shipped(shipped(program))
    assert (type(twin), twin.settings) == (type(program), program.settings)
    assert_same(twin.run(feeds)["y"], program.run(feeds)["y"])
    with pytest.raises(og.ShapeError, match="ids"):
        twin.run(feeds | {"ids": np.arange(4)})


def test_a_program_on_a_device(vendor):
    model, feeds, expected = layer()
    twin = shipped(model.compile(vendor))
    assert twin.device.name == f"{vendor}:0"
    assert_close(twin.run(feeds)["y"], expected, 1e-4)
    with pytest.raises(og.ExecutionError, match="found 9"):
        twin.run(feeds | {"ids": np.full(5, 9)})


def test_an_unpickled_model_can_grow():
    model, feeds, expected = layer()
    twin = shipped(model)
    twin.output("z", twin.tensor("x") @ WEIGHT)
    outputs = twin.compile().run(feeds)
    assert_close(outputs["y"], expected, 1e-4)
    assert_close(outputs["z"], X @ WEIGHT, 1e-4)


def test_experts_and_convolutions():
    experts, image, kernel = noise(3, 70, 20), noise(1, 8, 9, 9), noise(16, 8, 3, 3)
    model, feeds = build(
        lambda x, counts, image: (ops.grouped_matmul(x, experts, counts), ops.conv(image, kernel)),
        *(X, np.array([2, 0, 3]), image),
    )
    program = model.compile()
    for name, found in shipped(program).run(feeds).items():
        assert_same(found, program.run(feeds)[name])


def test_weights_travel_without_their_file(tmp_path):
    folder, prompt = tiny_llama.write(tmp_path), [5, 17, 3]
    model = llama_chat.build_model(Checkpoint(folder))
    expected, program = tiny_llama.greedy(folder, prompt, 4), model.compile()
    pickled_model = pickle.dumps(model)
    (tmp_path / "model.safetensors").unlink()
    for twin in (shipped(program), pickle.loads(pickled_model).compile()):
        assert list(llama_chat.generate(twin, prompt, 4)) == expected


def test_an_onnx_file_with_external_data_and_shapes_from_a_feed(tmp_path):
    g = workloads.GraphWriter()
    product = g.MatMul(g.feed("x", X), g.constant(WEIGHT))
    proto, feeds = g.finish(g.Reshape(product, g.feed("shape", np.array([11, 15]))))
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, location="data")
    model = og.load(tmp_path / "m.onnx")
    pickles = [pickle.dumps(model), pickle.dumps(model.compile())]
    for path in tmp_path.iterdir():
        path.unlink()
    for twin in (pickle.loads(pickles[0]).compile(), pickle.loads(pickles[1])):
        (y,) = twin.run(feeds).values()
        assert_close(y, (X @ WEIGHT).reshape(11, 15), 1e-4)


def test_errors_keep_their_text():
    model, feeds, _ = layer()
    with pytest.raises(og.ExecutionError) as raised:
        model.compile().run(feeds | {"ids": np.full(5, 9)})
    assert str(shipped(raised.value)) == str(raised.value)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_device_inherited_through_fork_is_an_error(vendor):
    model, feeds, expected = layer()
    program = model.compile(vendor)
    bound, tensor = program.bind(feeds), program.run(feeds, resident=True)["y"]
    program.run(feeds), bound.run()

    def child():
        uses = [bound.run, tensor.numpy, lambda: program.run(feeds), lambda: model.compile(vendor)]
        for use in uses:
            with pytest.raises(og.BackendError, match=r"found a fork.*spawn"):
                use()
        gc.collect()
        assert_close(model.compile().run(feeds)["y"], expected, 1e-4)

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(120)
    assert process.exitcode == 0
    assert_close(program.run(feeds)["y"], expected, 1e-4)


def test_ctrl_c_stops_a_run_between_steps():
    """Left alone, the long run would take a minute, and only then write its output."""
    model = og.Model()
    x, identity = model.input("x", ("n", 1024)), np.eye(1024, dtype=np.float32)
    for _ in range(200):
        x = x @ identity
    model.output("y", x)
    program, ones, y = model.compile(), np.ones((20_000, 1024), "f"), np.zeros((20_000, 1024), "f")
    bound = program.bind({"x": ones}, out={"y": y})
    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGUSR1)).start()
            bound.run()
    finally:
        signal.signal(signal.SIGUSR1, previous)
    assert not y.any()
    assert_same(program.run({"x": ones[:2]})["y"], ones[:2])


def test_a_process_that_is_denied_executable_memory():
    """As under systemd's MemoryDenyWriteExecute, which uses this prctl."""
    script = """if True:
        import ctypes
        if ctypes.CDLL(None).prctl(65, 1, 0, 0, 0):
            raise SystemExit(77)
        import opgraph as og
        model = og.Model()
        model.output("y", model.input("x", (2,)) + 1)
        for options in ({}, {"memory_coloring": True}, {"check_numerics": True}):
            program = model.compile(**options)
            assert program.run({"x": [1, 2]})["y"].tolist() == [2, 3]
        try:
            program.run({"x": [1, float("nan")]})
        except og.NumericsError:
            raise SystemExit(0)
        raise SystemExit("the NaN was missed")
    """
    status = subprocess.run([sys.executable, "-c", script]).returncode
    if status == 77:
        pytest.skip("this kernel has no PR_SET_MDWE")
    assert status == 0


def test_a_tensorflow_graph():
    g = Graph()
    g.MatMul(g.fed(X), WEIGHT)
    model = og.load(g.proto)
    for program in (shipped(model).compile(), shipped(model.compile())):
        assert_close(*program.run(g.feeds).values(), X @ WEIGHT, 1e-4)


def test_sizes_that_are_no_polynomials():
    model = og.Model()
    x, y = model.input("x", ("n",)), model.input("y", ("m",))
    model.output("z", (x + y)[1:-1:2][:3])
    feeds = {"x": np.arange(11.0), "y": np.ones(1)}
    for program in (shipped(model).compile(), shipped(model.compile())):
        assert program.run(feeds)["z"].tolist() == [2, 4, 6]


def test_every_operation_pickles():
    for row in ROWS:
        model, feeds = next(row.cases()).build()
        program = model.compile()
        assert str(shipped(model)) == str(model)
        for name, found in shipped(program).run(feeds).items():
            assert_same(found, program.run(feeds)[name])


def test_trim_gives_back_what_malloc_kept():
    """Once a large output is freed, glibc serves the next from a heap that it does not shrink."""
    script = """if True:
        import numpy as np
        import opgraph as og
        from opgraph.runtime.host_memory import host_use
        model = og.Model()
        model.output("y", model.input("x", ("n",)) + 1)
        program, x = model.compile(), np.ones(6_000_000, np.float32)
        program.run({"x": x[:9]})
        before = host_use()["host_bytes"]
        for _ in range(3):
            program.run({"x": x})
        program.trim()
        print((host_use()["host_bytes"] - before) / x.nbytes)
    """
    assert float(subprocess.check_output([sys.executable, "-c", script])) < 0.5
