"""The device under test, with the options that it was asked for."""

from __future__ import annotations

import platform
from collections.abc import Mapping
from typing import Any

import numpy as np

import opgraph
from opgraph.errors import ArgumentError
from opgraph.ir.precision import DEFAULT
from opgraph.model import Model
from opgraph.runtime._native import lib
from opgraph.runtime.context import Context
from opgraph.runtime.program import Program
from opgraph.testing.guards import GuardedMemory
from opgraph.testing.report import NotOfferedError

OPTIONAL_SLOTS = {"pinned": "allocate_pinned", "events": "create_event", "capture": "begin_capture"}


class Subject:
    def __init__(self, backend: str, options: Mapping[str, Any]) -> None:
        if options.get("fallback"):
            raise ArgumentError("expected no fallback: a node that ran elsewhere proves nothing")
        self.options = dict(options)
        context = Context(backend, **options)
        self.device, self.tensor = context.device, context.tensor
        self.guarded = GuardedMemory(self.device.name)

    def compile(self, model: Model, **options: Any) -> Program:
        # The tolerances are for exact products, whatever the environment asks for.
        options = {"precision": DEFAULT, **self.options, **options}
        return model.compile(self.device.name, **options)

    def need(self, feature: str) -> None:
        if not self.device.offers(OPTIONAL_SLOTS[feature]):
            raise NotOfferedError(f"the slot {OPTIONAL_SLOTS[feature]} is absent")

    def describe(self) -> dict[str, Any]:
        """What a report says about the machine."""
        device = self.device
        return {
            "device": device.name,
            "options": self.options,
            "versions": {
                "opgraph": opgraph.__version__,
                "abi": lib.OG_ABI_VERSION,
                "python": platform.python_version(),
                "numpy": np.__version__,
                "system": " ".join([platform.system(), platform.machine(), *platform.libc_ver()]),
            },
            "diagnosis": dict(device.backend.diagnose()),
            "properties": dict(device.backend.properties),
            "facts": {
                "alignment": device.alignment,
                "padding": device.padding,
                "host_memory": device.host_memory,
                "total_bytes": device.memory_info()[1],
                "offers": [name for name, slot in OPTIONAL_SLOTS.items() if device.offers(slot)],
            },
        }
