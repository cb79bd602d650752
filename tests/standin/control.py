"""Steers and watches a stand-in, whatever its vendor."""

import ctypes
from collections import Counter
from ctypes import c_char_p, c_int, c_int64

from standin.building import LIBRARY

SIGNATURES = {
    "reset": (None, []),
    "set": (None, [c_char_p, c_char_p]),
    "fail_call": (None, [c_char_p, c_int64]),
    "failed_call": (c_char_p, []),
    "fault_kernel": (None, [c_int64]),
    "calls": (c_char_p, []),
    "clear_calls": (None, []),
    "violations": (c_char_p, []),
    "live_handles": (c_char_p, []),
    "device_bytes": (c_int64, [c_int]),
    "pinned_bytes": (c_int64, []),
}


class Control:
    """The stand-in in the folder `sdk`, whose state all who load it in this process share."""

    def __init__(self, sdk):
        self.library = ctypes.CDLL(str(sdk / LIBRARY))

    def reset(self):
        """Forget calls, violations, switches and planned failures. Handles and memory stay."""
        self._call("reset")

    def set(self, **switches):
        """Set switches, which README.md lists."""
        for name, value in switches.items():
            text = str(int(value) if isinstance(value, bool) else value)
            self._call("set", name.encode(), text.encode())

    def fail_call(self, nth=1, name=""):
        """Fail the `nth` vendor call from now, counting only those of `name` if given. 0 disarms.

        A free, destroy or sync does its work before it reports the failure.
        """
        self._call("fail_call", name.encode(), nth)

    def failed_call(self):
        """The name of the call that `fail_call` made fail, or None if it has not come yet."""
        return self._call("failed_call").decode() or None

    def fault_kernel(self, nth=1):
        """Make the `nth` launch from now fault when it runs. A graph's replay is one launch."""
        self._call("fault_kernel", nth)

    def calls(self):
        """The names of the vendor calls since `clear_calls` or `reset`, in order."""
        return self._lines("calls")

    def counts(self):
        return Counter(self.calls())

    def clear_calls(self):
        self._call("clear_calls")

    def violations(self):
        """A line for each rule that was broken since `reset`."""
        return self._lines("violations")

    def live_handles(self):
        """How many handles of each kind are alive."""
        return Counter(self._lines("live_handles"))

    def device_bytes(self, device=-1):
        """The bytes allocated on a device, or by default on all."""
        return self._call("device_bytes", device)

    def pinned_bytes(self):
        return self._call("pinned_bytes")

    def live(self):
        """All that could leak, for comparing before with after."""
        memory = {"device bytes": self.device_bytes(), "pinned bytes": self.pinned_bytes()}
        return {**self.live_handles(), **memory}

    def _call(self, name, *arguments):
        function = getattr(self.library, f"standin_{name}")
        function.restype, function.argtypes = SIGNATURES[name]
        return function(*arguments)

    def _lines(self, name):
        return self._call(name).decode().splitlines()
