"""Write the op by backend matrix of docs/backends.md, from each backend's conformance run."""

import json
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from opgraph.ir.dtypes import KINDS

ROOT = Path(__file__).parent.parent
PAGE, BEGIN, END = ROOT / "docs/backends.md", "<!-- tools/write_support.py -->", "<!-- end -->"
BACKENDS = ("cpu", "ascend", "musa", "mlu")


def column(results: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Each op's cell, from the name and status of each check."""
    statuses: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for name, status in results:
        if name.count("/") == 2:
            operation, dtype, _ = name.split("/")
            statuses[operation][dtype].add(status)
    return {operation: _cell(by_dtype) for operation, by_dtype in statuses.items()}


def _cell(by_dtype: dict[str, set[str]]) -> str:
    present = [name for name in KINDS if name in by_dtype]
    taken = [name for name in present if "passed" in by_dtype[name]]
    lacking = [name for name in present if name not in taken]
    mark = "†" if any(by_dtype[name] != {"passed"} for name in taken) else ""
    if not lacking:
        return f"all{mark}"
    if len(lacking) < len(taken):
        return f"all but {' '.join(lacking)}{mark}"
    return (" ".join(taken) or "none") + mark


def published_column(backend: str) -> dict[str, str]:
    table = PAGE.read_text().partition(BEGIN)[2].partition(END)[0].strip().splitlines()[2:]
    rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in table]
    return {name: row[1 + BACKENDS.index(backend)] for row in rows for name in row[0].split(", ")}


def measured_column(backend: str) -> dict[str, str]:
    with tempfile.NamedTemporaryFile(suffix=".json") as report:
        command = [sys.executable, ROOT / "tests/backends.py", backend, "--report", report.name]
        subprocess.run(command, check=True)
        results = json.loads(Path(report.name).read_bytes())["results"]
    return column((result["name"], result["status"]) for result in results)


def main() -> None:
    """The backends named on the command line, by default all, are run again. A new op needs all."""
    fresh = sys.argv[1:] or BACKENDS
    columns = [(measured_column if name in fresh else published_column)(name) for name in BACKENDS]
    groups = defaultdict(list)
    for operation in sorted(columns[0]):
        groups[tuple(cells[operation] for cells in columns)].append(operation)
    rows = [("Ops", *BACKENDS), ("---",) * (1 + len(BACKENDS))]
    rows += [(", ".join(operations), *cells) for cells, operations in groups.items()]
    table = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    before, _, rest = PAGE.read_text().partition(BEGIN)
    PAGE.write_text(f"{before}{BEGIN}\n\n{table}\n\n{rest[rest.index(END) :]}")


if __name__ == "__main__":
    main()
