"""Builds the executor and the CPU kernels with sanitisers, and runs Python on that build.

python tools/sanitize.py address -m fuzzing graphs 0:1000
python tools/sanitize.py --isa baseline thread -m pytest tests/test_tiling.py
"""

import argparse
import os
import runpy
import shutil
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
COMPILER = "gcc"  # the names of the flags and of the runtime libraries are its own
PACKAGES = ("opgraph", "backends/opgraph_cpu")

FLAGS = {
    "address": ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"],
    "thread": ["-fsanitize=thread"],
}
# Only the vector code means its integers to wrap.
SCALAR_FLAGS = ["-fno-wrapv"]
# It is unrolled so far that with a test of every pointer it takes six times as long to compile.
# ASan still sees each access.
VECTOR_FLAGS = [
    "-fno-sanitize=alignment,nonnull-attribute,null,object-size,pointer-overflow",
    "-fno-sanitize-address-use-after-scope",
    "--param=asan-instrumentation-with-call-threshold=0",
]
# ASan finds no way to throw for ONNX Runtime unless the C++ library is loaded from the start.
RUNTIMES = {"address": ["libasan.so", "libstdc++.so"], "thread": ["libtsan.so"]}
# An allocation over the cap fails. Python itself leaks at exit.
OPTIONS = "halt_on_error=1:allocator_may_return_null=1:max_allocation_size_mb=256"
VARIABLES = {
    "ASAN_OPTIONS": f"{OPTIONS}:detect_leaks=0:malloc_context_size=0:quarantine_size_mb=16",
    "UBSAN_OPTIONS": "print_stacktrace=1",
    "TSAN_OPTIONS": OPTIONS,
    "OPENBLAS_NUM_THREADS": "1",  # TSan cannot follow its threads
    "PYTHONSAFEPATH": "1",
}


def build(setup, sanitizer, isa, folder):
    """Copies of the packages in `folder`, with libraries that are built unless they are current."""
    for package in PACKAGES:
        skipped = shutil.ignore_patterns("*.so", "backend.template")
        shutil.copytree(package, folder / Path(package).name, ignore=skipped, dirs_exist_ok=True)
    executor, kernels = setup["EXECUTOR"], setup["CPU_KERNELS"]
    suffix = sysconfig.get_config_var("EXT_SUFFIX")
    libraries = {e.name: folder / (e.name.replace(".", "/") + suffix) for e in (executor, kernels)}
    inputs = [*executor.sources, *kernels.sources, *kernels.depends, "setup.py", __file__]
    newest = max(map(os.path.getmtime, inputs))
    if all(path.exists() and path.stat().st_mtime > newest for path in libraries.values()):
        return
    vector = [f"-DOG_ISA={isa}", *setup["ISA_FLAGS"][isa], *VECTOR_FLAGS]
    bindings = setup["write_cffi_module"](folder)
    jobs = [(kernels, source, vector) for source in setup["VECTOR_SOURCES"]]
    jobs += [(kernels, s, [f"-DOG_ONLY_ISA={isa}", *SCALAR_FLAGS]) for s in kernels.sources]
    jobs += [(executor, source, SCALAR_FLAGS) for source in (*executor.sources, bindings)]

    def compile_one(job):
        extension, source, flags = job
        built = folder / (source.replace("/", "-") + ".o")
        includes = [f"-I{x}" for x in (*extension.include_dirs, sysconfig.get_path("include"))]
        command = [COMPILER, "-c", source, "-o", built, "-fPIC", *includes]
        # Warnings at this level of optimisation, and about the sanitisers' own code, are noise.
        command += [*extension.extra_compile_args, "-O1", "-g1", "-w", *FLAGS[sanitizer], *flags]
        subprocess.run(command, check=True)
        return extension.name, built

    with ThreadPoolExecutor(os.process_cpu_count()) as pool:
        objects = list(pool.map(compile_one, jobs))
    for extension in (executor, kernels):
        own = [built for name, built in objects if name == extension.name]
        command = [COMPILER, "-shared", "-o", libraries[extension.name], *own, *FLAGS[sanitizer]]
        subprocess.run([*command, *(f"-l{name}" for name in extension.libraries)], check=True)


def runtime_path(name):
    return subprocess.check_output([COMPILER, f"-print-file-name={name}"], text=True).strip()


def main():
    os.chdir(ROOT)
    setup = runpy.run_path("setup.py")
    words = {*Path("/proc/cpuinfo").read_text().split()}
    isas = [
        isa
        for isa, flags in setup["ISA_FLAGS"].items()
        if all(flag[2:] in words for flag in flags if flag.startswith("-m"))
    ]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--isa", choices=isas, default=isas[-1])
    parser.add_argument("sanitizer", choices=FLAGS, help="address includes UBSan")
    parser.add_argument("arguments", nargs=argparse.REMAINDER, help="for Python")
    options = parser.parse_args()
    folder = Path("build/sanitized", f"{options.sanitizer}-{options.isa}")
    build(setup, options.sanitizer, options.isa, folder)
    if options.arguments:
        variables = VARIABLES | {
            "LD_PRELOAD": " ".join(map(runtime_path, RUNTIMES[options.sanitizer])),
            "PYTHONPATH": os.pathsep.join([str(ROOT / folder), str(ROOT / "tests")]),
        }
        # Older sanitisers cannot place their shadow memory among widely randomised addresses.
        command = ["setarch", "--addr-no-randomize", "env"]
        command += [f"{name}={value}" for name, value in variables.items()]
        os.execvp(command[0], [*command, sys.executable, *options.arguments])


if __name__ == "__main__":
    main()
