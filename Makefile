PYTHON ?= python3
BIN := .venv/bin
OLD := .venv-oldest/bin
# One thread for each of the two test processes, so that they do not fight over cores.
ONE_THREAD := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
# What depends most on the libraries' releases: reading, refitting, plans, exports and leaves.
SHORT_SUITE := tests/trees tests/models tests/columns tests/test_estimators.py \
	tests/plans/test_plan.py tests/export/test_boosters.py tests/leaves/test_refit.py

.PHONY: demo test test-oldest lint

demo: .venv/installed-demo
	$(BIN)/python examples/save_credit_data.py demo-output/credit_data.csv
	$(BIN)/tabtta evaluate demo-output/credit_data.csv --target Status --positive bad --out demo-output

test: .venv/installed-dev
	$(ONE_THREAD) $(BIN)/python -m pytest -q -n 2

# Its own cache of kernels, as two releases of Numba would overwrite each other's.
test-oldest: .venv-oldest/installed
	$(ONE_THREAD) NUMBA_CACHE_DIR=.venv-oldest/numba $(OLD)/python -m pytest -q -n 2 $(SHORT_SUITE)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

.venv/installed-%: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@

# These releases have wheels for Python 3.11 and 3.12 only.
.venv-oldest/installed: pyproject.toml .ci/oldest.txt
	test -x $(OLD)/python || $(PYTHON) -m venv .venv-oldest
	$(OLD)/python -m pip install --quiet --editable . --requirement .ci/oldest.txt
	touch $@
