PYTHON ?= python3
VENV ?= .venv
CUDA ?= cuda
CUDA_VENV ?= .venvs/cuda
BIN = $(VENV)/bin
WORKERS = --numprocesses=auto --dist=worksteal
PYTEST = $(BIN)/pytest $(WORKERS)
PYTHON_VERSION := $(shell $(PYTHON) -c 'import sys; print(*sys.version_info[:2], sep=".")')

# An environment is a Python and its libraries: `floors`, `newest`, or one version of JAX.
MATRIX = 3.11/floors 3.12/0.11.2 3.12/newest
EXTREMES = $(PYTHON_VERSION)/floors $(PYTHON_VERSION)/newest
LIBRARIES_newest = jax jaxlib pandas scikit-learn
LIBRARIES_floors = $(shell sed -nE \
	's/^ *"(jax|jaxlib|pandas|scikit-learn)>=([0-9.]+).*/"\1==\2.*"/p' pyproject.toml)
VERSION_TESTS = $(foreach name,path frames files estimators against_peers,tests/*/test_$(name).py)

.PHONY: demo test test-all test-versions test-install matrix lint docs api notebooks \
	bench gpu-run gpu-check paper

demo: $(VENV)/installed
	$(BIN)/jaxsparse compare

test: $(VENV)/installed-dev
	$(PYTEST) -m "not slow"

# Tests compile without optimising. The last pass checks certificates on the code that users get.
test-all: test
	$(PYTEST) -m slow
	XLA_FLAGS= $(PYTEST) tests/path/test_real_data.py tests/path/test_path.py
	$(MAKE) test-versions

# The tests that lean most on JAX, pandas and scikit-learn, on their oldest and newest releases.
test-versions:
	$(MAKE) $(addprefix test-,$(EXTREMES)) TESTS="$(VERSION_TESTS)"

test-install:
	sh tests/install.sh $(PYTHON)

# `make test` in each environment. `make test-3.12/newest` runs one.
matrix: $(addprefix test-,$(MATRIX))

$(addprefix test-,$(sort $(MATRIX) $(EXTREMES))): test-%:
	$(if $(filter $(PYTHON_VERSION),$(*D)),$(PYTHON),python$(*D)) -m venv .venvs/$*
	.venvs/$*/bin/pip install --quiet --upgrade --editable '.[dev]' \
		$(or $(LIBRARIES_$(*F)),jax==$(*F) jaxlib==$(*F))
	.venvs/$*/bin/pytest $(WORKERS) -m "not slow" $(TESTS)

docs: $(VENV)/installed-docs api
	$(BIN)/mkdocs build --strict

notebooks: $(VENV)/installed-dev
	$(BIN)/python notebooks/run.py $(ARGS)

api: $(VENV)/installed
	$(BIN)/python -m docs.make_api

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/installed
	sh benchmarks/install_peers.sh $(PYTHON)
	$(BIN)/python -m benchmarks $(ARGS)

# It installs nothing, so that it runs on a machine with no network.
gpu-run:
	$(or $(wildcard $(BIN)/python),$(PYTHON)) -m benchmarks.gpu_run $(ARGS)

# The CUDA libraries take 4.4 GB, so they get an environment of their own.
gpu-check: $(CUDA_VENV)/installed-cuda
	JAX_PLATFORMS=cpu $(CUDA_VENV)/bin/python -m benchmarks.gpu_check $(ARGS)

$(CUDA_VENV)/installed-cuda: pyproject.toml
	$(PYTHON) -m venv $(CUDA_VENV)
	$(CUDA_VENV)/bin/pip install --quiet --editable '.[cuda]'
	touch $@

paper: $(VENV)/installed
	$(BIN)/python -m paper $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/installed-dev $(VENV)/installed-docs: $(VENV)/installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[$*]'
	touch $@ $(VENV)/installed
