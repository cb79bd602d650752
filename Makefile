# ONNX Runtime, which the tests compare with, has no build for a later Python than this one.
PYTHON ?= $(or $(shell command -v python$(file <.python-version)),python3)
VENV := .venv
BUILD_INPUTS := setup.py pyproject.toml $(shell find csrc/include csrc/runtime csrc/cpu -type f)
# cuBLAS is large, and only the test that compiles the CUDA backend needs it.
TEST_TOOLS := $(VENV)/extra-test $(if $(shell command -v nvcc),$(VENV)/extra-cublas)
export ORT_DISABLE_TELEMETRY := 1

.PHONY: demo test test-aarch64 test-avx512 test-backend test-tensorflow test-transformers sanitize sanitize-address sanitize-thread fuzz lint bench clean

demo: $(VENV)/built
	$(VENV)/bin/python examples/gelu_pipeline.py
	$(VENV)/bin/python examples/gelu_atb_style.py
	$(VENV)/bin/python examples/custom_op.py

test: $(VENV)/built $(TEST_TOOLS)
	@# Many tests start Python, which under PYTHONDONTWRITEBYTECODE would compile opgraph each time.
	$(VENV)/bin/python -m compileall -q -x backend.template opgraph backends
	$(VENV)/bin/python -m pytest -n auto $(ARGS)

# Against the real SDK where there is a device, and otherwise against the stand-in.
test-backend: $(VENV)/built $(TEST_TOOLS)
	$(if $(NAME),,$(error expected a backend, as in: make test-backend NAME=ascend))
	$(VENV)/bin/python -m pytest -n auto -k $(NAME) $(ARGS)
	$(VENV)/bin/python tests/backends.py $(NAME) --report build/$(NAME)-report.json

# TensorFlow is large, so `test` does without it.
test-tensorflow: $(VENV)/built $(VENV)/extra-tensorflow
	$(VENV)/bin/python -m pytest tests/against_tensorflow.py $(ARGS)

# transformers needs an older tokenizers than the examples do, and so an environment of its own.
test-transformers:
	$(MAKE) VENV=.venv-transformers .venv-transformers/built .venv-transformers/extra-transformers
	.venv-transformers/bin/python -m pytest -s tests/against_transformers.py $(ARGS)

SANITIZED = $(VENV)/bin/python tools/sanitize.py $(if $(ISA),--isa $(ISA))
# By default pytest would swallow a sanitiser's report.
SANITIZED_TESTS = -m pytest -q --capture=sys -p no:cacheprovider

sanitize: $(VENV)/built $(VENV)/extra-test
	$(MAKE) -j2 --output-sync sanitize-address sanitize-thread

sanitize-address: $(VENV)/built $(VENV)/extra-test
	$(SANITIZED) address $(SANITIZED_TESTS) tests/test_fuzz_findings.py
	$(SANITIZED) address -m fuzzing graphs 0:800
	$(SANITIZED) address -m fuzzing files 0:1000

sanitize-thread: $(VENV)/built $(VENV)/extra-test
	$(SANITIZED) thread $(SANITIZED_TESTS) tests/test_tiling.py
	$(SANITIZED) thread -m fuzzing large_graphs 0:100

fuzz: $(VENV)/built $(VENV)/extra-tensorflow
	$(SANITIZED) address -m fuzzing graphs 0:100000
	$(SANITIZED) address -m fuzzing files 0:20000
	$(SANITIZED) address -m fuzzing large_graphs 0:2000
	$(SANITIZED) thread -m fuzzing large_graphs 0:2000

# The Arm kernels in emulation. Needs micromamba, and Debian's gcc-aarch64-linux-gnu and qemu-user.
ARM := .venv-aarch64
ISA_TESTS := attention chains composed_ops elementwise image_kernels kernels layouts narrow_products
test-aarch64: $(ARM)/emulated
	@# pip reads this variable as the value of --compile, which is slow in emulation.
	CC=aarch64-linux-gnu-gcc PIP_NO_COMPILE=0 \
		$(MAKE) VENV=$(ARM) -o $(ARM)/pyvenv.cfg $(ARM)/built $(ARM)/extra-kernels
	$(ARM)/bin/python -m opgraph check-backend cpu --report $(ARM)/report.json
	@# The tests that run once for each instruction set. Arm's only one is called baseline.
	$(ARM)/bin/python -m pytest -n auto -k baseline $(ISA_TESTS:%=tests/test_%.py) $(ARGS)

$(ARM)/emulated:
	micromamba create --quiet --yes --prefix $(abspath $(ARM)) --platform linux-aarch64 \
		--channel conda-forge python=$(file <.python-version) pip
	install tools/python-aarch64 $(ARM)/bin/python
	touch $@

# The AVX-512 kernels on a processor with only AVX2. Needs gcc and micromamba.
SIMDE := .venv-simde
WIDE := PYTHONPATH=$(abspath build/avx512):$(abspath tests) $(VENV)/bin/python
test-avx512: $(VENV)/built $(VENV)/extra-test | $(SIMDE)/include
	CC=tools/gcc-avx512 SIMDE=$(SIMDE) $(VENV)/bin/python setup.py --quiet \
		build --build-lib build/avx512 --build-temp build/avx512-objects
	$(WIDE) -m opgraph check-backend cpu --option isa=avx512_bf16 --report build/avx512-report.json
	$(WIDE) -m pytest -n auto -k "not avx2 and not baseline" $(ISA_TESTS:%=tests/test_%.py) $(ARGS)
	$(WIDE) -m fuzzing graphs 0:1000

$(SIMDE)/include:
	micromamba create --quiet --yes --prefix $(abspath $(SIMDE)) --channel conda-forge simde=0.8.2

lint: $(VENV)/built $(VENV)/extra-test $(VENV)/extra-lint
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

bench: $(VENV)/built $(VENV)/extra-bench
	$(VENV)/bin/python -m pip uninstall --quiet --yes openvino-telemetry
	$(VENV)/bin/python benchmarks/compare.py $(ARGS)

$(VENV)/pyvenv.cfg:
	$(PYTHON) -m venv $(VENV)

$(VENV)/built: $(BUILD_INPUTS) | $(VENV)/pyvenv.cfg
	$(VENV)/bin/python -m pip install --quiet --editable .
	touch $@

# Dependency groups, so that adding tools does not compile the C code again.
$(VENV)/extra-%: pyproject.toml | $(VENV)/pyvenv.cfg
	$(VENV)/bin/python -m pip install --quiet --group $*
	touch $@

clean:
	rm -rf $(VENV) $(ARM) $(SIMDE) .venv-transformers build dist *.egg-info opgraph/runtime/*.so backends/*/*.so
