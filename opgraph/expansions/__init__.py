"""For backends on a vendor's library: opgraph's meaning from calls whose meaning is narrower.

A backend says what keeps a node from being one call, as an `Obstacle`. The modules here hold the
remedies that do not depend on the vendor. docs/plugins.md lists them.
"""

from opgraph.expansions.obstacle import Direct, Expanding, Obstacle, Remedy, direct, unwrapped

__all__ = ["Direct", "Expanding", "Obstacle", "Remedy", "direct", "unwrapped"]
