PYTHON ?= python3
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
	@set -e; for bench in tests/bench/*.py; do echo "== $$bench"; $(BIN)/python $$bench; done

wheel: venv
	$(BIN)/pip wheel --no-deps --wheel-dir dist .

venv: .venv/.installed .venv/.kernels

# Numba's cache does not notice a change to a kernel that is called from another file.
.venv/.kernels: $(shell grep -rl --include='*.py' -e numba -e '@kernel' clients daemon hw_sim) | .venv/.installed
	find clients daemon hw_sim -name '*.nb[ic]' -delete
	touch $@

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable .
	touch $@

.venv/.dev: .venv/.installed
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable '.[dev]'
	touch $@

# The peers ask for opencv-python, which would overwrite our headless OpenCV with version 5.
.venv/.peers: .venv/.dev
	$(BIN)/pip install --quiet --disable-pip-version-check --no-deps cheshm pupil-detectors cysignals
	touch $@
