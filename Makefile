PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-installs lint bench wheel venv

demo: venv
	$(BIN)/gazerig demo

test: .venv/.dev
	$(BIN)/pytest

test-installs: .venv/.dev
	$(BIN)/pytest -m installs

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.peers
	@set -e; for bench in tests/bench/*.py; do echo "== $$bench"; $(BIN)/python $$bench; done

wheel: venv
	$(BIN)/pip wheel --no-deps --wheel-dir dist .

venv: .venv/.installed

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
