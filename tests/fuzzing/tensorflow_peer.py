"""A GraphDef run node by node on TensorFlow, which infers the dtypes that our files leave out."""

import os

import numpy as np

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
import tensorflow as tf
from tensorflow.python.framework import op_def_library, op_def_registry


def attribute_value(attribute):
    if (kind := attribute.WhichOneof("value")) == "list":
        return [item for _, items in attribute.list.ListFields() for item in items]
    return getattr(attribute, kind)


def nears_subnormals(array):
    """Whether a number is one, or a product or a quotient of it could be."""
    if array.dtype.kind != "f":
        return False
    sizes, least = abs(array[np.isfinite(array) & (array != 0)]), np.finfo(array.dtype).tiny ** 0.5
    return ((sizes < least) | (sizes > 1 / least)).any()


def add_node(node, inputs):
    definition = op_def_registry.get(node.op)
    arguments = {name: attribute_value(value) for name, value in node.attr.items()}
    several = len(inputs) - len(definition.input_arg) + 1
    for each in definition.input_arg:
        is_list = each.number_attr or each.type_list_attr
        arguments[each.name] = [inputs.pop(0) for _ in range(several)] if is_list else inputs.pop(0)
    if node.op == "Const" and nears_subnormals(tf.make_ndarray(arguments["value"])):
        raise ValueError("TensorFlow takes subnormal numbers for zero")
    op_def_library.apply_op(node.op, name=node.name, **arguments)


def on_tensorflow(content, feeds, names):
    with tf.Graph().as_default() as graph:
        for node in tf.compat.v1.GraphDef.FromString(content).node:
            inputs = [name if ":" in name else f"{name}:0" for name in node.input]
            add_node(node, list(map(graph.get_tensor_by_name, inputs)))
    config = tf.compat.v1.ConfigProto(
        intra_op_parallelism_threads=1, inter_op_parallelism_threads=1
    )
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.compat.v1.Session(graph=graph, config=config) as session:
        return dict(zip(names, session.run(names, feeds), strict=True))
