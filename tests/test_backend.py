"""The ABI, and what the core does with a backend's answers."""

import numpy as np
import pytest

import opgraph as og
from opgraph import ops
from opgraph.ir.desc import MAX_RANK
from opgraph.runtime._native import ffi, lib
from opgraph.runtime.backend import load_backend
from opgraph.runtime.tables import BACKEND, checked_table
from opgraph_cpu import CpuBackend
from opgraph_cpu.cores import usable_cores
from support import build, noise

# Compiled backends depend on these offsets. New fields go at the end.
LAYOUTS = {
    "og_backend": "size abi_version last_error open close memory_info allocate release copy "
    "create_stream synchronize destroy_stream setup allocate_pinned release_pinned create_event "
    "record_event wait_event elapsed_seconds destroy_event begin_capture end_capture replay "
    "destroy_capture enter leave run_tasks",
    "og_kernel_library": "size abi_version last_error setup",
    "og_kernel": "size workspace_bytes bind launch unbind destroy",
    "og_attribute": "name count integers floats text",
    "og_stream": "native fault",
    "og_activity": "size kind stream object bytes",
}
OFFSETS = {
    "og_desc": {"dtype": 0, "rank": 4, "shape": 8, "strides": 104},
    "og_node": {"op": 0, "attributes": 8, "descs": 24, "input_count": 32, "output_count": 36},
    "og_fault": {"code": 0, "step": 4, "value": 8, "limit": 16},
    "og_device_facts": {"alignment": 8, "padding": 16, "host_memory": 24, "properties": 32},
    **{name: {f: 8 * i for i, f in enumerate(fields.split())} for name, fields in LAYOUTS.items()},
}


@pytest.mark.parametrize("struct", OFFSETS)
def test_the_abi_keeps_its_offsets(struct):
    assert {field: ffi.offsetof(struct, field) for field in OFFSETS[struct]} == OFFSETS[struct]


def test_python_and_c_agree_on_the_largest_rank():
    assert lib.OG_MAX_RANK == MAX_RANK


@pytest.mark.parametrize(
    "field, value, says",
    [("abi_version", 7, "ABI version 7"), ("copy", ffi.NULL, "'copy'"), ("size", 96, "'setup'")],
)
def test_a_bad_table_is_refused(field, value, says):
    table = ffi.new("og_backend *", load_backend("cpu")[1][0])
    setattr(table, field, value)
    with pytest.raises(og.BackendError, match=says):
        checked_table("mine", table, BACKEND)


def test_declined_nodes_are_listed_and_never_fall_back(monkeypatch):
    accepts = CpuBackend.declines

    def declines(self, operation, inputs):
        refuses = isinstance(operation, ops.Exp | ops.Matmul)
        return "not on this chip" if refuses else accepts(self, operation, inputs)

    monkeypatch.setattr(CpuBackend, "declines", declines)
    with pytest.raises(og.BackendError, match=r"(?s)softmax.*this chip.*matmul.*this chip"):
        build(lambda x: ops.softmax(x) @ x, noise(3, 3))[0].compile()


def test_a_failed_setup_names_the_node(monkeypatch):
    monkeypatch.setattr(CpuBackend, "lower", lambda *_: og.KernelCall("absent"))
    model, feeds = build(ops.relu, np.ones(3))
    with pytest.raises(og.BackendError, match=r"relu.*no kernel called 'absent'"):
        model.compile().run(feeds)


@pytest.mark.parametrize(
    "groups, files, cores",
    [
        ("0::/pod/box", {"pod/cpu.max": "250000 100000", "pod/box/cpu.max": "max 100000"}, 3),
        (
            "4:cpu,cpuacct:/x",
            {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"},
            1,
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
        ("0::/", {}, 8),
    ],
)
def test_threads_follow_the_cgroup_quota(groups, files, cores, tmp_path, monkeypatch):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: set(range(8)))
    contents = {"proc/self/cgroup": groups, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}
    for name, text in contents.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert usable_cores(tmp_path) == cores
