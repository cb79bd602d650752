"""Builds a vendor's folder, with `common`, into the layout of its installed SDK."""

import fcntl
import hashlib
import importlib
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SOURCES = Path(__file__).parent
COMMON = SOURCES / "common"
BUILD = SOURCES.parents[1] / "build" / "standin"
VENDORS = sorted(include.parent.name for include in SOURCES.glob("*/include"))
COMPILER = [os.environ.get("CXX", "c++"), "-std=c++17", "-Wall", "-Wextra", "-Werror"]
# Hidden, so that two vendors' stand-ins in one process share no state.
FLAGS = ["-fPIC", "-fvisibility=hidden", "-ffp-contract=off"]
# The one file that holds the library. The vendor's names for it are links.
LIBRARY = "libstandin.so"


def build(vendor, variant=None):
    """The SDK's folder, which is built again if a source has changed.

    A vendor with `VARIANTS` has an SDK for each. The default is the one that the variable
    STANDIN_<VENDOR>_VARIANT names, or else the first.
    """
    package = _package(vendor)
    variants = getattr(package, "VARIANTS", [None])
    variant = variant or os.environ.get(f"STANDIN_{vendor.upper()}_VARIANT") or variants[0]
    if variant not in variants:
        raise ValueError(f"expected a variant of {vendor} in {variants}, found {variant!r}")
    chosen = [variant] if variant else []

    def make(sdk):
        shutil.copytree(SOURCES / vendor / "include", sdk / "include")
        package.lay_out(sdk, *chosen)
        with ThreadPoolExecutor() as pool:
            common = pool.submit(_fresh, BUILD / "common", [COMMON], _compile_common)
            flags = getattr(package, "FLAGS", ["-O0"])
            _compile(SOURCES / vendor, sdk / "objects", *flags, "-I", sdk / "include")
            shutil.copy(common.result() / "common.o", sdk / "objects")
        _link(sdk)

    return _fresh(BUILD / "-".join([vendor, *chosen]), [COMMON, SOURCES / vendor], make)


def environment(vendor, sdk=None):
    """The variables that the vendor's setup script would set for that SDK."""
    return _package(vendor).environment(sdk or build(vendor))


def copy_without(vendor, folder, *symbols):
    """A copy of the SDK whose libraries lack `symbols` (globs), as an older release's would.

    It has a state of its own. A backend finds the libraries by name, so it reaches the copy only in
    a process that has not loaded the original.
    """
    sdk = Path(shutil.copytree(build(vendor), folder, symlinks=True, dirs_exist_ok=True))
    if symbols:
        script = sdk / "hidden.map"
        script.write_text("{ local: " + "".join(f"{symbol}; " for symbol in symbols) + "};")
        _link(sdk, f"-Wl,--version-script={script}")
    return sdk


def _package(vendor):
    return importlib.import_module(f"standin.{vendor}")


def _fresh(output, folders, make):
    """The folder `output`, after `make(output)` if it is missing or older than its sources."""
    files = [Path(__file__), SOURCES / "compiler.py"]
    files += [path for folder in folders for path in sorted(folder.rglob("*.*"))]
    contents = b"".join(path.read_bytes() for path in files if "__pycache__" not in path.parts)
    # A vendor's compiler is a script that names these two.
    digest = hashlib.sha256(contents + f"{sys.executable} {SOURCES}".encode()).hexdigest()
    stamp = output / "sources.sha256"
    BUILD.mkdir(parents=True, exist_ok=True)
    with (BUILD / f"{output.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists() or stamp.read_text() != digest:
            shutil.rmtree(output, ignore_errors=True)
            make(output)
            stamp.write_text(digest)
    return output


def _compile_common(output):
    _compile(COMMON, output, "-O2", "-ftree-vectorize")


def _compile(folder, output, *flags):
    """One translation unit, since parsing the standard headers is most of a small file's cost."""
    output.mkdir()
    unit = output / f"{folder.name}.cpp"
    unit.write_text("".join(f'#include "{source}"\n' for source in sorted(folder.glob("*.cpp"))))
    command = [*COMPILER, *FLAGS, *flags, "-iquote", COMMON, "-c", unit]
    subprocess.run(command, cwd=output, check=True)


def _link(sdk, *options):
    objects = sorted(sdk.glob("objects/*.o"))
    command = [*COMPILER, "-shared", "-pthread", "-Wl,-z,defs", *options, *objects]
    subprocess.run([*command, "-o", sdk / LIBRARY], check=True)
