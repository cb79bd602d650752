"""Small model files, and `opgraph bench` as a function, for the tests of that command."""

import json
from pathlib import Path
from types import SimpleNamespace

import onnx
import onnx.parser
import pytest
from google.protobuf import text_format
from tensorboard.compat.proto import graph_pb2, meta_graph_pb2

from opgraph.cli import main
from opgraph.runtime.program import Program

DENSE = """(float[N, 3] x) => (float[N, 2] y) <float[3, 2] w = {1, 2, 3, 4, 5, 6}> {
    product = MatMul(x, w)
    y = Softmax(product)
}"""
OUTER = """(float[N, 1] x) => (float[N, 1] y) {
    row = Transpose(x)
    square = MatMul(x, row)
    y = MatMul(square, x)
}"""
FLOAT = 'attr { key: "dtype" value { type: DT_FLOAT } }'
SCORES = f"""
    node {{ name: "x" op: "Placeholder" {FLOAT}
        attr {{ key: "shape" value {{ shape {{ dim {{ size: -1 }} dim {{ size: 2 }} }} }} }} }}
    node {{ name: "w" %s {FLOAT} }}
    node {{ name: "y" op: "Mul" input: "x" input: "w"
        attr {{ key: "T" value {{ type: DT_FLOAT }} }} }}
"""


def write_onnx(text=DENSE, name="model.onnx"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    onnx.save(onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 20]> g {text}'), name)
    return name


def write_spec(name="meta_graph_7.spec"):
    """y = x * w, where the variable w has no value."""
    variable = 'op: "VariableV2" attr { key: "shape" value { shape { dim { size: 2 } } } }'
    meta = meta_graph_pb2.MetaGraphDef()
    text_format.Parse(SCORES % variable, meta.graph_def)
    meta.collection_def["input_spec"].node_list.value.append("x:0")
    meta.collection_def["output_spec"].node_list.value.append("y:0")
    return _write(name, meta)


def write_frozen(name, weight):
    tensor = f"dtype: DT_FLOAT tensor_shape {{ dim {{ size: 2 }} }} float_val: {weight}"
    constant = f'op: "Const" attr {{ key: "value" value {{ tensor {{ {tensor} }} }} }}'
    return _write(name, text_format.Parse(SCORES % constant, graph_pb2.GraphDef()))


def _write(name, message):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(message.SerializeToString())
    return name


def read_json(path):
    return json.loads(Path(path).read_text(), parse_constant=pytest.fail)


@pytest.fixture
def bench(tmp_path, monkeypatch, capsys):
    """Runs the command in an empty folder. `runs` has the feeds and outputs of each run."""
    monkeypatch.chdir(tmp_path)
    runs, real = [], Program.run

    def watched(program, feeds, **options):
        outputs = real(program, feeds, **options)
        runs.append(SimpleNamespace(feeds=feeds, outputs=dict(outputs)))
        return outputs

    monkeypatch.setattr(Program, "run", watched)

    def command(*arguments, status=0):
        runs.clear()
        before = set(tmp_path.rglob("run_report.json"))
        found = main(["bench", *map(str, arguments)])
        out, err = capsys.readouterr()
        assert found == status, out + err
        path = next(iter(set(tmp_path.rglob("run_report.json")) - before), None)
        report = path and read_json(path)
        results = report["results"] if path else []
        return SimpleNamespace(
            out=out, err=err, runs=runs[:], path=path, report=report, results=results
        )

    return command
