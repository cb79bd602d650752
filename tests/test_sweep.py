"""The cases of benchmarks/sweep.py, without the clock."""

import numpy as np

from sweep import agree, entries, has_onnxruntime_kernel, uncovered_ops
from sweep_case import as_list


def test_every_op_has_a_case_or_a_reason():
    assert uncovered_ops() == set()


def test_small_cases_agree_with_their_peers():
    def differs(entry):
        case, has_kernel = entry.case, has_onnxruntime_kernel(entry.name, entry.dtype)
        theirs = case.on_onnxruntime(1) if has_kernel else case.on_numpy()
        pairs = zip(as_list(case.on_opgraph(2)()), as_list(theirs()), strict=True)
        return not all(agree(np.asarray(found), np.asarray(wanted)) for found, wanted in pairs)

    assert [str(entry) for entry in entries(["small"], []) if differs(entry)] == []
