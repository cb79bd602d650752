"""Backends whose C half is compiled against a vendor's SDK, at install or later."""

from __future__ import annotations

import inspect
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

import attrs

from opgraph.errors import BackendError
from opgraph.runtime.backend import Backend


@attrs.frozen
class Sdk:
    """Where a vendor's toolkit may be. `marker` is a file under its root."""

    title: str
    variables: tuple[str, ...]
    roots: tuple[str, ...]
    marker: str
    fix: str

    def candidates(self) -> list[Path]:
        """A variable that is set ends the search, so that a typo cannot select another toolkit."""
        given = [os.environ[name] for name in self.variables if os.environ.get(name)]
        return [Path(root).expanduser().absolute() for root in given[:1] or self.roots]

    def find(self) -> Path | None:
        return next(
            (root for root in self.candidates() if os.path.isfile(root / self.marker)), None
        )

    @property
    def search(self) -> str:
        """Where `find` looks."""
        unset = [] if any(map(os.environ.get, self.variables)) else self.variables
        places = [*(f"${name} (not set)" for name in unset), *map(str, self.candidates())]
        return f"{self.marker} in {', '.join(places)}"

    def require(self) -> Path:
        if root := self.find():
            return root
        raise BackendError(f"{self.title} was not found: looked for {self.search}; {self.fix}")


class VendorBackend(Backend):
    """Its library is `_kernels.so` beside its module. `opgraph build-backend NAME` makes it."""

    name: ClassVar[str]
    sdk: ClassVar[Sdk]
    compiles_in_parallel: ClassVar[bool] = False
    """Whether the steps of `compile_commands`, but for the last, may run at the same time."""

    @classmethod
    def compile_commands(cls, root: Path, output: Path) -> Sequence[Sequence[str]]:
        """The steps that build `output` against the SDK at `root`. Its folder is for scratch."""
        raise NotImplementedError

    @classmethod
    def sdk_version(cls, root: Path) -> str | None:
        return None

    @classmethod
    def library(cls) -> Path:
        if not cls._installed_library().exists():
            cls.sdk.require()
            raise BackendError(
                f"the backend {cls.name!r} is not built; run `opgraph build-backend {cls.name}`"
            )
        return cls._installed_library()

    @classmethod
    def diagnose(cls) -> Mapping[str, str]:
        facts = {"SDK": f"{cls.sdk.title}, not found", "looked for": cls.sdk.search}
        if root := cls.sdk.find():
            facts["SDK"] = (
                f"{cls.sdk.title} {cls.sdk_version(root) or '(version unknown)'} at {root}"
            )
        return facts

    @classmethod
    def build(cls, output: Path | None = None) -> Path:
        """Compile the library, by default into the package. A failure leaves the old one."""
        import subprocess  # slow to import, so only on first use
        import tempfile
        from concurrent.futures import ThreadPoolExecutor

        def run(command: Sequence[str]) -> None:
            subprocess.run(command, check=True, capture_output=True, errors="replace")

        root, output = cls.sdk.require(), output or cls._installed_library()
        try:
            with tempfile.TemporaryDirectory(dir=output.parent) as folder:
                built = Path(folder, output.name)
                *steps, last = cls.compile_commands(root, built)
                with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
                    list((pool.map if cls.compiles_in_parallel else map)(run, steps))
                run(last)
                built.replace(output)
        except subprocess.CalledProcessError as error:
            raise BackendError(
                f"the backend {cls.name!r} did not compile against {root}:\n{error.stderr}"
            ) from error
        except OSError as error:
            raise BackendError(f"the backend {cls.name!r} could not be built: {error}") from error
        return output

    @classmethod
    def _installed_library(cls) -> Path:
        return Path(inspect.getfile(cls)).with_name("_kernels.so")
