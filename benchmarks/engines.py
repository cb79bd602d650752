"""Each engine behind one interface: given a file and a thread count, a function of the feeds."""

import importlib.metadata
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

Runner = Callable[[dict[str, np.ndarray]], Any]
Outputs = Callable[[Any], list[np.ndarray]]


def load_opgraph(path: str, threads: int, precision: str | None = None) -> tuple[Runner, Outputs]:
    import opgraph

    program = opgraph.load(path).compile(threads=threads, precision=precision)
    return program.run, lambda result: list(result.values())


def load_onnxruntime(path: str, threads: int) -> tuple[Runner, Outputs]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return partial(session.run, [output.name for output in session.get_outputs()]), list


def load_openvino(path: str, threads: int, precision: str = "f32") -> tuple[Runner, Outputs]:
    if any(importlib.metadata.distributions(name="openvino-telemetry")):
        raise SystemExit("OpenVINO would send telemetry: pip uninstall openvino-telemetry")
    import openvino

    settings = {
        "INFERENCE_PRECISION_HINT": precision,  # unasked, it takes bfloat16 where it can
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
    }
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    # Its fastest mode, with no copies, though the next run then overwrites the outputs.
    run = partial(request.infer, share_inputs=True, share_outputs=True)
    return run, lambda result: [np.array(array) for array in result.to_tuple()]


ENGINES = {"opgraph": load_opgraph, "onnxruntime": load_onnxruntime, "openvino": load_openvino}
IN_BFLOAT16 = {
    "opgraph bfloat16": partial(load_opgraph, precision="bfloat16"),
    "openvino bfloat16": partial(load_openvino, precision="bf16"),
}
