"""The Llama example beside `transformers` in float32. `make test-transformers` runs it."""

from pathlib import Path

import numpy as np
import pytest
import torch
import transformers

import llama_chat
from llama_checkpoint import DEFAULT_MODEL, Checkpoint

PROMPTS = [
    "Explain how a refrigerator works.",
    "Write a Python function that tests whether a number is prime, and explain it.",
    "Écris une courte histoire sur un phare.",
    "List ten animals, with a fact about each. 🦉",
    "Summarise this, then discuss it: " + "The river rose all night, and the town waited. " * 60,
]
STORY = """The ferry left at six, before the bakery had its lights on, and Ines counted the crates
twice because the harbour master would count them three times. Most held lemons. One held the parts
of a pump that her brother had ordered in March and had since stopped mentioning, which was how she
knew that he needed it badly. The crossing took two hours in fair weather. That morning the wind
came round to the north, and the captain, who disliked explaining himself, simply turned toward the
lee of the smaller island and let the passengers work it out. A schoolteacher marked essays on her
knee. Two men argued about the price of diesel, agreed with each other, and went on arguing. When
the rain thinned, Ines could see the terraces above the village, half of them green and half the
colour of old rope, and she understood at once which half the broken pump had served. Nobody met the
boat. She borrowed a handcart from behind the chapel, left a lemon on the step by way of rent, and
started up the hill with the heavy crate, stopping at every bend to change hands."""
TEXTS = {"story": STORY, "licence": (Path(__file__).parents[1] / "LICENSE").read_text()}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
FAMILY = [
    ("llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 16}),
    ("llama", {"rope_scaling": LLAMA3 | {"original_max_position_embeddings": 128}}),
    ("llama", {"rope_scaling": {"rope_type": "linear", "factor": 4.0}}),
    ("mistral", {"sliding_window": 7}),
    ("qwen2", {"use_sliding_window": True, "sliding_window": 5, "max_window_layers": 1}),
    ("qwen3", {"tie_word_embeddings": True}),
]


def compiled(source=DEFAULT_MODEL, precision=None):
    return llama_chat.build_model(Checkpoint(source)).compile(precision=precision)


def all_logits(program, ids):
    places = np.arange(len(ids))
    feeds = {"ids": ids, "positions": places, "start": 0, "wanted": places}
    return program.run(feeds, state=program.new_state(capacity=len(ids)))["logits"]


@pytest.fixture(scope="module")
def tokenizer():
    return transformers.AutoTokenizer.from_pretrained(DEFAULT_MODEL)


@pytest.fixture(scope="module")
def theirs():
    return transformers.AutoModelForCausalLM.from_pretrained(DEFAULT_MODEL, dtype=torch.float32)


@pytest.fixture(scope="module")
def ours():
    return compiled()


@pytest.mark.parametrize("text", PROMPTS, ids=lambda text: text.split()[0])
def test_64_greedy_tokens_and_their_logits(text, tokenizer, theirs, ours):
    chat = [{"role": "user", "content": text}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    expected = theirs.generate(
        torch.tensor([prompt]),
        attention_mask=torch.ones(1, len(prompt)),  # or the end of a turn counts as padding
        max_new_tokens=64,
        do_sample=False,
        eos_token_id=None,
        output_logits=True,
        return_dict_in_generate=True,
    )
    logits = []
    tokens = list(llama_chat.generate(ours, prompt, 64, lambda x: logits.append(x) or x.argmax()))
    assert tokens == expected.sequences[0, len(prompt) :].tolist()
    error = abs(np.concatenate(logits) - torch.cat(expected.logits).numpy()).max()
    print(f" {len(prompt)} prompt tokens, logits within {error:.1e}")
    assert error < 1e-3


@pytest.mark.parametrize("precision, limit", [("bfloat16", 1), ("float16", 1), ("int8", 3)])
def test_perplexity(precision, limit, tokenizer, theirs):
    program = compiled(precision=precision)
    for name, text in TEXTS.items():
        ids = torch.tensor(tokenizer(" ".join(text.split())).input_ids[:512])
        with torch.no_grad():
            exact = theirs(ids[None], labels=ids[None]).loss.exp().item()
        logits = torch.from_numpy(all_logits(program, ids.numpy()))
        found = torch.nn.functional.cross_entropy(logits[:-1], ids[1:]).exp().item()
        print(f" {precision}, {name}: {found:.3f} against {exact:.3f}, {found / exact - 1:+.2%}")
        assert abs(found / exact - 1) < limit / 100


@pytest.mark.parametrize("kind, options", FAMILY)
def test_the_family(kind, options, tmp_path):
    sizes = {"hidden_size": 48, "intermediate_size": 80, "num_hidden_layers": 2, "vocab_size": 101}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **sizes, **heads, **options)
    model, ids = transformers.AutoModelForCausalLM.from_config(config), torch.randint(101, (40,))
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.2 * torch.randn_like(weight)
        expected = model.eval()(ids[None]).logits[0].numpy()
    model.save_pretrained(tmp_path, max_shard_size="50KB")
    np.testing.assert_allclose(all_logits(compiled(tmp_path), ids.numpy()), expected, atol=2e-4)
