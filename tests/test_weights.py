"""Weights from safetensors: their values, their errors, and the memory that they take."""

import json
import os
import subprocess
import sys
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

import opgraph as og
from opgraph import ops
from support import DTYPES, assert_close, assert_same, build, noise, run

X, IDS = noise(3, 96), np.array([[0, 199, -1], [64, 63, -200]])
ARRAYS = {"w": noise(200, 96), "b": noise(200), "gain": noise(96, seed=1)}


@pytest.fixture
def path(tmp_path):
    save_file(ARRAYS, tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def shard(folder, index=None):
    for name, array in ARRAYS.items():
        save_file({name: array}, folder / f"{name}.safetensors")
    if index is not None:
        names = {name: f"{name}.safetensors" for name in ARRAYS} | index
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": names}))
    return folder


def test_every_dtype_and_shape_reads_back(tmp_path):
    arrays = {dtype.name: (abs(noise(40, 50)) * 9).astype(dtype) for dtype in DTYPES}
    arrays |= {"scalar": np.array(2.5), "empty": np.zeros((0, 3), np.float32)}
    save_file(arrays, tmp_path / "all")
    weights, model = og.open_weights(tmp_path / "all"), og.Model()
    assert weights.keys() == arrays.keys()
    for name, weight in weights.items():
        model.output(name, model.constant(weight))
    for name, found in model.compile().run({}).items():
        assert_same(found, arrays[name])


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("options", [{}, {"optimize": False}, {"verify": True}])
def test_a_weight_goes_wherever_an_array_does(tmp_path, dtype, options):
    stored = {name: array.astype(dtype) for name, array in ARRAYS.items()}
    save_file(stored, tmp_path / "model.safetensors")
    weights = og.open_weights(tmp_path)
    w, b, gain = (array.astype(np.float64) for array in stored.values())

    def layers(x, ids):
        normed = ops.rms_norm(x, weights["gain"], eps=0)
        product = ops.linear(normed, weights["w"], weights["b"])
        return product, ops.gather(weights["w"], ids), weights["gain"] * x @ weights["w"].T

    product, rows, spelled = run(layers, X, IDS, **options)
    assert_close(product, X / np.sqrt((X * X).mean(-1, keepdims=True)) * gain @ w.T + b, 1e-4)
    assert_same(rows, stored["w"][IDS])
    assert_close(spelled, gain * X @ w.T, 1e-4)


def test_numpy_reads_a_weight(path):
    weight = og.open_weights(path)["w"]
    assert_same(1 + weight * 2, 1 + ARRAYS["w"] * 2)
    assert_same(weight[3:5], ARRAYS["w"][3:5])
    assert_same(np.asarray(weight.T.reshape(-1, 8)), ARRAYS["w"].T.reshape(-1, 8))
    assert_same(np.concatenate([weight, weight]), np.tile(ARRAYS["w"], (2, 1)))


@pytest.mark.parametrize("index", [None, {}])
def test_shards_with_or_without_an_index(tmp_path, index):
    (tmp_path / "._w.safetensors").write_bytes(b"what macOS leaves on other file systems")
    weights = og.open_weights(shard(tmp_path, index))
    for name, array in ARRAYS.items():
        assert_same(np.asarray(weights[name]), array)


def test_a_model_compiles_again_and_nests_from_another_folder(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    weight = og.open_weights(path.name)["w"]
    monkeypatch.chdir("/")
    model, feeds = build(lambda x: ops.linear(x, weight), X)
    found = [model.compile().run(feeds)["y0"] for _ in range(2)]
    for each in [*found, run(model.to_operation(), X)]:
        assert_close(each, X @ ARRAYS["w"].T, 1e-4)


def test_a_long_chain_of_work_on_a_weight(path):
    def doubled(x):
        w = x.builder.constant(og.open_weights(path)["w"])
        for _ in range(300):
            w = (w + w) * 0.5
        return ops.linear(x, w)

    assert_close(run(doubled, X), X @ ARRAYS["w"].T, 1e-4)


def test_a_missing_or_misshapen_weight_is_named(path):
    weights = og.open_weights(path)
    assert weights.get("gains") is None and "gains" not in weights
    with pytest.raises(og.ModelFileError, match=r"model.safetensors: .*'gains'.* mean 'gain'"):
        weights["gains"]
    with pytest.raises(og.ShapeError, match=r"'w' of .*model.* \[96, 200\], found \[200, 96\]"):
        weights.expect("w", (96, 200))
    with pytest.raises(og.ShapeError, match=r"linear.*weight 'w' of .*found \[3, 5\]"):
        build(lambda x: ops.linear(x, weights["w"]), noise(3, 5))
    with pytest.raises(og.ShapeError, match=r"rms_norm.*weight 'b' of "):
        build(lambda x: ops.rms_norm(x, weights["b"]), X)


@pytest.mark.parametrize(
    ("spoil", "says"),
    [
        (lambda data: data[:-1], "truncated"),
        (lambda data: data[:20], "truncated"),
        (lambda data: b"", "empty"),
        (lambda data: b"PK\3\4" + data, "PyTorch checkpoint"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ],
)
def test_a_bad_file_is_named(path, spoil, says):
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(og.ModelFileError, match=f"model.safetensors: .*{says}"):
        og.open_weights(path.parent)


@pytest.mark.parametrize(
    ("index", "says"),
    [
        ({"b": "lost.safetensors"}, "lost.safetensors: No such file"),
        ({"b": "w.safetensors"}, "the weight 'b' in w.safetensors"),
        ({"b": "../b.safetensors"}, "its own folder"),
    ],
)
def test_a_bad_index_is_named(tmp_path, index, says):
    with pytest.raises(og.ModelFileError, match=says):
        og.open_weights(shard(tmp_path, index))


def test_a_folder_with_no_weights_or_two_of_one(tmp_path):
    with pytest.raises(og.ModelFileError, match="found none"):
        og.open_weights(tmp_path)
    save_file(ARRAYS, shard(tmp_path) / "other.safetensors")
    with pytest.raises(og.ModelFileError, match=r"'b' in one file.* b.safetensors and other"):
        og.open_weights(tmp_path)


@pytest.mark.parametrize(
    ("change", "says"),
    [
        (lambda path: save_file({n: a + 1 for n, a in ARRAYS.items()}, path), "changed since"),
        (lambda path: os.truncate(path, 100), "changed since"),
        (os.remove, "No such file"),
    ],
)
def test_a_file_that_changed_stops_only_later_compiles(path, change, says):
    os.utime(path, (0, 0))  # two writes may fall within one tick of the clock
    model, feeds = build(lambda x: ops.linear(x, og.open_weights(path)["w"]), X)
    program = model.compile()
    change(path)
    with pytest.raises(og.ModelFileError, match=f"weight 'w' of .*model.safetensors: .*{says}"):
        model.compile()
    assert_close(program.run(feeds)["y0"], X @ ARRAYS["w"].T, 1e-4)


def tied(table):
    return lambda ids, x: (ops.gather(table, ids).astype("float32"), ops.linear(x, table))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_a_tied_weight_is_stored_once_in_its_own_size(dtype, isa):
    table = noise(1000, 97, dtype=dtype)
    model, feeds = build(tied(table), IDS, noise(3, 97))
    program = model.compile(isa=isa)
    rows, scores = program.run(feeds).values()
    assert table.nbytes <= program.weight_bytes < 1.1 * table.nbytes
    assert_same(rows, table[IDS].astype(np.float32))
    assert_close(scores, feeds["x1"] @ table.astype(np.float64).T, 1e-4)
    with pytest.raises(og.ExecutionError, match=r"gather.*\[-1000, 1000\), found 1000"):
        program.run(feeds | {"x0": IDS + 801})


def test_a_tied_weight_on_a_device(vendor, path):
    model, feeds = build(tied(og.open_weights(path)["w"]), IDS, X)
    program = model.compile(vendor)
    rows, scores = program.run(feeds).values()
    assert program.weight_bytes < 1.2 * ARRAYS["w"].nbytes
    assert_same(rows, ARRAYS["w"][IDS])
    assert_close(scores, X @ ARRAYS["w"].T, 1e-4)
    with pytest.raises(og.ExecutionError, match=r"\[-200, 200\), found 200"):
        program.run(feeds | {"x0": IDS + 1})


def test_layers_that_share_a_weight_store_it_once():
    weight = noise(128, 128)
    model, _ = build(lambda x: ops.linear(ops.linear(x, weight), weight), noise(2, 128))
    assert model.compile().weight_bytes < 1.1 * weight.nbytes


def test_joined_arrays_leave_no_copy():
    weights = [noise(512, 512, seed=seed) for seed in range(3)]
    model, _ = build(lambda x: [ops.linear(x, weight) for weight in weights], noise(2, 512))
    tracemalloc.start()
    program = model.compile()
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < weights[0].nbytes / 2 < program.weight_bytes < 3.1 * weights[0].nbytes


MEASURE = """
import re, sys, numpy as np, opgraph as og
def resident(field):
    return int(re.search(field + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) * 1024
def compiled(names):
    model = og.Model()
    x = og.ops.gather(weights[names[0]], model.input("ids", (1,), "int64")).astype("float32")
    for first, second in zip(names[::2], names[1::2]):
        x = og.ops.linear(x, weights[first]) * og.ops.linear(x, weights[second])
    model.output("y", x)
    program = model.compile()
    program.run({"ids": [0]})
    return model, program
weights = og.open_weights(sys.argv[1])
compiled(["small", "small"])
before = resident("VmRSS")
held = compiled([name for name in weights if name != "small"])
print(resident("VmRSS") - before, resident("VmHWM") - before)
"""


def test_resident_memory_is_about_the_files_size(tmp_path):
    matrix, path = np.ones((1024, 1024), ml_dtypes.bfloat16), tmp_path / "model.safetensors"
    save_file({"small": matrix[:1, :1].copy(), **{str(n): matrix for n in range(40)}}, path)
    printed = subprocess.check_output([sys.executable, "-c", MEASURE, path])
    steady, peak = (int(size) / path.stat().st_size for size in printed.split())
    assert 0.9 < steady < 1.2 and peak < 1.3
