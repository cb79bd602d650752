"""Measuring one shape after another, in each precision mode."""

from __future__ import annotations

import contextlib
import operator
import statistics
from collections.abc import Iterator, Sequence
from pathlib import Path

import attrs
import numpy as np

from opgraph.benchmarking.gemm import accuracy, arrays, cliffs, roofline
from opgraph.benchmarking.gemm.shapes import Shape
from opgraph.benchmarking.gemm.subject import Subject, time_runs
from opgraph.errors import OpGraphError
from opgraph.ir import dtypes
from opgraph.ir.dtypes import Array, DType
from opgraph.runtime.bound import BoundProgram


@attrs.define
class Row:
    """One shape in one dtype and mode. With a `failure`, what follows it may be missing."""

    shape: Shape
    dtype: DType
    mode: str
    failure: str | None = None
    times: list[float] = attrs.Factory(list)
    workspace_bytes: int = 0
    error: accuracy.Error | None = None
    expected_error: accuracy.Error | None = None
    """That of the output which the user expects."""
    differences: tuple[int, float] | None = None
    """From that output: how many, and the largest."""
    found_cliffs: list[cliffs.Cliff] = attrs.Factory(list)

    @property
    def seconds(self) -> float:
        return statistics.median(self.times)


@attrs.define
class Sweep:
    subjects: Sequence[Subject]
    seconds: float
    """How long each timing lasts."""
    seed: int = 0
    given: Sequence[Array] = ()
    """The two operands and perhaps the expected output, in place of random operands."""
    save_to: Path | None = None
    probes_cliffs: bool = True
    rows: list[Row] = attrs.Factory(list)
    peaks: dict[tuple[DType, str], float] = attrs.Factory(dict)
    bandwidths: dict[int, float] = attrs.Factory(dict)

    def roofline_of(self, row: Row) -> roofline.Roofline:
        return roofline.Roofline(self.peaks[row.dtype, row.mode], self.bandwidths)

    def measure(self, shape: Shape, dtype: DType) -> None:
        """Adds a row for each mode. A failure goes into the rows that it concerns."""
        rows = [Row(shape, dtype, subject.mode) for subject in self.subjects]
        with _recording(rows):
            self.subjects[0].require_room(*self._bytes_needed(shape, dtype))
            if self.given:
                a, b = (dtypes.convert(matrix, dtype) for matrix in self.given[:2])
            else:
                a, b = arrays.random_operands(shape, dtype, self.seed)
            expected = [arrays.as_expected(output, dtype) for output in self.given[2:]]
            results: list[tuple[Row, Array]] = []
            for subject, row in zip(self.subjects, rows, strict=True):
                with _recording([row]):
                    results.append((row, self._run(subject, row, a, b)))
            if results:
                self._judge(results, a, b, expected)
        self.rows += rows

    def _bytes_needed(self, shape: Shape, dtype: DType) -> tuple[int, int]:
        """On the device and on the host. A neighbour is in memory beside the shape."""
        on_device = shape.elements * dtype.itemsize
        if self.probes_cliffs:
            nearby = [each.elements for each in cliffs.neighbours(shape)]
            on_device += max(nearby, default=0) * dtype.itemsize
        results = (len(self.subjects) + 1) * shape.rows * shape.columns * dtype.itemsize
        operands = shape.inner * (shape.rows + shape.columns) * (dtype.itemsize + 8)
        return on_device, operands + results + accuracy.scratch_bytes(shape.inner, shape.columns)

    def _run(self, subject: Subject, row: Row, a: Array, b: Array) -> Array:
        program = subject.compile(operator.matmul, [a.shape, b.shape], row.dtype)
        key = row.dtype, row.mode
        if key not in self.peaks:
            self.bandwidths = self.bandwidths or roofline.measure_bandwidths(subject, self.seconds)
            self.peaks[key] = roofline.measure_peak(subject, row.dtype, self.seconds)
        bound = subject.bind(program, [a, b])
        row.workspace_bytes = program.plan().arena_bytes
        row.times = time_runs(bound, self.seconds)
        self.peaks[key] = max(self.peaks[key], row.shape.flops / min(row.times))
        result = np.array(bound.outputs["output"].numpy())
        for neighbour in cliffs.neighbours(row.shape) if self.probes_cliffs else ():
            with _recording([row], f"its neighbour {neighbour}: "):
                row.found_cliffs += self._probe(subject, row, bound, neighbour, [a, b])
        return result

    def _probe(
        self, subject: Subject, row: Row, own: BoundProgram, near: Shape, operands: list[Array]
    ) -> list[cliffs.Cliff]:
        sizes = near.matrices[:2]
        program = subject.compile(operator.matmul, sizes, row.dtype)
        other = subject.bind(program, list(map(np.resize, operands, sizes)))

        def timer(bound: BoundProgram) -> cliffs.Timer:
            return lambda: min(time_runs(bound, self.seconds / 50, fewest=1))

        cliff = cliffs.find_cliff(row.shape, timer(own), near, timer(other))
        return [cliff] if cliff else []

    def _judge(
        self, results: list[tuple[Row, Array]], a: Array, b: Array, expected: list[Array]
    ) -> None:
        operands = [self.subjects[0].as_multiplied(operand) for operand in (a, b)]
        errors = accuracy.errors_of([result for _, result in results], *operands)
        expected_errors = accuracy.errors_of(expected, *operands) if expected else []
        for (row, result), error in zip(results, errors, strict=True):
            row.error = error
            if expected:
                row.expected_error = expected_errors[0]
                row.differences = accuracy.count_differences(result, expected[0])
        if self.save_to:
            named = {f"output-{row.mode}": result for row, result in results}
            folder = self.save_to / f"{row.shape}-{row.dtype}"
            arrays.save_matrices(folder, {"input1": a, "input2": b, **named})


@contextlib.contextmanager
def _recording(rows: Sequence[Row], prefix: str = "") -> Iterator[None]:
    try:
        yield
    except (OpGraphError, MemoryError) as error:
        if isinstance(error, OpGraphError):
            error.call = ""  # it would name a line of this module
        for row in rows:
            row.failure = row.failure or prefix + " ".join((str(error) or repr(error)).split())
