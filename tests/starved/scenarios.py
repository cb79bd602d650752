"""Uses of opgraph. Each takes a Trial, makes its calls through that, and checks their results."""

import pickle

import numpy as np

import opgraph as og
from custom_op import Median
from opgraph import ops
from opgraph.ir.dims import Bindings
from opgraph.ops.reference import evaluate_graph
from support import assert_close, assert_same, build, noise

X, WEIGHT, IDS = noise(5, 24), noise(24, 24) / 5, np.array([3, 0, 2])
IMAGE, FILTERS, CHANNELS = noise(1, 16, 16, 16), noise(16, 16, 3, 3) / 9, noise(16) ** 2 + 1
Y = np.tanh(X.astype(np.float64) @ WEIGHT) @ WEIGHT
HEADS = noise(1, 4, 2, 8)


def tied(x, ids):
    weight = x.builder.constant(noise(24, 40))
    return x @ weight, ops.gather(weight.T, ids)


GRAPHS = {
    "products": (lambda x: ops.gelu(x @ WEIGHT) * (x @ (WEIGHT * 2)), X),
    "tiles": (lambda x: ops.softmax(ops.tanh(x @ WEIGHT) @ WEIGHT), noise(6001, 24)),
    "winograd": (lambda x: ops.max_pool(ops.conv(x, FILTERS, padding=1), 2), IMAGE),
    "batch norm": (
        lambda x: ops.batch_norm(ops.conv(x, FILTERS, stride=2), *[CHANNELS] * 4),
        IMAGE,
    ),
    "experts": (lambda x, n: ops.grouped_matmul(x, noise(3, 24, 8), n), X, IDS),
    "attention": (lambda q: ops.attention(q, q, q, causal=True), HEADS),
    "indices": (lambda x, ids: ops.scatter(x, ids, ops.gather(x, ids) + 1), X, IDS),
    "tied": (tied, X, IDS),
    "sorts": (lambda x: (ops.sort(x), ops.argsort(x, 0)), X),
    "sampling": (lambda x: ops.sample(x, 0.3, top_p=0.9)[0], X),
    "concat": (lambda x: ops.concat([x[:, :1], x[:, 3:5], x[:, 7:8]], 1), X),
    "numpy op": (lambda x: x - Median()(x + 1), X),
    "large output": (lambda x: ops.broadcast_to(x, (4 << 20,)), np.ones(1)),
}


def of_graph(function, *arrays):
    model, feeds = build(function, *arrays)
    values = evaluate_graph(model.graph, feeds, Bindings({}))
    undisturbed = model.compile(threads=2).run(feeds)
    for name, tensor in model.graph.outputs.items():
        assert_close(undisturbed[name], values[tensor], 1e-4)

    def scenario(trial):
        program = trial(model.compile, threads=2)
        trial(program.plan)
        for _ in range(2):  # the second takes the short path
            for name, found in trial(program.run, feeds).items():
                assert np.array_equal(found, undisturbed[name])

    return scenario


def layers():
    model = og.Model()
    model.output("y", ops.tanh(model.input("x", ("rows", 24)) @ WEIGHT) @ WEIGHT)
    return model


def building(trial):
    assert_close(trial(layers).compile().run({"x": X})["y"], Y)


def awkward_arrays(trial):
    program = layers().compile()
    for feed in (np.asfortranarray(X), X.astype(np.float64), X.tolist(), X[:2]):
        assert_close(trial(program.run, {"x": feed})["y"], Y[: len(feed)])
    strided, shared = np.zeros((24, 5), np.float32).T, X.copy()
    assert_close(trial(program.run, {"x": X}, out={"y": strided})["y"], Y)
    assert_close(trial(program.run, {"x": shared}, out={"y": shared})["y"], Y)


def other_calls(trial):
    program, feeds = layers().compile(), {"x": X.astype(np.float64)}
    bound = trial(program.bind, feeds)
    assert_close(trial(bound.run)["y"], Y)
    assert_close(trial(trial(bound.run_async).wait)["y"], Y)
    assert_close(trial(trial(program.run_async, feeds).wait)["y"], Y)
    assert_close(trial(program.run, feeds, resident=True)["y"].numpy(), Y)
    assert len(trial(program.profile, feeds)) == 2


def pickling(trial):
    pickled = trial(pickle.dumps, layers().compile())
    assert_close(pickle.loads(pickled).run({"x": X})["y"], Y)


def state(trial):
    """It must advance once for each run that returns."""
    model = og.Model()
    total = model.state("total", X.shape)
    model.update(total, total + model.input("x", X.shape))
    model.output("y", total * 2)
    program = model.compile()
    state = trial(program.new_state)
    for _ in range(2):
        trial(program.run, {"x": X}, state=state)
    assert_same(state["total"].numpy(), X + X)


def atb_level(trial):
    operation, context = trial(layers().to_operation), trial(og.Context)
    x, y = trial(context.tensor, X), trial(context.empty, og.TensorDesc(X.shape))
    pack = og.VariantPack([x], [y])
    block = trial(context.memory.allocate_block, trial(operation.setup, pack, context))
    trial(operation.execute, pack, context.memory.get_block_ptr(block), context)
    context.memory.free_block(block)
    assert_close(y.numpy(), Y)
    assert_close(trial(context.forward, operation, [x])[0].numpy(), Y)


def colored_blocks(trial):
    memory = og.MemoryManager(memory_coloring=True)
    for _ in range(2):
        block = trial(memory.allocate_block, 100)
        assert memory.stats().blocks == 1
        memory.free_block(block)


def with_options(tolerance=1e-5, **options):
    model = layers()

    def scenario(trial):
        assert_close(trial(trial(model.compile, **options).run, {"x": X})["y"], Y, tolerance)

    return scenario


def scenarios():
    for name, graph in GRAPHS.items():
        yield name, of_graph(*graph)
    for each in (building, awkward_arrays, other_calls, pickling, state, atb_level, colored_blocks):
        yield each.__name__, each
    for option in ("check_numerics", "memory_coloring", "verify"):
        yield option, with_options(**{option: True})
    for precision in ("bfloat16", "int8"):
        yield precision, with_options(0.1, precision=precision)
