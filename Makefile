PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint bench bench-devices protocol

demo: $(VENV)/installed
	$(BIN)/jaxsparse compare

test: $(VENV)/installed-dev
	$(BIN)/pytest --numprocesses=auto --dist=loadfile

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/installed
	sh benchmarks/install_peers.sh $(PYTHON)
	$(BIN)/python -m benchmarks.speed $(ARGS)

bench-devices: $(VENV)/installed
	$(BIN)/python -m benchmarks.devices $(ARGS)

protocol: $(VENV)/installed
	sh benchmarks/install_peers.sh $(PYTHON)
	$(BIN)/python -m benchmarks.protocol $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ $(VENV)/installed
