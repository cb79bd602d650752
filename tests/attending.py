"""Attention by its definition, and the caches of a few layers, for any backend to be tried on."""

import numpy as np
import pytest

import opgraph as og
from opgraph import ops
from support import assert_close, assert_same, noise, run


def by_definition(
    q, k, v, mask=True, bias=0, causal=False, window=None, scale=None, position=None, lengths=None
):
    """One query at a time, in float64, reading only the keys that it sees."""
    q, k, v = (x.astype(np.float64) for x in (q, k, v))
    (batch, heads, queries, size), keys = q.shape, k.shape[2]
    mask, bias = (np.broadcast_to(x, (batch, heads, queries, keys)) for x in (mask, bias))
    position = np.broadcast_to(keys - queries if position is None else position, batch)
    lengths = np.broadcast_to(keys if lengths is None else lengths, batch)
    result = np.zeros((batch, heads, queries, v.shape[3]))
    for b, h, i in np.ndindex(batch, heads, queries):
        distance = int(position[b]) + i - np.arange(keys)
        seen = mask[b, h, i] & (np.arange(keys) < lengths[b])
        seen &= (distance >= 0 if causal else True) & (abs(distance) < (window or np.inf))
        shared = h // (heads // k.shape[1])
        scores = k[b, shared, seen] @ q[b, h, i] * (scale or size**-0.5) + bias[b, h, i, seen]
        if (scores != -np.inf).any():
            weights = np.exp(scores - scores.max())
            result[b, h, i] = weights @ v[b, shared, seen] / weights.sum()
    return result


def operands(queries, keys, size=16, heads=4, shared=2, batch=2, value_size=None, dtype=np.float32):
    return (
        noise(batch, heads, queries, size, dtype=dtype),
        noise(batch, shared, keys, size, dtype=dtype, seed=1),
        noise(batch, shared, keys, value_size or size, dtype=dtype, seed=2),
    )


def attend(q, k, v, compiling=None, **options):
    """`ops.attention`, with every array fed."""
    fed = {name: x for name, x in options.items() if isinstance(x, np.ndarray)}

    def function(q, k, v, *extras):
        return ops.attention(q, k, v, **(options | dict(zip(fed, extras, strict=True))))

    return run(function, q, k, v, *fed.values(), **(compiling or {}))


LAYERS, HEADS, SHARED, SIZE = 3, 4, 2, 16
PAGES, PAGE = 6, 4


def _layers(model, x, cache_shape, write, read):
    """Each layer's queries, keys and values are heads of the result before it."""
    for layer in range(LAYERS):
        written = []
        for name, new in (("k", x[:, :SHARED]), ("v", x[:, SHARED:])):
            cache = model.state(f"{name}{layer}", cache_shape)
            written.append(write(cache, new))
            model.update(cache, written[-1])
        x = x + read(layer, x, *written)
    model.output("y", x)
    return model


def dense_decoder():
    model = og.Model()
    x = model.input("x", ("batch", HEADS, "tokens", SIZE))
    position = model.input("position", ("batch",), "int32")
    return _layers(
        model,
        x,
        ("batch", SHARED, "capacity", SIZE),
        lambda cache, new: ops.write_cache(cache, new, position),
        lambda _, q, k, v: ops.attention(q, k, v, causal=True, position=position),
    )


def paged_decoder():
    """The last layer has a table of its own, which a run needs only after many writes."""
    model = og.Model()
    x = model.input("x", ("tokens", HEADS, SIZE))
    slots, lengths = (model.input(name, ("tokens",), "int32") for name in ("slots", "lengths"))
    tables = [model.input(name, ("tokens", 3), "int64") for name in ("table", "last_table")]
    return _layers(
        model,
        x,
        (PAGES, PAGE, SHARED, SIZE),
        lambda cache, new: ops.reshape_and_cache(cache, new, slots),
        lambda layer, q, k, v: ops.paged_attention(q, k, v, tables[layer == LAYERS - 1], lengths),
    )


def whole_sequences(x):
    for _ in range(LAYERS):
        x = x + by_definition(x, x[:, :SHARED], x[:, SHARED:], causal=True)
    return x


def poisoned_state(program, backend, **sizes):
    context = og.Context(backend)
    shapes = {name: tensor.shape for name, tensor in program.new_state(**sizes).items()}
    return {n: context.tensor(np.full(shape, np.nan, np.float32)) for n, shape in shapes.items()}


def assert_refused(program, feeds, state, message):
    before = {name: tensor.numpy().copy() for name, tensor in state.items()}
    with pytest.raises(og.ExecutionError, match=message):
        program.run(feeds, state=state)
    for name, tensor in state.items():
        assert_same(tensor.numpy(), before[name])


def check_dense_cache(backend, **options):
    program = dense_decoder().compile(backend, **options)
    state = poisoned_state(program, backend, batch=2, capacity=7)
    x = noise(2, HEADS, 7, SIZE)
    expected = whole_sequences(x)
    found = program.run({"x": x[:, :, :5], "position": [0, 0]}, state=state)["y"]
    assert_close(found, expected[:, :, :5], 1e-4)
    for position, message in [
        ([5, 6], "the cache is full: expected a position below 7, found 7"),
        ([-1, 2], r"position out of range: expected one in \[0, 7\), found -1"),
    ]:
        assert_refused(program, {"x": x[:, :, :2], "position": position}, state, message)
    for position in ([5, 2], [6, 3]):  # the second row starts again from its third token
        new, right = (each[[0, 1], :, position][:, :, None] for each in (x, expected))
        assert_close(program.run({"x": new, "position": position}, state=state)["y"], right, 1e-4)


def check_paged_cache(backend, **options):
    program = paged_decoder().compile(backend, **options)
    state = poisoned_state(program, backend)
    tables = np.array([[4, 0, 2], [5, -1, -1], [1, 3, 99]])
    prompts = [noise(1, HEADS, length, SIZE) for length in (10, 3, 7)]
    expected = [whole_sequences(x) for x in prompts]

    def feeds_for(tokens):
        rows, positions = np.array(tokens).T
        return {
            "x": np.stack([prompts[row][0, :, at] for row, at in tokens]),
            "slots": tables[rows, positions // PAGE] * PAGE + positions % PAGE,
            "lengths": positions + 1,
            **dict.fromkeys(("table", "last_table"), tables[rows]),
        }

    def check(tokens):
        right = np.stack([expected[row][0, :, at] for row, at in tokens])
        assert_close(program.run(feeds_for(tokens), state=state)["y"], right, 1e-4)

    check([(0, at) for at in range(8)] + [(1, 0), (1, 1)])
    good = feeds_for([(0, 8), (1, 2)])
    for bad, message in [
        ({"slots": [8, 24]}, r"slot out of range: expected one in \[0, 24\), found 24"),
        ({"slots": [8, -1]}, "slot out of range: .*, found -1"),
        ({"last_table": [[4, 0, 6], [5, 0, 0]]}, r"block index .* in \[0, 6\), found 6"),
        ({"last_table": [[4, -2, 2], [5, 0, 0]]}, "block index out of range: .*, found -2"),
        ({"lengths": [13, 3]}, "length out of range: expected 0 to 12 keys.*, found 13"),
    ]:
        assert_refused(program, good | bad, state, message)
    check([(0, 8), (1, 2)] + [(2, at) for at in range(6)])  # a prompt joins two that decode
    check([(2, 6), (0, 9)])
