PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PORT ?= 8000
DURATION ?= 600

# A strict editable install links each file, so it is redone when the list of files changes.
SOURCES := $(shell find pool telemetry -type f -not -path '*/__pycache__/*' | sort | cksum | cut -d' ' -f1)

.PHONY: demo test lint docs read bench soak clean
.PRECIOUS: $(VENV)/installed-%-$(SOURCES)

demo: $(VENV)/installed-demo-$(SOURCES)
	@PORT=$(PORT) DURATION=$(DURATION) exec $(BIN)/python -m examples.demo

test: $(VENV)/installed-dev-$(SOURCES)
	$(BIN)/pytest --numprocesses 4 --dist loadfile $(ARGS)

lint: $(VENV)/installed-dev-$(SOURCES)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy --strict -p glasspool
	$(BIN)/mypy --strict dashboards
	$(BIN)/mypy --strict examples

# The reference's signatures are formatted by the ruff on PATH.
MKDOCS := PATH="$(abspath $(BIN)):$$PATH" mkdocs

docs: $(VENV)/installed-docs-$(SOURCES)
	$(MKDOCS) build

read: $(VENV)/installed-docs-$(SOURCES)
	$(MKDOCS) serve

bench: $(VENV)/installed-bench-$(SOURCES)
	$(BIN)/python -m benchmarks $(ARGS)

soak: $(VENV)/installed-dev-$(SOURCES)
	PYTHONPATH=tests $(BIN)/python -m soak $(ARGS)

clean:
	rm -rf $(VENV) build *.egg-info

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed-%-$(SOURCES): pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]' --config-settings editable_mode=strict
	@$(BIN)/python -m compileall -q build/__editable__*
	@rm -f $(VENV)/installed-$*-*
	@touch $@
