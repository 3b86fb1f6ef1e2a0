PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

CONDA ?= $(shell command -v micromamba || command -v mamba || command -v conda || true)

.PHONY: demo test lint openff

demo: $(VENV)/.runs
	$(BIN)/openmm-bridge run alanine-dipeptide

test: $(VENV)/.tests
	$(BIN)/pytest -n auto --maxprocesses 4 --dist loadfile

lint: $(VENV)/.tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

openff: .openff/.installed

.openff/.installed: environment.yml pyproject.toml
	@test -n "$(CONDA)" || { echo "OpenFF comes from conda-forge: install micromamba, mamba or conda first."; exit 1; }
	rm -rf .openff
	$(CONDA) env create --yes --quiet --prefix "$(CURDIR)/.openff" --file environment.yml
	.openff/bin/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.runs: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

$(VENV)/.tests: $(VENV)/.runs
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[test,lint]"
	touch $@
