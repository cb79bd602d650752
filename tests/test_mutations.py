"""The checks that a backend passes can fail: each notices a sync or a rebind being left out."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from backends import ROOT, only
from opgraph.runtime.backend import backend_class, library_variable

pytestmark = only("ascend")

REMOVABLE = {
    "aclrtSynchronizeStream": "streams/pinned_feeds",
    "aclrtStreamWaitEvent": "streams/copy_stream",
    "aclSetInputTensorAddr": "binding/new_addresses",
    "aclSetOutputTensorAddr": "binding/new_addresses",
}


def build_with_removable_calls(folder):
    """The backend's source, in which the call that $REMOVED names is not made."""
    shutil.copytree(ROOT / "csrc/ascend", folder, dirs_exist_ok=True)
    failure = folder / "failure.h"
    made, text = "::ascend::check(call(__VA_ARGS__), #call)", failure.read_text()
    assert made in text
    failure.write_text(text.replace(made, f'(strcmp(getenv("REMOVED"), #call) ? {made} : void())'))
    sources = sorted(folder.glob("*.cpp"))
    kind, library = backend_class("ascend"), folder / "mutant.so"
    command = [
        str(folder / Path(word).name) if word.endswith(".cpp") else word.replace("-O2", "-O0")
        for word in kind.compile_commands(kind.sdk.require(), library)[0]
    ]
    assert {*map(str, sources)} <= {*command}
    subprocess.run(command, check=True)
    return library


@pytest.mark.usefixtures("standin")
def test_leaving_out_a_sync_or_a_rebind_is_noticed(tmp_path):
    variables = os.environ | {library_variable("ascend"): str(build_with_removable_calls(tmp_path))}

    def check(removed, *names):
        command = [sys.executable, "-m", "opgraph", "check-backend", "ascend"]
        command += [f"--only={name}" for name in names]
        environment = variables | {"REMOVED": removed}
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    assert check("nothing", *REMOVABLE.values()).returncode == 0
    for call, name in REMOVABLE.items():
        result = check(call, name)
        assert (result.returncode, name in result.stdout) == (1, True), (call, result)
