"""cncc, which compiles a source once for the host and once for each architecture."""

import re
import subprocess
import tempfile
import zlib
from pathlib import Path

from standin.compiler import HOST, Compiler

NRAM_KILOBYTES = {"mtp_290": 512, "mtp_372": 768, "mtp_592": 512}
# A name with all its template arguments, which is all that bang.h's Site can take.
LAUNCHED = re.compile(r"(?<![\w:])([\w:]+(?:<[^<>;]*>)?)(?=\s*<<<)")


class Cncc(Compiler):
    name = "cncc"
    suffixes = (".mlu",)
    architecture_flag = "--bang-mlu-arch="
    architectures = tuple(NRAM_KILOBYTES)

    def host_flags(self, architectures):
        # NRAM is carved out of arrays of char, and a device rounds after each scalar operation.
        return ["-O1", "-fno-strict-aliasing", "-ffp-contract=off", "-fno-gnu-unique"]

    def rewrite(self, source):
        return super().rewrite(LAUNCHED.sub(r"standin::Site<\1>::enter", source))

    def _compile(self, source, target, architectures, flags):
        def compile_pass(name, *macros):
            section = f"nram_{name}_{zlib.crc32(source.encode()):x}"
            output = Path(scratch, f"{name}.o")
            defined = [f"-D{macro}" for macro in [*macros, f'STANDIN_NRAM="{section}"']]
            Compiler._compile(self, source, output, architectures, [*flags, *defined])
            return output

        def device_pass(name):
            """An object that defines no global symbol, so that the passes do not meet."""
            macros = [f"__BANG_ARCH__={name[4:]}", f"__MLU_NRAM_SIZE__={NRAM_KILOBYTES[name]}"]
            output = Path(scratch, f"{name}-local.o")
            _combine(output, "-Wl,--force-group-allocation", compile_pass(name, *macros))
            subprocess.run(["objcopy", "--keep-global-symbol=none", output], check=True)
            return output

        with tempfile.TemporaryDirectory() as scratch:
            _combine(target, compile_pass("host"), *map(device_pass, architectures))


def _combine(output, *inputs):
    subprocess.run([HOST, "-r", "-nostdlib", *inputs, "-o", output], check=True)
