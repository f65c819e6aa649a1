# make train EXP=ptb_fast ARGS="cell=gru"    make test    make test-lab    make lint    make ui    make bench

PYTHON ?= python3
EXP ?= ptb
ARGS ?=
BIN := .venv/bin
INSTALLED := .venv/installed
LAB := .venv/lab
OLD := .venv/old
LAB_PACKAGES := iproute2 munge postgresql slurm-wlm
# Those that the README names. `make lock` checks that each has wheels, but for the pure Python that is SOURCE_ONLY.
PLATFORMS := x86_64-manylinux_2_28 aarch64-manylinux_2_28 aarch64-apple-darwin
SOURCE_ONLY := antlr4-python3-runtime hydra-ray-launcher treebank
# With tests/lab, these run once more on the lowest versions that pyproject.toml allows.
ON_LOWEST := tests/data/sources/table/test_calendars.py tests/data/sources/table/test_layouts.py tests/data/sources/test_npy.py \
	tests/runs/test_formats.py

# Whole files go to the workers, in the order that tests/conftest.py gives them.
BY_FILE := --dist=loadfile --no-loadscope-reorder
# Or every process that a test starts would compile seqexp again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: train test test-lab test-lab-lowest test-lab-locked lint ui bench keys install lock

train: $(INSTALLED)
	$(BIN)/python -m seqexp.train +exp=$(EXP) $(ARGS)

test: $(INSTALLED)
	$(BIN)/python -m pytest --numprocesses=auto --maxprocesses=4 $(BY_FILE) $(ARGS)

test-lab: test-lab-lowest test-lab-locked

test-lab-lowest: $(LAB)/installed $(if $(shell command -v micromamba),$(OLD)/installed)
	tests/lab/isolated.sh $(LAB)/bin/python -m pytest --numprocesses=2 $(BY_FILE) \
		tests/lab --ignore=tests/lab/locked $(ON_LOWEST) $(ARGS)

test-lab-locked: $(INSTALLED)
	tests/lab/isolated.sh $(BIN)/python -m pytest tests/lab/locked $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

ui: $(INSTALLED)
	$(BIN)/python -m seqexp.ui $(ARGS)

bench: $(INSTALLED) .venv/torch/installed
	$(BIN)/python scripts/benchmarks/run.py --torch-python .venv/torch/bin/python $(ARGS)

keys: $(INSTALLED)
	$(BIN)/python scripts/write_keys.py

install: $(INSTALLED)

lock: $(INSTALLED)
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --extra dev --no-header --no-annotate \
		--output-file requirements.lock pyproject.toml
	for platform in $(PLATFORMS); do for python in 3.11 3.12 3.13; do \
		MACOSX_DEPLOYMENT_TARGET=13.0 $(BIN)/uv pip compile --quiet --python-platform $$platform --python-version $$python \
			--extra dev --constraint requirements.lock --only-binary :all: $(SOURCE_ONLY:%=--no-binary %) pyproject.toml \
			>/dev/null || exit; done; done

# Where Python may not write bytecode itself, importing TensorFlow from source takes four times as long.
$(INSTALLED): pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraint requirements.lock --editable ".[dev]"
	touch $@

# Without root, the tests that lack a package of Debian's skip, and say so.
$(LAB)/installed: Makefile pyproject.toml | $(INSTALLED)
	if [ "$$(id -u)" = 0 ] && command -v apt-get >/dev/null && ! dpkg -s $(LAB_PACKAGES) >/dev/null 2>&1; then \
		apt-get update -qq && \
		DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $(LAB_PACKAGES) >/dev/null; fi
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LAB)
	$(BIN)/uv pip install --quiet --python $(LAB)/bin/python --resolution lowest-direct -r pyproject.toml --extra onnx --extra slurm
	$(BIN)/uv pip install --quiet --python $(LAB)/bin/python flask-wtf "psycopg[binary]" hypothesis pytest pytest-xdist
	touch $@

# The TensorFlows of the Ascend adapters, on a Python that only conda-forge has. Without micromamba, their tests skip.
$(OLD)/installed: | $(INSTALLED)
	rm -rf $(OLD)
	micromamba create --quiet --yes --prefix "$(abspath $(OLD))/python" --override-channels --channel conda-forge python=3.7
	for package in tensorflow==1.15.5 tensorflow-cpu==2.6.5; do \
		$(BIN)/uv venv --quiet --python $(OLD)/python/bin/python $(OLD)/$${package#*==} && \
		$(BIN)/uv pip install --quiet --python $(OLD)/$${package#*==}/bin/python $$package "protobuf<3.20" || exit; done
	touch $@

# PyTorch and transformers are only peers in the benchmark, and have an environment of their own.
.venv/torch/installed: Makefile | $(INSTALLED)
	$(PYTHON) -m venv .venv/torch
	.venv/torch/bin/python -m pip install --quiet torch==2.13.0 transformers==5.27.1 numpy
	touch $@
