"""The Llama examples. against_transformers.py compares them with that library."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from tokenizers import Tokenizer, decoders, models

import llama_chat
import llama_serve
import opgraph as og
import tiny_llama
from llama_checkpoint import Checkpoint

PROMPTS = [[5, 17, 3, 99, 42], [7], list(range(30, 69)), [1, 2] * 9]


@pytest.fixture(scope="module", params=[np.float32, ml_dtypes.bfloat16])
def folder(request, tmp_path_factory):
    return tiny_llama.write(tmp_path_factory.mktemp("llama"), request.param)


def compiled(example, folder, backend="cpu"):
    return example.build_model(Checkpoint(folder)).compile(backend)


def test_a_prompt_in_pieces_gives_the_logits_of_the_whole(folder, monkeypatch):
    monkeypatch.setattr(llama_chat, "PREFILL_TOKENS", 16)
    program, ids = compiled(llama_chat, folder), PROMPTS[2]
    found = llama_chat.feed(program, program.new_state(capacity=50), ids, 0)
    np.testing.assert_allclose(found, tiny_llama.logits(folder, ids)[-1:], atol=1e-4)


def test_each_layer_has_four_products_and_no_copy(folder):
    steps = compiled(llama_chat, folder).plan(tokens=1, predictions=1, capacity=9).steps
    assert sum("matmul" in step for step in steps) == 4 * tiny_llama.LAYERS + 1
    assert "copy" not in steps


def test_greedy_tokens(folder):
    found = llama_chat.generate(compiled(llama_chat, folder), PROMPTS[0], 20)
    assert list(found) == tiny_llama.greedy(folder, PROMPTS[0], 20)


def test_decoding_plans_once(tmp_path, backend):
    program = compiled(llama_chat, tiny_llama.write(tmp_path), backend)
    assert len(list(llama_chat.generate(program, PROMPTS[0], 5))) == 5
    assert program.plan_cache_info().misses == 2  # the prompt's, and that of one token


def test_a_device_gives_the_tokens_of_the_cpu(folder, vendor):
    expected = list(llama_chat.generate(compiled(llama_chat, folder), PROMPTS[0], 6))
    program = compiled(llama_chat, folder, vendor)
    assert str(program.placement) == f"every node runs on {vendor}:0"
    choose = llama_chat.sampler(vendor, 0, temperature=0.0)
    assert list(llama_chat.generate(program, PROMPTS[0], 6, choose)) == expected


def test_decoding_on_a_device_copies_no_cache(tmp_path, vendor):
    program = compiled(llama_chat, tiny_llama.write(tmp_path), vendor)
    plan = program.plan(tokens=1, predictions=1, capacity=999)
    written = re.findall(r"(\w+)\[1, 2, (?:999, 8|8, 999)\]\S* = ", str(plan))
    assert sorted(written) == sorted(program.states)


def test_a_device_serves_from_a_paged_cache(tmp_path, vendor):
    folder = tiny_llama.write(tmp_path)
    found = dict(llama_serve.serve(compiled(llama_serve, folder, vendor), PROMPTS[:2], 3, 2))
    assert found == {n: tiny_llama.greedy(folder, PROMPTS[n], 3) for n in range(2)}


@pytest.mark.parametrize("blocks", [4, 64])
def test_requests_served_together_get_the_replies_they_would_alone(folder, blocks, monkeypatch):
    monkeypatch.setattr(llama_serve, "PREFILL_TOKENS", 16)
    expected = [tiny_llama.greedy(folder, prompt, 12) for prompt in PROMPTS]
    stop = expected[0][5]
    found = dict(llama_serve.serve(compiled(llama_serve, folder), PROMPTS, 12, blocks, {stop}))
    assert found == {n: reply[: [*reply, stop].index(stop)] for n, reply in enumerate(expected)}


def test_the_sampler_draws_among_the_top_k_by_their_probabilities():
    choose = llama_chat.sampler("cpu", 1, temperature=0.5, top_k=2)
    drawn = [choose(np.log([[1, 3, 2]], dtype=np.float32)) for _ in range(1300)]
    np.testing.assert_allclose(np.bincount(drawn), [0, 900, 400], rtol=0.1)


def test_a_request_that_can_never_fit_is_refused(folder):
    with pytest.raises(og.ArgumentError, match="the 4 blocks that the longest"):
        next(llama_serve.serve(compiled(llama_serve, folder), PROMPTS, 12, 3))


def test_a_full_cache_stays_as_it_was(folder):
    program = compiled(llama_chat, folder)
    state = program.new_state(capacity=7)
    llama_chat.feed(program, state, PROMPTS[0], 0)
    before = {name: cache.numpy().copy() for name, cache in state.items()}
    with pytest.raises(og.ExecutionError, match="cache is full"):
        llama_chat.feed(program, state, [1, 2, 3], 5)
    np.testing.assert_equal({name: cache.numpy() for name, cache in state.items()}, before)


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"model_type": "gpt2"}, "model_type among llama, .* found 'gpt2'"),
        ({"hidden_act": "gelu"}, "hidden_act among silu"),
        ({"rope_scaling": {"rope_type": "yarn"}}, "rope_type among .* found 'yarn'"),
        ({"hidden_size": None}, "positive whole number as hidden_size"),
        ({"num_key_value_heads": 0}, "positive whole number as num_key_value_heads"),
        ({"rms_norm_eps": "1e-5"}, "positive number as rms_norm_eps .* found '1e-5'"),
        ({"tie_word_embeddings": "false"}, "tie_word_embeddings among .* found 'false'"),
        ({"rope_scaling": "linear"}, "an object as rope_scaling"),
        ({"rope_scaling": {"type": "linear"}}, "positive number as factor"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor among 1 .* found 0.5"),
        (
            {"model_type": "qwen2", "use_sliding_window": True, "layer_types": ["full_attention"]},
            "number of layer_types among 2 .* found 1",
        ),
        ({"eos_token_id": "</s>"}, "whole numbers as eos_token_id .* found .'</s>'"),
        ({"dtype": "int8"}, "expected floats as weight 'model.embed_tokens.weight' .* found int8"),
        ({"attention_bias": True}, "model.layers.0.self_attn.q_proj.bias"),
        ({"replaced": {"lm_head": None}}, "lm_head.weight"),
        ({"replaced": {"model.layers.1.mlp.up_proj": (48, 80)}}, r"layers.1.mlp.up_proj.*48, 80"),
    ],
)
def test_a_bad_checkpoint_is_refused_by_name(tmp_path, changes, message):
    with pytest.raises(og.OpGraphError, match=message):
        compiled(llama_chat, tiny_llama.write(tmp_path, **changes))


@pytest.mark.parametrize(
    "changes, warning",
    [
        ({"tie_word_embeddings": True}, ""),
        ({"num_hidden_layers": 1}, r"warning: 9 weight.* such as model.layers.1.\S+\n"),
    ],
)
def test_weights_that_the_config_leaves_out_are_named(tmp_path, capsys, changes, warning):
    llama_chat.build_model(Checkpoint(tiny_llama.write(tmp_path, **changes)))
    assert re.fullmatch(warning, capsys.readouterr().err)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_as_editors_save_it(tmp_path, encoding):
    tiny_llama.write(tmp_path)
    text = json.dumps(tiny_llama.CONFIG, indent=1)
    (tmp_path / "config.json").write_text(text, encoding, newline="\r\n")
    assert Checkpoint(str(tmp_path)).config.kv_heads == tiny_llama.KV_HEADS


def test_the_chat_template():
    checkpoint = Checkpoint()
    from_transformers = """1 9690 198 2683 359 253 5356 5646 11173 3365 3511 308 34519 28 7018
    411 407 19712 8182 2 198 1 4093 198 26843 42222 216 33 1232 216 33
    4029 109 2 198 1 520 9531 198"""
    expected = list(map(int, from_transformers.split()))
    assert checkpoint.encode_chats(["Hi {{ 1 + 1 }}"], 8)[0] == [expected]
    with pytest.raises(og.ArgumentError, match="within the model's 8192 tokens"):
        checkpoint.encode_chats(["Hi"], 8192)


def with_files(folder, files):
    """The tiny model, with a tokenizer that gives each ASCII letter its code."""
    tiny_llama.write(folder)
    letters = {"type": "BPE", "vocab": {chr(code): code for code in range(128)}, "merges": []}
    for name, content in ({"tokenizer.json": {"model": letters}} | files).items():
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        (folder / name).write_bytes(data)
    return Checkpoint(str(folder))


@pytest.mark.parametrize(
    "start, expected",
    [
        ("{{ bos_token }}", ""),  # which is null
        ("{{ eos_token }}", "$"),  # which only the older file has
        ("{% if tools is not none or documents is not none %}tools{% endif %}", ""),
        ("{% generation %}<{% endgeneration %}", "<"),
    ],
)
def test_a_template_gets_what_transformers_gives_it(tmp_path, start, expected):
    saved = {"bos_token": None, "chat_template": start + "{{ messages[0].content }}"}
    older = {"eos_token": {"content": "$"}}
    files = {"tokenizer_config.json": saved, "special_tokens_map.json": older}
    (prompt,), _ = with_files(tmp_path, files).encode_chats(["Hi"], 1)
    assert bytes(prompt).decode() == expected + "Hi"


@pytest.mark.parametrize(
    "files, message",
    [
        ({"chat_template.jinja": b""}, "chat template in .* found an empty one"),
        ({"chat_template.jinja": "{{ 1 }}".encode("utf-16")}, "usable chat template .*utf-8"),
        ({"chat_template.jinja": b"{{ 1 + messages }}"}, "usable chat template .*operand"),
        ({"tokenizer_config.json": {"chat_template": [{"name": "a", "template": ""}]}}, "default"),
        ({"chat_template.jinja": b"{{ raise_exception('no system turn') }}"}, "^no system turn$"),
        ({"chat_template.jinja": b"{{ 1 / 0 }}"}, "^expected a usable chat template .*by zero"),
        ({"tokenizer.json": b'{"model": '}, "usable tokenizer.json"),
        ({"tokenizer_config.json": {"chat_template": "{{ raise_exception() }}"}}, "ended with"),
    ],
)
def test_a_bad_tokenizer_is_refused_by_name(tmp_path, files, message):
    with pytest.raises(og.ModelFileError, match=message):
        with_files(tmp_path, files).encode_chats(["Hi"], 1)


def write_sentencepiece(folder):
    """As in Llama 2: a mark for spaces, which the first word loses, and tokens for single bytes."""
    tokens = ["▁a", "▁", "b", "▁▁c", *(f"<0x{byte:02X}>" for byte in range(256))]
    tokenizer = Tokenizer(
        models.BPE(dict(map(reversed, enumerate(tokens))), [], byte_fallback=True)
    )
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    tokenizer.add_special_tokens(["<s>"])
    tokenizer.add_tokens(["<think>"])
    return with_files(folder, {"tokenizer.json": tokenizer.to_str().encode()})


@pytest.mark.parametrize("is_smollm", [True, False])
def test_replies_read_as_the_whole_tokenizer_decodes_them(tmp_path, is_smollm):
    checkpoint = Checkpoint() if is_smollm else write_sentencepiece(tmp_path)
    whole = Tokenizer.from_file(checkpoint.folder / "tokenizer.json").compile()
    (prompt,), decoder = checkpoint.encode_chats(["b"], 1)
    everything = list(range(whole.get_vocab_size()))
    assert decoder.decode([*everything, len(everything)]) == whole.decode(everything)
    reply = whole.encode("▁a 🦉é<s>▁<|im_end|>▁▁c<think>灯台b", add_special_tokens=False).ids
    pieces = list(decoder.stream(prompt, reply))
    assert len(pieces) > 5 and "\ufffd" not in "".join(pieces)
    assert whole.decode(prompt) + "".join(pieces) == whole.decode(prompt + reply)


def test_the_chat_stays_within_its_memory():
    script = Path(__file__).parents[1] / "benchmarks/llama_memory.py"
    table = subprocess.check_output([sys.executable, script, "--max-tokens", "4"], text=True)
    assert 1 < float(table.split("|")[-2]) < 1.3


def test_a_null_stop_token_leaves_that_of_the_config(tmp_path):
    files = {"config.json": tiny_llama.CONFIG | {"eos_token_id": 0}}
    files["generation_config.json"] = {"eos_token_id": None}
    assert with_files(tmp_path, files).stop_tokens == {0}


def test_a_file_is_not_taken_for_a_name_on_the_hub(tmp_path):
    with pytest.raises(og.ModelFileError, match="expected the folder of a model"):
        Checkpoint(f"{tiny_llama.write(tmp_path)}/model.safetensors")
    with pytest.raises(og.ModelFileError, match=r"expected a folder at .*absent, found none"):
        Checkpoint(f"{tmp_path}/absent")


def test_a_prompt_in_another_encoding_is_refused(tmp_path):
    with pytest.raises(og.ArgumentError, match="expected a prompt in UTF-8"):
        with_files(tmp_path, {}).encode_chats([os.fsdecode(b"caf\xe9")], 1)


def test_the_chat_ends_quietly_when_its_reader_has_gone(tmp_path):
    command = [sys.executable, llama_chat.__file__, "--prompt", "A", "--model"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, with_files(tmp_path, {}).folder], **pipes) as chat:
        chat.stdout.close()
        assert chat.stderr.read().endswith("default precision\n")
    assert chat.returncode == 141


@pytest.mark.parametrize("example, flags", [(llama_chat, ["--prompt"]), (llama_serve, [])])
def test_smollm_answers(example, flags, tmp_path):
    command = [sys.executable, example.__file__, *flags, "What is the capital of France?"]
    reply = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert reply.strip().splitlines()[-1] == "The capital of France is Paris."
