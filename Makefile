PYTHON ?= python3
BIN := .venv/bin
# Most tests wait for a server more than they compute. Those of one file share their servers.
PYTEST := $(BIN)/pytest --dist=loadfile --no-loadscope-reorder
# Container images often set it, and then every worker and every `gpus` that a test starts compiles the source anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo lint quick test golden catalogs weights bench week

demo: .venv/runtime
	$(BIN)/gpus demo

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

quick: lint
	$(PYTEST) --numprocesses=3 --ignore=tests/real -m "not postgresql and not slow"

test: lint
	$(PYTEST) --numprocesses=4

golden: .venv/dev
	rm -f tests/golden/*.txt
	$(BIN)/pytest --quiet --renew-golden tests/test_golden.py

catalogs: .venv/dev
	$(BIN)/python -m tests.support.catalogs

weights: .venv/dev
	$(BIN)/python -m tests.support.fit_weights
	$(BIN)/python -m tests.support.phrasings

bench: .venv/dev
	$(BIN)/python -m benchmarks $(BESIDE)

week: .venv/dev
	$(BIN)/python -m benchmarks.week

.venv/runtime: pyproject.toml requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements.txt --editable .
	touch $@

.venv/dev: .venv/runtime requirements-dev.txt
	$(BIN)/pip install --quiet --constraint requirements-dev.txt --editable '.[dev]'
	touch $@
