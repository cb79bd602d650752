"""The Huawei Ascend backend. Like any outside plugin, it uses only opgraph's public names."""

from opgraph_ascend.backend import AscendBackend

__all__ = ["AscendBackend"]
