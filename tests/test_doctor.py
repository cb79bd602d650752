"""`opgraph doctor` and `build-backend`, on plugins that are sound, incomplete or broken."""

import os
import re
import subprocess

import pytest

import opgraph as og
from opgraph.cli import main
from plugins import EXAMPLES, Site

SOURCES = EXAMPLES / "plugin_backend/csrc"
COMPILER = ["cc", "-shared", "-fPIC", "-fwrapv", f"-I{og.get_include()}"]

# Each library is the example backend after one edit to its device.c.
OPEN = "  (void)options;"
EDITS = {
    "sound": ("", ""),
    "old": ("= OG_ABI_VERSION", "= 0"),
    "slotless": (".copy = copy,", ""),
    "half": (".copy = copy,", ".copy = copy, .allocate_pinned = allocate,"),
    "entryless": ("OG_BACKEND_ENTRY", "const og_backend *another_name(void)"),
    "pinning": (
        ".copy = copy,",
        ".copy = copy, .allocate_pinned = allocate, .release_pinned = (void *)release,",
    ),
    "cardless": (OPEN, 'return og_fail(OG_FAILED, "no card in slot %d", index);'),
    "twin": ("index != 0", "index > 1"),
    "crashing": (OPEN, 'fputs("driver says no\\n", stderr); abort();'),
    "exiting": (OPEN, "exit(0);"),
    "hanging": (OPEN, "unsigned sleep(unsigned); sleep(600);"),
    "wrong": ("if (bytes) memcpy(to, from, bytes);", "memset(to, 0, bytes);"),
}
PYTHON_HALF = f"""
import pathlib
import opgraph as og
from opgraph_acme import AcmeBackend

def with_library(name):
    path = pathlib.Path(__file__).with_name(name + ".so")
    return type(name, (AcmeBackend,), {{"library": classmethod(lambda cls: path)}})

globals().update({{name: with_library(name) for name in {[*EDITS, "fileless"]}}})

class Vendor(og.VendorBackend, AcmeBackend):
    name = "vendor"
    sdk = og.Sdk("The Chip SDK", ("CHIP_HOME",), (), "chip.c", "install the Chip SDK")

    @classmethod
    def sdk_version(cls, root):
        return "4.2"

    @classmethod
    def compile_commands(cls, root, output):
        return [[*{COMPILER}, *map(str, root.glob("*.[co]")), "-o", str(output), "-lm"]]
"""
ENTRY_POINTS = {
    **{name: f"chips:{name}" for name in [*EDITS, "fileless"]},
    "vendor": "chips:Vendor",
    "unimportable": "absent_module:Backend",
    "raising": "raising:Backend",
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = Site(tmp_path_factory.mktemp("doctor"), CHIP_HOME="")
    packages, sdk = site.packages, site.folder / "sdk"
    metadata = packages / "chips-1.5.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: chips\nVersion: 1.5\n")
    entries = "".join(f"{name} = {target}\n" for name, target in ENTRY_POINTS.items())
    (metadata / "entry_points.txt").write_text(f"[opgraph.backends]\n{entries}")
    (packages / "chips.py").write_text(PYTHON_HALF)
    (packages / "raising.py").write_text("raise RuntimeError('a bug in the plugin')")
    (packages / "opgraph_acme").symlink_to(SOURCES.with_name("src") / "opgraph_acme")

    sdk.mkdir()
    kernels = [path for path in SOURCES.glob("*.c") if path.name != "device.c"]
    subprocess.run([*COMPILER, "-c", *kernels], cwd=sdk, check=True)
    device = (SOURCES / "device.c").read_text().replace("backend.h", f"{SOURCES}/backend.h")
    (sdk / "chip.c").write_text(device)
    for name, (old, new) in EDITS.items():
        assert old in device
        command = [*COMPILER, "-w", *sdk.glob("*.o"), "-xc", "-", "-o", f"{name}.so", "-lm"]
        source = device.replace(old, new, 1)
        subprocess.run(command, input=source, text=True, cwd=packages, check=True)
    return site


def assert_says(done, status, pattern):
    assert re.search(pattern, done.stdout + done.stderr, re.S), done.stdout + done.stderr
    assert done.returncode == status


def test_doctor_passes_with_only_what_opgraph_ships(capsys):
    assert main(["doctor"]) == 0
    pattern = (
        rf"opgraph {og.__version__}, Python 3.*numpy \d.*cpu: usable.*cpu:0 .* free of .*isa: "
    )
    assert re.search(pattern, capsys.readouterr().out, re.S)


@pytest.mark.parametrize(
    "name, says",
    [
        ("sound", r"sound: usable\n +package +chips 1\.5.*sound\.so.*slots +none.*of 16 GiB"),
        ("pinning", r"slots +pinned memory\n"),
        ("twin", r"twin:0 .*name: simulated.*twin:1 (?!.*twin:2)"),
        ("cardless", r"cardless: not usable: no device.*no card in slot 0.*fix .*driver"),
    ],
)
def test_a_sound_backend_is_described(site, name, says):
    assert_says(site.opgraph("doctor", name), 0, says)


@pytest.mark.parametrize(
    "name, says",
    [
        ("old", "has ABI version 0, expected 1"),
        ("slotless", "lacks the required slot 'copy'"),
        ("half", "lacks the slot 'release_pinned', which 'allocate_pinned' needs"),
        ("entryless", "could not be loaded.*opgraph_backend"),
        ("fileless", "could not be loaded.*fileless.so"),
        ("unimportable", "could not be imported.*absent_module"),
    ],
)
def test_a_bad_plugin_is_refused_by_name(site, name, says):
    says = f"the backend '{name}' {says}"
    assert_says(site.opgraph("doctor", name), 1, f"{name}: broken.*{says}.*fix +reinstall chips")
    code = f"m = og.Model(); m.output('y', -m.input('x', (2,))); m.compile(backend={name!r})"
    assert_says(site.python("-c", f"import opgraph as og; {code}"), 1, f"BackendError.*{says}")


def test_a_broken_backend_hides_no_other(site):
    assert_says(
        site.opgraph("doctor", "crashing", "exiting", "raising", "wrong", "sound"),
        1,
        r"crashing: broken.*crashing\.so.*crashed the process: Aborted.*driver says no"
        r".*exiting: broken.*ended the process.*raising: broken.*a bug in the plugin"
        r".*wrong: broken.*found \[0\. 0\. 0\.\].*sound: usable",
    )


def test_a_hanging_backend_is_given_up(site):
    assert_says(site.opgraph("doctor", "hanging", "--timeout", 2), 1, "no answer within 2 s")


def test_a_cpu_backend_that_does_not_open_is_broken(site):
    assert_says(site.opgraph("doctor", "cpu", OPGRAPH_CPU_ISA="z80"), 1, "cpu: broken.*z80")


def test_a_vendor_backend_from_no_sdk_to_usable(site):
    def opgraph(*arguments, **variables):
        return site.opgraph(*arguments, CHIP_HOME=site.folder / "sdk", **variables)

    absent = r"not usable: no SDK.*chip\.c in \$CHIP_HOME \(not set\).*fix +install the Chip SDK"
    assert_says(site.opgraph("doctor", "vendor"), 0, absent)
    assert_says(site.opgraph("build-backend", "vendor"), 1, "not found.*install the Chip SDK")
    unbuilt = r"not usable: not built.*Chip SDK 4\.2 at .*`opgraph build-backend vendor`"
    assert_says(opgraph("doctor", "vendor"), 0, unbuilt)

    elsewhere = site.folder / "elsewhere.so"
    done = opgraph("build-backend", "vendor", "--output", elsewhere.name)
    assert_says(done, 0, re.escape(f"export OPGRAPH_VENDOR_LIBRARY={elsewhere}\n"))
    assert_says(opgraph("doctor", "vendor"), 0, unbuilt)
    done = opgraph("doctor", "vendor", OPGRAPH_VENDOR_LIBRARY=elsewhere)
    assert_says(done, 0, r"vendor: usable.*elsewhere\.so \(from OPGRAPH_VENDOR_LIBRARY\)")
    done = opgraph("doctor", "vendor", OPGRAPH_VENDOR_LIBRARY="mistyped.so")
    assert_says(done, 1, "vendor: broken.*fix .*OPGRAPH_VENDOR_LIBRARY")

    assert_says(opgraph("build-backend", "vendor"), 0, "Built .*site/_kernels.so")
    assert_says(opgraph("doctor", "vendor"), 0, "vendor: usable")
    driver = site.folder / "libdriver.so"
    for output, *needs in ([driver], [site.packages / "_kernels.so", "-Wl,--no-as-needed", driver]):
        subprocess.run([*COMPILER, *needs, "-xc", os.devnull, "-o", output], check=True)
    driver.unlink()
    assert_says(opgraph("doctor", "vendor"), 0, "not usable: no driver.*libdriver.so")
    (site.packages / "_kernels.so").write_text("damaged")
    assert_says(opgraph("doctor", "vendor"), 1, "vendor: broken.*`opgraph build-backend vendor`")


@pytest.mark.parametrize(
    "arguments, says",
    [
        ("doctor nope", "expected an installed backend .*cpu.*found 'nope'"),
        ("doctor --timeout 0", "expected a timeout"),
        ("build-backend nope", "expected an installed backend .*found 'nope'"),
        ("build-backend cpu", "expected a backend with a vendor SDK, found 'cpu'"),
        ("build-backend vendor --output .", "expected a file in an existing folder"),
        ("build-backend vendor --output no/such.so", "expected a file in an existing folder"),
    ],
)
def test_bad_arguments_are_refused(site, arguments, says):
    assert_says(site.opgraph(*arguments.split()), 1, f"^opgraph: error: {says}")
