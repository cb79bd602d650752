"""Write a backend package that builds, installs and passes check-backend, to start from."""

from __future__ import annotations

import argparse
import contextlib
import re
import shlex
from collections.abc import Mapping
from pathlib import Path

from opgraph.errors import ArgumentError, BackendError
from opgraph.runtime.backend import installed_backends
from opgraph.runtime.tables import get_include

# A link to examples/plugin_backend. The dot keeps tools from taking it for a package.
TEMPLATE = Path(__file__).parent.with_name("backend.template")
TEMPLATE_NAME = "acme"
# Named, so that the products of building the example are never copied.
SOURCES = ("README.md", "pyproject.toml", "setup.py", "csrc/*.c", "csrc/*.h", "src/*/*.py")
MAX_NAME_LENGTH = 32


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="what users will pass as backend=")
    parser.add_argument(
        "--into",
        type=Path,
        metavar="FOLDER",
        help="the package's folder, new or empty (default: opgraph-NAME)",
    )


def run(options: argparse.Namespace) -> None:
    name = options.name
    _check_name(name)
    folder = options.into or Path(f"opgraph-{name}")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ArgumentError(
            f"expected a new or empty folder, but {folder} is in use; choose another with --into"
        )
    _write_all(folder, _package_files(name))
    print(f"Wrote the backend {name!r} to {folder}. Next:\n")
    print(f"  pip install {shlex.quote(str(folder.absolute()))}")
    print(f"  opgraph doctor {name}")
    print(f"  opgraph check-backend {name}\n")
    print("Comments marked VENDOR show where your SDK's calls go.")


def _check_name(name: str) -> None:
    """It becomes part of a distribution's name, a module's, a class's and a variable's."""
    if not re.fullmatch(r"[a-z][a-z0-9]*(_[a-z0-9]+)*", name) or len(name) > MAX_NAME_LENGTH:
        raise ArgumentError(
            f"expected a name such as 'my_chip2': up to {MAX_NAME_LENGTH} lower-case ASCII letters "
            f"and digits, a letter first, with single underscores between words; found {name!r}"
        )
    if name in installed_backends():
        raise ArgumentError(f"expected a new name, but the backend {name!r} is already installed")


def _package_files(name: str) -> dict[str, str]:
    """The text of each file, by its path inside the package."""
    spellings = {TEMPLATE_NAME: name, TEMPLATE_NAME.title(): name.title().replace("_", "")}

    def renamed(text: str) -> str:
        return re.sub("|".join(spellings), lambda found: spellings[found[0]], text)

    files = {
        renamed(str(path.relative_to(TEMPLATE))): renamed(path.read_text("utf-8"))
        for pattern in SOURCES
        for path in _matches(TEMPLATE, pattern)
    }
    for header in _matches(Path(get_include()), "*.h"):
        files[f"include/{header.name}"] = header.read_text("utf-8")
    return files


def _matches(folder: Path, pattern: str) -> list[Path]:
    if found := sorted(folder.glob(pattern)):
        return found
    raise BackendError(f"expected {folder / pattern}, found nothing; reinstall opgraph")


def _write_all(folder: Path, files: Mapping[str, str]) -> None:
    """All or nothing. It overwrites no file, and after a failure removes only what it made."""
    with contextlib.ExitStack() as undo:
        for relative, text in files.items():
            path = folder / relative
            for parent in reversed(path.parents):
                if not parent.is_dir():
                    parent.mkdir()
                    undo.callback(parent.rmdir)
            with path.open("x", encoding="utf-8") as file:
                undo.callback(path.unlink)
                file.write(text)
        undo.pop_all()
