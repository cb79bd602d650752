"""Other chips and other installations. A process opens a device once, so each gets its own."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from scipy import special

import backends
import opgraph as og
import standin as standins
from attending import by_definition
from opgraph import ops
from opgraph_ascend import AscendBackend
from support import assert_close, assert_same, build, noise, run

pytestmark = [*backends.only("ascend"), pytest.mark.usefixtures("standin")]

X = noise(8, 8)


def control():
    return standins.Control(Path(os.environ["ASCEND_HOME_PATH"]))


def in_new_process(function, **variables):
    """Call a function of this module. A variable that is None is unset."""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path), **variables}
    script = f"import {__name__} as m; m.{function.__name__}(); assert not m.control().violations()"
    given = {name: str(value) for name, value in environment.items() if value is not None}
    done = subprocess.run([sys.executable, "-c", script], env=given, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def variables_for(sdk):
    return {**standins.environment("ascend", sdk), "LD_LIBRARY_PATH": sdk / "lib64"}


def on_ascend(function, *arrays, **options):
    return run(function, *arrays, backend="ascend", **options)


def assert_refused(reason, function, *arrays):
    with pytest.raises(og.BackendError, match=reason):
        on_ascend(function, *arrays)


def use_a_first_generation_chip():
    assert_refused("only by rounding it; .* reduced_precision=True", ops.matmul, X, X)
    assert_close(on_ascend(ops.matmul, X, X, reduced_precision=True), X @ X, 1e-2)
    half = X.astype(np.float16)
    assert_close(on_ascend(ops.matmul, half, half), half.astype(float) @ half, 1e-2)
    assert_close(on_ascend(lambda x: ops.exp(x + x), X), np.exp(2 * X))
    assert_refused("has no bfloat16", ops.abs, X.astype(ml_dtypes.bfloat16))
    assert_refused("int64 and float32 only in 32 bits", lambda x: x.astype("int64"), X)
    assert_same(on_ascend(lambda x: x[::-1, ::-3], X), X[::-1, ::-3])
    assert "aclnnFlip" not in control().calls()


@pytest.mark.parametrize("chip", ["Ascend910A", "Ascend310P3"])
def test_first_generation_chips(chip):
    in_new_process(use_a_first_generation_chip, STANDIN_CHIP=chip)


def use_a_950():
    index = np.array([[7, 0], [-1, 3]])
    found = on_ascend(lambda x, index: ops.gather_elements(x, index, 1), X, index)
    assert_same(found, np.take_along_axis(X[:2], index, 1))
    assert "aclnnGather" not in control().calls()
    head = X.astype(np.float16).reshape(1, 1, 4, 16)
    assert_close(on_ascend(ops.attention, head, head, head), by_definition(head, head, head), 1e-3)
    assert "aclnnPromptFlashAttentionV3" not in control().calls()
    assert_refused("CANN does not offer aclnnCumprod on Ascend950PR", ops.cumprod, X)


def test_the_950():
    in_new_process(use_a_950, STANDIN_CHIP="Ascend950PR")


def use_an_unknown_chip():
    assert_refused("known family .* found 'Ascend310B1'", ops.abs, X)


def test_an_unknown_chip_is_refused():
    in_new_process(use_an_unknown_chip, STANDIN_CHIP="Ascend310B1")


def use_an_older_toolkit():
    assert_close(on_ascend(ops.swiglu, X), X[:, :4] * special.expit(X[:, :4]) * X[:, 4:])
    assert_refused("has no aclnnCumprod; upgrade", ops.cumprod, X)
    program = build(ops.abs, X)[0].compile(backend="ascend")
    assert not program.device.offers("begin_capture")
    for _ in range(3):
        assert_same(program.run({"x0": X})["y0"], abs(X))


def test_an_older_toolkit_loses_only_what_it_lacks(tmp_path):
    sdk = standins.copy_without("ascend", tmp_path, "aclnnSwiGlu*", "aclnnCumprod*", "aclmdlRI*")
    in_new_process(use_an_older_toolkit, **variables_for(sdk))


def test_it_builds_without_newer_headers_and_finds_split_libraries(tmp_path, monkeypatch):
    sdk = standins.copy_without("ascend", tmp_path / "sdk")
    for name in ("swi_glu", "cumprod"):
        (sdk / f"include/aclnnop/aclnn_{name}.h").unlink()
    header = sdk / "include/acl/acl_rt.h"
    header.write_text(header.read_text().replace("aclmdlRICaptureBegin", "absent"))
    (sdk / "lib64/libopapi.so").rename(sdk / "lib64/libopapi_nn.so")
    monkeypatch.setenv("ASCEND_HOME_PATH", str(sdk))
    library = AscendBackend.build(tmp_path / "kernels.so")
    variables = standins.environment("ascend", sdk)
    in_new_process(use_an_older_toolkit, **variables, OPGRAPH_ASCEND_LIBRARY=library)


def start_after_another_library():
    acl = control().library
    assert (acl.aclInit(None), acl.aclrtSetDevice(1)) == (0, 0)
    before, after = ctypes.c_void_p(), ctypes.c_void_p()
    acl.aclrtGetCurrentContext(ctypes.byref(before))
    assert_same(on_ascend(ops.abs, X), abs(X))
    acl.aclrtGetCurrentContext(ctypes.byref(after))
    assert before.value == after.value
    assert not {"aclFinalize", "aclrtResetDevice"} & set(control().calls())


def test_acl_may_already_be_initialised():
    in_new_process(start_after_another_library)


def start_without_kernels():
    assert_refused("expected ASCEND_OPP_PATH .* found it unset; source .*set_env.sh", ops.abs, X)


def test_a_missing_opp_path_gives_its_fix():
    in_new_process(start_without_kernels, ASCEND_OPP_PATH=None)


def test_a_missing_sdk_gives_its_fix(tmp_path, monkeypatch):
    monkeypatch.setenv("ASCEND_HOME_PATH", str(tmp_path))
    with pytest.raises(og.BackendError, match=r"CANN toolkit was not found.*set_env\.sh"):
        AscendBackend.build(tmp_path / "kernels.so")


def test_the_version_is_read_from_the_toolkit():
    assert "0.0.standin" in AscendBackend.diagnose()["SDK"]
