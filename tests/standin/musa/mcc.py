"""mcc: the host's compiler, with every load and store checked by include/standin/."""

import re

from standin.compiler import LITERAL, Compiler

INSTRUMENTATION = [
    "-fsanitize=kernel-address,alignment",
    "--param=asan-instrumentation-with-call-threshold=0",
    "--param=asan-stack=0",
    "--param=asan-globals=0",
]
# Literals come first, so that a keyword inside one is passed over.
SHARED = re.compile(
    rf"{LITERAL}|(?:\b(?P<storage>static|extern)\s+)?\b__shared__\b(?P<declaration>[^;]*);"
)
BOUNDS = re.compile(r"(?s)__standin_bounds_begin(.*?)__standin_bounds_end([^;{]*)([;{])")
BRACKETED = re.compile(r"(?m)^#.*|\[[^\[\]]*\]|\([^()]*\)|<[^<>()\[\]]*>")


class Mcc(Compiler):
    name = "mcc"
    suffixes = (".mu",)
    language = "musa"
    architecture_flag = "--offload-arch="
    architectures = ("mp_21", "mp_22", "mp_31")
    ignored = ("-mtgpu",)

    def host_flags(self, architectures):
        """One pass serves the host and all architectures, so __MUSA_ARCH__ is not defined."""
        language = ["-D__MUSACC__", "-include", "standin/language.h", "-Wno-unknown-pragmas"]
        return [*language, *INSTRUMENTATION, "-O1", "-fno-strict-aliasing"]

    def rewrite(self, source):
        return super().rewrite(SHARED.sub(_share, BOUNDS.sub(_bound, source)))


def _bound(match):
    limit, signature, end = match.groups()
    check = (
        f"if (standin_machine.threads > unsigned({limit})) standin_beyond_launch_bounds({limit});"
    )
    return signature + end + (check if end == "{" else "")


def _share(match):
    """Blocks run one at a time, so static variables serve. A gap after them shows an overrun."""
    if not (declaration := match["declaration"]):
        return match[0]
    names = _names(declaration)
    holder = f"standin_shared_{names[0]}"
    if match["storage"] == "extern":
        alias = re.sub(rf"\b{names[0]}(?=\s*\[)", holder, declaration)
        return f"typedef {alias}; static auto &{names[0]} = *({holder} *)standin_dynamic_shared;"
    return f"static struct {{ {declaration}; char standin_gap[4096]; }} {holder};" + "".join(
        f"static constexpr auto &{name} = {holder}.{name};"
        f"standin_share((void *)&{name}, sizeof {name});"
        for name in names
    )


def _names(declaration):
    while BRACKETED.search(declaration):
        declaration = BRACKETED.sub(" ", declaration)
    return [re.findall(r"\w+", declarator)[-1] for declarator in declaration.split(",")]
