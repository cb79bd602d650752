"""The lives of aclnn's executors, and of ACL's contexts."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from scipy import special

import backends
import opgraph as og
from opgraph import ops
from support import assert_close, build, noise

pytestmark = backends.only("ascend")

X, W = noise(4, 8), noise(8, 8)


def compiled(backend="ascend"):
    model, _ = build(lambda x: ops.softmax(x @ W) + x, X)
    return model.compile(backend=backend, capture=False)


def check_run(program, x, feed=None):
    found = program.run({"x0": x if feed is None else feed})["y0"]
    assert_close(found, special.softmax(x @ W, -1) + x)


def first_phases(standin):
    return [call for call in standin.calls() if call.endswith("GetWorkspaceSize")]


def current_context(standin):
    context = ctypes.c_void_p()
    standin.library.aclrtGetCurrentContext(ctypes.byref(context))
    return context.value


def on_new_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def test_repeatable_executors_are_given_new_addresses(standin):
    program = compiled()
    arrays = [noise(4, 8, seed=seed) for seed in range(3)]
    tensors = [og.Tensor(array).to("ascend") for array in arrays]
    check_run(program, arrays[0], tensors[0])
    standin.clear_calls()
    for array, tensor in zip(arrays[::-1], tensors[::-1], strict=True):
        check_run(program, array, tensor)
    assert first_phases(standin) == []
    assert standin.counts()["aclSetInputTensorAddr"] > 0
    assert standin.counts()["aclrtMalloc"] == 0


@pytest.mark.parametrize(
    ("refused", "rebuilt"), [("aclnnSoftmax", ["Softmax"]), ("all", ["Matmul", "Softmax", "Add"])]
)
def test_refused_executors_are_rebuilt_for_each_launch(standin, refused, rebuilt):
    standin.set(refuse_repeatable=refused)
    program = compiled()
    check_run(program, X)
    standin.clear_calls()
    before = standin.live()
    for seed in range(3):
        check_run(program, noise(4, 8, seed=seed))
    assert first_phases(standin) == [f"aclnn{name}GetWorkspaceSize" for name in rebuilt] * 3
    assert standin.counts()["aclrtMalloc"] == 0
    assert standin.live() == before


def test_copies_and_scatters_leak_nothing_in_ten_thousand_launches(standin):
    def function(x, index):
        return ops.scatter(ops.concat([x, x[::-1], x[1:, ::-1]]), index, x[:1])

    model, feeds = build(function, X, np.array([5]))
    program = model.compile(backend="ascend", capture=False)
    program.run(feeds)
    standin.clear_calls()
    before = standin.live()
    program.run(feeds)
    launches = sum(call.startswith("aclnn") for call in standin.calls()) - len(
        first_phases(standin)
    )
    for _ in range(10_000 // launches + 1):
        found = program.run(feeds)["y0"]
    expected = np.concatenate([X, X[::-1], X[1:, ::-1]])
    expected[5] = X[0]
    assert_close(found, expected, 0)
    assert standin.live() == before


def test_a_workspace_that_grows_after_setup_is_refused_and_not_overrun(standin):
    standin.set(refuse_repeatable="all")
    program = compiled()
    check_run(program, X)
    standin.set(workspace_bytes=1 << 24)
    with pytest.raises(og.OpGraphError, match=r"expected aclnnMatmul to need .* found 16777216"):
        check_run(program, X)


def test_a_failure_names_the_call_its_code_and_the_vendors_text(standin):
    standin.fail_call(name="aclnnSoftmaxGetWorkspaceSize")
    with pytest.raises(og.OpGraphError, match=r"SoftmaxGetWorkspaceSize failed with code \d+: \S"):
        check_run(compiled(), X)


def test_a_program_runs_on_a_thread_that_has_no_context():
    program = compiled()
    on_new_thread(lambda: check_run(program, X))


def test_another_librarys_context_is_restored(standin):
    def work():
        assert standin.library.aclrtSetDevice(1) == 0
        theirs = current_context(standin)
        check_run(compiled("ascend:0"), X)
        return theirs, current_context(standin)

    theirs, afterwards = on_new_thread(work)
    assert theirs is not None
    assert afterwards == theirs


def test_programs_on_two_devices_take_turns_and_are_destroyed_in_their_own_contexts(standin):
    programs = [compiled(f"ascend:{index}") for index in (0, 1)]
    for program in programs * 2:
        check_run(program, X)
    del program
    standin.clear_calls()
    on_new_thread(programs.clear)
    assert standin.counts()["aclDestroyAclOpExecutor"] == 6


def test_a_missing_device_is_named(standin):
    with pytest.raises(og.BackendError, match=r"device index below 2, found 5; .*npu-smi"):
        compiled("ascend:5")
