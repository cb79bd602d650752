"""opgraph and PyTorch on one device, as tasks for rounds.py that do the same work.

Every call waits for the device, on both sides. A time is thus the latency of one run.
"""

import importlib
import operator
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx

import opgraph as og
from rounds import Task, saved_feeds

RESIDENT, NUMPY, COPY = "resident", "numpy", "copy"
COPY_BYTES = 512 << 20  # far beyond any cache, and long enough to hide the launch
WARM_UPS = 4  # both sides have captured their graphs by then
TRUE_FLOAT32 = {"OPGRAPH_ENABLE_TF32": "0", "NVIDIA_TF32_OVERRIDE": "0"}


class Peer(NamedTuple):
    package: str
    device: str
    rounding_switch: tuple[str, str] | None
    """The object under `torch`, and its attribute, that lets float32 products round operands."""


PEERS = {
    "cpu": Peer("torch", "cpu", None),
    "cuda": Peer("torch", "cuda", ("backends.cuda.matmul", "allow_tf32")),
    "musa": Peer("torch_musa", "musa", ("backends.mudnn", "allow_tf32")),
    "mlu": Peer("torch_mlu", "mlu", ("backends.mlu.matmul", "allow_tf32")),
    "ascend": Peer("torch_npu", "npu", ("npu.matmul", "allow_hf32")),
}


def copy_source() -> np.ndarray:
    return np.arange(COPY_BYTES // 4, dtype=np.int32)


def warmed(tasks: dict[str, Task]) -> dict[str, Task]:
    for task in tasks.values():
        for _ in range(WARM_UPS):
            task.run()
    return tasks


def load_opgraph(device: str, path: Path, with_copy: bool) -> dict[str, Task]:
    os.environ.update(TRUE_FLOAT32)
    program, feeds = og.load(path).compile(device), saved_feeds(path)
    tensors = {name: og.Tensor(feed).to(device) for name, feed in feeds.items()}
    bound = program.bind(tensors, resident=True)

    def resident_results() -> list[np.ndarray]:
        for output in bound.outputs.values():  # or a replay that did nothing would pass
            output.copy_from(np.full(output.shape, np.nan, output.dtype))
        return [output.numpy() for output in bound.run().values()]

    tasks = {
        RESIDENT: Task(bound.run, resident_results),
        NUMPY: Task(partial(program.run, feeds), lambda: list(program.run(feeds).values())),
    }
    if with_copy:
        source, destination = (og.Tensor(copy_source()).to(device) for _ in range(2))
        tasks[COPY] = Task(partial(destination.copy_from, source), list)
    return warmed(tasks)


def load_torch(device: str, path: Path, with_copy: bool, mode: str | None) -> dict[str, Task]:
    """`mode` is that of torch.compile, or None for eager."""
    os.environ.update(TRUE_FLOAT32)
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "4")  # many of these compile at once
    import torch

    from torch_form import torch_form

    backend, _, index = device.partition(":")
    peer = PEERS[backend]
    importlib.import_module(peer.package)
    if peer.rounding_switch:
        owner, switch = peer.rounding_switch
        setattr(operator.attrgetter(owner)(torch), switch, False)
    torch.set_grad_enabled(False)
    runtime = getattr(torch, peer.device)
    runtime.set_device(int(index or 0))

    feeds = saved_feeds(path)
    forward = torch_form(onnx.load(path), feeds).to(peer.device).forward
    inputs = [torch.tensor(feed).to(peer.device) for feed in feeds.values()]
    if mode:
        for tensor in inputs:  # as with `bind`; a graph's replay would otherwise copy them first
            torch._dynamo.mark_static_address(tensor)
        forward = torch.compile(forward, mode=mode, fullgraph=True, dynamic=False)

    def run_resident() -> list[torch.Tensor]:
        outputs = forward(inputs)
        runtime.synchronize()
        return outputs

    def run_numpy() -> list[np.ndarray]:
        for tensor, feed in zip(inputs, feeds.values(), strict=True):
            tensor.copy_(torch.from_numpy(feed), non_blocking=True)
        return [output.cpu().numpy() for output in forward(inputs)]

    tasks = {
        RESIDENT: Task(run_resident, lambda: [y.cpu().numpy() for y in run_resident()]),
        NUMPY: Task(run_numpy, run_numpy),
    }
    if with_copy and not mode:
        source, destination = (torch.from_numpy(copy_source()).to(peer.device) for _ in range(2))
        tasks[COPY] = Task(lambda: (destination.copy_(source), runtime.synchronize()), list)
    return warmed(tasks)


OURS, EAGER = "opgraph", "eager"
ENGINES: dict[str, Callable[[str, Path, bool], dict[str, Task]]] = {
    OURS: load_opgraph,
    EAGER: partial(load_torch, mode=None),
    "compile": partial(load_torch, mode="default"),
    "reduce-overhead": partial(load_torch, mode="reduce-overhead"),
}
