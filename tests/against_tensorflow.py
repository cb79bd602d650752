"""Each imported op beside TensorFlow itself. `make test` does not collect this file."""

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import meta_graph
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import opgraph as og
from opgraph.importers.tensorflow.survey import SUPPORTED
from support import assert_same, noise
from tensorflow_cases import CASES, REFUSED, whole

v1 = tf.compat.v1
TOLERANCES = {"float16": 4e-3, "float32": 2e-5, "float64": 1e-12}
# Sums may cancel, so these are compared at the scale of their largest result.
SUMS = ("MatMul", "Conv", "Pool", "Norm", "Einsum", "Resize", "Softmax", "Scatter", "Sum", "Mean")
# test_variables and test_functions assert that their graphs hold these.
VARIABLE_OPS = {"VariableV2", "VarHandleOp", "ReadVariableOp", "VariableShape"}
VARIABLE_OPS |= {"ResourceGather", "ResourceGatherNd"}
CALL_OPS = {"PartitionedCall", "StatefulPartitionedCall"}


def call(case, from_array):
    def tensor(operand):
        if isinstance(operand, np.ndarray):
            return from_array(operand)
        if isinstance(operand, list) and not operand:
            return tf.zeros([0], tf.int32)
        if isinstance(operand, list) and isinstance(operand[0], np.ndarray):
            return [from_array(each) for each in operand]
        return tf.constant(operand)

    function = getattr(tf.raw_ops, case.op)
    names = tf.__internal__.decorator.unwrap(function)[1].__code__.co_varnames
    operands = dict(zip(names, map(tensor, case.operands), strict=False))
    results = tf.nest.flatten(function(**operands, **case.attributes))
    return results[:1] if "BatchNorm" in case.op else results


def build(case, mode):
    """Arrays are "folded" as constants, or fed in a shape that is as unknown as `mode` says."""
    feeds = {}

    def placeholder(array):
        shapes = {"fixed": array.shape, "open": [None, *array.shape[1:]][: array.ndim]}
        tensor = v1.placeholder(array.dtype, shapes.get(mode))
        feeds[tensor.name] = array
        return tensor

    with tf.Graph().as_default() as graph:
        results = call(case, tf.constant if mode == "folded" else placeholder)
    return graph, feeds, [result.name for result in results]


def expected_of(case):
    if case.attributes.get("data_format") == "NCHW":  # on a CPU only XLA has all those kernels
        return [
            x.numpy()
            for x in tf.function(
                lambda: call(case, tf.constant), autograph=False, jit_compile=True
            )()
        ]
    return theirs(*build(case, "fixed"))


def theirs(graph, feeds, outputs):
    with v1.Session(graph=graph) as session:
        return [np.asarray(array) for array in session.run(outputs, feeds)]


def ours(graph_def, feeds, outputs, **options):
    results = og.load(graph_def, outputs=outputs, **options).compile().run(feeds)
    return [results[name] for name in outputs]


def assert_alike(found, expected, is_sum=True):
    assert len(found) == len(expected)
    for mine, reference in zip(found, expected, strict=True):
        if reference.dtype.kind != "f":
            assert_same(mine, reference)
            continue
        assert (mine.dtype, mine.shape) == (reference.dtype, reference.shape)
        tolerance, wide = TOLERANCES[reference.dtype.name], reference.astype(np.float64)
        floor = np.finfo(reference.dtype).tiny
        if is_sum:
            floor = tolerance * np.abs(wide[np.isfinite(wide)]).max(initial=0)
        np.testing.assert_allclose(mine.astype(np.float64), wide, tolerance, floor)


def label(case):
    dtypes = (each.dtype.name for each in case.operands if isinstance(each, np.ndarray))
    return f"{case.op}-{next(dtypes, '')}"


@pytest.mark.parametrize("case", CASES, ids=label)
def test_op(case):
    expected = expected_of(case)
    for mode in ("fixed", "open", "folded"):
        graph, feeds, outputs = build(case, mode)
        graph_def = graph.as_graph_def()
        assert case.op in {node.op for node in graph_def.node}
        if mode == "open":  # as exporters do, which tests the converters' own defaults
            stripped = v1.MetaGraphDef(graph_def=graph_def)
            meta_graph.strip_graph_default_valued_attrs(stripped)
            graph_def = stripped.graph_def
        assert_alike(ours(graph_def, feeds, outputs), expected, any(s in case.op for s in SUMS))


@pytest.mark.parametrize("case", REFUSED, ids=label)
def test_what_tensorflow_refuses_is_refused(case):
    graph, feeds, outputs = build(case, "unranked")
    with pytest.raises(tf.errors.InvalidArgumentError):
        theirs(graph, feeds, outputs)
    for mode in ("fixed", "open"):
        graph_def = graph.as_graph_def()
        for node in graph_def.node:
            if shape := node.op == "Placeholder" and list(feeds[f"{node.name}:0"].shape):
                shape[0] = shape[0] if mode == "fixed" else None
                node.attr["shape"].shape.CopyFrom(tf.TensorShape(shape).as_proto())
        with pytest.raises(og.OpGraphError, match=f"\\({case.op}\\)"):
            ours(graph_def, feeds, outputs)


def test_every_converter_has_a_case():
    assert {case.op for case in CASES} | VARIABLE_OPS | CALL_OPS | {
        "Const",
        "Placeholder",
    } == SUPPORTED


def test_variables_take_their_values_from_tensorflows_own_freezing():
    with tf.Graph().as_default() as graph:
        ids = v1.placeholder(tf.int32, [None, 2])
        table = v1.Variable(noise(5, 3), use_resource=True)
        weight = v1.Variable(noise(3, 4), use_resource=False)
        results = [
            table.sparse_read(ids) @ weight,
            table.gather_nd(ids) + tf.reduce_sum(table),
            tf.raw_ops.VariableShape(input=table.handle),
        ]
        with v1.Session() as session:
            session.run(v1.global_variables_initializer())
            feeds = {ids.name: whole(6, 2, low=0, high=3)}
            expected = session.run(results, feeds)
            kept = [results[0].op.name]
            frozen = v1.graph_util.convert_variables_to_constants(
                session, graph.as_graph_def(), kept
            )
    assert {node.op for node in graph.as_graph_def().node} >= VARIABLE_OPS
    outputs = [result.name for result in results]
    assert_alike(ours(graph.as_graph_def(), feeds, outputs, weights=frozen), expected)
    assert_alike(ours(frozen, feeds, outputs[:1]), expected[:1])


def test_functions():
    @tf.function
    def inner(x):
        best = tf.math.top_k(x, 2)
        return tf.split(x, 2, 1)[1] * best.values, best.indices

    @tf.function
    def checked(x):
        tf.debugging.Assert(tf.size(x) > 0, [x])
        return tf.debugging.check_numerics(inner(x)[0], "checked")

    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, [None, 4])
        outputs = [inner(x)[1].name, checked(-x).name]
    assert {node.op for node in graph.as_graph_def().node} >= CALL_OPS
    feeds = {x.name: noise(3, 4)}
    assert_alike(ours(graph.as_graph_def(), feeds, outputs), theirs(graph, feeds, outputs))


def transformer(x):
    layers = tf.keras.layers
    h = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 4)(x, x, use_causal_mask=True))
    return layers.Dense(3, "softmax")(layers.GlobalAveragePooling1D()(layers.Dense(16, "gelu")(h)))


def convolutional(x):
    layers = tf.keras.layers
    h = layers.ReLU(6)(layers.BatchNormalization()(layers.Conv2D(8, 3, 2, "same")(x)))
    h = layers.MaxPool2D()(layers.SeparableConv2D(4, 3, padding="same", dilation_rate=2)(h))
    return layers.Dense(3)(layers.Flatten()(layers.Conv2DTranspose(2, 3, 2, "same")(h)))


@pytest.mark.parametrize(
    ("network", "shape"), [(transformer, (5, 8)), (convolutional, (12, 12, 3))]
)
@pytest.mark.parametrize("suffix", [".pb", ".pbtxt"])
def test_a_frozen_keras_model_runs_every_batch_on_one_program(network, shape, suffix, tmp_path):
    tf.keras.utils.set_random_seed(0)
    x = tf.keras.Input(shape)
    keras = tf.keras.Model(x, network(x))
    traced = tf.function(lambda x: keras(x)).get_concrete_function(tf.TensorSpec([None, *shape]))
    graph_def = convert_variables_to_constants_v2(traced).graph.as_graph_def()
    path = tf.io.write_graph(graph_def, str(tmp_path), f"model{suffix}", as_text=suffix == ".pbtxt")
    model = og.load(path)
    assert model.is_decided
    program = model.compile()
    for batch in (1, 3):
        feed = noise(batch, *shape)
        assert_alike(list(program.run({"x:0": feed}).values()), [keras(feed).numpy()])
