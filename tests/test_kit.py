"""The example backend, `opgraph new-backend`, and the one-op plugins."""

import re
import resource
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from huggingface_hub import hf_hub_download
from scipy.special import erf

import embed_sentences
import opgraph as og
import standin
from backends import build_library
from opgraph.cli import main, new_backend
from plugins import EXAMPLES, Site
from support import assert_close, noise


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def acme(tmp_path_factory):
    return Site(tmp_path_factory.mktemp("acme")).install_example("plugin_backend")


def test_the_example_backend_has_under_500_lines_of_c():
    sources = (EXAMPLES / "plugin_backend").glob("csrc/*")
    lines = [line for path in sources for line in path.read_text().splitlines()]
    assert 0 < len(lines) < 500
    assert max(map(len, lines)) <= 100


MINILM = """
import embed_sentences as example
config, weights = (
    example.hf_hub_download(example.MODEL, name) for name in ("config.json", "model.safetensors")
)
models = {
    "imported": og.load(example.hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")),
    "composed": example.build_model(example.json.load(open(config)), og.open_weights(weights)),
}
results = {}
for name, model in models.items():
    program = model.compile(backend="acme")
    assert program.device.name == "acme:0" and not program.device.host_memory
    assert not program.call(feeds, None, None).plan.host_steps
    *_, results[name] = program.run(feeds).values()
"""


def test_the_example_backend_runs_minilm_with_no_node_on_the_cpu(acme):
    feeds = embed_sentences.Embedder().tokenize(
        ["The cat slept.", "GPUs accelerate deep learning."]
    )
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    (expected,) = onnxruntime.InferenceSession(path).run(None, feeds)
    results = acme.compute(MINILM, **feeds)
    assert abs(results["imported"] - expected).max() < 1e-4
    assert abs(results["composed"] - expected).max() < 1e-4


def test_the_example_backend_serves_caches_and_keeps_them_on_bad_input(acme):
    checks = "a.check_dense_cache('acme'); a.check_paged_cache('acme')"
    acme.output_of("-c", f"import attending as a; {checks}")


def test_the_example_backend_says_why_it_declines(acme):
    code = "m = og.Model(); m.output('y', -m.input('x', (2,), 'int8')); m.compile('acme')"
    done = acme.python("-c", f"import opgraph as og; {code}")
    assert re.search(r"acme:0 cannot run.*negative.*float64, not in int8", done.stderr, re.S)


def test_a_new_backend_installs_and_passes_the_conformance_suite(tmp_path):
    site = Site(tmp_path)
    advice = site.output_of("-m", "opgraph", "new-backend", "my_chip2")
    package = tmp_path / "opgraph-my_chip2"
    assert f"pip install {package}\n" in advice
    assert "opgraph check-backend my_chip2\n" in advice
    for name in files_in(package):
        assert not (package / name).is_symlink()
        assert "acme" not in (name + (package / name).read_text()).lower()
    site.install(package)
    assert "my_chip2: usable" in site.output_of("-m", "opgraph", "doctor", "my_chip2")
    assert "matmul" in site.output_of("-m", "opgraph", "check-backend", "my_chip2")


def test_a_new_backend_has_all_of_the_example_but_its_build_products(acme, tmp_path, monkeypatch):
    built = acme.folder / "plugin_backend"
    products = {name for name in files_in(built) if re.search("^build/|egg-info|pycache", name)}
    assert products
    monkeypatch.setattr(new_backend, "TEMPLATE", built)
    assert main(["new-backend", "other", "--into", str(tmp_path)]) == 0
    expected = {name.replace("acme", "other") for name in files_in(built) - products}
    assert files_in(tmp_path) == expected
    header = Path(og.get_include(), "opgraph.h")
    assert (tmp_path / "include/opgraph.h").read_bytes() == header.read_bytes()


@pytest.mark.parametrize(
    "name",
    ["", "2chip", "Chip", "my-chip", "a.b", "a:1", "../up", "chip_", "größe", "a\n", "a" * 33],
)
def test_a_bad_name_is_refused(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["new-backend", name]) == 1
    assert f"found {name!r}" in capsys.readouterr().err
    assert not any(tmp_path.iterdir())


def test_the_name_of_an_installed_backend_is_refused(tmp_path, capsys):
    assert main(["new-backend", "cpu", "--into", str(tmp_path)]) == 1
    assert "'cpu' is already installed" in capsys.readouterr().err
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize("into", [".", "setup.py"])
def test_a_folder_in_use_is_left_alone(into, tmp_path, capsys):
    (tmp_path / "setup.py").write_text("mine")
    assert main(["new-backend", "chip", "--into", str(tmp_path / into)]) == 1
    assert "expected a new or empty folder" in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_failed_write_leaves_nothing(tmp_path):
    limit = f"resource.setrlimit({resource.RLIMIT_FSIZE}, (4096, 4096))"  # the first files fit
    code = f"import resource; from opgraph.cli import main; {limit}; raise SystemExit(main())"
    done = Site(tmp_path).python("-B", "-c", code, "new-backend", "chip", "--into", "a/b")
    assert (done.returncode, "File too large" in done.stderr) == (1, True)
    assert not any(tmp_path.iterdir())


@pytest.fixture(scope="module")
def quantile(tmp_path_factory):
    return Site(tmp_path_factory.mktemp("quantile")).install_example("plugin_op_cpu")


QUANTILES = """
from opgraph_quantile import Quantile
model = og.Model()
x = model.input("x", ("a", "b", "c"))
for q in (0, 0.3, 0.5, 1):
    model.output(f"rows {q}", Quantile(q)(x + 1) * 2)
    model.output(f"view {q}", Quantile(q)(x[:, ::-1].T))
program = model.compile()
assert not program.plan(a=2, b=3, c=4).host_steps
results = {
    f"{name} {key}": y for name, x in feeds.items() for key, y in program.run({"x": x}).items()
}
"""


def test_the_cpu_op_matches_numpy(quantile):
    feeds = {"plain": noise(4, 3, 101), "single": noise(1, 2, 1), "holed": noise(3, 2, 6)}
    feeds["holed"][1, 1, 2] = np.nan
    results = quantile.compute(QUANTILES, **feeds)
    for name, x in feeds.items():
        for q in (0, 0.3, 0.5, 1):
            rows, view = (np.quantile(a, q, -1, keepdims=True) for a in (x + 1, x[:, ::-1].T))
            assert_close(results[f"{name} rows {q}"], rows * 2)
            assert_close(results[f"{name} view {q}"], view)


def test_the_cpu_ops_script_runs(quantile):
    output = quantile.output_of(EXAMPLES / "plugin_op_cpu/run.py")
    assert re.search(
        r"48\.5.*-25\.5.*workspace: [1-9]\d+ bytes\n\[\[ 9\.\]\n \[20\.\]\]", output, re.S
    )


@pytest.mark.parametrize(
    "q, x, says",
    [
        (2, "np.ones(3, 'f')", "ArgumentError: expected q from 0 to 1, found 2"),
        (0.5, "np.ones(3)", "cpu:0 cannot run.*quantile.*only float32"),
        (0.5, "np.ones((3, 0), 'f')", "BackendError.*quantile.*expected rows with elements"),
    ],
)
def test_the_cpu_op_refuses_bad_input(quantile, q, x, says):
    imports = "import numpy as np, opgraph as og; from opgraph_quantile import Quantile"
    done = quantile.python("-c", f"{imports}; Quantile({q}).forward([{x}], og.Context())")
    assert re.search(says, done.stderr, re.S)


@pytest.fixture(scope="module")
def aclnn(tmp_path_factory):
    """The Ascend backend and the GELU plugin, both built against the stand-in SDK."""
    variables = build_library("ascend", standin.environment("ascend"), "standin")
    return Site(tmp_path_factory.mktemp("aclnn"), **variables).install_example("plugin_op_ascend")


WATCHED = """
import gc, standin
from opgraph_aclnn_gelu import AclnnGelu
from plugin_op_ascend.run import build
control = standin.Control(standin.build("ascend"))

def compiled(approximate):
    model = og.Model()
    model.output("y", build(approximate)(*(model.input(name, ("n", 5)) for name in "abcd")))
    return model.compile("ascend", capture=False)

def live():
    gc.collect()
    return control.live_handles()
"""
GELUS = """
results = {}
for approximate, call in ((-1, "aclnnGelu"), (0, "aclnnGeluV2"), (1, "aclnnGeluV2")):
    before, program = live(), compiled(approximate)
    outputs = [program.run(feeds, resident=True)["y"]]
    control.clear_calls()
    outputs.append(program.run(feeds, resident=True)["y"])  # at another address
    counts = control.counts()
    assert counts[call] == 1
    results["plannings"] = counts[f"{call}GetWorkspaceSize"]
    results[str(approximate)] = [y.numpy() for y in outputs]
    del program, outputs
    assert approximate == -1 or live() == before  # the first also opens the device
assert control.violations() == []
"""


@pytest.mark.parametrize("refused, plannings", [("", 0), ("all", 1)])
def test_the_aclnn_op_matches_the_formulas(aclnn, refused, plannings):
    feeds = {name: noise(40, 5, seed=seed) for seed, name in enumerate("abcd")}
    switches = {"STANDIN_REFUSE_REPEATABLE": refused, "STANDIN_WORKSPACE_BYTES": 2048}
    results = aclnn.compute(WATCHED + GELUS, variables=switches, **feeds)
    x = sum(array.astype(np.float64) for array in feeds.values())
    exact = x * (1 + erf(x / 2**0.5)) / 2
    rough = x * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))) / 2
    for approximate, expected in {"-1": rough, "0": exact, "1": rough}.items():
        assert_close(results[approximate], [expected, expected])
    assert results["plannings"] == plannings


FAILURES = """
def use():
    with og.Context("ascend", capture=False) as context:
        x = context.tensor(feeds["x"])
        return [AclnnGelu().forward([x], context) for _ in range(2)]

use()
before, results = live(), {}
for call in ("aclCreateTensor", "aclnnGeluGetWorkspaceSize", "aclnnGelu", "aclSetOutputTensorAddr"):
    for nth in range(1, 9):
        control.fail_call(nth, call)
        try:
            use()
            assert control.failed_call() is None
        except og.BackendError as error:
            results[call] = str(error)
        control.fail_call(0)
        assert live() == before and control.violations() == []
"""


def test_the_aclnn_op_reports_each_failed_call_and_leaks_nothing(aclnn):
    messages = aclnn.compute(WATCHED + FAILURES, x=noise(3))
    assert len(messages) == 4
    for call, message in messages.items():
        assert re.search(f"aclnn_gelu.*{call} returned", str(message), re.S)


def test_the_aclnn_ops_script_runs(aclnn):
    output = aclnn.output_of(EXAMPLES / "plugin_op_ascend/run.py")
    assert re.search(r"ascend:0.*-0\.0454\d* +0\..*0\.841\d* +8\.", output, re.S)
