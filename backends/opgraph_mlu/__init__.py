"""The Cambricon MLU backend. Like any outside plugin, it uses only opgraph's public names."""

from opgraph_mlu.backend import MluBackend

__all__ = ["MluBackend"]
