"""Three ranks on this machine. What they check is in mpi_ranks.py."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import opgraph as og
import tiny_llama

TESTS = Path(__file__).parent


def launch(*arguments):
    paths = [str(TESTS.parent / "examples"), *filter(None, [os.environ.get("PYTHONPATH")])]
    launcher = [Path(sys.executable).with_name("mpiexec"), "-n", "3"]
    return subprocess.run(
        [*launcher, sys.executable, TESTS / "mpi_ranks.py", *arguments],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
        capture_output=True,
        text=True,
        timeout=240,  # a hang is what these tests are about
    )


def assert_finishes(*arguments):
    job = launch(*arguments)
    assert (job.returncode, job.stdout.count("finished")) == (0, 3), job.stderr


def test_exchanges_and_their_mistakes():
    assert_finishes("passing")


def test_a_device_exchanges_through_the_host(vendor):
    assert_finishes("ring", vendor)


def test_three_ranks_give_the_tokens_of_one_with_under_half_its_layers(tmp_path):
    layers = [f"model.layers.{layer}." for layer in range(tiny_llama.LAYERS)]
    shapes = {
        "self_attn.k_proj": (24, 48),
        "self_attn.v_proj": (24, 48),
        "mlp.down_proj": (48, 768),
    }
    shapes |= dict.fromkeys(("mlp.gate_proj", "mlp.up_proj"), (768, 48))
    replaced = {layer + name: shape for layer in layers for name, shape in shapes.items()}
    sizes = {"num_key_value_heads": 3, "intermediate_size": 768}
    assert_finishes("llama", tiny_llama.write(tmp_path, replaced=replaced, **sizes))


@pytest.mark.parametrize(
    "arguments, message",
    [
        (["failing", "raises"], "found 99"),
        (["failing", "exits"], "out of patience"),
        (["failing", "returns"], "expected rank 1 to take part, but it has ended"),
        (["failing", "is_killed"], "signal 9"),
        (["failing", "retries"], "at collective 1, all_reduce"),
        (["mismatched_receive"], "expected int32[2] from rank 0, found float32[2]"),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "",
)
def test_a_rank_that_fails_ends_the_job(arguments, message):
    job = launch(*arguments)
    assert job.returncode != 0
    assert message in job.stderr + job.stdout


def test_without_a_launcher_there_is_no_group():
    assert og.Group.if_launched() is None
