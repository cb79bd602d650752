"""Settings: their values and errors, graph dumps, the optimiser's switch, and log levels."""

import json
import logging
import math
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import backends
import opgraph as og
from opgraph import ops, settings
from opgraph.cli import main
from opgraph.runtime.backend import backend_class, installed_backends

ROOT = Path(__file__).parent.parent
CORE = [each for group in settings.GROUPS.values() for each in group]
OWN = [each for name in installed_backends() for each in backend_class(name).settings]
NASTY = '../"a"\n\x1b[31m<b>$(x)'


def spelled_gelu(name="net", also_output=False):
    model = og.Model(name)
    x = model.input("x", ("n", 8), "float32")
    curve = ops.erf(x / math.sqrt(2))
    model.output("y", 0.5 * x * (1 + curve))
    if also_output:
        model.output("curve", curve)
    return model


@pytest.fixture
def levels():
    """`vmodule` lasts for the process."""
    yield
    for name in list(logging.root.manager.loggerDict):
        if name.startswith("opgraph."):
            logging.getLogger(name).setLevel(logging.NOTSET)


def test_an_option_beats_our_variable_which_beats_a_backends(monkeypatch):
    musa, cpu, size = backend_class("musa"), backend_class("cpu"), settings.TELEMETRY_BUFFER_SIZE
    monkeypatch.setenv("MUSA_TELEMETRY_BUFFER_SIZE", " 50000 ")
    monkeypatch.setenv("OPGRAPH_TELEMETRY_BUFFER_SIZE", "")
    assert (cpu.setting(size), musa.setting(size)) == (10_000, 50_000)
    monkeypatch.setenv("OPGRAPH_TELEMETRY_BUFFER_SIZE", "7")
    assert (musa.setting(size), musa.setting(size, {size.name: np.int64(3)})) == (7, 3)
    assert (cpu.setting(settings.CAPTURE), musa.setting(settings.CAPTURE)) == (True, False)


@pytest.mark.parametrize("setting", CORE + OWN, ids=lambda each: each.stem)
def test_a_bad_value_is_an_error_that_names_the_setting(setting, monkeypatch):
    with pytest.raises(og.ArgumentError, match=f"for {setting.name}, found 2.5"):
        setting.read(2.5)
    if setting.kind is not settings.PATH:
        monkeypatch.setenv(f"MUSA_{setting.stem}", "-1")
        with pytest.raises(og.ArgumentError, match=f"in MUSA_{setting.stem}, found '-1'"):
            setting.read(None, ["MUSA_"])


def test_every_variable_in_the_source_is_declared():
    sources = [*ROOT.glob("opgraph/**/*.py"), *ROOT.glob("backends/**/*.py")]
    named = {name for p in sources for name in re.findall(r"OPGRAPH_\w+", p.read_text())}
    prefixes = {name for name in named if name.endswith("_")}
    assert named - prefixes <= {each.variable for each in CORE + OWN}


def test_the_graph_is_dumped_after_each_pass(tmp_path, monkeypatch):
    monkeypatch.setenv("OPGRAPH_DUMP_GRAPHDEF_DIR", str(tmp_path / "new"))
    assert spelled_gelu().compile().dump_folder is None
    monkeypatch.setenv("OPGRAPH_DUMP_GRAPHDEF", "true")
    folders = [spelled_gelu().compile(verify=verify).dump_folder for verify in (False, True)]
    assert folders == sorted((tmp_path / "new").iterdir())
    files = sorted(folders[0].iterdir())
    names = [path.stem.partition("_")[2] for path in files]
    assert names[0] == "input" and set(og.PASSES) - set(names) == {"pack"}
    has_erf = ["= erf" in path.read_text() for path in files]
    assert has_erf.index(False) == names.index("gelu")
    assert f"(erf) at {__file__}:" in files[-1].read_text()


@pytest.mark.parametrize("name", [NASTY, "长" * 300, "\udc80"], ids=["marks", "long", "surrogate"])
def test_a_name_stays_text_in_dumps_and_logs(tmp_path, name, caplog, levels):
    model = og.Model(name)
    model.output(name + "y", -model.input(name, (2,), "float32"))
    program = model.compile(dump_graphdef=True, dump_graphdef_dir=tmp_path, vmodule="*=2")
    program.plan()
    assert [program.dump_folder] == list(tmp_path.iterdir())
    assert re.fullmatch(r"graph_[\w.]+", program.dump_folder.name)
    lines = (program.dump_folder / "00_input.txt").read_text("utf-8").splitlines()
    assert len(lines) == 3
    assert all(line.isprintable() for line in lines + "\n".join(caplog.messages).splitlines())


@backends.only("musa")[0]
def test_musa_reads_the_originals_names(vendor, tmp_path, monkeypatch):
    monkeypatch.setenv("MUSA_DUMP_GRAPHDEF", "1")
    monkeypatch.setenv("MUSA_DUMP_GRAPHDEF_DIR", str(tmp_path))
    monkeypatch.setenv("MUSA_DISABLE_GRAPPLER", "1")
    on_cpu, on_musa = spelled_gelu().compile(), spelled_gelu().compile(vendor)
    assert (len(on_cpu.graph.nodes), len(on_musa.graph.nodes)) == (1, 5)
    assert (on_cpu.dump_folder, on_musa.dump_folder.parent) == (None, tmp_path)


def test_bench_lists_the_dumps(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPGRAPH_DUMP_GRAPHDEF", "1")
    model = '<ir_version: 8, opset_import: ["": 17]> m (float[2] x) => (float[2] y) { y = Neg(x) }'
    onnx.save(onnx.parser.parse_model(model), "m.onnx")
    assert main(["bench", "m.onnx", "--bs", "1"]) == 0
    (report,) = tmp_path.rglob("run_report.json")
    dump = json.loads(report.read_text())["results"][0]["graph_dump"]
    assert dump["enabled"] and "= neg" in Path(dump["files"]["00_input"]).read_text()


def test_a_dump_folder_that_cannot_be_made_is_an_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(og.ArgumentError, match=r"dump_graphdef_dir.*file"):
        spelled_gelu().compile(dump_graphdef=True, dump_graphdef_dir=tmp_path / "file")


@pytest.mark.parametrize("verify", [False, True])
def test_the_optimiser_can_be_switched_off(monkeypatch, verify):
    plain = str(spelled_gelu().compile(optimize=False).graph)
    monkeypatch.setenv("OPGRAPH_DISABLE_GRAPPLER", "1")
    program = spelled_gelu().compile(verify=verify)
    assert str(program.graph) == plain
    assert len(spelled_gelu().compile(disable_grappler=False).graph.nodes) == 1
    found = program.run({"x": np.ones((1, 8), np.float32)})["y"]
    np.testing.assert_allclose(found, 0.5 * (1 + math.erf(0.5**0.5)), 1e-6)


def test_a_pass_says_what_it_did_and_why_not(caplog, levels):
    spelled_gelu().compile(vmodule="gelu=1")
    assert caplog.messages == ["net: removed divide, erf, 2 multiply, add; added gelu"]
    caplog.clear()
    spelled_gelu(also_output=True).compile(vmodule="passes.*=0, gel?=2")
    assert {record.name for record in caplog.records} == {"opgraph.compiler.passes.gelu"}
    assert re.match(r"left a gelu at .*test_settings.py.*is needed outside it", caplog.messages[0])
    assert caplog.messages[-1] == "net: changed nothing"


def test_an_unknown_module_is_an_error():
    with pytest.raises(og.ArgumentError, match=r"gelu.*pipeline.*VMODULE.*found 'gelu_fusion'"):
        spelled_gelu().compile(vmodule="gelu_fusion=1")


def test_logs_reach_stderr_in_a_program_that_sets_up_no_logging(monkeypatch):
    monkeypatch.setenv("OPGRAPH_VMODULE", "pipeline=1")
    code = """if True:
        import opgraph as og
        model = og.Model("m")
        model.output("y", -abs(model.input("x", (2,), "float32")))
        model.compile(), model.compile()"""
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert printed.count("[opgraph.compiler.pipeline] m: fuse took 2 nodes to 1 in") == 2
