"""The `opgraph` command. A subcommand is a module with `add_arguments` and `run`.

`run` may return an exit status.
"""

from __future__ import annotations

import argparse
import importlib
import io
import os
import pkgutil
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import NoReturn

from opgraph import __version__
from opgraph.errors import OpGraphError
from opgraph.ir.text import printable


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        _complain(f"{message}; see `{self.prog} --help`")
        self.exit(2)


def parser() -> argparse.ArgumentParser:
    whole = _Parser(prog="opgraph")
    whole.add_argument("--version", action="version", version=f"opgraph {__version__}")
    commands = whole.add_subparsers(dest="command", required=True)
    for name, module in _subcommands().items():
        summary = module.__doc__
        module.add_arguments(commands.add_parser(name, help=summary, description=summary))
    return whole


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status: 0, or 1 after an error. A wrong command line exits with 2."""
    options = parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the locale may lack a name's letters
    try:
        status = _subcommands()[options.command].run(options)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has seen enough, and Python's own flush at exit must not fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (OpGraphError, OSError, MemoryError) as error:
        if isinstance(error, OpGraphError):
            error.call = ""  # it would name a line of this command, not one of the user's
        _complain("; ".join([str(error) or repr(error), *getattr(error, "__notes__", ())]))
        return 1
    except KeyboardInterrupt:
        return 130
    return status or 0


def _subcommands() -> dict[str, ModuleType]:
    names = (found.name for found in pkgutil.iter_modules(__path__) if not found.ispkg)
    modules = {name: importlib.import_module(f"{__name__}.{name}") for name in names}
    return {name.replace("_", "-"): m for name, m in modules.items() if hasattr(m, "add_arguments")}


def _complain(message: str) -> None:
    line = " ".join(part.strip() for part in message.split("\n") if part.strip())
    print(f"opgraph: error: {printable(line)}", file=sys.stderr)
