"""Spelled-out attention becomes one node, and still means what the graph said."""

import numpy as np
import pytest

import opgraph as og
from attending import operands
from minilm import minilm
from opgraph import ops
from support import assert_close, build, f32, noise

LOWEST = float(np.finfo(np.float32).min)


class Numpy:
    """The same spellings in numpy. Scores stay float32, where a large mask swallows them."""

    where, einsum, broadcast_to = map(staticmethod, (np.where, np.einsum, np.broadcast_to))

    @staticmethod
    def softmax(x, axis=-1):
        weights = np.exp(x - x.max(axis, keepdims=True), dtype=np.float64)
        return weights / weights.sum(axis, keepdims=True)


def scores(q, k):
    return q @ k.transpose(0, 1, 3, 2)


def bert(m, q, k, v, keep):
    return m.softmax(scores(q, k) / 4 + m.where(keep, f32(0), f32(LOWEST))) @ v


def tensorflow_bert(m, q, k, v, keep):
    return m.softmax((1 - keep.astype("float32")) * -10000 + 0.25 * scores(q, k)) @ v


def subtracted(m, q, k, v, keep):
    return m.softmax(scores(q, k) - (~keep).astype("float32") * 1e9) @ v


def gpt2(m, q, k, v, keep):
    causal = m.where(np.tri(5, 150, 145, bool), scores(q, k) / 4, f32(LOWEST))
    return m.softmax(causal + m.where(keep, f32(0), f32(LOWEST))) @ v


def masked_fill(m, q, k, v, keep):
    return m.softmax(m.where(~keep, f32(-np.inf), scores(q / 4, k))) @ v


def torch_sdpa(m, q, k, v, keep):
    turned = k.reshape(8, 150, 16).transpose(0, 2, 1).reshape(2, 4, 16, 150)
    weights = m.softmax((q * 0.5) @ (turned * 0.5) + m.where(keep, f32(0), f32(-np.inf)))
    return m.where(weights != weights, 0, weights) @ v


def merged_heads(m, q, k, v, keep):
    q, k, v = (x.reshape(8, -1, 16) for x in (q, k, v))
    masked = (q @ k.transpose(0, 2, 1)).reshape(2, 4, 5, 150) + m.where(keep, f32(0), f32(LOWEST))
    return m.softmax(masked.reshape(8, 5, 150)) @ v


def keras(m, q, k, v, keep):
    q, k, v = (x.transpose(0, 2, 1, 3) for x in (q, k, v))
    weights = m.softmax(m.where(keep, m.einsum("aecd,abcd->acbe", k, q * 0.25), f32(-1e9)))
    return m.einsum("acbe,aecd->abcd", weights, v)


def repeated_heads(m, q, k, v, keep):
    k, v = (m.broadcast_to(x[:, :2, None], (2, 2, 2, 150, 16)).reshape(x.shape) for x in (k, v))
    return bert(m, q, k, v, keep)


def one_key_head(m, q, k, v, keep):
    return bert(m, q, k[:, :1], v[:1, :1], keep)


def one_matrix(m, q, k, v, keep):
    return m.softmax(q[1, 1] @ k[1, 1].T) @ v[1, 1]


def stacked(m, q, k, v, keep):
    return bert(m, bert(m, q, k, v, keep).astype("float32"), k, v, keep)


def names_in(program):
    return [node.operation.name for node in program.graph.nodes]


def compare(spelling, arrays):
    """Returns the program, once it has agreed with numpy."""
    model, feeds = build(lambda *inputs: spelling(ops, *inputs), *arrays)
    program = model.compile()
    with np.errstate(all="ignore"):
        expected = spelling(Numpy, *arrays)
    expected = expected if isinstance(expected, tuple) else (expected,)
    for found, right in zip(program.run(feeds).values(), expected, strict=True):
        assert_close(found, right, 1e-3 if spelling is tensorflow_bert else 1e-5)
    return program


def left_padded():
    """The second sequence is all padding."""
    return [*operands(5, 150, shared=4), np.arange(150) >= [[[[140]]], [[[150]]]]]


SPELLINGS = [bert, tensorflow_bert, subtracted, gpt2, masked_fill, torch_sdpa, merged_heads, keras]
SPELLINGS += [repeated_heads, one_key_head, one_matrix, stacked]


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("poisoned", [None, 0, 1, 2])
def test_masks_and_nans_keep_the_graphs_meaning(spelling, poisoned):
    arrays = left_padded()
    if poisoned is not None:
        arrays[poisoned][:, 1, 3, 7] = np.nan  # as a key or a value, it is padding
    names = names_in(compare(spelling, arrays))
    assert "attention" in names
    assert not {"matmul", "fused_matmul"} & {*names}


@pytest.mark.parametrize("spelling", [torch_sdpa, repeated_heads, keras])
def test_keys_and_values_are_not_copied(spelling):
    assert "copy" not in compare(spelling, left_padded()).plan().steps


def weights_returned(m, q, k, v, keep):
    weights = m.softmax(scores(q, k))
    return weights @ v, weights


def other_axis(m, q, k, v, keep):
    return m.softmax(scores(q, k), 2) @ v


def widening_bias(m, q, k, v, keep):
    return m.softmax(scores(q[:1], k[:1]) + keep.astype("float32")) @ v


def widening_values(m, q, k, v, keep):
    return m.softmax(scores(q[:1], k[:1])) @ v


def scores_as_bias(m, q, k, v, keep):
    products = scores(q, k)
    return m.softmax(products + products) @ v


def scaled_after_masking(m, q, k, v, keep):
    return m.softmax((scores(q, k) + keep.astype("float32")) * 0.25) @ v


def constant_layers(m, q, k, v, keep):
    return m.softmax(q @ noise(16, 9)) @ noise(9, 3)


@pytest.mark.parametrize(
    "spelling",
    [weights_returned, other_axis, widening_bias, widening_values, scores_as_bias,
     scaled_after_masking, constant_layers],
)  # fmt: skip
def test_near_misses_are_left_alone(spelling):
    assert "attention" not in names_in(compare(spelling, left_padded()))


def test_every_layer_of_minilm_is_recognised():
    assert names_in(minilm("onnx")[0].compile()).count("attention") == 6


def test_onnx_attention_is_the_op_unless_it_needs_more():
    parser = pytest.importorskip("onnx.parser")

    def loaded(attributes):
        header = '<ir_version: 10, opset_import: ["" : 23]> g (float[1, 2, n, 8] x) => (y)'
        text = f"{header} {{ y = Attention <{attributes}> (x, x, x) }}"
        return [node.operation.name for node in og.load(parser.parse_model(text)).graph.nodes]

    assert loaded("is_causal = 1") == ["attention"]
    assert "tanh" in loaded("softcap = 2.0")
