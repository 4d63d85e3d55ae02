# Each target makes the virtual environment that it needs. PYTHON is 3.11 or later.
PYTHON ?= python3
CORE = .venv-core/bin
DEV = .venv/bin
TORCH_VERSIONS = 2.13.0 2.14.1
OLDEST_ONNX = $(shell grep -oE '"onnx(runtime)?>=[0-9.]+"' pyproject.toml | sed 's/>=/==/')
ZOO_LIBRARIES = torch==2.14.1 torchvision==0.29.1 transformers==5.27.1 timm==1.0.32 diffusers==0.44.0 monai==1.6.2 \
	torch-geometric==2.8.1 einops
AARCH64_PACKAGES = gcc-aarch64-linux-gnu libc6-dev-arm64-cross clang qemu-user
PORT ?= 8000
SUDO = $(if $(filter 0,$(shell id -u)),,sudo)
APT_INSTALL = $(SUDO) apt-get update -qq && $(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq

.PHONY: demo quick test lint sweep install-check torch-versions oldest-onnxruntime conformance mutants fuzz bench bench-avx2 docs
.PHONY: browser browser-test chromium microcontroller aarch64 aarch64-tools zoo

demo: .venv-core/installed
	$(CORE)/decomp demo

# Many tests start Python anew, which compiles the source each time where it may not write bytecode.
# The workers fill the cores, so a library's idle threads would only spin.
test: .venv/installed
	$(DEV)/python -m compileall -q decomp primitives shape_infer
	OMP_NUM_THREADS=1 $(DEV)/python -m pytest -n auto --dist worksteal

# Every layer of the core, without large models, other runtimes or much compiling.
QUICK = tests/shape_infer tests/primitives tests/support tests/language tests/rewrite tests/lowerings \
	tests/decomposition tests/codegen tests/dg tests/released tests/test_contract.py \
	tests/runtime/test_calling.py tests/ops/test_activations.py tests/ops/test_convolution.py \
	tests/frontends/torch/test_capture.py tests/exporters/test_onnx.py

quick: .venv/installed
	$(DEV)/python -m pytest -n auto --dist worksteal $(QUICK)

lint: .venv/installed
	$(DEV)/ruff check .
	$(DEV)/ruff format --check .
	$(DEV)/lint-imports
	$(DEV)/mypy

sweep: .venv/installed
	DECOMP_FUZZ_ROUNDS=20 $(DEV)/python -m pytest -n auto --dist worksteal -m sweep
	$(DEV)/decomp verify --all

install-check: .venv/installed
	$(DEV)/python -m pytest -m sweep tests/test_packaging.py

# What we assume of PyTorch's private API, on each supported version.
torch-versions: $(TORCH_VERSIONS:%=.venv-torch-%/installed)
	for version in $(TORCH_VERSIONS); do \
		.venv-torch-$$version/bin/python -m pytest tests/foreign/test_torch_internals.py || exit 1; \
	done

# Exported files, in the oldest onnx and ONNX Runtime that pyproject.toml allows.
oldest-onnxruntime: .venv-oldest-onnx/installed
	.venv-oldest-onnx/bin/python -m pytest -k "not (xla or iree or openvino or fx)" \
		$(patsubst %,tests/exporters/test_%.py,onnx primitives conventions control ops training targets)

conformance: .venv/installed
	$(DEV)/python -m tests.frontends.torch.opinfo --jobs 2
	$(DEV)/python -m tests.frontends.onnx.node_cases
	$(DEV)/python -m tests.frontends.paddle.conformance

zoo: .venv-zoo/installed
	.venv-zoo/bin/python -m tests.zoo --jobs 2

mutants: .venv/installed
	$(DEV)/python -m tools.mutants

fuzz: .venv/installed
	DECOMP_FUZZ_ROUNDS=600 $(DEV)/python -m pytest -n auto -m sweep -k long_fuzzing

# Where they are set, OpenBLAS's two variables slow NumPy down.
bench bench-avx2: .venv/installed
	mkdir -p build
	for run in 1 2 3; do \
		env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BENCH_ENV) $(DEV)/python -m benchmarks $(PARTS) > build/$@.$$run.md \
			|| exit 1; \
	done
	$(DEV)/python -m benchmarks.medians build/$@.[123].md $(if $(PARTS),,--chart docs/speed.svg)

# For a machine that has AVX-512: with us and every peer held to AVX2.
# Inductor would reuse code that it wrote for wider vectors, and give wrong results, so it gets a cache of its own.
bench-avx2: PARTS = kernels layers steps tiles
bench-avx2: BENCH_ENV = OPENBLAS_CORETYPE=Haswell DECOMP_CFLAGS=-march=haswell ATEN_CPU_CAPABILITY=avx2 \
	MKL_ENABLE_INSTRUCTIONS=AVX2 ONEDNN_MAX_CPU_ISA=AVX2 XLA_FLAGS=--xla_cpu_max_isa=AVX2 \
	TORCHINDUCTOR_CACHE_DIR=$(abspath .venv/inductor-avx2)

docs: .venv/installed
	$(DEV)/decomp ops --markdown > docs/ops.md
	$(DEV)/python -m tests.pictures.manual

browser: .venv/installed examples/browser/node_modules/installed
	$(DEV)/python examples/browser/build.py
	$(DEV)/python -m http.server --bind 127.0.0.1 --directory examples/browser/build $(PORT)

browser-test: .venv/installed examples/browser/node_modules/installed chromium
	$(DEV)/python -m pytest -n auto --dist worksteal -m browser tests/browser

# It installs Debian's ARM compiler and QEMU where they are missing.
microcontroller: .venv/installed
	$(MAKE) -C examples/microcontroller PYTHON=$(abspath $(DEV))/python
	$(DEV)/python -m pytest -m "" tests/exporters/c -k cortex_m4

# Exported C, cross-compiled for 64-bit ARM and run in QEMU.
aarch64: .venv/installed aarch64-tools
	OMP_NUM_THREADS=1 $(DEV)/python -m pytest -n auto --dist worksteal -m aarch64 tests/aarch64

aarch64-tools:
	@command -v qemu-aarch64 && command -v clang && test -f "$$(aarch64-linux-gnu-gcc -print-file-name=libc.a)" \
		|| { $(APT_INSTALL) --no-install-recommends $(AARCH64_PACKAGES); }

# Debian's, unless there is one on PATH or CHROMIUM names one.
chromium:
	@[ -n "$(CHROMIUM)" ] || command -v chromium || command -v chromium-browser || command -v google-chrome \
		|| { $(APT_INSTALL) chromium; }

examples/browser/node_modules/installed: examples/browser/package-lock.json
	cd examples/browser && npm ci --ignore-scripts --no-audit --no-fund
	touch $@

.venv-core/installed: pyproject.toml
	$(PYTHON) -m venv .venv-core
	$(CORE)/python -m pip install --quiet --editable .
	touch $@

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(DEV)/python -m pip install --quiet --editable '.[dev]'
	touch $@

.venv-torch-%/installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --editable . pytest torch==$*
	touch $@

.venv-oldest-onnx/installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --editable . pytest torch==$(firstword $(TORCH_VERSIONS)) $(OLDEST_ONNX)
	touch $@

# PyPI's torchvision needs PyPI's build of PyTorch, which takes about 6 GB.
.venv-zoo/installed: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --editable . $(ZOO_LIBRARIES)
	touch $@
