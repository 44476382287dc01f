PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --disable-pip-version-check --constraint constraints.txt --editable

.PHONY: demo compile test lint chaos frameworks exporters packages spark typescript bench bench-all

demo: .venv/run-ready
	$(BIN)/turnstream demo

compile: .venv/dev-ready
	$(BIN)/python hatch_build.py

# Most tests wait for servers, so several run at a time.
test: compile
	$(BIN)/pytest --numprocesses 3 --dist loadfile
	TURNSTREAM_BUILD=pure $(BIN)/pytest tests/unit/accounting tests/unit/model tests/unit/pricing/test_charges.py tests/unit/traces tests/stored

lint: .venv/dev-ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python tools/npm.py run lint

chaos: compile
	$(BIN)/pytest --numprocesses 4 --dist worksteal -m chaos

frameworks: .venv/frameworks/ready
	.venv/frameworks/bin/pytest --confcutdir tests/frameworks tests/frameworks

exporters: .venv/dev-ready
	$(BIN)/pytest -m exporters

packages: .venv/dev-ready
	$(BIN)/pytest -m packages

spark: .venv/dev-ready .venv/spark/ready
	$(BIN)/pytest -m spark tests/spark

typescript: .venv/dev-ready
	$(BIN)/pytest -m typescript

bench: compile
	$(BIN)/python -m bench.engines

# A failure ends it only at the end, so that it hides no other benchmark.
bench-all: compile
	code=0; for name in engines shapes prices commands readers logs emitter capture clients relay traces answers recovery limits distance backlog alerts books reprice worker_cpu one_machine typescript; do $(BIN)/python -m bench.$$name || code=1; done; exit $$code

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/run-ready: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) .
	touch $@

.venv/dev-ready: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[dev]'
	touch $@ .venv/run-ready

.venv/frameworks/ready: pyproject.toml tests/frameworks/requirements.txt | $(BIN)/pip
	$(PYTHON) -m venv .venv/frameworks
	.venv/frameworks/bin/pip install --disable-pip-version-check --editable . --requirement tests/frameworks/requirements.txt
	touch $@

.venv/spark/ready: tests/spark/requirements.txt | $(BIN)/pip
	$(PYTHON) -m venv .venv/spark
	.venv/spark/bin/pip install --disable-pip-version-check --requirement tests/spark/requirements.txt
	touch $@
