"""Declined nodes: listed by default, and placed on the CPU on request."""

import numpy as np
import pytest

import opgraph as og
from opgraph import ops
from opgraph.runtime.backend import backend_class
from support import assert_close, build, f32, noise


@pytest.fixture
def without(vendor, monkeypatch):
    """Makes the backend decline some operations, with no way around them."""

    def decline(*kinds):
        kind = backend_class(vendor)
        declines, expand = kind.declines, kind.expand
        patched = {
            "declines": lambda self, op, inputs: (
                "not on this chip" if isinstance(op, kinds) else declines(self, op, inputs)
            ),
            "expand": lambda self, op, xs: None if isinstance(op, kinds) else expand(self, op, xs),
            "fuses": lambda *_: False,
        }
        for name, method in patched.items():
            monkeypatch.setattr(kind, name, method)

    return decline


def waves():
    model = og.Model("waves")
    x = model.input("x", ("rows", 4))
    doubled = ops.Add()(x, x, name="doubled")
    sine = ops.Sin()(doubled.reshape(-1), name="sine")
    cosine = ops.Cos()(sine.reshape(x.shape[0] * 2, 2), name="cosine")
    sibling = ops.Sin()(x, name="sibling")
    model.output("y", ops.concat([ops.Cos()(-cosine.reshape(x.shape), name="last"), sibling], 1))
    return model


def test_every_declined_node_is_listed(vendor, without):
    without(ops.Sin, ops.Cos)
    with pytest.raises(og.UnsupportedError, match='fallback="cpu"') as raised:
        waves().compile(vendor)
    named = [(node.split("'")[1], reason) for node, reason in raised.value.reasons]
    assert named == [(name, "not on this chip") for name in ("sine", "cosine", "sibling", "last")]


def test_the_fallback_reports_its_placement_and_copies(vendor, without, caplog):
    without(ops.Sin, ops.Cos)
    program = waves().compile(vendor, fallback="cpu")
    for rows in (3, 1, 0, 3):
        x = noise(rows, 4)
        expected = np.hstack([np.cos(-np.cos(np.sin(2 * x))), np.sin(x)])
        assert_close(program.run({"x": x})["y"], expected)
        assert_close(program.run_async({"x": x}, resident=True).wait()["y"].numpy(), expected)
    placement = program.placement
    assert {each.node.split("'")[1] for each in placement.moved} == {
        "sine", "cosine", "sibling", "last",
    }  # fmt: skip
    # The first three share one trip to the host, with the reshape between two of them.
    assert [each.to for each in placement.copies] == [
        *["host"] * 2,
        *["device"] * 2,
        "host",
        "device",
    ]
    assert str(program.plan(rows=1)).count("# on the CPU") == 2
    assert f"4 node(s) run on the host instead of {vendor}:0, with 6 copies" in caplog.text


def test_a_moved_node_keeps_its_weights_and_its_errors(vendor, without):
    without(ops.Gather)
    model, feeds = build(lambda i: ops.gather(f32([10, 20, 30]), i) + 1, np.array([2, -3]))
    program = model.compile(vendor, fallback="cpu", verify=True)
    assert program.run(feeds)["y0"].tolist() == [31, 11]
    assert [each.desc.dtype.name for each in program.placement.copies] == ["int64", "float32"]
    with pytest.raises(og.ExecutionError, match=r"gather.*found 3"):
        model.compile(vendor, fallback="cpu").run({"x0": np.array([0, 3])})


def test_a_declined_copy_is_no_exception(vendor, without):
    without(ops.Copy)
    model, feeds = build(lambda x: x[::-1, 1:], noise(3, 4))
    with pytest.raises(og.UnsupportedError, match="not on this chip"):
        model.compile(vendor)
    program = model.compile(vendor, fallback="cpu")
    assert_close(program.run(feeds)["y0"], feeds["x0"][::-1, 1:])
    assert len(program.placement.moved) == 1


class Median(og.Operation):
    def infer_shape(self, descs):
        return [og.TensorDesc((*descs[0].shape[:-1], 1), descs[0].dtype)]

    def reference(self, x):
        return np.median(x, axis=-1, keepdims=True)


def test_an_op_written_in_numpy_runs_between_device_steps(vendor):
    x = noise(3, 5)
    model, feeds = build(lambda x: ops.concat([x + 1, Median()((x * 2)[::-1]), -x], 1), x)
    program = model.compile(vendor)
    expected = np.hstack([x + 1, np.median(2 * x[::-1], axis=-1, keepdims=True), -x])
    for _ in range(3):
        assert_close(program.run(feeds)["y0"], expected)
    assert [each.reason for each in program.placement.moved] == ["it is written in numpy"]


def test_the_fallback_must_be_the_host(vendor):
    with pytest.raises(og.ArgumentError, match=f"uses host memory, found {vendor}:0"):
        waves().compile(vendor, fallback=vendor)


class Positive(Median):
    def reference(self, x):
        raise ValueError("not positive")


def test_a_bad_index_outranks_the_host_step_that_it_upsets(vendor):
    model, feeds = build(lambda x, i: Positive()(x[i]), noise(3, 2), np.array([9]))
    program = model.compile(vendor)
    with pytest.raises(og.ExecutionError, match=r"gather.*found 9"):
        program.run(feeds)
    with pytest.raises(og.ExecutionError, match="not positive"):
        program.run({**feeds, "x1": np.array([-3])})


class Elsewhere(og.NativeOperation):
    def infer_shape(self, descs):
        return [descs[0]]


class ElsewhereOrNumpy(Elsewhere):
    def reference(self, x):
        return x + 1


def test_a_native_op_without_a_kernel_falls_back_only_if_it_can(vendor):
    for fallback in (None, "cpu"):
        with pytest.raises(og.UnsupportedError, match=r"a kernel only for no backend$"):
            build(Elsewhere(), noise(2))[0].compile(vendor, fallback=fallback)
    model, feeds = build(ElsewhereOrNumpy(), noise(2))
    with pytest.raises(og.UnsupportedError, match="fallback"):
        model.compile(vendor)
    assert_close(model.compile(vendor, fallback="cpu").run(feeds)["y0"], noise(2) + 1)
