"""`opgraph inspect`, and the pictures of graphs and arenas."""

import itertools
import os
import subprocess
import sys
import time
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import onnx
import onnx.parser
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import opgraph as og
from opgraph import ops
from opgraph.cli import main
from opgraph.ir.origin import Origin
from opgraph.pictures import arena_svg, graph_svg
from opgraph.pictures.layout import Item, lay_out
from workloads import ffn

HOSTILE = "a\"'<script>&amp;]]>\n\x1b[31m\x00\u202e\ud800好"
SHOWN = "a\"'<script>&amp;]]>\\n\\x1b[31m\\x00\\u202e\\ud800好"


def texts(picture, tag="text"):
    return [element.text for element in ElementTree.fromstring(picture).findall(f".//{{*}}{tag}")]


def rows(report, title):
    (section,) = (block for block in report.split("\n\n") if block.startswith(title))
    return [" ".join(line.split()) for line in section.splitlines()[1:]]


def tags_of(page):
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append(tag)
    parser.feed(page)
    return found


def two_layers(name="x", size="batch"):
    model = og.Model(name)
    x = model.input(name, (size, 8))
    weight = model.constant(np.ones((8, 8), np.float32), name=f"{name}.weight")
    hidden = ops.Gelu()(x @ weight + 1, name=f"{name}.hidden")
    model.output(name, hidden @ weight)
    return model


@pytest.fixture
def path(tmp_path):
    onnx.save(ffn(4, 8, 16)[0], tmp_path / "ffn.onnx")
    return tmp_path / "ffn.onnx"


@pytest.fixture
def inspect(capsys, monkeypatch):
    """Runs the command on a file, or on a model as if `load` had returned it."""

    def run(subject, *flags, status=0):
        if not isinstance(subject, os.PathLike):
            monkeypatch.setattr("opgraph.cli.inspect.load", lambda _, model=subject: model)
            subject = "model.onnx"
        try:
            found = main(["inspect", *map(str, [subject, *flags])])
        except SystemExit as stop:
            found = stop.code
        out, error = capsys.readouterr()
        assert found == status, error
        assert (out, error.count("\n")) == ("", 1) if status else not error
        return out or error

    return run


def test_the_report_of_a_file(inspect, path):
    report = inspect(path)
    assert rows(report, "Inputs") == ["x float32[4, 8]"]
    before = ["3 Add", "2 MatMul", "1 Gelu", "1 LayerNormalization"]
    assert rows(report, "Operations before compilation: 7") == before
    assert "from MatMul, Add, Gelu" in rows(report, "Fused")[0]
    assert {"inputs 128 B", "outputs 128 B"} <= set(rows(report, "Memory"))
    assert "fused" not in inspect(path, "--skip", "fuse,epilogue")
    assert "fused" not in inspect(path, "--skip", "fuse", "--skip", "epilogue")


def test_a_node_that_became_several_counts_once(inspect):
    model = og.Model()
    x = model.input("x", (2, 2))
    with model.builder.standing_for((Origin("dense", "Gemm", "model.onnx"),)):
        model.output("y", x @ x + x)
    assert rows(inspect(model), "Operations before compilation: 1") == ["1 Gemm"]


def test_sizes_default_to_one_and_the_report_says_so(inspect):
    assert rows(inspect(two_layers()), "Sizes") == ["batch 1 (by default; set it with --size)"]
    report = inspect(two_layers(), "--size", "batch=64")
    assert rows(report, "Sizes") == ["batch 64"]
    assert "inputs 2 KiB" in rows(report, "Memory")


def test_a_default_size_that_does_not_fit_points_at_the_flag(inspect):
    model = og.Model()
    model.output("y", model.input("x", (2, "width")) @ np.ones((8, 8), np.float32))
    assert "width defaulted to 1, which --size" in inspect(model, status=1)


def test_state_host_inputs_and_empty_plans(inspect, tmp_path):
    model = og.Model()
    total = model.state("total", ("rows", 4))
    model.update(total, total + 1)
    model.output("head", total[: model.host_input("count")])
    model.output("fixed", model.constant([1.0]))
    for size in (0, 3):
        report = inspect(model, "--size", f"rows={size}", "--svg", tmp_path)
        assert rows(report, "Inputs") == ["count sizes count"]
        assert f"state {16 * size} B" in rows(report, "Memory")
    drawn = texts((tmp_path / "after.svg").read_text())
    assert {"state total", "update total", "input count", "output fixed"} <= set(drawn)


def test_values_and_sizes_specialize_a_model(inspect):
    text = """<ir_version: 10, opset_import: ["": 20]>
        g (float[a, b] x, int64[2] shape) => (y) { r = Reshape (x, shape) y = Squeeze (r) }"""
    model = og.load(onnx.parser.parse_model(text))
    assert "--value NAME=" in inspect(model, status=1)
    assert "y  float32[6]" in inspect(model, "--value=shape=1,-1", "--size=a=2", "--size=b=3")


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        ("--size batch", 2, "expected NAME=N"),
        ("--size batch=-1", 2, "expected NAME=N"),
        ("--size rows=2", 1, "error: expected sizes among ['batch']"),
        (f"--size batch={2**70}", 1, "expected"),
        ("--value x=", 2, "expected NAME=1,2,3"),
        ("--value x=one", 2, "expected NAME=1,2,3"),
        ("--value x=[1],2", 2, "expected NAME=1,2,3"),
        ("--value x=null", 2, "expected NAME=1,2,3"),
        ("--value x=1", 1, "expected no --value"),
        ("--skip nothing", 1, "expected a pass among"),
        ("--backend abacus", 1, "abacus"),
        ("--\x1b[31m", 2, "--\\x1b[31m"),
    ],
)
def test_a_bad_flag_is_one_line(inspect, flags, status, words):
    assert words in inspect(two_layers(), *flags.split(), status=status)


def test_a_bad_path_is_one_line(inspect, path):
    assert "missing.onnx" in inspect(path.with_name("missing.onnx"), status=1)
    assert "page.html" in inspect(path, "--html", path / "page.html", status=1)
    assert path.name in inspect(path, "--svg", path, status=1)
    path.write_bytes(path.read_bytes()[:100])
    inspect(path, status=1)


def test_the_module_runs_and_a_closed_pipe_is_quiet(path):
    command = [sys.executable, "-m", "opgraph", "inspect", path]
    assert b"Memory" in subprocess.run(command, capture_output=True, check=True).stdout
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as pipe:
        assert not subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE).stderr


def test_names_stay_text(inspect, tmp_path):
    page, folder = tmp_path / "page.html", tmp_path / "new" / "folder"
    report = inspect(two_layers(HOSTILE, HOSTILE), "--html", page, "--svg", folder)
    assert SHOWN in report
    assert all(line.isprintable() for line in report.split("\n"))
    for name in ("before", "after", "arena"):
        picture = (folder / f"{name}.svg").read_text("utf-8")
        assert any(SHOWN in hover for hover in texts(picture, "title"))
    markup = page.read_text("utf-8")
    assert all(line.isprintable() for line in markup.split("\n"))
    assert tags_of(markup).count("svg") == 3
    assert not {"script", "link", "img"} & set(tags_of(markup))


def test_a_fused_node_shows_its_members_shape_and_origins():
    picture = graph_svg(two_layers().compile().graph)
    assert {"matmul, add, gelu", "float32[batch, 8]"} <= set(texts(picture))
    (hover,) = (text for text in texts(picture, "title") if "gelu" in text)
    assert f"node 'x.hidden' (gelu) at {__file__}" in hover
    assert "constant x.weight: float32[8, 8]" in hover


def test_the_arena_shows_each_owner_once():
    plan = two_layers().compile(optimize=False).plan(batch=64)
    hovers = texts(arena_svg(plan), "title")
    assert len(hovers) == len({access.owner for access in plan.accesses()})
    assert any("x.hidden: float32[64, 8]\n2 KiB at offset" in hover for hover in hovers)


def test_a_block_that_many_steps_fill_is_named_after_its_tensor():
    model = og.Model()
    x = model.input("x", (64, 8))
    joined = ops.Concat(1)(ops.exp(x), ops.tanh(x), name="joined")
    model.output("y", joined @ np.ones((16, 2), np.float32))
    assert "joined" in texts(arena_svg(model.compile().plan()))


def test_an_empty_model_has_a_picture():
    assert texts(graph_svg(og.Model("empty").graph)) == ["empty: 0 node(s)"]


@settings(max_examples=100)
@given(st.lists(st.tuples(st.integers(20, 200), st.sets(st.integers(1, 20), max_size=3))))
def test_edges_join_adjacent_rows_and_nothing_overlaps(wiring):
    boxes = []
    for width, distances in wiring:
        boxes.append(Item(width, 30, [boxes[-back] for back in distances if back <= len(boxes)]))
    sources = [list(box.sources) for box in boxes]
    layout = lay_out(boxes)
    for box, expected in zip(boxes, sources, strict=True):
        assert [each.sources[0] if each.is_lane else each for each in box.sources] == expected
    items = [*boxes, *layout.lanes]
    for item in items:
        # A lane goes on past its nearer readers.
        assert all(source.first < item.first <= source.last + 1 for source in item.sources)
        assert item.width / 2 <= item.x <= layout.width - item.width / 2
    for a, b in itertools.combinations(items, 2):
        assert a.last < b.first or b.last < a.first or abs(a.x - b.x) > (a.width + b.width) / 2


def test_a_large_graph_with_long_skips_is_quick_and_can_be_capped():
    model = og.Model("deep")
    values = [model.input("x", (4,))]
    for index in range(10_000):
        values.append(values[-1] + values[index // 2])
    model.output("y", values[-1])
    start = time.process_time()
    picture = graph_svg(model.graph)
    assert time.process_time() - start < 10
    assert texts(picture).count("add") == 10_000
    heading, *capped = texts(graph_svg(model.graph, limit=50))
    assert heading == "deep: the first 50 of 10,000 node(s)"
    assert capped.count("add") == 50
    assert "output y" not in capped


def test_the_precision_is_named(path, capsys):
    assert main(["inspect", str(path), "--precision", "float16"]) == 0
    assert capsys.readouterr().out.startswith("workload on cpu:0, float16 precision\n")
