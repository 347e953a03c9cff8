PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
PYTEST = $(BIN)/pytest --numprocesses=auto --dist=loadfile

.PHONY: demo test lint bench bench-devices protocol paper

demo: $(VENV)/installed
	$(BIN)/jaxsparse compare

# The first pass compiles without optimising; the second checks certificates on optimised code.
test: $(VENV)/installed-dev
	$(PYTEST) --ignore=tests/test_real_data.py
	XLA_FLAGS= $(PYTEST) tests/test_real_data.py tests/test_path.py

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
