"""The README and the docs: their code runs as a reader would run it, and their links lead on."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx.parser
import pytest
import safetensors.numpy

import write_reference
from opgraph import cli
from standin.building import VENDORS
from support import noise

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
MODEL = """
    <ir_version: 10, opset_import: ["": 20]>
    sample (float[batch, sequence_length] x) => (float[batch, sequence_length] y) { y = Relu (x) }
"""
SCRIPT = """
import numpy, opgraph
from opgraph import ops
model = opgraph.Model()
model.output("y", ops.gelu(model.input("x", (4,))))
model.compile().run({"x": numpy.ones(4)})
"""
# These take long, or need a card or a plugin. They are parsed here, and run by their own tests.
PARSED_ONLY = r"opgraph (doctor|build-backend|check-backend (?!cpu)|gemm($| \d))"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)


def commands(page):
    typed = re.findall(r"^\$ (.*)", "".join(blocks(page, "console")), re.M)
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").replace("&&", "\n").splitlines()
    return [words for line in [*lines, *typed] if (words := shlex.split(line, comments=True))]


def each(pages):
    return pytest.mark.parametrize("page", list(pages), ids=lambda page: page.name)


@pytest.fixture
def readers_files(tmp_path, monkeypatch):
    """A working folder with the files that the pages take the reader to have."""
    monkeypatch.chdir(tmp_path)
    for name in ("model", "minilm", "ffn"):
        onnx.save(onnx.parser.parse_model(MODEL), f"{name}.onnx")
    Path("my_model.py").write_text(SCRIPT)
    Path("shapes.csv").write_text("m,k,n\n3,4,5\n")
    Path("checkpoint").mkdir()
    weights = {"model.embed_tokens.weight": noise(100, 16), "model.norm.weight": noise(16)}
    safetensors.numpy.save_file(weights, "checkpoint/model.safetensors")
    left, right = noise(3, 4), noise(4, 5)
    for name, array in {"input1": left, "input2": right, "output": left @ right}.items():
        np.save(name, array)


def run_python(page):
    script = "\n".join([*blocks(page, "python"), "print('done')"])
    done = subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, check=True)
    assert done.stdout.endswith(b"done\n")


@each(page for page in PAGES if blocks(page, "python") and page.stem not in VENDORS)
def test_python_runs(page, readers_files):
    run_python(page)


def test_python_runs_on_the_backend_of_its_page(vendor, readers_files):
    if vendor not in VENDORS:
        pytest.skip("it has no page of its own")
    run_python(ROOT / f"docs/{vendor}.md")


@each(filter(commands, PAGES))
def test_commands_run(page, readers_files):
    for words in commands(page):
        line = shlex.join(words)
        if re.match(PARSED_ONLY, line):
            cli.parser().parse_args(words[1:])
        elif words[0] == "opgraph":
            quickly = ["--seconds=0.001"] if words[1] == "gemm" else []
            assert cli.main([*words[1:], *quickly]) == 0, line
        elif words[-2:] == ["python", "my_model.py"]:
            variables = dict(word.split("=", 1) for word in words[:-2])
            subprocess.run([sys.executable, words[-1]], env=os.environ | variables, check=True)
        elif words[0] == "make":
            assert f"\n{words[1]}:" in (ROOT / "Makefile").read_text(), line
        elif script := re.search(r"python ((?:benchmarks|examples|tools)/\S+)(.*)", line):
            path = ROOT / script[1]  # it downloads or times, and a sibling may hold its options
            source = "".join(each.read_text() for each in [path, *path.parent.glob("*.py")])
            assert all(f'"{flag}"' in source for flag in re.findall(r"--[\w-]+", script[2])), line


@each(PAGES)
def test_no_block_escapes_these_tests(page):
    languages = set(re.findall(r"^```(\w*)\n.*?^```", page.read_text(), re.S | re.M))
    assert languages <= {"python", "sh", "console", "text", "c"}
    sources = "".join(path.read_text() for path in ROOT.glob("examples/**/*.c"))
    assert all(block in sources for block in blocks(page, "c")), "C is quoted from an example"


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@each(PAGES)
def test_links_and_paths_lead_somewhere(page):
    text = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.S | re.M)
    for target, anchor in re.findall(r"\]\((?!https:)([^#)]*)#?([^)]*)\)", text):
        path = page.parent / target if target else page
        assert path.exists() and (not anchor or anchor in anchors(path)), f"{target}#{anchor}"
    named = re.findall(r"`((?:backends|benchmarks|examples|opgraph|tests|tools)/[\w./]*)[` ]", text)
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_the_generated_docs_are_current():
    stale = [
        path.name for path, text in write_reference.pages().items() if path.read_text() != text
    ]
    assert stale == [], "run tools/write_reference.py"
