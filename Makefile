PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/installed-demo
	$(BIN)/python examples/save_credit_data.py demo-output/credit_data.csv
	$(BIN)/tabtta evaluate demo-output/credit_data.csv --target Status --positive bad --out demo-output

# One thread for each of the two test processes, so that they do not fight over cores.
test: .venv/installed-dev
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/python -m pytest -q -n 2

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/installed-%: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
