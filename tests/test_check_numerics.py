"""`check_numerics`: who is blamed for a NaN or an infinity, and what is no alarm."""

import inspect
import math
import sys

import numpy as np
import onnx
import pytest

import opgraph as og
from opgraph import ops
from opgraph.cli import main
from support import assert_same, build, f32, noise, run

X = f32([[1, 2, 0, 4], [5, -6, 7, 8]])
WEIGHT = noise(4, 4)
HIDES_LAST = f32([0, 0, 0, -math.inf])


def alarm(function, *arrays, **options):
    with pytest.raises(og.NumericsError) as raised:
        run(function, *arrays, check_numerics=True, **options)
    return str(raised.value)


def assert_quiet(function, *arrays, **options):
    found = run(function, *arrays, check_numerics=True, **options)
    assert_same(found, run(function, *arrays, **options))


def named(operation, *operands):
    return operation(*operands, name="culprit")


def rms_norm(x):
    return x * ops.rsqrt(named(ops.Multiply(), x, x).mean(-1, keepdims=True) + 1e-6)


def test_the_error_has_the_member_its_line_its_operands_and_the_chain(backend):
    line = inspect.currentframe().f_lineno + 4

    def function(x):
        shifted = ops.Subtract()(x, 1.5, name="shifted")
        return ops.tanh(ops.Sqrt()(shifted, name="culprit") * 2) @ WEIGHT

    first, *rest = alarm(function, X, backend=backend).splitlines()
    assert first == (
        f"node 'culprit' (sqrt) at {__file__}:{line}: made NaN from finite inputs: "
        "3 of 8 values, the first at [0, 0]"
    )
    assert rest[0] == "  operand 'shifted' float32[2, 4]: -7.5 to 6.5, mean 1.125, 3 negative"
    chain = rest[rest.index("  chain:") + 1 : -1]
    assert [link.split("'")[1] for link in chain] == ["x0", "shifted", "culprit"]
    assert chain[0].endswith(": -6 to 8")


@pytest.mark.parametrize(
    "function, words",
    [
        (lambda x: named(ops.Exp(), x * 20) + 1, "made infinity from finite inputs: 3 of 8"),
        (lambda x: named(ops.Log(), abs(x)), "made infinity from finite inputs: 1 of 8"),
        (lambda x: named(ops.Log(), abs(x)) * 0, "that became NaN at node 'multiply_1'"),
        (lambda x: named(ops.Matmul(), x * 4e37, np.ones((4, 4))) - 1, "made infinity"),
        (lambda x: named(ops.Cast("float16"), x * 1e4), "made infinity from finite inputs: 2 of"),
        (lambda x: ops.argmax(named(ops.Sqrt(), x) @ WEIGHT, -1), "made NaN"),
        (lambda x: ops.where(named(ops.Sqrt(), x) > 1, x, 0), "made NaN"),
        (lambda x: named(ops.Sqrt(), x @ WEIGHT) > 0, "made NaN"),
        (lambda x: x / named(ops.Exp(), x * 20).sum(-1, keepdims=True), "made infinity"),
        (lambda x: ops.where(x > 0, ops.log(x), 0) + named(ops.Sqrt(), 7 - x), "1 of 8"),
        (lambda x: x + HIDES_LAST + named(ops.Exp(), x * 13), "made infinity"),
        (lambda x: ops.softmax(ops.log(abs(x)) + named(ops.Sqrt(), x)), "made NaN from finite"),
        (lambda x: x + named(ops.Sqrt(), x.builder.constant(f32([1, 1, -1, 1]))), "at [2]"),
        (lambda x: named(ops.Sqrt(), x.builder.constant(f32([-1]))), "made NaN"),
        (lambda x: named(ops.Softmax(), x + f32([[0], [-math.inf]])), "NaN from an infinity: 4 of"),
    ],
    ids=[
        "overflow",
        "-inf in a result",
        "-inf that becomes NaN",
        "product",
        "cast",
        "hidden by an argmax",
        "hidden by a fused comparison",
        "hidden in an epilogue",
        "hidden by a fused sum",
        "after one that is dropped",
        "beside a mask",
        "after a mask that is made",
        "folded",
        "folded result",
        "fully masked row",
    ],
)
def test_the_first_maker_is_blamed(backend, function, words):
    text = alarm(function, X, backend=backend)
    assert text.startswith("node 'culprit'") and words in text


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ops.softmax(x @ WEIGHT + HIDES_LAST) @ WEIGHT,
        lambda x: ops.softmax(ops.where(x > 1, x, -math.inf)),
        lambda x: ops.softmax(x + ops.log((x > 1).astype("float32"))),
        lambda x: ops.log_softmax(x + HIDES_LAST),
        lambda x: ops.where(x > 0, ops.log(x), 0) @ WEIGHT,
        lambda x: ops.where(x > 0, ops.log(x), 0).sum(-1),
        lambda x: ops.where(abs(y := ops.log(x)) < math.inf, y, 0),
        lambda x: 1 / (1 + ops.exp(x * -30)),
        lambda x: ops.sigmoid(x * 1e3) + ops.softplus(x * 1e3),
        lambda x: (ops.sqrt(x) + 1)[0],
    ],
    ids=[
        "bias",
        "where",
        "log",
        "result",
        "guarded",
        "guarded sum",
        "tested",
        "absorbed",
        "decomposed",
        "sliced off",
    ],
)
def test_what_is_meant_or_dropped_is_no_alarm(backend, function):
    assert_quiet(function, X, backend=backend)


def test_an_overflow_in_a_recognised_norm_counts_unless_the_kernel_is_wider():
    assert alarm(rms_norm, X * 1e20).startswith("node 'culprit'")
    x = (X * 1e3).astype(np.float16)
    assert_quiet(rms_norm, x)
    assert alarm(rms_norm, x, optimize=False).startswith("node 'culprit'")


def test_an_interrupt_during_a_kernel_ends_only_that_run():
    model, feeds = build(lambda x: ops.tanh(x @ WEIGHT) @ WEIGHT, X)
    program = model.compile(check_numerics=True, memory_coloring=True)
    expected = program.run(feeds)["y0"]

    def interrupt_on_entering_the_hook(frame, event, _):
        if frame.f_code.co_name == "after":
            raise KeyboardInterrupt

    sys.settrace(interrupt_on_entering_the_hook)
    try:
        with pytest.raises(KeyboardInterrupt):
            program.run(feeds)
    finally:
        sys.settrace(None)
    assert_same(program.run(feeds)["y0"], expected)


def test_the_order_is_that_of_nodes_and_not_of_steps():
    def function(x):
        early = named(ops.Sqrt(), x)
        return early + ops.log(x @ WEIGHT) @ WEIGHT

    steps = build(function, X)[0].compile().plan().steps
    assert "log" in steps[0] and "sqrt" not in steps[0]
    assert alarm(function, X).startswith("node 'culprit'")


def test_nan_in_a_feed_or_a_weight(backend):
    holed = np.where(X == 7, np.nan, X)
    text = alarm(lambda x: ops.tanh(x) @ WEIGHT, holed, backend=backend)
    assert text.startswith("input 'x0'") and "holds NaN: 1 of 8 values, the first at [1, 2]" in text
    assert_quiet(lambda x: ops.where(ops.isnan(x), 0, x) @ WEIGHT, holed, backend=backend)

    def function(x):
        return named(ops.Matmul(), x, x.builder.constant(holed.T, name="w"))

    text = alarm(function, X, backend=backend)
    assert text.startswith("node 'culprit'") and "the constant 'w' holds NaN" in text


@pytest.mark.parametrize("is_spelled_out", [False, True])
def test_unwritten_cache_space_counts_only_once_it_reaches_an_output(backend, is_spelled_out):
    model = og.Model()
    cache, new = model.state("cache", (1, 1, 4, 8)), model.input("new", (1, 1, 1, 8))
    position = model.input("position", (), "int64")
    keys = ops.write_cache(cache, new, position)
    model.update(cache, keys)
    if is_spelled_out:
        seen = ops.arange(new, 4) <= position
        y = ops.softmax(ops.where(seen, new @ ops.swapaxes(keys, 2, 3), -math.inf))
    else:
        y = ops.attention(new, keys, keys, causal=True, position=position)
    model.output("y", y)
    program = model.compile(backend, check_numerics=True)
    state = {"cache": np.full((1, 1, 4, 8), np.nan, np.float32)}
    for step in range(2):
        y = program.run({"new": noise(1, 1, 1, 8), "position": step}, state=state)["y"]
        assert np.isfinite(y).all()
    with pytest.raises(og.NumericsError, match=r"^state 'cache' .* holds NaN"):
        program.run({"new": noise(1, 1, 1, 8), "position": 3}, state=state)


def test_an_infinity_in_a_cache_counts_once_it_makes_an_output_nan():
    def function(cache):
        written = ops.scatter(cache, 0, np.ones(4, np.float32))
        return named(ops.Subtract(), written, written)

    text = alarm(function, X + HIDES_LAST)
    assert text.startswith("node 'culprit'") and "NaN from an infinity: 1 of 8" in text


def test_a_nan_that_is_only_stored_in_state():
    model = og.Model()
    cache, x = model.state("cache", (3, 4)), model.input("x", (4,))
    model.update(cache, ops.scatter(cache, 1, named(ops.Sqrt(), x)))
    program = model.compile(check_numerics=True)
    with pytest.raises(og.NumericsError, match=r"^node 'culprit'"):
        program.run({"x": X[1]}, state=program.new_state())


def test_an_operation_in_numpy_and_one_moved_to_the_cpu(backend):
    class Root(og.Operation):
        def infer_shape(self, descs):
            return list(descs)

        def reference(self, x):
            return np.sqrt(x)

    assert alarm(lambda x: named(Root(), x + 1) * 2, X, backend=backend).startswith("node 'culp")
    wide = X.astype(np.float64)
    options = {"backend": backend, "fallback": "cpu"}
    assert alarm(lambda x: named(ops.Sqrt(), x) * 2, wide, **options).startswith("node 'culprit'")
    assert_quiet(lambda x: ops.where(x > 0, ops.log(x), 0), wide, **options)


def test_a_later_failure_does_not_hide_it():
    def function(x):
        early = ops.exp(x)
        indices = (named(ops.Sqrt(), x) @ WEIGHT).astype("int64") + 100
        return early + ops.gather(x.reshape(8), indices)

    assert alarm(function, X).startswith("node 'culprit'")


@pytest.mark.parametrize("way", ["run", "resident", "async", "bound", "bound async", "atb"])
def test_every_way_to_run_is_checked_and_stays_usable(backend, way, monkeypatch):
    monkeypatch.setenv("OPGRAPH_CHECK_NUMERICS", "1")
    monkeypatch.setenv("OPGRAPH_MEMORY_COLORING", "1")
    x = abs(X)
    model, feeds = build(lambda x: named(ops.Sqrt(), x) @ WEIGHT + 1, x)
    program, context, operation = model.compile(backend), og.Context(backend), model.to_operation()
    bound = program.bind(feeds)

    def by_atb():
        pack = og.VariantPack([context.tensor(x)], [context.empty(og.TensorDesc.of(x))])
        block = context.memory.allocate_block(operation.setup(pack, context))
        try:
            operation.execute(pack, context.memory.get_block_ptr(block), context)
        finally:
            context.memory.free_block(block)
        return {"y0": pack.out_tensors[0]}

    once = {
        "run": lambda: program.run(feeds),
        "resident": lambda: program.run({"x0": context.tensor(x)}, resident=True),
        "async": lambda: program.run_async(feeds).wait(),
        "bound": bound.run,
        "bound async": lambda: bound.run_async().wait(),
        "atb": by_atb,
    }[way]
    for _ in range(2):
        x[0, 0] = 1
        for _ in range(3):  # later runs take the direct way, or replay a capture
            np.testing.assert_allclose(np.asarray(once()["y0"]), np.sqrt(x) @ WEIGHT + 1, 1e-4)
        x[0, 0] = -1
        with pytest.raises(og.NumericsError, match=r"culprit' \(sqrt\)"):
            once()


def test_the_option_outranks_the_variable(monkeypatch):
    monkeypatch.setenv("OPGRAPH_CHECK_NUMERICS", "1")
    assert np.isnan(run(ops.sqrt, X, check_numerics=False)[1, 1])


def test_bench_names_a_files_node_and_its_tensors(tmp_path, capsys):
    text = """<ir_version: 10, opset_import: ["" : 20]>
        g (float[batch, 8] x) => (float[batch, 8] y) {
        [flip] negated = Neg(x)  [culprit] root = Sqrt(negated)  [squash] y = Softplus(root) }"""
    onnx.save(onnx.parser.parse_model(text), tmp_path / "m.onnx")
    flags = ["--bs", "2", "--option", "check_numerics=true", "--out_root", str(tmp_path)]
    assert main(["bench", str(tmp_path / "m.onnx"), *flags]) == 1
    printed = capsys.readouterr().out
    assert "failed: node 'culprit' (Sqrt)" in printed and "operand 'negated'" in printed
