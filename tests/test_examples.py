"""The examples, and the import, run as users would run them."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def output_of(*arguments, folder):
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, text=True, check=True).stdout


@pytest.mark.parametrize(
    "name, pattern",
    [
        ("gelu_pipeline", r"1 step.*against float64: \d\.\de-0[67]"),
        ("gelu_atb_style", r"-0\.0455 +0\..*0\.8413 +8\."),
        ("custom_op", r"in numpy.*-1\.7483"),
        ("find_nan", r"outputs are NaN.*\(sqrt\) at \S+find_nan.py:17: made NaN.*fused<"),
        ("embed_sentences", r"faster\?\n +0\.4\d+ +GPUs.*The cat slept.\n$"),
    ],
)
def test_example(name, pattern, tmp_path):
    assert re.search(pattern, output_of(ROOT / f"examples/{name}.py", folder=tmp_path), re.S)


def test_importing_loads_nothing_slow(tmp_path):
    loaded = output_of("-c", "import opgraph, sys; print(*sys.modules)", folder=tmp_path).split()
    assert "opgraph.model" in loaded
    slow = "networkx ml_dtypes onnx opgraph_cpu difflib fractions hashlib logging subprocess"
    assert not {*slow.split(), "opgraph.importers", "opgraph.ops.communicating"} & set(loaded)


def test_every_public_name_loads_and_is_listed(tmp_path):
    script = """
import opgraph
for package in (opgraph, opgraph.ops):
    assert set(dir(package)) >= set(package.__all__) and not hasattr(package, "Path")
    exec(f"from {package.__name__} import *", {})
print(opgraph.Context.__module__, opgraph.ops.resize.__module__)
"""
    modules = output_of("-c", script, folder=tmp_path).split()
    assert modules == ["opgraph.runtime.context", "opgraph.ops.resampling"]
