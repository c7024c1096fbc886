PYTHON ?= python3
BENCHES ?= $(sort $(basename $(notdir $(wildcard tests/bench/*.py))))
SEED ?= 1
BIN := .venv/bin

.PHONY: demo test test-installs lint bench wheel venv

demo: venv
	$(BIN)/gazerig demo

test: venv .venv/.dev
	$(BIN)/pytest -m alone
	$(BIN)/pytest -m 'not alone and not installs' --numprocesses 2 --dist loadfile

test-installs: venv .venv/.dev
	$(BIN)/pytest -m installs

lint: venv .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: venv .venv/.peers
	@set -e; for name in $(BENCHES); do echo "== $$name"; $(BIN)/python tests/bench/$$name.py --seed $(SEED); done

wheel: venv
	$(BIN)/pip wheel --no-deps --wheel-dir dist .

venv: .venv/.installed .venv/.kernels

# Numba's cache does not notice a change to a kernel that is called from another file.
.venv/.kernels: $(shell grep -rl --include='*.py' -e numba -e '@kernel' clients daemon hw_sim) | .venv/.installed
	find clients daemon hw_sim -name '*.nb[ic]' -delete
	touch $@

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable .
	touch $@

.venv/.dev: .venv/.installed
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[dev]'
	touch $@

# The peers ask for opencv-python, which would overwrite our headless OpenCV with version 5.
.venv/.peers: .venv/.dev
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps cheshm pupil-detectors cysignals
	touch $@
