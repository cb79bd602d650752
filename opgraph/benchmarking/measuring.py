"""Running one model file at each batch size. A failure becomes a result, and the rest goes on."""

from __future__ import annotations

import contextlib
import gc
import math
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import fmean
from time import perf_counter

import attrs

from opgraph.benchmarking import checking, memory, profiling
from opgraph.benchmarking.checking import Arrays
from opgraph.benchmarking.feeds import Feeder
from opgraph.benchmarking.files import matching_weights
from opgraph.benchmarking.report import Report, Result
from opgraph.benchmarking.request import Request
from opgraph.benchmarking.subject import Compiled, Subject
from opgraph.benchmarking.timing import summarize, timed
from opgraph.errors import OpGraphError, VerificationError
from opgraph.folders import new_folder
from opgraph.ir.dtypes import Array
from opgraph.runtime.device import open_device
from opgraph.runtime.host_memory import host_use
from opgraph.runtime.memory import memory_for
from opgraph.runtime.plan import Plan

Progress = Callable[[int, int, str], None]

# The first two are tf_musa_runner's names.
LOADING, RUNNING, CHECKING = "detect_or_convert_pb", "run_inference", "check"
_SECONDS_BETWEEN_UPDATES = 0.1


def measure_file(path: Path, request: Request, report: Report, progress: Progress) -> None:
    """Adds results to `report` as they come."""
    _Session(path, request, report, progress).run()


def give_memory_back(device: str) -> None:
    """What the last file held, on the device and for the nodes that were moved from it."""
    gc.collect()
    for name in {device, profiling.HOST}:
        memory_for(open_device(name), None).trim()


@attrs.frozen
class _Session:
    path: Path
    request: Request
    report: Report
    progress: Progress

    def run(self) -> None:
        path, request, subject = self.path, self.request, None
        weights = request.weights or matching_weights(path)
        frozen = path if path.suffix.lower() == ".pb" else weights
        common: Result = {"spec_path": path, "pb_path": frozen}
        self.progress(0, 1, f"{path.name}: loading")
        with self._recording(dict(common), LOADING, if_ok=False):
            subject = Subject(path, weights, request)
        if subject is None:
            return
        common["load_ms"] = subject.load_ms
        common["weights"] = {
            "seed": request.seed,
            "variables_from_seed": subject.file.filled_variables,
            "variables_from_pb": subject.file.loaded_variables,
        }
        for batch in subject.feeder.batches:
            result = common | {"batch_size": batch}
            with self._recording(result, RUNNING):
                self._measure(subject, batch, result)

    @contextlib.contextmanager
    def _recording(self, result: Result, stage: str, if_ok: bool = True) -> Iterator[None]:
        try:
            yield
        except (Exception, KeyboardInterrupt) as error:  # whatever one file does, go on to the next
            stage = CHECKING if isinstance(error, VerificationError) else stage
            self.report.add(result | {"status": "failed", "error_stage": stage, **_explain(error)})
            if isinstance(error, KeyboardInterrupt):
                raise
        else:
            if if_ok:
                self.report.add(result | {"status": "ok", "error_core": None, "error": None})

    def _measure(self, subject: Subject, batch: int, result: Result) -> None:
        """Fills `result` as it goes, so that a failure keeps what was learnt before it."""
        feeder = subject.feeder
        result |= {"sizes": feeder.sizes(batch), "is_batched": feeder.is_batched}
        self._show(result, 0, 1, "compiling")
        # Before planning too, which computes what depends on sizes alone.
        memory.require_host_room("the batch", {"feeds": feeder.needed_bytes(batch)})
        compiled = subject.compiled_for(batch)
        result |= self._describe(subject, compiled)
        try:
            plan, feeds = self._prepare(feeder, compiled, batch, result)
            self._examine(compiled, plan, feeds, self._time(compiled, feeds, result), result)
            if self.request.profiles:
                self._show(result, 1, 1, "profiling")
                folder = new_folder(self.report.folder, f"{self.path.stem}_bs_{batch}")
                result["profile"] = profiling.profile(compiled.program, plan, feeds, folder)
        finally:
            compiled.program.trim()

    def _prepare(
        self, feeder: Feeder, compiled: Compiled, batch: int, result: Result
    ) -> tuple[Plan, dict[str, Array]]:
        plan, result["plan_ms"] = timed(lambda: compiled.plan(result["sizes"]))
        if self.request.lists_placement:
            result["placement"] = profiling.placements(plan)
        compiled.program.memory.trim()
        memory.require_room(compiled.program, plan, feeder.needed_bytes(batch), compiled.reference)
        result["samples_per_run"], result["masks"] = feeder.samples(batch), feeder.masks
        result["index_limits"] = {
            name: min(map(plan.bindings.number, sizes))
            for name, sizes in compiled.limits.items()
            if feeder.is_drawn(name)
        }
        return plan, feeder.make(batch, result["index_limits"])

    def _examine(
        self, compiled: Compiled, plan: Plan, feeds: Arrays, outputs: Arrays, result: Result
    ) -> None:
        program, average = compiled.program, result["timing_ms"]["average"]
        result["samples_per_second"] = result["samples_per_run"] * 1e3 / average
        result["memory"] = {
            **host_use(),
            "pool_bytes": program.memory.stats().used,
            "weight_bytes": program.weight_bytes,
            "arena_bytes": plan.arena_bytes,
            "feed_bytes": sum(array.nbytes for array in feeds.values()),
            "output_bytes": sum(array.nbytes for array in outputs.values()),
        }
        result["non_finite"] = checking.count_non_finite(outputs)
        if compiled.reference:
            self._show(result, 1, 1, "checking")
            result["check"] = checking.compare(
                compiled.reference, feeds, plan.bindings, outputs, program
            )
            checking.require_passed(result["check"])

    def _describe(self, subject: Subject, compiled: Compiled) -> Result:
        program, dumps = compiled.program, compiled.program.dump_folder
        return {
            "num of outputs": len(program.outputs),
            "outputs": subject.describe_outputs(program),
            "graph_dump": {
                "enabled": dumps is not None,
                "plugin_loaded": not program.device.host_memory,
                "optimizer_enabled": self.request.options["optimize"]
                and not program.settings.disable_grappler,
                "dump_dir": dumps,
                "files": {path.stem: path for path in sorted(dumps.iterdir())} if dumps else {},
            },
            "compile_ms": compiled.milliseconds,
            "moved_nodes": list(map(attrs.asdict, program.placement.moved)),
            "host_copies": len(program.placement.copies),
        }

    def _show(self, result: Result, done: int, total: int, doing: str) -> None:
        self.progress(done, total, f"{self.path.name}, batch {result['batch_size']}: {doing}")

    def _time(self, compiled: Compiled, feeds: Arrays, result: Result) -> Arrays:
        """Wall times from numpy feeds to numpy outputs, which include the wait for the device.

        Each repeat starts cold, with a first run that is no part of its warm-up.
        """
        request, rounds, shown = self.request, [], -math.inf
        untimed = 1 + request.warmup
        count = untimed + request.iterations
        outputs: dict[str, Array] = {}
        for repeat in range(request.repeats):
            outputs.clear()
            if repeat:
                compiled.program.trim()
                compiled.plan(result["sizes"])
            times = []
            for done in range(repeat * count, (repeat + 1) * count):
                outputs.clear()  # or two sets would be alive at once
                if perf_counter() - shown > _SECONDS_BETWEEN_UPDATES:
                    self._show(result, done, request.repeats * count, "running")
                    shown = perf_counter()
                outputs, milliseconds = timed(lambda: compiled.program.run(feeds))
                times.append(milliseconds)
            rounds.append((times[0], times[untimed:]))
        repeats = [{"first_run": first, **summarize(steady)} for first, steady in rounds]
        samples = [time for _, steady in rounds for time in steady]
        result["first_run_ms"], result["repeats_ms"] = rounds[0][0], repeats
        result["timing_ms"] = {
            "warmup": request.warmup,
            "run_iters": request.iterations,
            **summarize(samples),
            "trimmed_avg": fmean(each["trimmed_avg"] for each in repeats),
            "all": samples,
        }
        return outputs


def _explain(error: BaseException) -> dict[str, str]:
    """`error_core` is one line. `error` has a traceback only where we did not expect one."""
    if isinstance(error, KeyboardInterrupt):
        return dict.fromkeys(("error_core", "error"), "interrupted")
    if isinstance(error, OpGraphError):
        error.call = ""  # it would name a line of this command, not one of the user's
        text = whole = "\n".join([str(error), *getattr(error, "__notes__", ())])
    else:
        text, whole = repr(error), "".join(traceback.format_exception(error))
    return {"error_core": " ".join(map(str.strip, text.splitlines())), "error": whole}
