"""ATB's level: nodes over names, nested graphs, and infer_shape, setup and execute."""

import numpy as np
import pytest
from scipy import special

import opgraph as og
from opgraph import ops
from support import assert_close, assert_same, noise, run


def cycle(operation, inputs, context):
    descs = operation.infer_shape([og.TensorDesc.of(array) for array in inputs])
    pack = og.VariantPack([context.tensor(a) for a in inputs], [context.empty(d) for d in descs])
    block = context.memory.allocate_block(operation.setup(pack, context))
    operation.execute(pack, context.memory.get_block_ptr(block), context)
    context.memory.free_block(block)
    return [tensor.numpy() for tensor in pack.out_tensors]


A, B = noise(3, 4), noise(3, 4, seed=1)


@pytest.mark.parametrize(
    "operation, inputs, expected",
    [
        (ops.Add(), [A, B], [A + B]),
        (ops.Softmax(0), [A], [special.softmax(A, 0)]),
        (ops.Linear(), [A, B, B[:, 0]], [A @ B.T + B[:, 0]]),
        (ops.Split(2, axis=1), [A], np.split(A, 2, 1)),
        (ops.Concat(1), [A, B], [np.hstack([A, B])]),
        (ops.Transpose(), [A], [A.T]),
        (ops.Reshape([-1, 2]), [A], [A.reshape(-1, 2)]),
        (ops.Sum([0]), [A], [A.sum(0)]),
    ],
    ids=lambda value: value.name if isinstance(value, og.Operation) else "",
)
def test_any_operation_goes_through_the_cycle(operation, inputs, expected):
    with og.Context() as context:
        for found in (cycle(operation, inputs, context), operation.forward(inputs, context)):
            for array, wanted in zip(found, expected, strict=True):
                assert_close(np.asarray(array), wanted)


def difference_of_squares():
    nodes = [
        og.Node(ops.Multiply(), ["sum", "difference"], "y"),
        og.Node(ops.Subtract(), ["a", "b"], "difference"),
        og.Node(ops.Add(), ["a", "b"], "sum"),
    ]
    return og.GraphOperation("squares", ["a", "b"], ["y"], nodes)


def test_nodes_are_ordered_and_internal_tensors_found():
    graph = difference_of_squares()
    assert graph.nodes[-1].outputs == ("y",)
    assert set(graph.internal_tensors) == {"sum", "difference"}
    assert graph.infer_shape([og.TensorDesc(("n", 4)), og.TensorDesc([4])]) == [
        og.TensorDesc(("n", 4))
    ]


def test_graphs_nest_in_graphs_and_models():
    inner = difference_of_squares()
    nodes = [og.Node(inner, ["sum", "b"], "y"), og.Node(inner, ["a", "two"], "sum")]
    outer = og.GraphOperation("outer", ["a", "b"], ["y"], nodes, constants={"two": 2.0})
    expected = (A**2 - 4) ** 2 - B**2
    assert_close(cycle(outer, [A, B], og.Context())[0], expected)
    assert_close(run(outer, A, B), expected)


def test_a_model_converts_to_an_operation_for_any_of_its_shapes():
    model, weight = og.Model(), noise(4, 6)
    x = model.input("x", ("batch", 4))
    model.output("y", (x @ weight).reshape(x.shape[0] * 2, 3))
    operation, context = model.to_operation(), og.Context(memory=og.MemoryManager())
    for x in (A, A[:1]):
        expected = (x @ weight).reshape(-1, 3)
        assert_close(cycle(operation, [x], context)[0], expected)
        assert_close(run(operation, x), expected)
    assert context.memory.stats().blocks == 1  # the weight, packed once


def exp_times_itself():
    nodes = [og.Node(ops.Exp(), "x", "e"), og.Node(ops.Matmul(), ["e", "x"], "y")]
    return og.GraphOperation("g", ["x"], ["y"], nodes)


def test_execute_works_in_the_callers_workspace():
    graph, x = exp_times_itself(), noise(40, 40)
    context, pack = og.Context(memory=og.MemoryManager()), og.VariantPack([x], [np.empty_like(x)])
    size = graph.setup(pack, context)
    assert size >= x.nbytes
    block = context.memory.allocate_block(size)
    graph.execute(pack, context.memory.get_block_ptr(block), context)
    assert context.memory.stats().block_allocations == 1
    assert_close(pack.out_tensors[0], np.exp(x.astype(np.float64)) @ x, 1e-4)


def test_a_repeated_operation_follows_its_pack_and_its_workspace():
    graph, context = exp_times_itself(), og.Context(memory=og.MemoryManager())
    for seed, (size, dtype) in enumerate(2 * [(4, "f4"), (40, "f4"), (4, "f8"), (4, "f4")]):
        x = noise(size, size, dtype=dtype, seed=seed)
        expected = np.exp(x.astype(np.float64)) @ x
        assert_close(cycle(graph, [x], context)[0], expected, 1e-4)
        for y in (np.empty_like(x), np.empty_like(x).T):
            graph.execute(og.VariantPack([x], [y]), None, context)
            assert_close(y, expected, 1e-4)


def test_a_repeated_operation_still_has_its_arguments_checked():
    graph, x = exp_times_itself(), noise(40, 40)
    context, pack = og.Context(memory=og.MemoryManager()), og.VariantPack([x], [np.empty_like(x)])
    block, small = (context.memory.allocate_block(n) for n in (graph.setup(pack, context), 8))
    workspace = context.memory.get_block_ptr(block)
    graph.execute(pack, workspace, context)
    with pytest.raises(og.ShapeError):
        graph.setup(og.VariantPack([x], [x[1:].copy()]), context)
    with pytest.raises(og.PoolError, match="found 8"):
        graph.execute(pack, context.memory.get_block_ptr(small), context)
    context.memory.free_block(block)
    with pytest.raises(og.PoolError, match="freed"):
        graph.execute(pack, workspace, context)


def test_an_operation_may_run_in_place():
    x, context = A.copy(), og.Context()
    for _ in range(2):
        ops.add.execute(og.VariantPack([x, B], [x]), None, context)
    assert_same(x, A + B + B)


def test_tensors_speak_dlpack():
    tensor = og.Context().tensor([[1.0, 2.0]])
    np.from_dlpack(tensor)[0, 0] = 5
    assert og.Tensor.from_dlpack(tensor).numpy().tolist() == [[5, 2]]
    assert tensor.desc == og.TensorDesc((1, 2), "float32")
