"""The layout of an installed CANN toolkit."""

import subprocess
from pathlib import Path

from standin.building import COMPILER, LIBRARY

TABLE = Path(__file__).with_name("operators.def")
HEADER = """\
// Stand-in, generated from operators.def.
#pragma once

#include "aclnn/aclnn_base.h"

extern "C" {{
aclnnStatus aclnn{name}GetWorkspaceSize({parameters}, uint64_t *, aclOpExecutor **);
aclnnStatus aclnn{name}(void *, uint64_t, aclOpExecutor *, aclrtStream);
}}
"""

# The calls that the shared runtime's tests count, as patterns.
CALLS = {
    "allocate": "aclrtMalloc|aclrtMallocHost",
    "pin": "aclrtMallocHost",
    "queued copy": "aclrtMemcpyAsync",
    "blocking copy": "aclrtMemcpy",
    "sync": "aclrtSynchronizeStream",
    "wait for event": "aclrtStreamWaitEvent",
    "plan": r"aclnn\w+GetWorkspaceSize",
    "launch": r"aclnn(?!\w+GetWorkspaceSize)\w+",
    "begin capture": "aclmdlRICaptureBegin",
    "end capture": "aclmdlRICaptureEnd",
    "replay": "aclmdlRIExecuteAsync",
    # A failure of these cannot be reported, or has a documented way around it.
    "recoverable": r"\w*(Destroy|Free)\w*|aclSetAclOpExecutorRepeatable|aclGetRecentErrMsg",
}


def operators():
    """The name, header and parameters of each row of the table."""
    row = "-DOPERATOR(name, header, parameters, ...)=name @ aclnn_##header.h @ parameters;"
    table = subprocess.check_output([*COMPILER, "-E", "-P", "-x", "c++", row, TABLE], text=True)
    rows = [[" ".join(cell.split()) for cell in row.split("@")] for row in table.split(";")[:-1]]
    return [(name, header, parameters[1:-1]) for name, header, parameters in rows]


def lay_out(sdk):
    for folder in ["include/aclnnop", "lib64", "opp", "runtime"]:
        (sdk / folder).mkdir()
    for name, header, parameters in operators():
        text = HEADER.format(name=name, parameters=parameters)
        (sdk / "include/aclnnop" / header).write_text(text)
    for library in ["libascendcl.so", "libnnopbase.so", "libopapi.so"]:
        (sdk / "lib64" / library).symlink_to(f"../{LIBRARY}")
    (sdk / "runtime/version.info").write_text("Version=0.0.standin\n")


def environment(sdk):
    return {"ASCEND_HOME_PATH": str(sdk), "ASCEND_OPP_PATH": str(sdk / "opp")}
