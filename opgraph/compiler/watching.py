"""What each pass did, in logs and in dumps."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from pathlib import Path

from opgraph import logs
from opgraph.errors import ArgumentError
from opgraph.folders import new_folder
from opgraph.ir.graph import Graph, Node
from opgraph.ir.text import printable, tally

_log = logs.Log("opgraph.compiler.pipeline")


class Watcher:
    """Runs the passes of one compilation. With a `dump_dir`, it makes a new folder in that."""

    def __init__(self, graph: Graph, dump_dir: str | None = None) -> None:
        self.folder: Path | None = None
        self._dump_dir, self._dumps = dump_dir, 0
        self._dump("input", graph)

    def run(
        self,
        name: str,
        function: Callable[..., Graph],
        graph: Graph,
        *more: object,
        **named: object,
    ) -> Graph:
        start = time.perf_counter()
        result = function(graph, *more, **named)
        milliseconds = (time.perf_counter() - start) * 1e3
        counts = len(graph.nodes), len(result.nodes)
        title = printable(graph.name)
        _log.info("%s: %s took %d nodes to %d in %.2f ms", title, name, *counts, milliseconds)
        _log.debug("after %s:\n%s", name, result)
        if (own_log := logs.Log(function.__module__)).shows(logs.INFO):
            _log_changes(own_log, title, graph, result)
        self._dump(name, result)
        return result

    def _dump(self, name: str, graph: Graph) -> None:
        if self._dump_dir is None:
            return
        try:
            parent = Path(self._dump_dir).absolute()
            self.folder = self.folder or new_folder(parent, f"graph_{graph.name}")
            path = self.folder / f"{self._dumps:02}_{name}.txt"
            path.write_text(graph.text(with_origins=True) + "\n", "utf-8")
        except OSError as error:
            raise ArgumentError(
                f"expected a folder that can be written in dump_graphdef_dir "
                f"(OPGRAPH_DUMP_GRAPHDEF_DIR), found {self._dump_dir!r}: {error.strerror}"
            ) from None
        self._dumps += 1


def _log_changes(log: logs.Log, title: str, before: Graph, after: Graph) -> None:
    changes = {"removed": _only_in(before, after), "added": _only_in(after, before)}
    parts = [f"{verb} {_kinds(nodes)}" for verb, nodes in changes.items() if nodes]
    log.info("%s: %s", title, "; ".join(parts) or "changed nothing")
    if log.shows(logs.DEBUG):
        for verb, nodes in changes.items():
            for node in nodes:
                log.debug("%s", printable(f"{verb} {node.operation} for {node}"))


def _only_in(graph: Graph, other: Graph) -> list[Node]:
    """A node whose inputs were merely renamed is still the same node."""
    others = {node.outputs: node.operation for node in other.nodes}
    return [node for node in graph.nodes if others.get(node.outputs) is not node.operation]


def _kinds(nodes: Iterable[Node]) -> str:
    return printable(tally(node.operation.name for node in nodes))
