"""run_report.json: tf_musa_runner's fields, and ours beside them."""

from __future__ import annotations

import json
import platform
from collections.abc import Mapping
from datetime import datetime
from pathlib import Path
from typing import Any

import attrs

from opgraph import __version__
from opgraph.benchmarking.files import replacing
from opgraph.benchmarking.request import Request
from opgraph.folders import new_folder
from opgraph.ir.precision import DEFAULT
from opgraph.runtime.backend import library_path
from opgraph.runtime.settings import open_with_settings

type Result = dict[str, Any]


def describe_device(request: Request) -> dict[str, Any]:
    """It opens the device, so a missing one or a bad option is an error before any work."""
    options = {name: value for name, value in request.options.items() if name != "optimize"}
    device, settings = open_with_settings(request.device, options)
    rounding = device.rounding_options
    name = settings.precision
    if name == DEFAULT:
        name = "reduced" if rounding else "full"
    return {
        "name": device.name,
        "library": library_path(device.backend_name),
        "precision": f"{name} ({', '.join(rounding)})" if rounding else name,
        "properties": dict(device.backend.properties),
        "settings": attrs.asdict(settings),
        "host": platform.platform(),
        "opgraph": __version__,
    }


class Report:
    """It is saved after each result, so even a process that is killed leaves a whole file."""

    def __init__(
        self, root: Path, arguments: Mapping[str, Any], request: Request, file_count: int
    ) -> None:
        self.device = describe_device(request)
        self.folder = new_folder(root.absolute(), f"{datetime.now():%Y%m%d_%H%M%S}")
        self.path = self.folder / "run_report.json"
        self.results: list[Result] = []
        self._arguments, self._batches, self._file_count = arguments, request.batches, file_count
        self.save()

    @property
    def failures(self) -> int:
        return sum(result["status"] != "ok" for result in self.results)

    def add(self, result: Result) -> None:
        self.results.append(result)
        self.save()

    def save(self, is_complete: bool = False) -> None:
        batches = (result["batch_size"] for result in self.results if "batch_size" in result)
        ordered = sorted(self.results, key=lambda r: (r["spec_path"], r.get("batch_size", 0)))
        content = {
            "args": self._arguments,
            "device": self.device,
            "summary": {
                "total_specs": self._file_count,
                "bs_values": self._batches or list(dict.fromkeys(batches)),
                "total_runs": len(self.results),
                "ok": len(self.results) - self.failures,
                "failed": self.failures,
                "complete": is_complete,
            },
            "results": self.results,
            "average_time_summary": list(map(_averages, ordered)),
        }
        # JSON has no NaN or infinity, so they become null.
        plain = json.loads(json.dumps(content, default=str), parse_constant=lambda _: None)
        with replacing(self.path) as file:
            file.write(json.dumps(plain, indent=2).encode() + b"\n")


def _averages(result: Result) -> Result:
    timing = result.get("timing_ms", {})
    return {
        **{name: result.get(name) for name in ("spec_path", "pb_path", "batch_size", "status")},
        "average_time_ms": timing.get("average"),
        "trimmed_avg_ms": timing.get("trimmed_avg"),
        "timing_ms": timing,
        "error_core": result["error_core"],
    }
