"""The layout of an installed MUSA SDK."""

from standin.building import LIBRARY
from standin.musa.mcc import Mcc

# The scheduler of GPU threads is too slow without it.
FLAGS = ["-O1"]

# The calls that the shared runtime's tests count, as patterns.
CALLS = {
    "allocate": "musaMalloc|musaMallocHost",
    "pin": "musaMallocHost",
    "queued copy": "musaMemcpyAsync",
    "blocking copy": "musaMemcpy",
    "sync": "musaStreamSynchronize",
    "wait for event": "musaStreamWaitEvent",
    "plan": "mublasCreate",
    "launch": r"musaLaunchKernel|mublasGemm\w+",
    "begin capture": "musaStreamBeginCapture",
    "end capture": "musaStreamEndCapture",
    "replay": "musaGraphLaunch",
    # A failure of these cannot be reported, or means plain launches in place of a graph.
    "recoverable": r"\w*(Destroy|Free)\w*|musaGraphInstantiate",
}


def lay_out(sdk):
    Mcc.install(sdk)
    (sdk / "lib").mkdir()
    for library in ["libmusart.so", "libmublas.so"]:
        (sdk / "lib" / library).symlink_to(f"../{LIBRARY}")


def environment(sdk):
    return {"MUSA_HOME": str(sdk)}
