# Every target sets up what it needs, in .venv and its siblings.
PYTHON ?= python3
BIN := .venv/bin
PACKAGES := engine ops autograd graph api
FOLDERS := $(shell find $(PACKAGES) -type d ! -name __pycache__)
PYTEST := -m pytest -q -n auto --dist worksteal

.PHONY: demo generated test test-numpy test-slow test-bounds test-chunks test-cuda test-install test-interop test-mxnet test-libraries test-newest test-arm soak lint bench wheel clean

demo: .venv/.has-examples .venv/.linked
	$(BIN)/python examples/digits.py

test: .venv/.has-dev .venv/.linked
	$(BIN)/python $(PYTEST) -m "not slow" --ignore tests/api/numpy

test-numpy: .venv/.has-dev .venv/.linked
	$(BIN)/python $(PYTEST) -m "not slow" tests/api/numpy

# Whole programs in processes of their own: the examples, the manual's code, stress, signals, the disk cache and MPI.
test-slow: .venv/.has-dev .venv/.linked
	$(BIN)/python $(PYTEST) -m slow

# The operators again, with every index in every kernel checked.
test-bounds: .venv/.has-dev .venv/.linked
	NUMBA_BOUNDSCHECK=1 $(BIN)/python $(PYTEST) -m "not slow" tests/ops

# The generated tests again, with the smallest inputs queued and split as large ones are.
test-chunks: .venv/.has-dev .venv/.linked
	$(BIN)/python $(PYTEST) --small-chunks tests/ops/test_registry.py tests/graph/test_same_bits.py tests/graph/test_writes.py

# The operator reference and the stubs, which tests hold to the registry.
generated: .venv/.linked
	$(BIN)/python docs/make_operators.py
	$(BIN)/python docs/make_stubs.py

# What needs no GPU: machine code for an H100, the thread checks, and the simulator.
test-cuda: .venv/.has-dev .venv/.has-cuda-compiler .venv/.linked
	$(BIN)/python $(PYTEST) tests/cuda/test_compile.py tests/cuda/test_threads.py
	NUMBA_ENABLE_CUDASIM=1 $(BIN)/python $(PYTEST) --device=gpu tests/cuda tests/engine/test_failures.py tests/ops/test_registry.py

test-install: wheel .venv/.has-dev
	$(PYTHON) -m venv --clear .venv-wheel
	.venv-wheel/bin/pip install -q dist/*.whl
	cd / && $(abspath .venv-wheel/bin/python) -I $(abspath tests/installed.py) $(CURDIR)
	cd "$$(mktemp -d)" && cp $(abspath tests/typed_script.py) script.py && $(abspath $(BIN)/mypy) --strict --follow-imports=silent \
		--python-executable $(abspath .venv-wheel/bin/python) script.py

# The bridge and the checker with the real PyTorch and JAX.
test-interop: .venv/.has-dev .venv/.linked .venv/.has-peers
	$(BIN)/python $(PYTEST) tests/interop

test-mxnet: .venv/.has-dev .venv/.linked .venv-mxnet/.ready
	MXNET_PYTHON=$(abspath .venv-mxnet/bin/python) $(BIN)/python $(PYTEST) tests/mxnet

# GluonTS, GluonCV, GluonNLP and d2l, under the alias and under the real MXNet.
test-libraries: .venv/.has-dev .venv/.linked .venv-libraries/.ready .venv-libraries-mxnet/.ready
	rm -rf build/lib
	.venv-libraries/bin/pip install -q .
	LIBRARY_PYTHONS=$(abspath .venv-libraries/bin/python):$(abspath .venv-libraries-mxnet/bin/python) \
		$(BIN)/python $(PYTEST) tests/libraries

# The core on the newest Python that Numba supports. Without NEWEST_PYTHON, micromamba fetches that from conda-forge.
CORE := tests/engine tests/graph tests/api/transforms tests/ops/core tests/ops/math tests/autograd
test-newest: .venv-newest/.ready
	rm -rf build/lib
	.venv-newest/bin/pip install -q .
	.venv-newest/bin/python $(PYTEST) -m "not slow" $(CORE)

# The engine and the vector kernels on 64-bit Arm, under qemu-user. It needs Debian or Ubuntu.
test-arm: .venv-arm/.ready wheel
	$(BIN)/pip install -q --upgrade --no-deps --target .venv-arm/site dist/*.whl
	.venv-arm/python $(PYTEST) -m "not slow" tests/engine --ignore tests/engine/compiler tests/ops/linalg/test_products.py

# Many more examples, every dtype, and the stress tests at full length.
soak: .venv/.has-dev .venv/.linked
	HYPOTHESIS_PROFILE=long $(BIN)/python $(PYTEST)

lint: .venv/.has-dev .venv/.linked
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --cache-dir=/dev/null -p gradloom  # its cache can hide an error that a new machine finds
	$(BIN)/lint-imports

# About half an hour, with nothing else running. It rewrites the manual's tables and its chart. ONLY names some scripts.
bench: .venv-peers/.ready .venv-mxnet/.ready
	rm -rf build/lib
	.venv-peers/bin/pip install -q --no-deps --force-reinstall .
	.venv-peers/bin/python benchmarks/publish.py --mxnet .venv-mxnet/bin/python $(ONLY)

wheel: .venv/bin/python
	rm -rf build/lib dist
	$(BIN)/pip wheel -q --no-deps -w dist .

clean:
	rm -rf .venv .venv-* build dist *.egg-info

.venv/bin/python:
	$(PYTHON) -m venv .venv

.venv/.has-peers: | .venv/bin/python
	$(BIN)/pip install -q torch==2.13.0 'jax==0.10.*'
	@touch $@

.venv/.has-%: pyproject.toml | .venv/bin/python
	$(BIN)/pip install -q -e '.[$*]' --config-settings editable_mode=strict
	@touch $@ .venv/.linked

# A strict editable install is a tree of links, which type checkers can follow. It is remade when a file comes or goes.
.venv/.linked: $(FOLDERS) | .venv/bin/python
	$(BIN)/pip install -q --no-deps -e . --config-settings editable_mode=strict
	@touch $@

.venv-newest/.ready: pyproject.toml
	$(if $(NEWEST_PYTHON),,micromamba create -qy -p $(abspath .venv-conda) -c conda-forge 'python=3.15.*=*_cp315')
	$(or $(NEWEST_PYTHON),.venv-conda/bin/python) -m venv .venv-newest
	.venv-newest/bin/pip install -q . 'hypothesis==6.179.*' pytest pytest-xdist scipy
	@touch $@

.venv-arm/.ready: tests/arm_python.sh pyproject.toml | .venv/bin/python
	PIP=$(BIN)/pip $< .venv-arm loky 'numba==0.68.*' tqdm 'hypothesis==6.179.*' pytest pytest-xdist scipy
	@touch $@

# MXNet's last wheel needs Python 3.11 at most.
MXNET_BASE ?= python3.11
.venv-mxnet/.ready:
	$(MXNET_BASE) -m venv .venv-mxnet
	.venv-mxnet/bin/pip install -q mxnet==1.9.1 numpy==1.23.5
	@touch $@

# Three of the libraries pin old versions of what they need, so that is listed apart.
.venv-libraries-mxnet/.ready: BESIDE = mxnet==1.9.1 numpy==1.23.5
.venv-libraries/.ready .venv-libraries-mxnet/.ready: tests/libraries/requirements.txt
	$(MXNET_BASE) -m venv $(@D)
	$(@D)/bin/pip install -q -r $< $(BESIDE)
	$(@D)/bin/pip install -q --no-deps --no-build-isolation gluoncv==0.10.5.post0 gluonnlp==0.10.0 d2l==1.0.3
	@touch $@

.venv-peers/.ready: pyproject.toml
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install -q . torch==2.13.0 jax matplotlib onnx onnxruntime
	.venv-peers/bin/pip install -q --no-deps openvino
	@touch $@
