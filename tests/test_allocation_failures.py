"""Each allocation fails in turn: the error is opgraph's, nothing leaks, the next call is right."""

import json
import os
import platform
import re
import subprocess
import sysconfig
from pathlib import Path

import numpy as np
import pytest

from plugins import Site
from starved.scenarios import GRAPHS
from support import build

TESTS = Path(__file__).parent
CSRC = TESTS.parent / "csrc"
ALLOCATORS = r"\b(\w*alloc|\w*memalign|mmap|mremap|strn?dup|pthread_create)\("


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it wraps glibc's allocator")
@pytest.mark.skipif("LD_PRELOAD" in os.environ, reason="a sanitiser has taken the allocator")
def test_each_allocation_fails_in_turn(tmp_path):
    shim, headers = tmp_path / "allocators.so", (np.get_include(), sysconfig.get_path("include"))
    flags = ["-O1", "-shared", "-fPIC", *(f"-I{folder}" for folder in headers)]
    subprocess.run(["cc", *flags, TESTS / "starved/allocators.c", "-o", shim], check=True)
    done = Site(tmp_path).python("-m", "starved", LD_PRELOAD=shim)
    assert (done.returncode, done.stderr) == (0, "")
    report = json.loads(done.stdout)
    assert all(report["allocations"].values())
    sources = [p for part in ("cpu", "runtime", "include") for p in (CSRC / part).rglob("*.[ch]")]
    called = {name for path in sources for name in re.findall(ALLOCATORS, path.read_text())}
    assert report["refused"].keys() == called | {"array", "zeroed_array"}


def test_the_graphs_reach_every_kernel():
    plans = [build(*graph)[0].compile(threads=2).plan() for graph in GRAPHS.values()]
    reached = {each.choice.call.name for plan in plans for each in plan.launches if each.choice}
    assert reached == set(re.findall(r'\{"(\w+)", setup_', (CSRC / "cpu/backend.c").read_text()))
    assert any(plan.tilings for plan in plans)
    assert any(plan.host_steps for plan in plans)
