"""How checks end, and the text that sums them up."""

from __future__ import annotations

import contextlib
import itertools
import textwrap
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal

import attrs

from opgraph.ir import dtypes

Status = Literal["passed", "declined", "not offered", "failed", "crashed"]

_WIDTH = 100
_MOST_SHOWN, _MOST_ALIKE = 30, 3
_LEGEND = "+ passed   ~ partly declined   - declined   F failed   . no such case"


class CheckFailedError(Exception):
    """The backend did something wrong."""


class NotOfferedError(Exception):
    """The check needs an optional slot that the backend lacks."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise CheckFailedError(message)


def require_error(what: str, kind: type[Exception], action: Callable[[], object]) -> str:
    """The text of the error that `action` must raise."""
    try:
        action()
    except kind as error:
        return str(error)
    except Exception as error:
        raise CheckFailedError(f"{what}: expected {kind.__name__}, found {error!r}") from None
    raise CheckFailedError(f"{what}: expected {kind.__name__}, found no error")


@contextlib.contextmanager
def explained(circumstances: str) -> Iterator[None]:
    try:
        yield
    except CheckFailedError as failure:
        raise CheckFailedError(f"{circumstances}: {failure}") from None


@attrs.frozen
class Result:
    name: str
    """"op/dtype/variant", or "topic/check" for a check of behaviour."""
    status: Status
    detail: str = ""


@attrs.frozen(repr=False)
class Report:
    """`print(report)` gives the support matrix, the failures and the verdict."""

    about: Mapping[str, Any]
    """Versions, and what the backend says of itself and its device."""
    results: Sequence[Result]

    @property
    def failures(self) -> list[Result]:
        return [result for result in self.results if result.status == "failed"]

    @property
    def passed(self) -> bool:
        """Nothing failed, and something ran."""
        return not self.failures and any(result.status == "passed" for result in self.results)

    @property
    def verdict(self) -> str:
        counts = Counter(result.status for result in self.results)
        summary = ", ".join(f"{count} {status}" for status, count in counts.most_common())
        return f"{self.about['device']} {'conforms' if self.passed else 'FAILS'}: {summary}"

    def __str__(self) -> str:
        parts = self._matrix(), self._behaviour(), self._failures(), [self.verdict]
        return "\n\n".join(filter(None, map("\n".join, parts)))

    def __repr__(self) -> str:
        return f"<Report {self.verdict}>"

    def _matrix(self) -> Iterator[str]:
        """Operations with the same support share a line."""
        cells: dict[str, dict[str, set[Status]]] = defaultdict(lambda: defaultdict(set))
        for result in self.results:
            if result.name.count("/") == 2:
                operation, dtype, _ = result.name.split("/")
                cells[operation][dtype].add(result.status)
        if not cells:
            return
        headings = {name: _abbreviated(name) for name in dtypes.KINDS}
        groups = defaultdict(list)
        for operation, row in cells.items():
            marks = (_mark(row[name]).center(len(short)) for name, short in headings.items())
            groups[" ".join(marks)].append(operation)
        yield " ".join(headings.values())
        for line, operations in groups.items():
            yield from _wrapped(f"{line}  ", " ".join(operations))
        yield _LEGEND

    def _behaviour(self) -> Iterator[str]:
        checks = (result for result in self.results if result.name.count("/") == 1)
        for topic, results in itertools.groupby(checks, _topic):
            by_status = defaultdict(list)
            for result in results:
                by_status[result.status].append(result.name.split("/")[1])
            text = "; ".join(f"{status}: {' '.join(names)}" for status, names in by_status.items())
            yield from _wrapped(f"{topic:<9}", text)

    def _failures(self) -> Iterator[str]:
        """One broken kernel fails many cases alike, so an operation shows only its first few."""
        failures = self.failures
        groups = itertools.groupby(failures, _topic)
        firsts = (result for _, group in groups for result in itertools.islice(group, _MOST_ALIKE))
        shown = list(itertools.islice(firsts, _MOST_SHOWN))
        for result in shown:
            yield f"FAILED {result.name}"
            yield from _wrapped("  ", result.detail)
        if len(failures) > len(shown):
            yield f"and {len(failures) - len(shown)} more"


def _topic(result: Result) -> str:
    return result.name.partition("/")[0]


def _abbreviated(dtype: str) -> str:
    return dtype.replace("uint", "u").replace("int", "i").replace("float", "f")


def _mark(statuses: set[Status]) -> str:
    if "failed" in statuses:
        return "F"
    if "declined" in statuses:
        return "~" if "passed" in statuses else "-"
    return "+" if statuses else "."


def _wrapped(lead: str, text: str) -> list[str]:
    return textwrap.wrap(text, _WIDTH, initial_indent=lead, subsequent_indent=" " * len(lead))
