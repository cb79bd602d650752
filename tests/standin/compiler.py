"""A vendor's kernel compiler, played by the host's C++ compiler."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

from standin.building import COMMON, SOURCES

# The instrumentation that a vendor asks for is spelled as GCC spells it.
HOST = "g++"
SCRIPT = """\
#!{python}
import sys

sys.path.insert(0, {tests!r})
from {module} import {name}

sys.exit({name}(__file__).main(sys.argv[1:]))
"""
WITH_VALUE = {"-o", "-x", "-I", "-D", "-L", "-isystem", "-include"}
COMPILING = (
    r"-[IDU].+|-isystem.+|-include.+|-O[0-3s]?|-g|-std=c\+\+1[147]|-W(?!l,).+|-pthread"
    r"|-f(PIC|visibility=\w+|visibility-inlines-hidden|fp-contract=\w+|no-strict-aliasing)"
)
LINKING = r"-[lL].+|-Wl,.+|-shared|[^-].*\.(o|a|so)"
LITERAL = r""""(?:\\.|[^"\\\n])*"|(?<!\w)'(?:\\.|[^'\\\n])+'"""
# Literals come first, so that a launch inside one is passed over.
LAUNCH = re.compile(rf"{LITERAL}|<<<(?P<configuration>[^;]*?)>>>(?=\s*(?:#.*\s*)*\()")
OPENING = {">": "<", ")": "(", "]": "["}


class UsageError(Exception):
    pass


class Compiler:
    """A vendor's subclass gives the facts below, and `install` puts it in the SDK's `bin`."""

    name: str
    suffixes: tuple[str, ...]  # of the sources that hold kernels
    language = None  # the value of -x that makes any file such a source
    architecture_flag: str  # up to and with its "="
    architectures: tuple[str, ...]
    ignored = ()  # the vendor's own flags that change nothing here

    def __init__(self, program):
        self.sdk = Path(program).resolve().parents[1]

    def host_flags(self, architectures):
        """More flags for the host's compiler. They come last, so they override the user's."""
        return []

    def rewrite(self, source):
        """Plain C++ for a preprocessed source."""
        return rewrite_launches(source)

    @classmethod
    def install(cls, sdk):
        program = sdk / "bin" / cls.name
        program.parent.mkdir(exist_ok=True)
        names = {"module": cls.__module__, "name": cls.__name__}
        program.write_text(SCRIPT.format(python=sys.executable, tests=str(SOURCES.parent), **names))
        program.chmod(0o755)

    def main(self, arguments):
        try:
            with tempfile.TemporaryDirectory() as scratch:
                self._build(arguments, Path(scratch))
        except UsageError as error:
            return f"{self.name}: error: {error}"
        except subprocess.CalledProcessError as error:
            return error.returncode
        return 0

    def _build(self, arguments, scratch):
        output, language, links = None, None, True
        sources, architectures, compiling, linking = [], [], [], []
        words = iter(arguments)
        for word in words:
            word += next(words, "") if word in WITH_VALUE else ""
            if word == "-c":
                links = False
            elif word.startswith("-o"):
                output = word[2:]
            elif word == f"-x{self.language}":
                language = self.language
            elif word.startswith(self.architecture_flag):
                architectures.append(word.removeprefix(self.architecture_flag))
            elif re.fullmatch(COMPILING, word):
                compiling.append(word)
            elif re.fullmatch(LINKING, word) and not (language and word[0] != "-"):
                linking.append(word)
            elif word[0] != "-" and (language or word.endswith(self.suffixes)):
                sources.append(word)
            elif word not in self.ignored:
                raise UsageError(f"unknown argument: {word}")
        if not output or not (links or len(sources) == 1):
            raise UsageError("expected -o, and with -c one source")
        if sources and not (architectures and set(architectures) <= set(self.architectures)):
            known = f"{self.architecture_flag}{'|'.join(self.architectures)}"
            raise UsageError(f"expected {known}, found {', '.join(architectures) or 'none'}")
        objects = [scratch / f"{n}.o" for n in range(len(sources))] if links else [output]
        for source, target in zip(sources, objects, strict=True):
            self._compile(source, target, architectures, compiling)
        if links:
            subprocess.run([HOST, *objects, *linking, "-o", output], check=True)

    def _compile(self, source, target, architectures, flags):
        """Launches are rewritten after preprocessing, which reaches those in headers and macros."""
        command = [HOST, *flags, "-isystem", self.sdk / "include"]
        command += [f'-DSTANDIN_ARCHITECTURES="{" ".join(architectures)}"']
        command += ["-include", COMMON / "launch.h", *self.host_flags(architectures)]
        whole = subprocess.check_output([*command, "-E", "-x", "c++", source], text=True)
        command += ["-c", "-x", "c++-cpp-output", "-", "-o", target]
        subprocess.run(command, input=self.rewrite(whole), text=True, check=True)


def rewrite_launches(source):
    """Turns each `kernel<<<configuration>>>` into the call that common/launch.h describes."""
    pieces, done = [], 0
    for launch in LAUNCH.finditer(source):
        if launch["configuration"] is None:
            continue
        start = _start_of_kernel(source, launch.start())
        written = source[start : launch.start()]
        kernel = " ".join(re.sub(r"(?m)^#.*", "", written).split())
        pieces += [
            source[done:start],
            f'::standin::launch("{kernel}", '
            f"[&](auto pick_) -> decltype(pick_({kernel})) {{ return pick_({kernel}); }}, "
            f"[&](auto... values_) -> decltype({kernel}(values_...)) {{ {written}(values_...); }}, "
            f"{launch['configuration']})",
        ]
        done = launch.end()
    return "".join([*pieces, source[done:]])


def _start_of_kernel(source, end):
    """Where an expression such as `space::table[i].kernel<T, (N > 1)>` begins."""
    start, brackets = len(source[:end].rstrip()), []
    while True:
        letter = source[start - 1]
        if brackets and letter == brackets[-1]:
            brackets.pop()
        elif letter in OPENING and source[start - 2 : start] != "->":
            if letter != ">" or brackets[-1:] != ["("]:
                brackets.append(OPENING[letter])
        elif not brackets and not re.fullmatch(r"[\w:.>-]", letter):
            return start
        start -= 1
