# Each target sets up the virtual environment that it needs.
PYTHON ?= python3
FOLDERS := planer_core planer_layers_basic planer_layers_detection planer_torch planer_onnx
PROJECTS := $(FOLDERS:%=%/pyproject.toml)
DIST ?= dist
BIN := .venv/bin
READY := .venv/ready

.PHONY: demo test lint dist bench

demo: .venv-demo/ready
	.venv-demo/bin/python examples/demo.py

test: lint
	$(BIN)/pytest

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Our wheels, and those that running a model needs, for `pip install --no-index --find-links dist`.
dist: .venv-demo/ready
	.venv-demo/bin/pip wheel -q -w $(DIST) ./planer_core ./planer_layers_basic
	.venv-demo/bin/pip wheel -q -w $(DIST) --no-deps ./planer_layers_detection ./planer_torch ./planer_onnx

bench: $(READY)
	$(BIN)/python benchmarks/speed.py

$(READY): requirements-dev.txt $(PROJECTS)
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -r requirements-dev.txt $(FOLDERS:%=-e ./%)
	touch $@

.venv-demo/ready: $(PROJECTS)
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install -q -e ./planer_core -e ./planer_layers_basic pillow
	touch $@
