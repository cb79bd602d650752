"""Each engine behind one interface: given a file and a thread count, a function of the feeds."""

import importlib.metadata
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from rounds import saved_feeds

Runner = Callable[[dict[str, np.ndarray]], Any]
Outputs = Callable[[Any], list[np.ndarray]]


def load_opgraph(path: str, threads: int, precision: str | None = None) -> tuple[Runner, Outputs]:
    import opgraph

    program = opgraph.load(path).compile(threads=threads, precision=precision)
    return program.run, lambda result: list(result.values())


def load_onnxruntime(path: str | bytes, threads: int) -> tuple[Runner, Outputs]:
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


def load_torch_compile(path: str, threads: int) -> tuple[Runner, Outputs]:
    import torch

    from torch_form import torch_form

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    feeds = saved_feeds(Path(path))
    forward = torch_form(onnx.load(path), feeds).forward
    inputs = list(map(torch.from_numpy, feeds.values()))
    compiled = torch.compile(forward, fullgraph=True, dynamic=False)
    return lambda _: compiled(inputs), lambda result: [tensor.numpy() for tensor in result]


def load_jax(path: str, threads: int) -> tuple[Runner, Outputs]:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:threads])  # it has no such option
    import jax

    from jax_form import jax_form

    forward, inputs = jax_form(onnx.load(path)), jax.device_put(saved_feeds(Path(path)))
    return lambda _: jax.block_until_ready(forward(inputs)), lambda y: list(map(np.array, y))


ENGINES = {"opgraph": load_opgraph, "onnxruntime": load_onnxruntime, "openvino": load_openvino}
# These are given their own kind of tensor, made before the timing.
COMPILERS = {"torch.compile": load_torch_compile, "jax": load_jax}
IN_BFLOAT16 = {
    "opgraph bfloat16": partial(load_opgraph, precision="bfloat16"),
    "openvino bfloat16": partial(load_openvino, precision="bf16"),
}
