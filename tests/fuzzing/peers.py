"""What other engines make of a damaged file that opgraph ran."""

import importlib.util
import os
import warnings

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

import opgraph as og
from opgraph.ir.signature import match_shapes
from opgraph.ops.reference import evaluate_graph
from support import FLOATS

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

MOST_COMPARED_ELEMENTS = 1 << 20


def on_onnxruntime(content, feeds, names):
    model = onnx.load_from_string(content)
    has_integers = any(f.dtype not in FLOATS for f in feeds.values())
    if has_integers and {"ReduceLogSumExp", "Upsample"} & {n.op_type for n in model.graph.node}:
        raise ValueError("it truncates the floats within this operator")
    if any(opset not in model.opset_import for f in model.functions for opset in f.opset_import):
        raise ValueError("it reads a function with the model's opset, and not its own")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(content, options, enable_fallback=False)
    return dict(zip(names, session.run(names, feeds), strict=True))


def on_onnx_reference(content, feeds, names):
    evaluator = ReferenceEvaluator(onnx.load_from_string(content))
    return dict(zip(names, evaluator.run(names, feeds), strict=True))


PEERS = {".onnx": {"ONNX Runtime": on_onnxruntime, "ONNX's reference": on_onnx_reference}}
if importlib.util.find_spec("tensorflow"):  # it is large, so only `make fuzz` installs it
    from fuzzing.tensorflow_peer import on_tensorflow

    PEERS[".pb"] = {"TensorFlow": on_tensorflow}


def on_numpy(model, feeds):
    """Our own numpy definitions, which check the compiler and the kernels but not the importer."""
    graph = model.specialize(feeds).graph
    bindings = match_shapes(graph, {name: feeds[name].shape for name in graph.inputs}, {})
    values = evaluate_graph(graph, feeds, bindings)
    return {name: values[tensor] for name, tensor in graph.outputs.items()}


def has_finite_weights(model, feeds):
    weights = map(np.asarray, model.specialize(feeds).graph.constants.values())
    return all(np.isfinite(weight).all() for weight in weights)


def difference(outputs, theirs, ignores_nan=False):
    for name, found in outputs.items():
        expected = np.asarray(theirs[name])
        if (found.dtype, found.shape) != (expected.dtype, expected.shape):
            kinds = [f"{array.dtype}{array.shape}" for array in (expected, found)]
            return f"{name}: expected {kinds[0]}, found {kinds[1]}"
        if found.dtype in FLOATS:
            share = 1e-3 if found.itemsize > 2 else 3e-2
            found, expected = found.astype(np.float64), expected.astype(np.float64)
            scale = np.abs(expected[np.isfinite(expected)]).max(initial=1e-2)
            is_right = np.isclose(found, expected, share, share * scale, equal_nan=True)
            is_right |= (np.isnan(expected) | np.isnan(found)) & ignores_nan
        else:
            is_right = found == expected
        if not is_right.all():
            return f"{name}: expected {expected[~is_right][:5]}, found {found[~is_right][:5]}"
    return None


def compare(suffix, content, model, feeds, outputs, case):
    """Where the formats leave a result open the peers differ, so one that agrees is enough."""
    if sum(array.size for array in outputs.values()) > MOST_COMPARED_ELEMENTS:
        return
    differences = []
    for name, peer in PEERS.get(suffix, {}).items():
        try:
            with case.in_peer(), warnings.catch_warnings(action="ignore"):
                theirs = peer(content, feeds, list(outputs))
        except Exception as error:
            case.show(f"{name}: {error!r}")
            break
        if not (found := difference(outputs, theirs)):
            case.count(f"agreed with {name}")
            return
        # The formats seldom say how far a NaN spreads, as from a hidden key. Our definitions do.
        is_wrong = difference(outputs, theirs, ignores_nan=not has_finite_weights(model, feeds))
        differences.append(is_wrong and f"{name}: {found}")
    assert not (differences and all(differences)), "; ".join(differences)
    if not any(array.size for array in outputs.values()):  # so no step ran, or checked an index
        return
    try:
        found = difference(outputs, on_numpy(model, feeds))
    except og.OutOfMemoryError:
        case.count("too large for numpy")
        return
    assert not found, f"numpy: {found}"
    case.count("agreed with numpy")
