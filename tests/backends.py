"""Fixtures that give a test a vendor's backend: on a real card if there is one, else a stand-in."""

import fcntl
import functools
import gc
import hashlib
import importlib
import os
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from opgraph.runtime.backend import backend_class, library_variable
from standin import Control, build, environment
from standin.building import BUILD, VENDORS

ROOT = Path(__file__).parent.parent
# Backends that have no stand-in, and so are tested only where their card is.
CARDS = ["cuda"] if Path("/dev/nvidiactl").exists() and backend_class("cuda").sdk.find() else []


def is_call(name, kind, call):
    return bool(re.fullmatch(importlib.import_module(f"standin.{name}").CALLS[kind], call))


def count(name, kind):
    """How many calls of a kind the stand-in has seen since they were last cleared."""
    return sum(is_call(name, kind, call) for call in prepare(name)[1].calls())


def only(*names):
    """Marks for a test, or for `pytestmark`, that run it on just these backends."""
    return [
        pytest.mark.parametrize("vendor", names, indirect=True),
        pytest.mark.usefixtures("vendor"),
    ]


def build_library(name, variables, label):
    """The backend's C half against the SDK that `variables` select, built again if it is stale."""
    kind, output = backend_class(name), BUILD / f"{name}-{label}.so"
    BUILD.mkdir(parents=True, exist_ok=True)
    with mock.patch.dict(os.environ, variables), output.with_suffix(".lock").open("a+") as record:
        fcntl.flock(record, fcntl.LOCK_EX)
        root = kind.sdk.require()
        commands = kind.compile_commands(root, output)
        named = (
            Path(word.removeprefix("-I")).resolve() for command in commands for word in command
        )
        folders = {p if p.is_dir() else p.parent for p in named if p.is_relative_to(ROOT / "csrc")}
        sources = sorted(p for folder in folders for p in folder.rglob("*") if p.is_file())
        digest = hashlib.sha256(repr(commands).encode())
        for path in [*sources, root / kind.sdk.marker, *root.glob("sources.sha256")]:
            digest.update(path.read_bytes())
        record.seek(0)
        if not output.exists() or record.read() != digest.hexdigest():
            kind.build(output)
            record.truncate(0)
            record.write(digest.hexdigest())
    return {**variables, library_variable(name): str(output)}


@functools.cache
def prepare(name):
    """The variables that select the backend's library, and the stand-in's Control or None."""
    root = backend_class(name).sdk.find()
    if root and not root.is_relative_to(BUILD):  # a subprocess inherits a stand-in's variables
        variables = build_library(name, {}, "real")
        probe = [sys.executable, "-c", f"import opgraph; opgraph.Context({name!r})"]
        opened = subprocess.run(probe, env=os.environ | variables, capture_output=True)
        if name in CARDS or not opened.returncode:
            return variables, None
    return build_library(name, environment(name), build(name).name), Control(build(name))


@pytest.fixture(params=[*VENDORS, *CARDS])
def vendor(request, monkeypatch):
    """A backend's name. It works here and in subprocesses, and must break no rule of the SDK."""
    yield from _using(request.param, monkeypatch)


@pytest.fixture(params=["cpu", *VENDORS, *CARDS])
def backend(request, monkeypatch):
    """The CPU, and then each `vendor`."""
    yield from ["cpu"] if request.param == "cpu" else _using(request.param, monkeypatch)


def _using(name, monkeypatch):
    variables, control = prepare(name)
    for variable, value in variables.items():
        monkeypatch.setenv(variable, value)
    if control:
        control.reset()
    yield name
    if control:
        control.fail_call(0)
        gc.collect(1)  # releases are calls too
        assert control.violations() == []


@pytest.fixture
def standin(vendor):
    """The Control of `vendor`'s stand-in."""
    return prepare(vendor)[1] or pytest.skip("it needs the stand-in, and there is a real device")


if __name__ == "__main__":
    # What `make test-backend` runs after the tests: the conformance suite, as an owner would.
    name, *arguments = sys.argv[1:]
    variables, control = prepare(name) if name in VENDORS + CARDS else ({}, None)
    if control:
        print(f"{name}: no device was found, so this runs on the stand-in SDK", flush=True)
    command = [sys.executable, "-m", "opgraph", "check-backend", name, *arguments]
    sys.exit(subprocess.run(command, env=os.environ | variables).returncode)
