"""Choosing the checks and running them."""

from __future__ import annotations

import contextlib
import fnmatch
import functools
import io
import os
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from opgraph.errors import ArgumentError, UnsupportedError
from opgraph.testing.behaviour import behaviour_checks
from opgraph.testing.journal import Journal
from opgraph.testing.operations import check_case
from opgraph.testing.report import CheckFailedError, NotOfferedError, Report, Result
from opgraph.testing.subject import Subject
from opgraph.testing.table import ROWS

Check = Callable[[Subject], None]

_LOCATION = re.compile(r"(?<=\)) at .+?:\d+")
"""Where a node was made, which here is only the line that called the suite."""


def check_backend(
    backend: str,
    *,
    only: str | Iterable[str] = (),
    report: str | os.PathLike[str] | None = None,
    progress: Callable[[int, int, str], None] | None = None,
    **options: Any,
) -> Report:
    """Run the conformance suite on a device, such as "cpu" or "ascend:1".

    `only` selects checks by patterns such as "matmul" or "*/float16". `report` is a JSON file to
    write. `progress` gets the numbers done and in all, and the next check's name. Other options go
    to `Model.compile`. A backend or device that cannot be opened raises BackendError.
    """
    checks = _selected([only] if isinstance(only, str) else list(only))
    subject = Subject(backend, options)
    about, results = subject.describe(), list[Result]()
    with contextlib.closing(io.BytesIO() if report is None else open(report, "wb")) as file:
        journal = Journal(file, about)
        for name, check in checks.items():
            if progress:
                progress(len(results), len(checks), name)
            journal.begin(name)
            results.append(_outcome(name, check, subject))
            journal.record(results[-1])
        finished = Report(about, results)
        journal.finish(finished.verdict)
    return finished


def _all_checks() -> Iterator[tuple[str, Check]]:
    for row in ROWS:
        for case in row.cases():
            yield case.name, functools.partial(check_case, case)
    yield from behaviour_checks()


def _selected(patterns: list[str]) -> dict[str, Check]:
    checks = dict(_all_checks())
    chosen = set()
    for pattern in patterns:
        matches = {*fnmatch.filter(checks, pattern), *fnmatch.filter(checks, f"{pattern}/*")}
        if not matches:
            raise ArgumentError(
                "expected a pattern that matches a check, such as 'matmul', '*/float16' or "
                f"'streams'; found {pattern!r}"
            )
        chosen |= matches
    return {name: check for name, check in checks.items() if name in chosen or not patterns}


def _outcome(name: str, check: Check, subject: Subject) -> Result:
    try:
        check(subject)
    except UnsupportedError as error:
        return Result(name, "declined", "; ".join(dict.fromkeys(why for _, why in error.reasons)))
    except NotOfferedError as error:
        return Result(name, "not offered", str(error))
    except CheckFailedError as error:
        return Result(name, "failed", str(error))
    except Exception as error:  # a backend's Python half can raise anything
        return Result(name, "failed", f"{type(error).__name__}: {_LOCATION.sub('', str(error))}")
    return Result(name, "passed")
