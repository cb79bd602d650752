"""Applying the `vmodule` setting to `logging`."""

from __future__ import annotations

from collections.abc import Sequence
from fnmatch import fnmatchcase

from opgraph import logs
from opgraph.errors import ArgumentError

_LEVELS = (logs.WARNING, logs.INFO, logs.DEBUG)


def set_log_levels(levels: Sequence[tuple[str, int]]) -> None:
    """Each pattern is the end of a logger's name. Levels stay for the rest of the process."""
    if not levels:
        return
    import logging  # slow to import, so only on first use

    for name in logs.names.copy():
        logging.getLogger(name)
    loggers = [
        logger
        for name, logger in logging.root.manager.loggerDict.copy().items()
        if name.startswith("opgraph") and isinstance(logger, logging.Logger)
    ]
    chosen: dict[logging.Logger, int] = {}
    for pattern, level in levels:
        found = [each for each in loggers if fnmatchcase(f".{each.name}", f"*.{pattern}")]
        if not found:
            names = ", ".join(sorted({each.name.rpartition(".")[2] for each in loggers}))
            raise ArgumentError(
                f"expected modules among {names} in vmodule (OPGRAPH_VMODULE), found {pattern!r}"
            )
        chosen |= dict.fromkeys(found, level)
    for logger, level in chosen.items():
        logger.setLevel(_LEVELS[min(level, len(_LEVELS) - 1)])
        if not logger.hasHandlers():  # logging's last resort shows only warnings
            handler = logging.StreamHandler()
            handler.setFormatter(logging.Formatter("[%(name)s] %(message)s"))
            logger.addHandler(handler)
