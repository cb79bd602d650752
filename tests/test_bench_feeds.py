"""The shapes and values that `opgraph bench` feeds."""

from pathlib import Path

import numpy as np
import pytest

import bench_support
from bench_support import write_onnx, write_spec
from support import assert_same, noise
from tensorflow_graphs import Graph

bench = bench_support.bench

SEQUENCES = """(float[N, T, W] x, float[N, T] mask) => (float[N, T, W] y, float[N, T] z) {
    y = Relu(x)
    z = Relu(mask)
}"""


def shapes(run):
    return {name: array.shape for name, array in run.feeds.items()}


def test_the_values_are_the_original_runners_for_each_batch(bench):
    inputs = "float[N, 3] a, int32[N] b, bool[N] c, int8[N] d, float16[N] e, double f"
    ran = bench(write_onnx(f"({inputs}) => (float[N, 3] y) {{ y = Relu(a) }}"), "--bs", "5,9")
    for run, rows in ((ran.runs[0], 5), (ran.runs[-1], 9)):
        generator = np.random.default_rng(2026)
        expected = [
            generator.uniform(0.1, 1, (rows, 3)).astype(np.float32),
            generator.integers(0, 10, rows, np.int32),
            generator.choice([False, True], rows),
            generator.integers(0, 10, rows, np.int8),
            generator.uniform(0.1, 1, rows).astype(np.float16),
            generator.uniform(0.1, 1),
        ]
        for name, array in zip("abcdef", expected, strict=True):
            assert_same(run.feeds[name], array)


def test_an_attention_mask_is_all_ones_unless_it_is_given(bench):
    write_onnx("(int64[N] ids, int64[N] attention_mask) => (int64[N] y) { y = Neg(ids) }")
    ran = bench("model.onnx")
    assert set(ran.runs[0].feeds["attention_mask"]) == {1}
    assert set(ran.runs[0].feeds["ids"]) == set(range(10))
    assert "all ones: attention_mask" in ran.out
    np.savez("feeds.npz", attention_mask=[1, 0])
    assert bench("model.onnx", "--feeds", "feeds.npz").runs[0].feeds["attention_mask"][1] == 0


def test_open_sizes_come_from_their_names_or_from_unknown_dim(bench):
    ran = bench(write_onnx(SEQUENCES), "--bs", 2, "--unknown_dim", 7, "--size", "T=3")
    assert shapes(ran.runs[0]) == {"x": (2, 3, 7), "mask": (2, 3)}
    assert ran.results[0]["sizes"] == {"N": 2, "T": 3, "W": 7}
    assert "['N', 'T', 'W'], found ['t']" in bench("model.onnx", "--size", "t=3", status=1).out


def test_a_fixed_batch_is_not_counted_as_the_one_asked_for(bench):
    ran = bench(write_onnx("(float[4, 3] x) => (float[4, 3] y) { y = Relu(x) }"), "--bs", "1,64")
    assert [result["samples_per_run"] for result in ran.results] == [4, 4]
    assert "the batch size changes nothing" in ran.out
    assert not ran.path.with_name("latency.svg").exists()


@pytest.mark.parametrize(
    "dtype, steps, limit",
    [
        ("int64", "y = Gather(large, i)", 300),
        ("int64", "t = Gather(large, i)\n y = Gather(small, i)\n z = Relu(t)", 3),
        ("int8", "j = Cast<to=7>(i)\n y = Gather(large, j)", 128),
        ("int64", "j = Cast<to=3>(i)\n k = Cast<to=7>(j)\n y = Gather(large, k)", 128),
        ("float", "j = Cast<to=6>(i)\n k = Transpose(j)\n y = Gather(small, k)", 3),
        ("int32", "j = Concat<axis=0>(i, i)\n y = Gather<axis=1>(large, j)", 2),
        ("int64", "y = GatherElements(small, i)", 3),
        ("int64", "y = GatherND(small, i)", 3),
    ],
)
def test_indices_cover_the_table_that_they_read(bench, dtype, steps, limit):
    outputs = "float[] y" + ", float[] z" * ("z =" in steps)
    inputs = f"{dtype}[N, 1] i, float[300, 2] large, float[3, 1] small"
    ran = bench(write_onnx(f"({inputs}) => ({outputs}) {{ {steps} }}"), "--bs", 4000)
    assert np.unique(ran.runs[0].feeds["i"]).tolist() == list(range(limit))
    assert ran.results[0]["index_limits"] == {"i": limit}
    assert f"i in [0, {limit})" in ran.out


def test_the_indices_of_a_tensorflow_gather(bench):
    def placeholder(name, dtype, size):
        shape = f'attr {{ key: "shape" value {{ shape {{ dim {{ size: {size} }} }} }} }}'
        kind = f'attr {{ key: "dtype" value {{ type: {dtype} }} }}'
        return f'node {{ name: "{name}" op: "Placeholder" {kind} {shape} }}'

    axis = 'attr { key: "value" value { tensor { dtype: DT_INT32 tensor_shape {} int_val: 0 } } }'
    Path("lookup.pbtxt").write_text(
        f"""{placeholder("table", "DT_FLOAT", 4)} {placeholder("ids", "DT_INT32", -1)}
        node {{ name: "axis" op: "Const" {axis} }}
        node {{ name: "y" op: "GatherV2" input: "table" input: "ids" input: "axis" }}"""
    )
    assert set(bench("lookup.pbtxt", "--check").runs[0].feeds["ids:0"]) == {0, 1, 2, 3}


def test_a_file_gives_values_and_sizes_and_the_rest_is_drawn(bench):
    x = noise(3, 4, 5, dtype=np.float64)
    np.savez_compressed("feeds.npz", x=np.asfortranarray(x))
    ran = bench(write_onnx(SEQUENCES), "--feeds", "feeds.npz")
    assert ran.report["summary"]["bs_values"] == [3]
    assert_same(ran.runs[0].feeds["x"], x.astype(np.float32))
    assert shapes(ran.runs[0])["mask"] == (3, 4)
    ran = bench("model.onnx", "--feeds", "feeds.npz", "--bs", "2,5")
    assert_same(ran.runs[0].feeds["x"], x[:2].astype(np.float32))
    assert_same(ran.runs[-1].feeds["x"], x[[0, 1, 2, 0, 1]].astype(np.float32))


@pytest.mark.parametrize("name", ["x", "x:0"])
def test_a_tensorflow_feed_may_have_its_nodes_name(bench, name):
    np.savez("feeds.npz", **{name: noise(3, 2)})
    assert_same(bench(write_spec(), "--feeds", "feeds.npz").runs[0].feeds["x:0"], noise(3, 2))


@pytest.mark.parametrize(
    "arrays, message",
    [
        ({"X": noise(2, 3, 4)}, "expected feeds among 'x', 'mask', found 'X'"),
        ({"x": noise(2, 3)}, "input 'x' at --feeds: expected an array of shape [2, 3, W]"),
        ({"x": noise(2, 3, 4), "mask": noise(2, 5)}, "of shape [2, 3], found [2, 5]"),
        ({"mask": noise(0, 5)}, "with a row"),
        ({"mask": np.array([["a"]])}, "expected float32 values"),
        ({"mask": np.array([[None]])}, "expected an .npz file of numbers"),
    ],
)
def test_bad_feeds_are_named(bench, arrays, message):
    np.savez("feeds.npz", **arrays)
    ran = bench(write_onnx(SEQUENCES), "--feeds", "feeds.npz", status=1)
    assert message in ran.out + ran.err


def test_an_input_that_decides_the_graph_must_be_given(bench):
    write_onnx("(float[N, 6] x, int64[3] shape) => (float[] y) { y = Reshape(x, shape) }")
    failed = bench("model.onnx", status=1).results[0]["error_core"]
    assert "'shape'" in failed and "give it in --feeds" in failed
    np.savez("feeds.npz", shape=[-1, 2, 3])
    ran = bench("model.onnx", "--feeds", "feeds.npz", "--bs", "2,4", "--check", "--profile")
    assert [run.outputs["y"].shape for run in ran.runs[::14]] == [(2, 2, 3), (4, 2, 3)]


def test_an_input_of_unknown_rank_takes_its_shape_from_the_file(bench):
    write_onnx("(float[] x) => (float[] y) { y = Relu(x) }")
    assert "expected 'x' in --feeds" in bench("model.onnx", status=1).out
    np.savez("feeds.npz", x=noise(2, 3, dtype=np.float64))
    ran = bench("model.onnx", "--feeds", "feeds.npz", "--check")
    assert_same(ran.runs[0].outputs["y"], np.maximum(noise(2, 3), 0))


def test_a_tensorflow_input_of_unknown_rank_may_have_its_nodes_name(bench):
    graph = Graph()
    graph.Neg(graph.Placeholder(dtype=np.float32, shape=None, name="x"), name="y")
    Path("open.pb").write_bytes(graph.proto.SerializeToString())
    np.savez("feeds.npz", x=noise(2, 3))
    assert_same(bench("open.pb", "--feeds", "feeds.npz").runs[0].outputs["y:0"], -noise(2, 3))
    np.savez("feeds.npz", z=noise(2, 3))
    assert "among 'x:0', found 'z'" in bench("open.pb", "--feeds", "feeds.npz", status=1).out
