"""The table from ATB's operators to ours is complete, and cites what exists."""

import re
from pathlib import Path

from opgraph import ops

# The parameter structs of ATB's infer_op_params.h.
ATB_OPERATORS = """
Activation AllGather AllGatherV AllReduce AllToAll AllToAllV AllToAllVV2 AsStrided BlockCopy
Broadcast CohereLayerNorm Concat Cumsum DynamicNTK Elewise FaUpdate Fill FusedAddTopkDiv Gather
GatherPreRmsNorm Gating GmmDeqSwigluQuantGmmDeq GroupTopk GroupedMatmulInplaceAdd
GroupedMatmulWithRouting IndexAdd KvCache LayerNorm LayerNormWithStride Linear LinearParallel
LinearSparse MlaPreprocess MmDeqSwigluQuantMmDeq MultiLatentAttention Multinomial Nonzero
NormRopeReshape Onehot Pad PagedAttention PagedCacheLoad RazorFusionAttention Recv Reduce
ReduceScatter ReduceScatterV RelayAttention Repeat ReshapeAndCache ReshapeAndCacheOmni
ReshapeAndCacheWithStride RingMLA RmsNorm RmsNormWithStride Rope RopeQConcat ScatterElementsV2
SelfAttention Send SetValue Slice Softmax Sort Split SwigluQuant TopkToppSampling Transdata
Transpose Unpad Where
"""
PAGE = (Path(__file__).parents[1] / "docs/atb-operators.md").read_text()
ROWS = re.findall(r"^\| (?!ATB )(\w+) \| (.*?) \|", PAGE, re.MULTILINE)


def test_each_operator_has_one_row():
    assert sorted(name for name, _ in ROWS) == ATB_OPERATORS.split()
    assert len(ROWS) == 71


def test_each_row_cites_existing_ops_or_says_not_yet():
    assert [name for name, form in ROWS if (form == "not yet") == ("`ops." in form)] == []
    assert set(re.findall(r"\bops\.(\w+)", PAGE)) <= set(ops.__all__)
