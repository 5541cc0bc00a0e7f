# Every target sets up what it needs. Only Python 3.11 or newer, and make, must be there already.
PYTHON ?= $(shell for python in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$python -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$python && break; done)
VENV ?= .venv
BIN := $(VENV)/bin
# Each test process starts a control plane of its own.
TEST_WORKERS ?= 2
PYTEST_ARGS ?=

.DEFAULT_GOAL := help
.PHONY: help setup demo test test-fast test-without-data test-install lint docs generate soak chaos conformance

help:
	@echo "make demo          Run the whole product on a throw-away local control plane"
	@echo "make test          Run the tests"
	@echo "make test-fast     Run the tests that need no control plane"
	@echo "make test-without-data  Run the tests that use the public data as a fresh clone does, without it"
	@echo "make test-install  Run a wheel and a git install, one with the oldest dependencies"
	@echo "make lint          Check style, types, layers, generated files, the site and the chart"
	@echo "make docs          Build the manual as a site, in build/site"
	@echo "make soak          Run the planner's random histories with several times the seeds"
	@echo "make chaos         Inject 1,000 faults under an independent auditor"
	@echo "make conformance   Try every integration with the real controllers of CLUSTER=KUBECONFIG"
	@echo "make generate      Write the CRDs and the references"
	@echo "make image         Build the operator's image (needs Docker)"
	@echo "make kind-demo     Run the chart and the examples on kind (needs Docker)"
	@echo "make kind-down     Delete that cluster"
	@echo "make bench         Reproduce docs/results.md"
	@echo "make e2e           Run the end-to-end tests on kind (needs Docker)"

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "Python 3.11 or newer was not found. Name one: make PYTHON=..." >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)

$(VENV)/.sandbox: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[sandbox]'
	@touch $@

$(VENV)/.docs: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[docs]'
	@touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@ $(VENV)/.sandbox $(VENV)/.docs

setup: $(VENV)/.dev

# On a terminal it stays up, for your own kubectl. FABRIC=FILE starts it on that cabling, with no story.
demo: $(VENV)/.sandbox
	@if [ -t 0 ] && [ -t 1 ]; then keep=--keep; fi; exec $(BIN)/leafwise demo $$keep $(if $(FABRIC),--fabric "$(FABRIC)")

# The programs are fetched first, where their progress shows and no test's time limit runs.
test: $(VENV)/.dev
	@$(BIN)/python -m leafwise.sandbox > /dev/null
	$(BIN)/pytest --numprocesses $(TEST_WORKERS) --dist worksteal -m 'not soak' $(PYTEST_ARGS)

test-fast: $(VENV)/.dev
	$(BIN)/pytest -m 'not cluster and not slow and not soak' $(PYTEST_ARGS)

test-without-data: $(VENV)/.dev
	@$(BIN)/python -m leafwise.sandbox > /dev/null
	LEAFWISE_PUBLIC_DATA=$(VENV)/absent $(BIN)/python -m pytest -p tests.docs.fresh_clone -m public_data $(PYTEST_ARGS)

test-install: $(VENV)/.dev
	@$(BIN)/python -m leafwise.sandbox > /dev/null
	LEAFWISE_INSTALL=1 $(BIN)/pytest tests/install $(PYTEST_ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m leafwise.api.generate --check
	$(BIN)/python hack/chart_reference.py --check
	$(BIN)/python -m leafwise.cli.reference --check
	$(BIN)/mkdocs build --strict
	programs="$$($(BIN)/python -m leafwise.sandbox)" && "$$programs/helm" lint --strict charts/leafwise

docs: $(VENV)/.docs
	$(BIN)/mkdocs build --strict

soak: $(VENV)/.dev
	$(BIN)/pytest --numprocesses $(TEST_WORKERS) --dist worksteal -m soak $(PYTEST_ARGS)

FAULTS ?= 1000
SEED ?= 1
chaos: $(VENV)/.dev
	$(BIN)/python -m tests.chaos --faults $(FAULTS) --seed $(SEED)

EVICTIONS ?= 20
conformance: $(VENV)/.dev
	@test -n "$(CLUSTER)" || { echo "Name a throw-away cluster: make conformance CLUSTER=path/to/kubeconfig" >&2; exit 1; }
	@$(BIN)/python -m leafwise.sandbox > /dev/null
	LEAFWISE_CONFORMANCE="$(CLUSTER)" LEAFWISE_EVICTIONS=$(EVICTIONS) $(BIN)/pytest -m real $(PYTEST_ARGS)

generate: $(VENV)/.dev
	$(BIN)/python -m leafwise.api.generate
	$(BIN)/python -m leafwise.cli.reference
	$(BIN)/python hack/chart_reference.py

include bench.mk
include kind.mk
