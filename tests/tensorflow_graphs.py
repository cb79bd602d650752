"""Building GraphDefs and specs from tensorboard's protos, without TensorFlow."""

import numpy as np
from tensorboard.compat.proto import graph_pb2, meta_graph_pb2, types_pb2

import opgraph as og

_TYPE_NAMES = {"float16": "half", "float32": "float", "float64": "double", "object": "string"}


def type_code(dtype):
    name = np.dtype(dtype).name
    return types_pb2.DataType.Value(f"DT_{_TYPE_NAMES.get(name, name).upper()}")


def set_shape(proto, shape):
    proto.unknown_rank = shape is None
    for size in shape or ():
        proto.dim.add(size=-1 if size is None else size)


def _set_attribute(attribute, name, value):
    if name == "shape":
        set_shape(attribute.shape, value)
    elif name == "_output_shapes":
        set_shape(attribute.list.shape.add(), value)
    elif isinstance(value, np.ndarray):
        attribute.tensor.dtype = type_code(value.dtype)
        attribute.tensor.tensor_content = value.tobytes()
        set_shape(attribute.tensor.tensor_shape, value.shape)
    elif isinstance(value, type | np.dtype):
        attribute.type = type_code(value)
    elif isinstance(value, list):
        attribute.list.i.extend(value)
    else:
        setattr(attribute, {bool: "b", int: "i", float: "f", bytes: "s"}[type(value)], value)


class Graph:
    """`graph.Relu(x)` adds a node and returns its name. Other operands become constants."""

    def __init__(self):
        self.proto = graph_pb2.GraphDef(versions={"producer": 1645})
        self.feeds = {}

    def __getattr__(self, op):
        def add(*operands, name=None, **attributes):
            inputs = [x if isinstance(x, str) else self.constant(x) for x in operands]
            node = self.proto.node.add(name=name or f"n{len(self.proto.node)}", op=op, input=inputs)
            for key, value in attributes.items():
                _set_attribute(node.attr[key], key, value)
            return node.name

        return add

    def constant(self, value, name=None):
        array = np.asarray(value)
        if not hasattr(value, "dtype"):
            array = array.astype({"f": np.float32, "i": np.int32, "b": bool}[array.dtype.kind])
        return self.Const(value=array, dtype=array.dtype, name=name)

    def fed(self, array, name=None):
        """A placeholder for `array`, with its first size unknown."""
        name = self.Placeholder(dtype=array.dtype, shape=[None, *array.shape[1:]], name=name)
        self.feeds[f"{name}:0"] = array
        return name

    def run(self, **options):
        """The only output."""
        (result,) = og.load(self.proto, **options).compile().run(self.feeds).values()
        return result

    def spec(self, inputs, outputs):
        spec = meta_graph_pb2.MetaGraphDef(graph_def=self.proto)
        spec.collection_def["input_spec"].node_list.value.extend(f"{name}:0" for name in inputs)
        spec.collection_def["output_spec"].node_list.value.extend(f"{name}:0" for name in outputs)
        return spec
