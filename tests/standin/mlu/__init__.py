"""The layout of an installed Neuware, with CNNL 2 or CNNL 1."""

from standin.building import LIBRARY
from standin.mlu.cncc import Cncc

# The major version of CNNL, and a minor one that has every call in the table.
MINOR_VERSIONS = {"2": 0, "1": 26}
VARIANTS = list(MINOR_VERSIONS)

HOST_ONLY = r"Get|Set|Reset|Init|\w*Create|\w*Destroy"
# The calls that the shared runtime's tests count, as patterns.
CALLS = {
    "allocate": "cnrtMalloc|cnrtHostMalloc",
    "pin": "cnrtHostMalloc",
    "queued copy": "cnrtMemcpyAsync",
    "blocking copy": "cnrtMemcpy",
    "sync": "cnrtQueueSync",
    "wait for event": "cnrtQueueWaitNotifier",
    "plan": r"cnnlGet\w+(WorkspaceSize|Heuristic)\w*",
    "launch": rf"cnnl(?!{HOST_ONLY})\w+|cnrtInvokeKernel",
    "begin capture": "cnrtQueueBeginCapture",
    "end capture": "cnrtQueueEndCapture",
    "replay": "cnrtTaskTopoEntityInvoke",
    # A failure of these cannot be reported, or means plain launches in place of a replay.
    "recoverable": r"\w*(Destroy|Free)\w*|cnrtTaskTopoInstantiate",
}


def lay_out(sdk, major):
    header = sdk / "include/cnnl.h"
    minor = MINOR_VERSIONS[major]
    text = header.read_text().replace("CNNL_MAJOR 2", f"CNNL_MAJOR {major}")
    header.write_text(text.replace("CNNL_MINOR 0", f"CNNL_MINOR {minor}"))
    (sdk / "lib64").mkdir()
    for library in ["libcnrt.so", "libcnnl.so"]:
        (sdk / "lib64" / library).symlink_to(f"../{LIBRARY}")
    (sdk / "version.txt").write_text("Neuware Version 0.0.standin\n")
    Cncc.install(sdk)


def environment(sdk):
    return {"NEUWARE_HOME": str(sdk)}
