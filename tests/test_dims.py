import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

import opgraph as og
from opgraph.ir import dims
from opgraph.ir.dims import Bindings, symbol

a, b = symbol("a"), symbol("b")
FUNCTIONS = [
    (lambda x, y: x + y,) * 2,
    (lambda x, y: x - y,) * 2,
    (lambda x, y: x * y,) * 2,
    (lambda x, y: x // (y * y + 1),) * 2,
    (lambda x, y: (x + y) % 3,) * 2,
    (dims.minimum, min),
    (dims.maximum, max),
]
expressions = st.recursive(
    st.sampled_from(["a", "b", -2, 0, 1, 2, 6]),
    lambda inner: st.tuples(st.sampled_from(FUNCTIONS), inner, inner),
    max_leaves=8,
)


def evaluate(expression, values, which):
    if not isinstance(expression, tuple):
        return values.get(expression, expression)
    functions, *operands = expression
    return functions[which](*(evaluate(operand, values, which) for operand in operands))


@given(expressions)
def test_algebra_agrees_with_integers(expression):
    dim = evaluate(expression, {"a": a, "b": b}, 0)
    for x, y in itertools.product([0, 1, 2, 7], repeat=2):
        values = {"a": x, "b": y}
        assert Bindings(values).number(dim) == evaluate(expression, values, 1)


def test_shape_arithmetic_folds():
    assert a * 12 * b // (a * 3) == 4 * b
    assert (a + 1) * (b + 2) // (a + 1) - b == 2
    assert a + b - b == "a"
    assert dims.broadcast(a, dims.minimum(a, 512), 1) == a


def test_a_name_that_looks_like_an_expression_is_only_a_name():
    assert symbol("a+b") != a + b


def test_a_long_chain_of_symbolic_slices_stays_small():
    model = og.Model()
    x = model.input("x", ["n"])
    for size in range(100, 40, -1):
        x = x[-size:]
    model.output("y", x)
    assert len(str(x.shape)) < 400
    assert model.compile().run({"x": list(range(200))})["y"].tolist() == list(range(159, 200))


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_symbolic_slices_follow_python(step):
    bounds = [None, -9, -2, 0, 1, 3, 9]
    model = og.Model()
    x = model.input("x", ["n"], "int64")
    slices = [slice(start, stop, step) for start, stop in itertools.product(bounds, bounds)]
    for index in slices:
        model.output(str(index), x[index])
    model.output("shifted", x[x.shape[0] - 3 :: step])
    program = model.compile()
    for size in range(7):
        values = list(range(size))
        outputs = program.run({"x": values})
        assert [outputs[str(i)].tolist() for i in slices] == [values[i] for i in slices]
        assert outputs["shifted"].tolist() == values[size - 3 :: step]
