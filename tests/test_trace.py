"""`opgraph trace` on logs written by hand: reading, each check, the backtraces and the export."""

import itertools
import json
import random
import re

import networkx
import pytest

import opgraph as og
from opgraph.cli import main
from opgraph.tracing import backtrace
from opgraph.tracing.analysis import analyse
from opgraph.tracing.reader import Log

HOSTILE = "a\"'<script>&amp;\n\x1b[31m\x00\u202e\ud800好"
ORIGINAL = """\
test_matmul (ops.MatMulTest) ... {not json}
[MUSA_TELEMETRY] {"timestamp_ns":1000,"event_type":"tensor_allocate","correlation_id":0,"device_id":0,"stream_id":100,"thread_id":7,"memory_addr":"0x7f1234560000","memory_size":2048,"tensor_id":3,"op_name":"Allocate"}
..[MUSA_TELEMETRY] {"timestamp_ns":1100,"event_type":"kernel_launch","correlation_id":1,"device_id":0,"stream_id":100,"thread_id":7,"op_name":"MatMul","input_tensor_ids":[1,2],"output_tensor_ids":[3]}ok
{"level": "info", "message": "another program's JSON"}
[MUSA_TELEMETRY] {"timestamp_ns":1200,"event_type":"event_record","correlation_id":2,"device_id":0,"stream_id":100,"thread_id":7,"event_handle":"0x7f1000","op_name":"EventRecord"}
[MUSA_TELEMETRY] {"timestamp_ns":1300,"event_type":"event_wait","correlation_id":3,"device_id":0,"stream_id":200,"thread_id":7,"event_handle":"0x7f1000","source_stream_id":100,"op_name":"EventWait"}
[MUSA_TELEMETRY] {"timestamp_ns":1400,"event_type":"memcpy_d2h","correlation_id":4,"device_id":0,"stream_id":200,"thread_id":7,"memory_addr":"0x7f6000000000","memory_size":512,"metadata":{"src_addr":"0x7f1234560000"},"op_name":"MemcpyD2H"}
[MUSA_TELEMETRY] {"timestamp_ns":1500,"event_type":"tensor_free","correlation_id":5,"device_id":0,"stream_id":0,"thread_id":7,"memory_addr":"0x7f1234560000","memory_size":2048,"op_name":"Free"}
[MUSA Telemetry] Shutdown. Events logged: 6, Events dropped: 0
"""  # noqa: E501


def event(kind, stream=1, node=None, metadata=None, **fields):
    named = {"node_name": node, "metadata": metadata}
    given = {name: value for name, value in named.items() if value}
    return {"event_type": kind, "stream_id": stream, "process_id": 1, **given, **fields}


def held(kind, start, size, node=None, tensor=None, **metadata):
    fields = {"tensor_id": tensor} if tensor else {}
    return event(kind, 0, node, metadata, memory_addr=hex(start), memory_size=size, **fields)


def weight(tensor, start, size=16):
    return held("tensor_allocate", start, size, tensor=tensor, role="weight")


def launch(node, stream, reads=(), writes=(), **metadata):
    ids = {"input_tensor_ids": list(reads), "output_tensor_ids": list(writes)}
    return event("kernel_launch", stream, node, metadata, run_id=1, **ids)


def on_event(verb, stream, handle="0xe"):
    return event(f"event_{verb}", stream, event_handle=handle)


def numbered(events):
    return [each | {"correlation_id": n, "timestamp_ns": 10 * n} for n, each in enumerate(events)]


def found(*events):
    return [(each.kind, each.node) for each in analyse(numbered(events)).findings]


@pytest.fixture
def trace(tmp_path, capsys):
    def run(content, *flags):
        if isinstance(content, list):
            content = "".join(json.dumps(each) + "\n" for each in content)
        path = tmp_path / "log.jsonl"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        status = main(["trace", str(path), *map(str, flags)])
        return status, "".join(capsys.readouterr())

    return run


def test_the_originals_log_is_read_among_other_output(trace):
    status, printed = trace(ORIGINAL, "--json")
    result = json.loads(printed)
    assert (status, result["findings"], result["other_lines"], result["dropped"]) == (0, [], 2, 0)
    assert (result["kernels"], result["copied_bytes"]) == ({"MatMul": 1}, {"memcpy_d2h": 512})
    assert result["memory"]["device 0"]["peak"] == 2048


@pytest.mark.parametrize(
    "lacks, expected",
    [
        ("event_record", ("wait_without_record", "")),
        ("event_wait", ("unordered_use", "MatMul")),
        ("tensor_free", ("leak", "")),
    ],
)
@pytest.mark.parametrize("numbers", ["012345", "021435", "123456", "000000"])
def test_faults_in_the_originals_log(trace, lacks, expected, numbers):
    text = re.sub(r'(?<="correlation_id":)\d', lambda old: numbers[int(old[0])], ORIGINAL)
    status, printed = trace(text.replace(lacks, "custom"), "--json")
    assert json.loads(printed)["dropped"] == 0
    assert (status, [(f["kind"], f["node"]) for f in json.loads(printed)["findings"]]) == (
        3,
        [expected],
    )


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\n\n") + " \n",
        lambda text: text.rstrip(),
        *(lambda text, n=n: text + text[:n] for n in (1, 5, 30, 100)),
    ],
)
def test_a_log_as_it_may_be_saved_reads_like_a_clean_one(trace, change):
    clean = [weight(1, 0), launch("a", 1, writes=[1]), launch("b", 2, [1])]
    text = "".join(json.dumps(each) + "\n" for each in numbered(clean))
    assert trace(change(text)) == trace(text)


def test_a_start_appended_to_a_line_cut_short_is_read(tmp_path):
    whole = '{"timestamp_ns":1,"event_type":"telemetry_start"}\n'
    (tmp_path / "log").write_bytes((whole + whole[:25] + whole).encode() + b"\xff\xfe\n")
    log = Log(tmp_path / "log")
    assert (len(list(log)), log.damaged_lines, log.other_lines) == (2, 1, 1)


@pytest.mark.parametrize("value", [None, "x", -1.5, [None], {"role": 1}, [[]]])
def test_a_field_of_the_wrong_type_is_named_and_crashes_nothing(trace, tmp_path, value):
    good = numbered([weight(1, 0), launch("a", 1, [1], [1]), on_event("wait", 1)])
    for index, name in [(n, name) for n, each in enumerate(good) for name in each]:
        events = [each | {name: value} if n == index else each for n, each in enumerate(good)]
        (tmp_path / "log").write_text("".join(json.dumps(each) + "\n" for each in events))
        analyse(Log(tmp_path / "log"))
    good[0]["memory_addr"] = value
    assert "line 1: expected " in trace(good)[1] and " in memory_addr, found" in trace(good)[1]


@pytest.mark.parametrize(
    "good, bad", [('"0x10"', '"1x10"'), (": 160", ": 1e0"), (": 160", ": 060")]
)
@pytest.mark.parametrize("prefix", ["", "[MUSA_TELEMETRY] "])
def test_a_damaged_line_is_not_taken_for_a_good_one_like_it(tmp_path, good, bad, prefix):
    events = [weight(number, 0x10, 160) for number in range(1000, 3000)]
    lines = [f"{prefix}{json.dumps(each)}\n" for each in events]
    lines[1499] = lines[1499].replace(good, bad)
    (tmp_path / "log").write_text("".join(lines))
    log = Log(tmp_path / "log")
    assert list(log) == events[:1499] + events[1500:]
    assert log.damaged_lines == 1 and log.first_damage.startswith("line 1500: ")


@pytest.mark.parametrize("content", ["", "hello\n", ORIGINAL.encode("utf-16"), "{" + "[" * 10**5])
def test_a_file_without_events_is_an_error_that_costs_no_trace(trace, tmp_path, content):
    (tmp_path / "old").write_text("kept")
    for flags in ([], ["--tensor", 1], ["--perfetto", tmp_path / "old"]):
        status, printed = trace(content, *flags)
        assert status == 1 and "expected telemetry events as JSON Lines in UTF-8" in printed
    assert (tmp_path / "old").read_text() == "kept"
    assert "found the log itself" in trace(ORIGINAL, "--perfetto", tmp_path / "log.jsonl")[1]


def test_the_event_chain():
    first, second = launch("a", 1, writes=[1]), launch("b", 2, [1])
    record, wait, destroy = on_event("record", 1), on_event("wait", 2), on_event("destroy", 0)
    assert found(first, record, wait, second, event("stream_sync", 2), destroy) == []
    assert found(first, record, second) == [("unordered_use", "b")]
    assert found(record, first, wait, second) == [("unordered_use", "b")]
    assert found(first, wait, second) == [("wait_without_record", "b")]
    assert found(first, record, wait, second, destroy) == [("event_destroyed_early", "b")]
    assert found(first, record, destroy, wait, second) == [("event_destroyed_early", "b")]
    assert found(record, destroy, first, record, wait, second) == []


def test_a_kernel_on_a_stream_of_its_own_is_blamed():
    before, after = launch("a", 1, [], [1], step=0), launch("c", 1, [1], [2], step=2)
    own = launch("b", 1, [1], [1], step=1)
    moved = launch("b", 9, [1], [1], step=1, reported=True)
    fork, join = ([on_event("record", a), on_event("wait", b)] for a, b in ((1, 9), (9, 1)))
    end = [event("stream_sync"), event("run_end", run_id=1)]
    assert found(before, own, *fork, moved, *join, after, *end) == []
    for steps in ([moved, *join, after], [*fork, moved, after], [*fork, moved]):
        assert found(before, own, *steps, *end) == [("unordered_use", "b")]


def test_races_agree_with_reachability_in_the_graph_of_the_log():
    rng, outcomes = random.Random(0), set()
    for _ in range(300):
        spans = {n: range(s := rng.randrange(40), s + rng.randint(1, 8)) for n in range(1, 7)}
        events = [weight(n, span.start, len(span)) for n, span in spans.items()]
        graph, last, records, host, uses = networkx.DiGraph(), {}, {}, [], []
        for step in range(14):
            stream, handle = rng.randint(1, 3), rng.choice(["0xa", "0xb"])
            graph.add_edges_from((each, step) for each in [last.get(stream, -1), *host])
            last[stream], choice = step, rng.random()
            if choice < 0.4:
                read, written = rng.sample(sorted(spans), 2)
                events.append(launch(f"n{step}", stream, [read], [written]))
                uses.append((step, set(spans[read]), set(spans[written])))
            elif choice < 0.5:
                events.append(event("stream_sync", stream))
                host.append(step)
            elif choice < 0.7 or handle not in records:
                events.append(on_event("record", stream, handle))
                records[handle] = step
            else:
                events.append(on_event("wait", stream, handle))
                graph.add_edge(records[handle], step)
        expected = {
            ("unordered_use", f"n{b}")
            for (a, read_a, wrote_a), (b, read_b, wrote_b) in itertools.combinations(uses, 2)
            if (wrote_a & (read_b | wrote_b) or read_a & wrote_b)
            and not networkx.has_path(graph, a, b)
        }
        assert set(found(*events)) == expected
        outcomes.add(bool(expected))
    assert outcomes == {False, True}


def test_leaks_and_the_peak():
    def run(number):
        return [
            event("run_begin", run_id=number),
            held("tensor_allocate", 0x100, 40, "big", 10 + number, role="intermediate"),
            held("tensor_free", 0x100, 40, tensor=10 + number),
            held("tensor_allocate", number, 1, "leaky", 20 + number, role="plugin")
            | {"run_id": number},
            *(
                event("device_memory", 1, node, {"taken_bytes": size}, run_id=number)
                for node, size in (("silent", 8), ("cache", 8 * (number == 1)))
            ),
            event("run_end", run_id=number),
        ]

    state = held("tensor_allocate", 0x200, 2, "set up", 2, role="plugin")
    result = analyse(numbered([weight(1, 0x300), state, *run(1), *run(2), *run(3)[:4]]))
    leaks = [(each.kind, each.node, each.count) for each in result.findings]
    assert leaks == [("leak", "leaky", 2), ("leak", "silent", 2)]
    usage = result.memory["device 0"]
    assert (usage.peak, usage.peak_node) == (16 + 2 + 2 + 40, "big")


@pytest.mark.parametrize(
    "taken, share, is_flagged",
    [
        ([(0, 10), (70, 30)], 0, False),
        ([(36, 20), (80, 20)], 0.4, False),
        ([(35, 20), (80, 20)], 25 / 60, True),
        ([(1, 48), (50, 50)], 0.5, False),
    ],
)
def test_fragmentation_is_flagged_above_40_percent(taken, share, is_flagged):
    segments = [held("segment_allocate", start, 100) for start in (0, 1000)]
    result = analyse(segments + [held("block_allocate", *each) for each in taken])
    assert result.memory["device 0"].fragmentation == pytest.approx(share)
    assert [each.kind for each in result.findings] == ["fragmentation"] * is_flagged


def test_processes_and_starts_are_checked_apart():
    first, second = launch("a", 1, writes=[1]), launch("b", 2, [1])
    assert not analyse([first, second | {"process_id": 2}]).findings
    assert not analyse([first, event("telemetry_start"), second]).findings


def test_a_fault_is_still_found_between_gaps():
    events = numbered([launch("x", 1), launch("a", 1, [], [1]), launch("b", 2, [1]), weight(5, 0)])
    result = analyse([*events[1:3], event("telemetry_stop", metadata={"events_dropped": 2})])
    assert (result.dropped, [each.node for each in result.findings]) == (2, ["b"])


def test_backtraces(trace):
    def times(*flags):
        printed = trace(ORIGINAL, *flags, "--json")[1]
        return [json.loads(line)["timestamp_ns"] for line in printed.splitlines()]

    assert times("--address", "0x7f12345601ff") == [1500, 1400, 1100, 1000]
    assert times("--address", "0x7F1234560200") == [1500, 1100, 1000]  # beyond what was copied
    assert times("--address", 0x7F1234560800) == []
    assert times("--tensor", 3) == [1500, 1400, 1100, 1000]
    assert times("--tensor", 3, "--limit", 1) == [1500]
    assert times("--tensor", 2) == [1100]
    assert times("--time", 1100, 1300) == [1100, 1200, 1300]
    assert "found '7f12'" in trace(ORIGINAL, "--address", "7f12")[1]
    with pytest.raises(og.ArgumentError, match="end at or after the start 2, found 1"):
        backtrace.by_time([], 2, 1)


def test_the_export_has_streams_arrows_and_memory(trace, tmp_path):
    assert trace(ORIGINAL, "--perfetto", tmp_path / "out") == (0, "")
    events = json.loads((tmp_path / "out").read_text())["traceEvents"]
    tracks = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    slices = [(e["name"], tracks[e["tid"]], e["ts"], e["dur"]) for e in events if e["ph"] == "X"]
    assert slices[0] == ("MatMul", "device 0 stream 100", 0.1, 0.1)
    assert slices[3] == ("memcpy_d2h", "device 0 stream 200", 0.4, 0.1)
    assert [(e["ph"], e["ts"]) for e in events if "id" in e] == [("s", 0.2), ("f", 0.3)]
    assert [e["args"]["bytes"] for e in events if e["ph"] == "C"] == [2048, 0]


def test_names_stay_text(trace, tmp_path):
    named = {"op_name": HOSTILE, "device": HOSTILE, "tensor_id": 1}
    more = {"description": HOSTILE, "location": HOSTILE, "role": HOSTILE}
    kinds = ("tensor_allocate", "kernel_launch", "dirty_data_detected", "memory_corruption")
    events = numbered([event(kind, 1, HOSTILE, more, **named) for kind in (*kinds, HOSTILE)])
    for flags in ([], ["--json"], ["--tensor", 1], ["--tensor", 1, "--json"]):
        assert all(line.isprintable() for line in trace(events, *flags)[1].split("\n"))
    findings = json.loads(trace(events, "--json")[1])["findings"]
    assert [(f["kind"], f["node"]) for f in findings[:2]] == [
        ("dirty_data", HOSTILE),
        ("memory_corruption", HOSTILE),
    ]
    trace(events, "--perfetto", tmp_path / "out")
    assert HOSTILE in [e["name"] for e in json.loads((tmp_path / "out").read_text())["traceEvents"]]
