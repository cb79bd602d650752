"""Builds a vendor's folder, with `common`, into the layout of its installed SDK."""

import fcntl
import hashlib
import importlib
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

SOURCES = Path(__file__).parent
BUILD = SOURCES.parents[1] / "build" / "standin"
VENDORS = sorted(include.parent.name for include in SOURCES.glob("*/include"))
COMPILER = [os.environ.get("CXX", "c++"), "-std=c++17", "-Wall", "-Wextra", "-Werror"]
# Hidden, so that two vendors' stand-ins in one process share no state.
FLAGS = ["-fPIC", "-fvisibility=hidden", "-ffp-contract=off"]
# The one file that holds the library. The vendor's names for it are links.
LIBRARY = "libstandin.so"


def build(vendor):
    """The SDK's folder, which is built again if a source has changed."""
    sdk = BUILD / vendor
    folders = [SOURCES / "common", SOURCES / vendor]
    files = [Path(__file__), *(path for folder in folders for path in sorted(folder.rglob("*.*")))]
    contents = b"".join(path.read_bytes() for path in files if "__pycache__" not in path.parts)
    digest = hashlib.sha256(contents).hexdigest()
    stamp = sdk / "sources.sha256"
    BUILD.mkdir(parents=True, exist_ok=True)
    with (BUILD / f"{vendor}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not stamp.exists() or stamp.read_text() != digest:
            shutil.rmtree(sdk, ignore_errors=True)
            shutil.copytree(SOURCES / vendor / "include", sdk / "include")
            _package(vendor).lay_out(sdk)
            _compile(sdk, *folders)
            _link(sdk)
            stamp.write_text(digest)
    return sdk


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


def _compile(sdk, common, own):
    """Two translation units, since parsing the standard headers is most of a small file's cost."""

    def compile_folder(folder, *optimisation):
        unit = "".join(f'#include "{source}"\n' for source in sorted(folder.glob("*.cpp")))
        path = sdk / "objects" / f"{folder.name}.cpp"
        path.write_text(unit)
        includes = ["-iquote", common, "-I", sdk / "include"]
        command = [*COMPILER, *FLAGS, *optimisation, *includes, "-c", path]
        subprocess.run(command, cwd=path.parent, check=True)

    (sdk / "objects").mkdir()
    with ThreadPoolExecutor() as pool:
        arithmetic = pool.submit(compile_folder, common, "-O2", "-ftree-vectorize")
        compile_folder(own, "-O0")
        arithmetic.result()


def _link(sdk, *options):
    objects = sorted(sdk.glob("objects/*.o"))
    command = [*COMPILER, "-shared", "-pthread", "-Wl,-z,defs", *options, *objects]
    subprocess.run([*command, "-o", sdk / LIBRARY], check=True)
