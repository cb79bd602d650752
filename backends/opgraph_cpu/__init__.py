"""The CPU backend. Like any outside plugin, it uses only opgraph's public names."""

from opgraph_cpu.backend import CpuBackend

__all__ = ["CpuBackend"]
