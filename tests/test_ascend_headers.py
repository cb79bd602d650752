"""The stand-in's declarations, and all code that calls CANN, against Huawei's own headers.

OPGRAPH_CANN_SOURCES names a folder with checkouts of runtime, opbase, ops-math, ops-nn and
ops-transformer.
"""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import standin
from standin.ascend import operators
from standin.building import COMPILER, LIBRARY

ROOT = Path(__file__).parents[1]
CANN = os.environ.get("OPGRAPH_CANN_SOURCES")
pytestmark = pytest.mark.skipif(not CANN, reason="OPGRAPH_CANN_SOURCES is not set")

# Where the toolkit's packaging puts each folder of headers.
INSTALLED = {
    "runtime/include/external/acl": "acl",
    "opbase/include/nnopbase/aclnn": "aclnn",
    "opbase/include/nnopbase/opdev": "aclnn/opdev",
    "opbase/include/aclnnop": "aclnnop",
}
FUNCTION = re.compile(r"^\w[\w *]*?\b(acl\w+)\([^)]*\);", re.MULTILINE)
CONSTANT = re.compile(r"\b(ACL\w+|OK)(?: =)? (-?\d+)")
ALIAS = re.compile(r"^typedef [^{;]*;", re.MULTILINE)
ENUMERATION = re.compile(r"\{([^{}]*)\} (acl\w+);")
CALLERS = sorted(ROOT.glob("csrc/ascend/*.cpp")) + [
    source
    for source in sorted([*ROOT.glob("examples/**/*.c"), *ROOT.glob("examples/**/*.cpp")])
    if re.search(r'#include [<"]acl', source.read_text())
]


def released(pattern):
    """The operator repositories' files, without their tests and experiments."""
    names = ["ops-math", "ops-nn", "ops-transformer"]
    paths = [path for name in names for path in Path(CANN, name).rglob(pattern)]
    left_out = {"experimental", "tests", "examples"}
    return [path for path in sorted(paths) if not left_out & set(path.relative_to(CANN).parts)]


def header_from_manual(name, header):
    """Some headers are generated when the vendor builds. Their prototypes are in the manual."""
    [page] = released(f"aclnn{name}.md")
    text = page.read_text()
    assert f'#include "aclnnop/{header}"' in text
    patterns = [rf"aclnnStatus aclnn{name}{phase}\([^)]*\)" for phase in ["GetWorkspaceSize", ""]]
    prototypes = "".join(re.search(pattern, text)[0] + ";\n" for pattern in patterns)
    return f'#include "aclnn/aclnn_base.h"\nextern "C" {{\n{prototypes}}}\n'


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    """An include folder as the toolkit has, with the operators that the stand-in offers."""
    include = tmp_path_factory.mktemp("cann")
    for source, target in INSTALLED.items():
        shutil.copytree(Path(CANN, source), include / target)
    headers = released("aclnn_*.h")
    for name, header, _ in operators():
        texts = [path.read_text() for path in headers if path.name == header]
        declaring = [text for text in texts if f"aclnn{name}GetWorkspaceSize" in text]
        text = declaring[0] if texts else header_from_manual(name, header)
        (include / "aclnnop" / header).write_text(text)
    return include


@pytest.fixture(scope="module")
def ours():
    include = standin.build("ascend") / "include"
    return {str(path.relative_to(include)): path.read_text() for path in include.rglob("*.h")}


def compile_errors(real, source):
    includes = ["-isystem", real, "-I", ROOT / "csrc/include"]
    command = [*COMPILER, "-fsyntax-only", *includes, source]
    compiled = subprocess.run(command, capture_output=True, text=True)
    return compiled.stderr if compiled.returncode else ""


def disagreements(real, folder, header, text):
    """Compiles each claim of our header's `text` beside the real header of that name."""
    lines = [f"#include <{header}>", "#include <type_traits>", *ALIAS.findall(text)]
    for declared in FUNCTION.finditer(text):
        name = declared[1]
        lines.append(f"namespace ours {{ {declared[0]} }}")
        lines.append(f"static_assert(std::is_same_v<decltype(ours::{name}), decltype(::{name})>);")
    lines += [f"static_assert({name} == {value});" for name, value in CONSTANT.findall(text)]
    for members, enumeration in ENUMERATION.findall(text):
        for name, _ in CONSTANT.findall(members):
            lines.append(f"static_assert(std::is_same_v<decltype({name}), {enumeration}>);")
    source = folder / "claims.cpp"
    source.write_text("\n".join(lines))
    return compile_errors(real, source)


def test_declarations_agree(real, ours, tmp_path):
    errors = {header: disagreements(real, tmp_path, header, text) for header, text in ours.items()}
    assert {header: error for header, error in errors.items() if error} == {}


def test_no_function_or_constant_escapes_the_comparison(ours):
    text = "\n".join(ours.values())
    library = standin.build("ascend") / LIBRARY
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", library], text=True)
    assert set(FUNCTION.findall(text)) == set(re.findall(r" T (acl\w+)", symbols))
    assert set(dict(CONSTANT.findall(text))) == set(re.findall(r"\b(?:ACL(?:NN)?_\w+|OK)\b", text))


@pytest.mark.parametrize(
    ("header", "right", "wrong"),
    [
        ("acl/acl_rt.h", "aclrtSetDevice(int32_t", "aclrtSetDevice(uint32_t"),
        ("acl/acl_rt.h", "aclrtFreeHost", "aclrtFreePinned"),
        ("acl/acl_rt.h", "ACL_HBM_MEM = 1", "ACL_HBM_MEM = 2"),
        ("acl/acl_rt.h", "ACL_EVENT_SYNC 1", "ACL_EVENT_SYNC 2"),
        ("acl/acl_base.h", "typedef int aclError", "typedef long aclError"),
        ("aclnnop/aclnn_matmul.h", "int8_t", "int32_t"),
        ("aclnnop/aclnn_rms_norm.h", "double", "float"),
    ],
)
def test_a_wrong_declaration_is_caught(real, ours, tmp_path, header, right, wrong):
    assert not disagreements(real, tmp_path, header, ours[header])
    assert disagreements(real, tmp_path, header, ours[header].replace(right, wrong))


@pytest.mark.parametrize("source", CALLERS, ids=lambda source: str(source.relative_to(ROOT)))
def test_callers_compile(real, source):
    assert compile_errors(real, source) == ""
