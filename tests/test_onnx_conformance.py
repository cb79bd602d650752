"""ONNX's own node tests: each gives the right answer or an OpGraphError, and most the former."""

import warnings
from collections import Counter

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

import opgraph as og
from support import FLOATS

# Their expected values were computed in float16 throughout, and are further from float64 than ours.
ROUNDED_AT_EVERY_STEP = {
    "test_attention_4d_causal_fp16": 1.5e-3,
    "test_attention_4d_causal_fp16_expanded": 1.5e-3,
}


def as_array(value):
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def check(case):
    program = og.load(case.model).compile()
    names = [info.name for info in case.model.graph.input]
    for inputs, outputs in case.data_sets:
        results = program.run(dict(zip(names, map(as_array, inputs), strict=False)))
        for found, expected in zip(results.values(), map(as_array, outputs), strict=True):
            expected = np.asarray(expected)
            assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
            if found.dtype not in FLOATS:
                np.testing.assert_array_equal(found, expected)
                continue
            # ONNX's own runner gives bfloat16 two steps of room.
            rtol = max(case.rtol, 2**-6) if found.dtype == FLOATS[1] else case.rtol
            rtol = ROUNDED_AT_EVERY_STEP.get(case.name, rtol)
            np.testing.assert_allclose(found.astype(float), expected.astype(float), rtol, case.atol)


def test_node_cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = collect_testcases(None)
    counts, wrong = Counter(), {}
    for case in cases:
        try:
            check(case)
            counts["passed"] += 1
        except og.OpGraphError:
            counts["refused"] += 1
        except Exception as error:
            wrong[case.name] = repr(error)[:300]
    print(f"ONNX node cases: {dict(counts)}, {len(wrong)} wrong")
    assert wrong == {}
    assert counts["passed"] >= 1600
