"""Ways to break a backend for the length of a test, in its Python half or beneath the runtime."""

import types

import numpy as np

import opgraph as og
from opgraph.runtime._native import ffi
from opgraph.runtime.abi import address_of
from support import memory_at

# Kernels outlive a test in reference cycles, and may still call these.
_CALLBACKS = []


def callback(like, function):
    _CALLBACKS.append(ffi.callback(ffi.typeof(like), function))
    return _CALLBACKS[-1]


class Breaker:
    def __init__(self, monkeypatch, backend="cpu"):
        self._monkeypatch = monkeypatch
        self.device = og.Context(backend).device

    def decline(self, is_declined):
        kind = type(self.device.backend)
        declines = kind.declines
        self._monkeypatch.setattr(
            kind,
            "declines",
            lambda own, op, descs: "not today" if is_declined(op) else declines(own, op, descs),
        )

    def compute(self, kind, function):
        """Compute the operations of one class as `function` of their inputs."""
        self.decline(lambda op: type(op) is kind)
        self._monkeypatch.setattr(
            type(self.device.backend),
            "expand",
            lambda _, op, inputs: function(*inputs) if type(op) is kind else None,
        )

    def slot(self, name, function):
        """Replace a slot of the C table by `function(real, *arguments)`."""
        real = getattr(self.device.table, name)
        replacement = callback(real, lambda *arguments: function(real, *arguments))
        self._monkeypatch.setattr(self.device.table, name, replacement)

    def kernels(self, launch=lambda run, _: run(), bind=None, extra_workspace=0):
        """Replace each launch by `launch(run, buffers)`. `buffers.inputs`, `.output` and
        `.workspace` are bytes, and `.past_output` and `.past_workspace` the ones after them."""

        def setup(real, device, node, made):
            status = real(device, node, made)
            if not status:
                made[0].workspace_bytes += extra_workspace
                _wrap(made[0], node, launch, bind or (lambda real, *given: real(*given[:-1])))
            return status

        self.slot("setup", setup)


def _wrap(kernel, node, launch, bind):
    """Operands are taken to be dense float32."""
    descs = [node.descs[i] for i in range(node.input_count + node.output_count)]
    sizes = [4 * int(np.prod(list(desc.shape)[: desc.rank])) for desc in descs]
    sizes.append(kernel.workspace_bytes)
    real_bind, real_launch, addresses = kernel.bind, kernel.launch, []

    def new_bind(own, binding, pointers):
        addresses[:] = [address_of(pointers[i]) for i in range(len(sizes))]
        return bind(real_bind, own, binding, pointers, len(sizes))

    def new_launch(*arguments):
        *inputs, output, workspace = map(memory_at, addresses, sizes)
        buffers = types.SimpleNamespace(
            inputs=inputs,
            output=output,
            workspace=workspace,
            before_output=memory_at(addresses[-2] - 1, 1),
            past_output=memory_at(addresses[-2] + sizes[-2], 64),
            past_workspace=memory_at(addresses[-1] + sizes[-1], 64),
        )
        statuses = []
        launch(lambda: statuses.append(real_launch(*arguments)), buffers)
        return max(statuses, default=0)

    kernel.bind, kernel.launch = callback(real_bind, new_bind), callback(real_launch, new_launch)
