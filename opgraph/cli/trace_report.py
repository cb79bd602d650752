"""The text that `opgraph trace` prints."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from opgraph.formatting import Rows, format_bytes, table
from opgraph.ir.text import printable
from opgraph.tracing.analysis import Analysis
from opgraph.tracing.events import Event, metadata
from opgraph.tracing.findings import Finding
from opgraph.tracing.memory import Usage
from opgraph.tracing.reader import Log

_OPS_SHOWN = 10
_FINDINGS_SHOWN = 50
_DETAILS = {
    "memory_addr": "at",
    "memory_size": "bytes",
    "src_addr": "from",
    "tensor_id": "tensor",
    "input_tensor_ids": "reads",
    "output_tensor_ids": "writes",
    "event_handle": "event",
    "role": "role",
    "purpose": "for",
    "desc": "as",
    "run_id": "run",
    "description": "because",
}


def write_report(log: Log, analysis: Analysis) -> str:
    sections: Mapping[str, Rows] = {
        "Summary": [*_summary(log, analysis)],
        "Events": [(count, kind) for kind, count in analysis.events.most_common()],
        "Most launched": [(count, op) for op, count in analysis.kernels.most_common(_OPS_SHOWN)],
        "Copied": [(kind, format_bytes(size)) for kind, size in analysis.copied_bytes.items()],
        **{f"Memory of {name}": [*_memory(usage)] for name, usage in analysis.memory.items()},
    }
    blocks = [f"{printable(title)}\n{table(rows)}" for title, rows in sections.items() if rows]
    findings = analysis.findings
    lines = [f"Findings: {len(findings) or 'none'}", *map(_finding, findings[:_FINDINGS_SHOWN])]
    if len(findings) > _FINDINGS_SHOWN:
        lines.append(f"  and {len(findings) - _FINDINGS_SHOWN} more, which --json lists")
    return "\n\n".join(filter(None, [*blocks, "\n".join(_notes(log, analysis)), "\n".join(lines)]))


def event_table(events: Sequence[Event]) -> str:
    if not events:
        return "No event matches."
    names = ("timestamp_ns", "event_type", "stream_id", "node_name", "op_name")
    rows = [[*(event.get(name, "") for name in names), _details(event)] for event in events]
    return table([("time (ns)", "event", "stream", "node", "op", ""), *rows])


def _details(event: Event) -> str:
    fields = metadata(event) | event
    if "description" in fields:
        fields["description"] = str(fields["description"]).partition("\n")[0]
    return ", ".join(f"{word} {fields[name]}" for name, word in _DETAILS.items() if name in fields)


def _summary(log: Log, analysis: Analysis) -> Iterator[tuple[str, str]]:
    yield "events", f"{analysis.events.total():,}, and {analysis.dropped:,} dropped"
    if analysis.first_ns is not None and analysis.last_ns is not None:
        milliseconds, rest = divmod(analysis.last_ns - analysis.first_ns, 1_000_000)
        length = f"{milliseconds:,}.{rest // 1000:03} ms"
        yield "time", f"{length}, from {analysis.first_ns} to {analysis.last_ns} ns"
    if runs := analysis.events["run_begin"]:
        yield "runs", f"{runs:,}, of which {analysis.failed_runs:,} failed"
    if analysis.sessions > 1:
        yield "starts", f"{analysis.sessions}, each checked by itself"
    if log.other_lines:
        yield "other lines", f"{log.other_lines:,}"


def _memory(usage: Usage) -> Iterator[tuple[str, str]]:
    yield "tensors", f"{usage.allocations:,} allocated, {usage.frees:,} freed"
    at_node = f", at node {usage.peak_node!r}" if usage.peak_node else ""
    yield "peak", format_bytes(usage.peak) + at_node
    if usage.peak_reserved:
        yield "peak of pools", format_bytes(usage.peak_reserved)
    alive = [f"{format_bytes(size)} ({role})" for role, size in usage.alive_at_end.most_common()]
    yield "alive at the end", ", ".join(alive) or "nothing"
    if usage.fragmentation is not None:
        yield "fragmentation", f"{usage.fragmentation:.0%}"


def _notes(log: Log, analysis: Analysis) -> Iterator[str]:
    if log.damaged_lines:
        yield printable(f"Lines that cannot be read: {log.damaged_lines:,} ({log.first_damage}).")
    if analysis.dropped and not analysis.sees_host_waits:
        yield "Events are missing. In this format, a finding may come from the lack of one."
    elif analysis.dropped:
        yield (
            "Events are missing, so peaks are too low and nothing is checked across a gap. "
            "If they were dropped, raise OPGRAPH_TELEMETRY_BUFFER_SIZE."
        )
    is_race = any(finding.kind == "unordered_use" for finding in analysis.findings)
    if is_race and not analysis.sees_host_waits:
        yield "This format need not log the host's waits, and one of them may order these streams."


def _finding(finding: Finding) -> str:
    subject = [f"node {finding.node!r}"] if finding.node else []
    subject += [f"at {finding.location}"] if finding.location else []
    subject += [f"({finding.count:,} times)"] if finding.count > 1 else []
    title = ": ".join(filter(None, (finding.kind.replace("_", " "), " ".join(subject))))
    return "  " + "\n    ".join(map(printable, (title, *finding.message.split("\n"))))
