"""Strict stand-ins for the vendors' SDKs, which compute on the host. See README.md."""

from standin.building import build, copy_without, environment
from standin.control import Control

__all__ = ["Control", "build", "copy_without", "environment"]
