"""Installing plugins, and running commands that see them, as a user would."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

EXAMPLES = Path(__file__).parent.parent / "examples"


class Site:
    """A folder of packages, which only the commands run through it can see."""

    def __init__(self, folder, **variables):
        self.folder, self.packages, self.variables = folder, folder / "site", variables

    def python(self, *arguments, **variables):
        path = [self.packages, EXAMPLES, Path(__file__).parent, os.environ.get("PYTHONPATH")]
        variables = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(map(str, filter(None, path))),
            **self.variables,
            **variables,
        }
        return subprocess.run(
            [sys.executable, *map(str, arguments)],
            cwd=self.folder,
            env={name: str(value) for name, value in variables.items()},
            capture_output=True,
            text=True,
        )

    def opgraph(self, *arguments, **variables):
        return self.python("-m", "opgraph", *arguments, **variables)

    def output_of(self, *arguments, **variables):
        done = self.python(*arguments, **variables)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def install(self, source):
        """With build isolation, so a package that needed opgraph to build would fail."""
        self.output_of("-m", "pip", "install", "--no-deps", "--target", self.packages, source)

    def install_example(self, name):
        """From a copy, since pip leaves its build products beside the source."""
        products = shutil.ignore_patterns("build", "*.egg-info")
        self.install(shutil.copytree(EXAMPLES / name, self.folder / name, ignore=products))
        return self

    def compute(self, code, *, variables=None, **arrays):
        """Run `code` with `arrays` as the dict `feeds`. Returns its dict `results`."""
        np.savez(self.folder / "feeds.npz", **arrays)
        start = "import numpy as np, opgraph as og\nfeeds = dict(np.load('feeds.npz'))"
        end = "np.savez('results.npz', **results)"
        self.output_of("-c", f"{start}\n{code}\n{end}", **(variables or {}))
        return dict(np.load(self.folder / "results.npz"))
