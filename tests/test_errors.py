"""Bad input names the node, the user's line, and what was expected and found."""

import numpy as np
import pytest

import opgraph as og
from opgraph import ops
from support import f32, noise


def assert_refused(action, *arguments, kind=og.OpGraphError, says):
    """`action` is a one-line lambda, and the message must point at that line."""
    with pytest.raises(kind) as caught:
        action(*arguments)
    for text in [f"{__file__}:{action.__code__.co_firstlineno}", *says]:
        assert text in str(caught.value)


class Undefined(og.Operation):
    pass


class Endless(og.Operation):
    def decompose(self, x):
        return Endless()(x)


BUILDING = [
    (lambda m, x: x + np.ones(4), og.ShapeError, ["add", "broadcast", "[2, 3] and [4]"]),
    (lambda m, x: x + x.astype("int32"), og.DTypeError, ["add", "float32 and int32"]),
    (lambda m, x: x.astype("int8") * 0.5, og.DTypeError, ["expected int8", "float64"]),
    (lambda m, x: x.astype("int8") + 300, og.DTypeError, ["fit int8", "300"]),
    (lambda m, x: x.astype("float16") - 1e9, og.DTypeError, ["fit float16"]),
    (lambda m, x: ops.exp(x > 0), og.DTypeError, ["exp", "float", "found bool"]),
    (lambda m, x: ops.where(x, x, x), og.DTypeError, ["where", "bool", "float32"]),
    (lambda m, x: x.astype("complex64"), og.DTypeError, ["complex64"]),
    (lambda m, x: x + "one", og.DTypeError, ["add", "expected float32"]),
    (lambda m, x: ops.add(x), og.GraphError, ["add", "expected 2", "found 1"]),
    (lambda m, x: x @ x, og.ShapeError, ["matmul", "[2, 3] and [2, 3]"]),
    (lambda m, x: ops.linear(x, np.ones((3, 5))), og.ShapeError, ["[out, in]", "[3, 5]"]),
    (lambda m, x: x.reshape(4, -1), og.ShapeError, ["reshape", "6 elements", "[4, -1]"]),
    (lambda m, x: x.transpose(0, 0), og.ShapeError, ["transpose", "each axis once"]),
    (lambda m, x: x.sum(2), og.ShapeError, ["sum", "rank 2", "found 2"]),
    (lambda m, x: x[2], og.ShapeError, ["[-2, 2)", "found 2"]),
    (lambda m, x: x[::0], og.ShapeError, ["step"]),
    (lambda m, x: x[0, 0, 0], og.ShapeError, ["at most 2 axes"]),
    (lambda m, x: x[[True, False]], og.DTypeError, ["integer", "bool"]),
    (lambda m, x: x[x > 0], og.DTypeError, ["a mask", "ops.where"]),
    (lambda m, x: x.__setitem__(0, 1), og.GraphError, ["cannot be changed", "ops.scatter"]),
    (lambda m, x: ops.split(x, 2, axis=1), og.ShapeError, ["split", "size of 3", "found 2"]),
    (lambda m, x: ops.concat([x, x.T]), og.ShapeError, ["concat", "[3, 3]", "[3, 2]"]),
    (lambda m, x: ops.layer_norm(x, np.ones(2)), og.ShapeError, ["layer_norm", "weight", "[2]"]),
    (lambda m, x: ops.gather(x, x), og.DTypeError, ["gather", "integer"]),
    (lambda m, x: ops.gelu(x, "fast"), og.ArgumentError, ["'tanh'", "'fast'"]),
    (lambda m, x: ops.gelu(np.ones(3)), og.GraphError, ["model.constant"]),
    (lambda m, x: x + og.Model("other").input("z", [3]), og.GraphError, ["'z'", "'other'"]),
    (lambda m, x: 1 if x > 0 else 0, og.GraphError, ["ops.where"]),
    (lambda m, x: Undefined()(x), og.GraphError, ["decompose or reference"]),
    (lambda m, x: Endless()(x), og.GraphError, ["decomposition"]),
    (lambda m, x: m.input("x", [1]), og.GraphError, ["taken by input 'x'"]),
    (lambda m, x: m.input("z", [-1]), og.ShapeError, ["input 'z'", "[-1]"]),
    (lambda m, x: m.input("z", [None]), og.ShapeError, ["a name", "None"]),
    (lambda m, x: m.input("z", [1] * 13), og.ShapeError, ["12 axes"]),
    (lambda m, x: m.input("z", [2**30, 2**30]), og.ShapeError, ["2**48"]),
    (lambda m, x: m.input("z", [1], "float23"), og.DTypeError, ["float23"]),
    (lambda m, x: m.output("z", 3), og.GraphError, ["output 'z'", "int"]),
    (lambda m, x: m.update(x, x), og.GraphError, ["expected a state", "'x'"]),
    (lambda m, x: ops.gather(x, np.array([True, False])), og.DTypeError, ["integer", "bool"]),
    (lambda m, x: ops.layer_norm(x, (3,)), og.ArgumentError, ["an array", "(3,)"]),
    (
        lambda m, x: og.TensorDesc(["n"]).shape[0] ** 0.5,
        og.ShapeError,
        ["size n", "model.constant"],
    ),
    (lambda m, x: ops.pad(x, [(1, 1)]), og.ShapeError, ["pad", "2 axes", "found 1"]),
    (lambda m, x: ops.einsum("ij,jk->ik", x), og.ShapeError, ["einsum", "1 operand"]),
    (lambda m, x: ops.top_k(x, 4), og.ShapeError, ["3 elements", "found 4"]),
    (lambda m, x: ops.conv(x[None], np.ones((1, 3, 1))), og.ShapeError, ["conv", "[1, 3, 1]"]),
    (lambda m, x: ops.max_pool(x[None], 4), og.ShapeError, ["at least 4", "found 3"]),
    (lambda m, x: m.tensor("y"), og.GraphError, ["'y'"]),
    (lambda m, x: m.compile(), og.GraphError, ["an output"]),
]


@pytest.mark.parametrize("action, kind, says", BUILDING)
def test_a_refused_node_leaves_the_model_usable(action, kind, says):
    model = og.Model()
    x = model.input("x", (2, 3))
    assert_refused(action, model, x, kind=kind, says=says)
    model.output("y", x + 1)
    assert model.compile().run({"x": np.ones((2, 3))})["y"].tolist() == [[2] * 3] * 2


def graph(*nodes):
    return og.GraphOperation("g", ["a"], ["y"], nodes)


RELU, DESC = ops.Relu(), og.TensorDesc([2, 3])
WIRING = [
    (lambda: graph(og.Node(RELU, "z", "y"), og.Node(RELU, "y", "z")), ["cycle", "'y'", "'z'"]),
    (lambda: graph(og.Node(RELU, "y", "y")), ["cycle", "'y'"]),
    (lambda: graph(og.Node(RELU, "typo", "y", name="act")), ["'act'", "'typo'", "never written"]),
    (lambda: og.GraphOperation("g", "a", "y", []), ["output 'y' is never written"]),
    (lambda: graph(og.Node(RELU, "a", "y"), og.Node(RELU, "a", "y")), ["already written"]),
    (lambda: graph(og.Node(RELU, "a", "a")), ["already an input"]),
    (lambda: graph(og.Node(ops.Add(), "a", "y")), ["add", "expected 2", "found 1"]),
    (lambda: graph(og.Node(ops.Add, "a", "y")), ["ops.Add()"]),
    (lambda: graph(og.Node(RELU, "a", ["y", "z"])).infer_shape([DESC]), ["1 output", "found 2"]),
    (lambda: graph(og.Node(ops.Matmul(), ["a", "a"], "y")).infer_shape([DESC]), ["[2, 3] and"]),
    (lambda: RELU.infer_shape(DESC), ["a list of TensorDesc"]),
    (lambda: RELU.setup([1], og.Context()), ["VariantPack", "list"]),
    (lambda: RELU.forward([1.0], None), ["Context", "NoneType"]),
    (lambda: ops.Matmul().infer_shape([DESC, DESC]), ["matmul", "[2, 3] and"]),
]


@pytest.mark.parametrize("action, says", WIRING)
def test_miswired_graphs(action, says):
    assert_refused(action, says=says)


def lookup_program(**options):
    model = og.Model()
    ids, scale = model.input("ids", ["n"], "int16"), model.input("scale", ["n"])
    model.output("y", ops.Gather()(f32([10, 20, 30]), ids, name="table") * scale)
    return model.compile(**options)


IDS, SCALE = np.int16([0, 2]), f32([1, 2])
GOOD = {"ids": IDS, "scale": SCALE}
DECLARED, LOOKED_UP = (f"{__file__}:{lookup_program.__code__.co_firstlineno + n}" for n in (2, 3))
READ_ONLY = np.broadcast_to(f32(0), [2])


@pytest.mark.parametrize(
    "feeds, out, says",
    [
        ({"ids": IDS}, None, ["no feed", "input 'scale'", DECLARED]),
        ({**GOOD, "extra": 1}, None, ["['ids', 'scale']", "extra"]),
        ([IDS, SCALE], None, ["dict", "list"]),
        ({**GOOD, "ids": [0.0, 2.0]}, None, ["input 'ids'", DECLARED, "int16", "float64"]),
        ({**GOOD, "ids": [0, 70000]}, None, ["input 'ids'", "fit int16", "70000"]),
        ({**GOOD, "ids": [0, 2**70]}, None, ["input 'ids'", "fit int16"]),
        ({**GOOD, "ids": [[0], [1, 2]]}, None, ["input 'ids'", "array of numbers"]),
        ({**GOOD, "scale": [1, 1e300]}, None, ["input 'scale'", "fit float32"]),
        ({**GOOD, "scale": [1j, 2]}, None, ["input 'scale'", "complex"]),
        ({**GOOD, "scale": None}, None, ["input 'scale'", "object"]),
        ({**GOOD, "scale": f32([[1, 2]])}, None, ["input 'scale'", "[n]", "[1, 2]"]),
        ({**GOOD, "scale": f32([1])}, None, ["input 'scale'", "n = 2 as in 'ids'", "[1]"]),
        ({**GOOD, "ids": np.int16([0, -4])}, None, ["'table'", LOOKED_UP, "[-3, 3)", "found -4"]),
        (GOOD, {"y": np.zeros(2)}, ["output 'y'", "float32", "float64"]),
        (GOOD, {"y": f32([0])}, ["output 'y'", "[2]", "[1]"]),
        (GOOD, {"y": READ_ONLY}, ["output 'y'", "read-only"]),
        (GOOD, {"y": [0, 0]}, ["output 'y'", "list"]),
        (GOOD, {"z": f32([0, 0])}, ["['y']", "z"]),
    ],
)
def test_a_refused_run_leaves_the_program_usable(feeds, out, says):
    program = lookup_program()
    for _ in ("cold", "warm"):
        with pytest.raises(og.OpGraphError) as caught:
            program.run(feeds, out=out)
        assert [text for text in says if text not in str(caught.value)] == []
        assert program.run(GOOD)["y"].tolist() == [10, 60]


def test_outputs_may_not_share_memory():
    model = og.Model()
    x, y = model.input("x", [2]), f32([0, 0])
    model.output("a", x + 1)
    model.output("b", x + 2)
    with pytest.raises(og.ArgumentError, match="'a' and 'b'"):
        model.compile().run({"x": [1, 2]}, out={"a": y, "b": y[::-1]})


@pytest.mark.parametrize(
    "function, says",
    [
        (lambda x, y: ops.relu(x + y), ["add", "[3] and [4]"]),
        (lambda x, y: x @ y, ["matmul", "[3] and [4]"]),
        (lambda x, y: x.reshape(2, -1), ["reshape", "3 elements"]),
        (lambda x, y: y[5], ["[-4, 4)", "found 5"]),
    ],
)
def test_named_sizes_are_checked_when_they_are_known(function, says):
    model = og.Model()
    model.output("y", function(model.input("x", ["m"]), model.input("y", ["n"])))
    program = model.compile()
    with pytest.raises(og.ShapeError) as caught:
        program.run({"x": np.ones(3), "y": np.ones(4)})
    for text in [f"{__file__}:{function.__code__.co_firstlineno}", *says]:
        assert text in str(caught.value)
    assert program.run({"x": np.ones(6), "y": np.ones(6)})["y"].all()


def test_a_size_that_no_input_defines():
    model = og.Model()
    model.output("y", model.input("x", ["batch", 4]).reshape("bacth", 2, 2))
    with pytest.raises(og.GraphError, match=r"reshape.*'bacth'"):
        model.compile()


def test_a_plan_needs_each_named_size():
    with pytest.raises(og.ShapeError, match=r"found none for \['n'\]"):
        lookup_program().plan()


def test_an_exhausted_pool_names_the_node_and_recovers():
    model = og.Model()
    x = model.input("x", ["n", 8])
    model.output("y", ops.Matmul()(x, x.T, name="scores") @ x)
    program, small = model.compile(memory=og.MemoryManager(limit=1 << 20)), {"x": noise(4, 8)}
    expected = program.run(small)["y"].tolist()
    with pytest.raises(og.OutOfMemoryError, match=r"'scores'.*test_errors.py.*limit is 1048576"):
        program.run({"x": noise(2000, 8)})
    assert program.run(small)["y"].tolist() == expected


@pytest.mark.parametrize(
    "options, says",
    [
        ({"backend": "tpu"}, r"\(.*cpu.*'tpu'"),
        ({"backend": "cpu:1"}, "device 0"),
        ({"backend": 0}, "'ascend:1'"),
        ({"threads": 0}, "threads"),
        ({"isa": "mmx"}, "baseline.*mmx"),
        ({"thread": 2}, r"backend \(threads, isa\), found 'thread'; did you mean 'threads'"),
        ({"check_numeric": True}, "did you mean 'check_numerics'"),
        ({"skip": ["fusion"]}, "fuse.*'fusion'"),
    ],
)
def test_bad_options(options, says):
    with pytest.raises(og.OpGraphError, match=says):
        lookup_program(**options)


def test_bad_packs_and_workspaces():
    context, x = og.Context(memory=og.MemoryManager()), noise(4, 100)
    pack, op, memory = og.VariantPack([x], [x.copy()]), ops.Softmax(), context.memory
    block = memory.allocate_block(op.setup(pack, context) - 1)
    pointer = memory.get_block_ptr(block)
    assert_refused(lambda: op.execute(pack, pointer, context), says=["softmax", "workspace of"])
    memory.free_block(block)
    assert_refused(lambda: op.execute(pack, pointer, context), says=["softmax", "freed"])
    assert_refused(lambda: op.setup(og.VariantPack([x], []), context), says=["1 output", "found 0"])
    assert_refused(lambda: op.setup(og.VariantPack([], [x]), context), says=["1 input", "found 0"])
    assert_refused(lambda: op.setup(og.VariantPack([x], [x.T]), context), says=["[100, 4]"])


@pytest.mark.parametrize(
    "function, says",
    [
        (lambda x: x[:1], r"shape \[2\], found \[1\]"),
        (lambda x: x / 2, "int64 values, found float64"),
        (lambda x: x.sort(), "read-only"),
        (lambda x: (x, x), "1 result"),
    ],
)
def test_a_numpy_op_that_breaks_its_promise(function, says):
    class Mine(og.Operation):
        def infer_shape(self, descs):
            return descs

        def reference(self, x):
            return function(x)

    model = og.Model()
    model.output("y", Mine()(model.input("x", [2], "int64")))
    with pytest.raises(og.OpGraphError, match=f"mine.*test_errors.py.*{says}"):
        model.compile().run({"x": [2, 1]})


class Fifth(og.Operation):
    def infer_shape(self, descs):
        return [og.TensorDesc(descs[0].shape[1:])]

    def decompose(self, x):
        return x[5] * 2


def nested_mean():
    inner = og.Model()
    x = inner.input("x", [6, 1])
    inner.output("y", x.sum() / x.shape[0])
    return inner.to_operation()


@pytest.mark.parametrize("operation, says", [(Fifth(), "found 5"), (nested_mean(), r"\[6, 1\]")])
def test_what_an_expanded_op_assumes_of_named_sizes_is_checked(operation, says):
    model = og.Model()
    model.output("y", operation(model.input("x", ["n", 1])))
    program = model.compile()
    with pytest.raises(og.ShapeError, match=says):
        program.run({"x": np.ones((2, 1))})
    assert program.run({"x": np.ones((6, 1))})["y"].all()


def test_a_state_update_does_not_broadcast():
    model = og.Model()
    model.update(model.state("s", ["n"]), model.input("x", ["k"]))
    program = model.compile()
    with pytest.raises(og.ShapeError, match=r"\[3\], found \[1\]"):
        program.run({"x": [7]}, state=program.new_state(n=3))


def test_a_stale_pointer_cannot_reach_a_programs_weights():
    context, x = og.Context(memory=og.MemoryManager()), noise(4, 100)
    block = context.memory.allocate_block(1 << 16)
    pointer = context.memory.get_block_ptr(block)
    context.memory.free_block(block)
    model = og.Model()
    model.output("y", model.input("x", [1, 200]) @ noise(200, 200))
    program = model.compile(memory=context.memory)
    with pytest.raises(og.PoolError, match="freed"):
        ops.Softmax().execute(og.VariantPack([x], [x.copy()]), pointer, context)
    with pytest.raises(og.PoolError):
        program.memory.free_block(block + 1)


def test_a_bound_host_input_may_not_change():
    model, count = og.Model(), np.array(1)
    model.output("y", model.input("x", [4])[: model.host_input("k")])
    bound = model.compile().bind({"x": f32([1, 2, 3, 4]), "k": count})
    count += 1
    with pytest.raises(og.ArgumentError, match="bind again"):
        bound.run()
