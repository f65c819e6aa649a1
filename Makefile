# make train EXP=ptb_fast ARGS="cell=gru"    make test    make lint    make ui    make bench

PYTHON ?= python3
EXP ?= ptb
ARGS ?=
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: train test lint ui bench install lock

train: $(INSTALLED)
	$(BIN)/python -m seqexp.train +exp=$(EXP) $(ARGS)

test: $(INSTALLED)
	$(BIN)/python -m pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

ui: $(INSTALLED)
	$(BIN)/python -m seqexp.ui $(ARGS)

bench: $(INSTALLED) .venv/torch/installed
	$(BIN)/python scripts/benchmark.py --torch-python .venv/torch/bin/python $(ARGS)

install: $(INSTALLED)

lock: $(INSTALLED)
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-header --no-annotate \
		--output-file requirements.lock pyproject.toml

# Where Python may not write bytecode itself, importing TensorFlow from source takes four times as long.
$(INSTALLED): pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraint requirements.lock --editable ".[dev]"
	touch $@

# PyTorch is only a peer in the benchmark, and has an environment of its own.
.venv/torch/installed: | $(INSTALLED)
	$(PYTHON) -m venv .venv/torch
	.venv/torch/bin/python -m pip install --quiet torch==2.13.0 numpy
	touch $@
