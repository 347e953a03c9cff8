PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
WORKERS = --numprocesses=auto --dist=loadfile
PYTEST = $(BIN)/pytest $(WORKERS)
JAX_VERSIONS = 3.11/0.10.2 3.12/0.11.2 3.12/newest

.PHONY: demo test test-all test-install matrix lint bench bench-devices bench-scale protocol paper toolbox api

demo: $(VENV)/installed
	$(BIN)/jaxsparse compare

test: $(VENV)/installed-dev
	$(PYTEST) -m "not slow"

# Tests compile without optimising. The last pass checks certificates on the code that users get.
test-all: test
	$(PYTEST) -m slow
	XLA_FLAGS= $(PYTEST) tests/test_real_data.py tests/test_path.py

test-install:
	sh tests/install.sh $(PYTHON)

# `make test` on each Python/JAX, in an environment of its own. `make test-3.12/newest` runs one.
matrix: $(addprefix test-,$(JAX_VERSIONS))

$(addprefix test-,$(JAX_VERSIONS)): test-%:
	python$(*D) -m venv .venvs/$*
	.venvs/$*/bin/pip install --quiet --upgrade --editable '.[dev]' \
		$(if $(filter newest,$(*F)),jax jaxlib,jax==$(*F) jaxlib==$(*F))
	.venvs/$*/bin/pytest $(WORKERS) -m "not slow"

api: $(VENV)/installed
	$(BIN)/python -m docs.make_api

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/installed
	sh benchmarks/install_peers.sh $(PYTHON)
	$(BIN)/python -m benchmarks.speed $(ARGS)

bench-devices: $(VENV)/installed
	if command -v nvidia-smi; then $(BIN)/pip install --quiet --editable '.[cuda]'; fi
	$(BIN)/python -m benchmarks.devices $(ARGS)

bench-scale: $(VENV)/installed
	$(BIN)/python -m benchmarks.scale $(ARGS)

toolbox: $(VENV)/installed
	$(BIN)/python -m benchmarks.toolbox $(ARGS)

protocol: $(VENV)/installed
	sh benchmarks/install_peers.sh $(PYTHON)
	$(BIN)/python -m benchmarks.protocol $(ARGS)

paper: $(VENV)/installed
	$(BIN)/python -m paper $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ $(VENV)/installed
