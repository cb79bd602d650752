"""Compile a vendor backend's library against the SDK on this machine."""

from __future__ import annotations

import argparse
import os
import shlex
from pathlib import Path

from opgraph.errors import ArgumentError
from opgraph.runtime.backend import backend_class, library_variable
from opgraph.runtime.vendor import VendorBackend


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="an installed backend, such as ascend")
    parser.add_argument(
        "--output",
        type=Path,
        metavar="FILE",
        help="write the library here, and not into the backend's package, which may be read-only",
    )


def run(options: argparse.Namespace) -> None:
    name, output = options.name, options.output and options.output.absolute()
    kind, variable = backend_class(name), library_variable(name)
    if not issubclass(kind, VendorBackend):
        raise ArgumentError(
            f"expected a backend with a vendor SDK, found {name!r}, which pip builds as it installs"
        )
    if output and (output.is_dir() or not output.parent.is_dir()):
        raise ArgumentError(f"expected a file in an existing folder for --output, found {output}")
    built = kind.build(output)
    print(f"Built {built}")
    if output:
        print(f"To use it:\n  export {variable}={shlex.quote(str(built))}")
    elif os.environ.get(variable):
        print(f"{variable} names another library. To use this one:\n  unset {variable}")
    print(f"To check it:\n  opgraph check-backend {name}")
